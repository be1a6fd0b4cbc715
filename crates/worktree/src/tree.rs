//! The files of trees, and how two trees differ.

use bstr::{BString, ByteSlice};
use envlink_policy::{Error, ObjectId, Result};

use crate::git::{Git, fields};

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
    /// From git's octal mode and hexadecimal id. The mode 0 stands for no file.
    pub(crate) fn parse(mode: &str, id: &str) -> Result<Option<Self>> {
        let mode = u32::from_str_radix(mode, 8).map_err(|_| unreadable())?;
        Ok(Some(Self { mode, id: id.parse()? }).filter(|_| mode != 0))
    }

    pub(crate) fn is_submodule(&self) -> bool {
        self.mode == 0o160_000
    }

    pub(crate) fn is_regular(&self) -> bool {
        self.mode & 0o170_000 == 0o100_000
    }
}

impl Git {
    /// The changes between two trees or commits, by path.
    pub(crate) fn changes(&self, from: &ObjectId, to: &ObjectId) -> Result<Vec<PathChange>> {
        PathChange::parse_all(&self.bytes(&[
            "diff-tree",
            "-r",
            "-z",
            from.as_str(),
            to.as_str(),
        ])?)
    }
}

impl PathChange {
    /// From git's raw diff format, with `-z`.
    pub(crate) fn parse_all(listed: &[u8]) -> Result<Vec<Self>> {
        let change = |[heading, path]: &[BString; 2]| {
            let heading = heading.to_str_lossy();
            let words = Vec::from_iter(heading.trim_start_matches(':').split(' '));
            let [old_mode, new_mode, old, new, _] = words[..] else { return Err(unreadable()) };
            let (old, new) = (TreeEntry::parse(old_mode, old)?, TreeEntry::parse(new_mode, new)?);
            Ok(Self { path: path.clone(), old, new })
        };
        fields(listed).as_chunks().0.iter().map(change).collect()
    }
}

pub(crate) fn unreadable() -> Error {
    Error::invalid("git printed a listing that cannot be read")
}
