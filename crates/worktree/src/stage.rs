//! Finding what in a working tree differs from its index, without storing anything.

use std::fs::File;
use std::io::ErrorKind;

use bstr::{BString, ByteSlice};
use envlink_policy::Result;

use crate::git::{checked, fields};
use crate::index::Index;
use crate::parallel::both;
use crate::paths::{Files, is_within, on_disk};
use crate::tree::PathChange;

/// With no more touched files than this, it is faster to store them all than to ask which have changed.
const FEW_FILES: usize = 64;
const FEW_BYTES: u64 = 2 << 20;

/// What `git add --all` would add.
#[derive(Default)]
pub(crate) struct Unstaged {
    /// A few of them may only have been touched.
    pub(crate) modified: Vec<BString>,
    /// Their entries have been dropped from the index.
    pub(crate) deleted: Vec<PathChange>,
    pub(crate) untracked: Vec<BString>,
    /// Untracked repositories. Git would add a bare commit id for each, and none of their files.
    pub(crate) repositories: Vec<BString>,
    /// Files and folders that this user cannot read. Git only warns of some, and gives up at others.
    pub(crate) unreadable: Vec<BString>,
}

impl Index {
    /// Drops the entries whose files are gone, and lists those that changed. Nothing at or below an
    /// `excluded` path counts.
    pub(crate) fn find_modified(&self, excluded: &[BString]) -> Result<Unstaged> {
        let (mut changes, mut unreadable) = self.touched()?;
        let size = |change: &PathChange| {
            on_disk(&self.git.folder, &change.path).symlink_metadata().map_or(0, |file| file.len())
        };
        if changes.len() > FEW_FILES || changes.iter().map(size).sum::<u64>() > FEW_BYTES {
            self.refresh()?;
            (changes, unreadable) = self.touched()?;
        }
        changes.retain(|change| !excluded.iter().any(|own| is_within(&change.path, own)));
        let files = Files::new(&self.git.folder, changes.iter().map(|change| &change.path));
        let deleted = Vec::from_iter(changes.extract_if(.., |change| !files.has(&change.path)));
        self.set(deleted.iter().map(|change| (&change.path, None)))?;
        let modified = changes.into_iter().map(|change| change.path).collect();
        let modified = self.readable(modified, &mut unreadable);
        Ok(Unstaged { modified, deleted, unreadable, ..Unstaged::default() })
    }

    /// As [`Self::find_modified`], with the untracked files that are not ignored.
    pub(crate) fn find_all(&self, excluded: &[BString]) -> Result<Unstaged> {
        let (mut unstaged, mut new) =
            both(|| self.find_modified(excluded), || self.find_untracked(excluded))?;
        // A deleted entry can hide a new file, such as one whose name differs only in case.
        if !unstaged.deleted.is_empty() {
            new = self.find_untracked(excluded)?;
        }
        unstaged.unreadable.extend(new.unreadable);
        Ok(Unstaged { untracked: new.untracked, repositories: new.repositories, ..unstaged })
    }

    fn find_untracked(&self, excluded: &[BString]) -> Result<Unstaged> {
        let exclusions = excluded.iter().map(|path| format!(":(exclude,literal){path}"));
        let exclusions = Vec::from_iter(exclusions);
        let list = ["ls-files", "-z", "--others", "--exclude-standard", "--", "."];
        let args = Vec::from_iter(list.into_iter().chain(exclusions.iter().map(String::as_str)));
        let output = self.git.attempt(&args)?;

        let warnings = output.stderr.lines();
        let folders = warnings.filter_map(|line| {
            Some(
                line.strip_prefix(b"warning: could not open directory '")?
                    .rsplit_once_str("': ")?
                    .0,
            )
        });
        let mut unreadable = folders.map(BString::from).collect();
        let (repositories, untracked) =
            fields(&checked(&args, output)?).into_iter().partition(|path| path.ends_with(b"/"));
        let untracked = self.readable(untracked, &mut unreadable);
        Ok(Unstaged { untracked, repositories, unreadable, ..Unstaged::default() })
    }

    fn readable(&self, mut paths: Vec<BString>, unreadable: &mut Vec<BString>) -> Vec<BString> {
        unreadable.extend(paths.extract_if(.., |path| {
            let file = on_disk(&self.git.folder, path);
            !file.is_symlink()
                && File::open(file).is_err_and(|cause| cause.kind() == ErrorKind::PermissionDenied)
        }));
        paths
    }
}
