//! Finding what in a working tree differs from its index, without storing anything.

use bstr::{BString, ByteSlice};
use envlink_policy::Result;

use crate::git::{checked, fields};
use crate::index::Index;
use crate::paths::{Files, is_within};

/// What `git add --all` would add.
#[derive(Default)]
pub(crate) struct Pending {
    pub(crate) modified: Vec<BString>,
    pub(crate) untracked: Vec<BString>,
    /// Untracked repositories. Git would add a bare commit id for each, and none of their files.
    pub(crate) repositories: Vec<BString>,
    /// Folders that could not be listed. Git only warns of them.
    pub(crate) unreadable: Vec<BString>,
}

impl Index {
    /// Drops the entries whose files are gone, and lists those that changed. Nothing at or below an
    /// `excluded` path counts.
    pub(crate) fn find_modified(&self, excluded: &[BString]) -> Result<Pending> {
        let paths = self.modified()?.into_iter().map(|change| change.path);
        let paths =
            Vec::from_iter(paths.filter(|path| !excluded.iter().any(|own| is_within(path, own))));
        let files = Files::new(&self.git.folder, &paths);
        let (modified, gone): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|path| files.has(path));
        self.set(gone.iter().map(|path| (path, None)))?;
        Ok(Pending { modified, ..Pending::default() })
    }

    /// As [`Self::find_modified`], with the untracked files that are not ignored.
    pub(crate) fn find_all(&self, excluded: &[BString]) -> Result<Pending> {
        let pending = self.find_modified(excluded)?;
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
        let unreadable = folders.map(BString::from).collect();
        let (repositories, untracked) =
            fields(&checked(&args, output)?).into_iter().partition(|path| path.ends_with(b"/"));
        Ok(Pending { untracked, repositories, unreadable, ..pending })
    }
}
