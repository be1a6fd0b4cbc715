//! The files of trees, and how two trees differ.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use envlink_policy::limits::TREE_PATHS;
use envlink_policy::{ObjectId, Result};

use crate::git::{Git, fields, unreadable};

/// A file as a tree or an index has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TreeEntry {
    pub(crate) mode: u32,
    pub(crate) id: ObjectId,
}

/// One path that differs. A side that lacks it is `None`.
#[derive(Debug, Clone)]
pub(crate) struct PathChange {
    pub(crate) path: BString,
    pub(crate) old: Option<TreeEntry>,
    pub(crate) new: Option<TreeEntry>,
}

impl TreeEntry {
    const SUBMODULE: u32 = 0o160_000;

    pub(crate) fn submodule(commit: ObjectId) -> Self {
        Self { mode: Self::SUBMODULE, id: commit }
    }

    /// From git's octal mode and hexadecimal id. The mode 0 stands for no file.
    pub(crate) fn parse(mode: &str, id: &str) -> Result<Option<Self>> {
        let mode = u32::from_str_radix(mode, 8).map_err(|_| unreadable())?;
        Ok(Some(Self { mode, id: id.parse()? }).filter(|_| mode != 0))
    }

    pub(crate) fn is_submodule(&self) -> bool {
        self.mode == Self::SUBMODULE
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.mode == 0o040_000
    }

    pub(crate) fn is_regular(&self) -> bool {
        self.mode & 0o170_000 == 0o100_000
    }
}

impl Git {
    /// The changes between two trees or commits, by path.
    pub(crate) fn changes(&self, from: &ObjectId, to: &ObjectId) -> Result<Vec<PathChange>> {
        // Each of two trees is within the limit, unless a peer lies.
        let check = |count| TREE_PATHS.check(count / 2);
        self.diff(&["diff-tree", "-r", from.as_str(), to.as_str()], check)
    }

    /// Runs one of git's commands that compare. `check` is told how many changes it has read so far.
    pub(crate) fn diff(
        &self,
        command: &[&str],
        check: impl Fn(usize) -> Result<()>,
    ) -> Result<Vec<PathChange>> {
        let (mut changes, mut heading) = (Vec::new(), None::<BString>);
        self.entries(&[command, &["-z", "--ignore-submodules=none"]].concat(), |field| {
            match heading.take() {
                Some(heading) => changes.push(PathChange::parse(&heading, field.into())?),
                None => heading = Some(field.into()),
            }
            check(changes.len())
        })?;
        Ok(changes)
    }

    pub(crate) fn changed_paths(
        &self,
        from: &ObjectId,
        to: &ObjectId,
    ) -> Result<BTreeSet<BString>> {
        Ok(self.changes(from, to)?.into_iter().map(|change| change.path).collect())
    }
}

impl PathChange {
    /// From git's raw diff format, with `-z`.
    pub(crate) fn parse_all(listed: &[u8]) -> Result<Vec<Self>> {
        let change = |[heading, path]: &[BString; 2]| Self::parse(heading, path.clone());
        fields(listed).as_chunks().0.iter().map(change).collect()
    }

    fn parse(heading: &[u8], path: BString) -> Result<Self> {
        let heading = heading.to_str_lossy();
        let words = Vec::from_iter(heading.trim_start_matches(':').split(' '));
        let [old_mode, new_mode, old, new, _] = words[..] else { return Err(unreadable()) };
        Ok(Self {
            path,
            old: TreeEntry::parse(old_mode, old)?,
            new: TreeEntry::parse(new_mode, new)?,
        })
    }

    /// Its path and its old side, to set in an index or a tree.
    pub(crate) fn before(&self) -> (&BString, Option<&TreeEntry>) {
        (&self.path, self.old.as_ref())
    }

    pub(crate) fn after(&self) -> (&BString, Option<&TreeEntry>) {
        (&self.path, self.new.as_ref())
    }

    /// Whether there is a regular file on both sides, or a submodule.
    pub(crate) fn is_edit(&self) -> bool {
        let sides = self.old.as_ref().zip(self.new.as_ref());
        sides.is_some_and(|(old, new)| old.is_regular() && new.is_regular())
            || self.submodule_move().is_some()
    }

    /// Whether it is to a file of this name, in any folder.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.path
            .rsplit_str("/")
            .next()
            .is_some_and(|own| own.eq_ignore_ascii_case(name.as_bytes()))
    }

    pub(crate) fn has_submodule(&self) -> bool {
        self.old.iter().chain(&self.new).any(TreeEntry::is_submodule)
    }

    /// The two commits, if it is a submodule on both sides.
    pub(crate) fn submodule_move(&self) -> Option<(&ObjectId, &ObjectId)> {
        let sides = self.old.as_ref().zip(self.new.as_ref());
        sides
            .filter(|(old, new)| old.is_submodule() && new.is_submodule())
            .map(|(old, new)| (&old.id, &new.id))
    }
}
