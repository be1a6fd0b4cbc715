//! What is in a tree that has arrived: its size, submodules and LFS pointers.

use std::collections::HashMap;

use bstr::{BString, ByteSlice};
use envlink_policy::limits::{TREE_MIB, TREE_PATHS};
use envlink_policy::{ObjectId, Result};

use crate::confinement;
use crate::git::{Git, disk, fields, input, unreadable};
use crate::index::Index;
use crate::lfs::{POINTER_BYTES, Pointer};

#[derive(Default)]
pub(crate) struct Inventory {
    pub(crate) submodules: HashMap<BString, ObjectId>,
    pub(crate) pointers: Vec<(BString, Pointer)>,
    /// The files whose content is not there.
    pub(crate) missing: Vec<BString>,
    pub(crate) paths: usize,
    pub(crate) bytes: u64,
}

impl Git {
    /// Refuses a tree over the limits. A small pack can expand to any size, by repeating trees or pointers.
    pub(crate) fn inventory(&self, commit: &ObjectId) -> Result<Inventory> {
        let (mut found, mut small, mut bytes) = (Inventory::default(), Vec::new(), 0_u64);
        self.entries(
            &["ls-tree", "-r", "-t", "-z", "--long", "--full-tree", commit.as_str()],
            |entry| {
                let (heading, path) = entry.split_once_str("\t").ok_or_else(unreadable)?;
                let heading = heading.to_str_lossy();
                let [_, kind, id, size] = Vec::from_iter(heading.split_whitespace())[..] else {
                    return Err(unreadable());
                };
                let size = size.parse().ok();
                match (kind, size) {
                    ("commit", _) => drop(found.submodules.insert(path.into(), id.parse()?)),
                    ("blob", None) => found.missing.push(path.into()),
                    (_, Some(size)) if POINTER_BYTES.contains(&size) => {
                        small.push((BString::from(path), id.parse()?))
                    }
                    _ => {}
                }
                (found.paths, bytes) = (found.paths + 1, bytes.saturating_add(size.unwrap_or(0)));
                check_size(found.paths, bytes)
            },
        )?;
        found.pointers = self.files_in_lfs(commit, small)?;
        let sizes = found.pointers.iter().map(|(_, pointer)| pointer.size);
        found.bytes = sizes.fold(bytes, u64::saturating_add);
        check_size(found.paths, found.bytes).map(|()| found)
    }

    /// Runs `read` with a git that has only this repository's objects. Asked about a missing one, a partial
    /// clone would try to fetch it, and fail. `like` is any id of the repository.
    pub(crate) fn without_remotes<T>(
        &self,
        like: &ObjectId,
        read: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let git_dir = confinement::temporary_folder().map_err(disk)?;
        read(
            &Self::init(git_dir.path(), like, "")?
                .with("GIT_OBJECT_DIRECTORY", self.common_dir()?.join("objects")),
        )
    }

    /// Those of a commit's `files` that are pointers, and that its attributes put in Git LFS.
    fn files_in_lfs(
        &self,
        commit: &ObjectId,
        files: Vec<(BString, ObjectId)>,
    ) -> Result<Vec<(BString, Pointer)>> {
        let pointers = self.pointers(files.iter().map(|(_, id)| id))?;
        let files = Vec::from_iter(
            files.into_iter().filter_map(|(path, id)| Some((path, pointers.get(&id)?.clone()))),
        );
        if files.is_empty() {
            return Ok(files);
        }
        let index = Index::of_tree(self.clone(), commit)?;
        let paths = input(files.iter().map(|(path, _)| path), 0)?;
        let answers = index
            .git
            .bytes_with_input(&["check-attr", "-z", "--stdin", "--cached", "filter"], paths)?;
        let answers = fields(&answers);
        let answered = files.into_iter().zip(answers.as_chunks().0);
        Ok(answered.filter(|(_, [_, _, filter])| filter == "lfs").map(|(file, _)| file).collect())
    }
}

/// Refuses a tree over the limits.
pub(crate) fn check_size(paths: usize, bytes: u64) -> Result<()> {
    TREE_PATHS.check(paths)?;
    TREE_MIB.check((bytes >> 20).try_into().unwrap_or(usize::MAX))
}
