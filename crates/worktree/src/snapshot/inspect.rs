//! Finding what a snapshot would have, without storing any file.

use std::collections::HashSet;
use std::path::Path;

use bstr::{BString, ByteSlice};
use envlink_policy::limits::{CODE_BYTES, INCLUDED_FILES, SUBMODULES, TREE_MIB, TREE_PATHS};
use envlink_policy::text::quoted;
use envlink_policy::{Error, ObjectId, Result};

use crate::Checkout;
use crate::index::{Index, Tracked};
use crate::parallel::both;
use crate::paths::{Files, below, is_empty_folder, is_within, on_disk};
use crate::stage::Unstaged;

/// Lists ignored files that a worktree needs, in the format of `.gitignore`.
const INCLUDE_FILE: &str = ".worktreeinclude";

pub(crate) struct Inspected {
    pub(crate) checkout: Checkout,
    /// From the top of the outermost repository.
    pub(crate) folder: String,
    pub(crate) head: ObjectId,
    /// Two copies of its index, with one side of each conflict. The second lacks the deleted files.
    pub(crate) staged: Index,
    pub(crate) index: Index,
    pub(crate) unstaged: Unstaged,
    /// Edits that are hidden from git, and files in the folder of a submodule that is not checked out.
    pub(crate) withheld: Vec<BString>,
    pub(crate) submodules: Vec<(String, Inspected)>,
    pub(crate) is_merging: bool,
    file_count: usize,
}

impl Inspected {
    pub(crate) fn of(checkout: Checkout, folder: String, secret: &Path) -> Result<Self> {
        let (head, staged) = both(|| checkout.head(), || checkout.copy_index())?;
        let disk = Files::new(checkout.top(), []);
        if checkout.git.config()?.starting_with("lfs.extension.").next().is_some() {
            return Err(Error::invalid(
                "the repository uses Git LFS extensions, so its files cannot be sent",
            )
            .help(
                "send the files that the task needs as attachments, to the project \"scratch\"",
            ));
        }
        let mut file_count = 0;
        let list_special = || {
            staged.files(|file| {
                file_count += 1;
                file.is_unmerged
                    || file.entry.is_submodule()
                    || (file.is_hidden && disk.has(&file.path))
            })
        };
        let scan = || {
            let index = staged.duplicate()?;
            checkout.unstaged(&index, secret).map(|unstaged| (index, unstaged))
        };
        let (mut special, mut scanned) = both(list_special, || Ok(scan()))?;
        special.dedup_by(|next, first| next.path == first.path);
        let has_conflicts = special.iter().any(|file| file.is_unmerged);
        if has_conflicts {
            staged.take_one_side(&special)?;
            scanned = scan();
        }
        let is_merging = has_conflicts || checkout.git.find("MERGE_HEAD")?.is_some();

        let (index, unstaged) = scanned?;
        let (submodule_entries, files): (Vec<_>, Vec<_>) =
            special.iter().partition(|file| file.entry.is_submodule());
        let mut withheld = hidden_edits(&index, files)?;
        let mut submodules = Vec::new();
        let home = checkout.path_to(secret);
        for Tracked { path, .. } in submodule_entries {
            let inner = checkout
                .submodule(path)?
                .filter(|_| !home.iter().any(|home| is_within(path, home)));
            match inner.zip(path.to_str().ok()) {
                Some((inner, name)) => submodules.push((
                    name.to_owned(),
                    Self::of(inner, below(&folder, path).to_string(), secret)?,
                )),
                None if disk.has_folder(path)
                    && !is_empty_folder(&on_disk(checkout.top(), path)) =>
                {
                    withheld.push(format!("{path}/").into())
                }
                None => {}
            }
        }
        Ok(Self {
            checkout,
            folder,
            head,
            staged,
            index,
            unstaged,
            withheld,
            submodules,
            is_merging,
            file_count,
        })
    }

    /// It and all its submodules.
    pub(crate) fn all(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.submodules.iter().flat_map(|(_, own)| own.all())).collect()
    }

    /// The files that git would make a copy of, with their sizes.
    pub(crate) fn changed_files(&self) -> impl Iterator<Item = (&BString, u64)> {
        let paths = self.unstaged.modified.iter().chain(&self.unstaged.untracked);
        paths.filter_map(|path| {
            Some((path, on_disk(self.checkout.top(), path).symlink_metadata().ok()?.len()))
        })
    }

    pub(super) fn changed_bytes(&self) -> u64 {
        self.changed_files().map(|(_, size)| size).fold(0, u64::saturating_add)
    }

    pub(super) fn check_limits(&self) -> Result<()> {
        let all = self.all();
        SUBMODULES.check(all.len() - 1)?;
        TREE_PATHS
            .check(all.iter().map(|own| own.file_count + own.unstaged.untracked.len()).sum())?;
        let bytes = all.iter().map(|own| own.changed_bytes()).fold(0, u64::saturating_add);
        TREE_MIB.check((bytes >> 20).try_into().unwrap_or(usize::MAX)).map_err(|error| {
            let files = all.iter().flat_map(|own| {
                own.changed_files().map(|(path, size)| (size, below(&own.folder, path)))
            });
            let largest = quoted(&files.max().unwrap_or_default().1.to_string());
            Error { message: format!("{}; the largest is {largest}", error.message), ..error }
        })
    }

    pub(super) fn check_included_size(&self, included: &[String]) -> Result<()> {
        let sizes = included.iter().filter_map(|path| {
            Some((self.checkout.top().join(path).metadata().ok()?.len(), path.as_str()))
        });
        let bytes = sizes.clone().map(|(size, _)| size).fold(0, u64::saturating_add);
        CODE_BYTES.check(bytes.try_into().unwrap_or(usize::MAX)).map_err(|error| {
            let message = format!("{}; the largest is {}", error.message, quoted(sizes.max().unwrap_or_default().1));
            Error { message, ..error }.help("remove it from .worktreeinclude; a project can link its own copy into each worktree")
        })
    }

    /// The ignored files that `.worktreeinclude` lists. A link is none, since it can lead anywhere.
    pub(super) fn included(&self, secret: &Path) -> Result<Vec<String>> {
        let (checkout, list) = (&self.checkout, format!("--exclude-from={INCLUDE_FILE}"));
        if !checkout.top().join(INCLUDE_FILE).is_file() || checkout.includes_home() {
            return Ok(Vec::new());
        }
        let untracked = HashSet::<_>::from_iter(&self.unstaged.untracked);
        let home = checkout.path_to(secret);
        let listed = self.index.git.paths(&["ls-files", "-z", "--others", "--ignored", &list])?;
        let is_included = |path: &&BString| {
            !untracked.contains(path)
                && !home.iter().any(|home| is_within(path, home))
                && on_disk(checkout.top(), path).symlink_metadata().is_ok_and(|file| file.is_file())
        };
        let included = Vec::from_iter(
            listed
                .iter()
                .filter(is_included)
                .filter_map(|path| path.to_str().ok())
                .map(String::from),
        );
        INCLUDED_FILES.check(included.len()).map(|()| included)
    }
}

/// Those of `files` that git was told not to look at, and that differ from `index`.
fn hidden_edits(index: &Index, mut files: Vec<&Tracked>) -> Result<Vec<BString>> {
    files.retain(|file| file.is_hidden);
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let index = Index::empty(index.git.clone())?;
    index.set(files.iter().map(|file| (&file.path, Some(&file.entry))))?;
    Ok(index.modified()?.into_iter().map(|change| change.path).collect())
}
