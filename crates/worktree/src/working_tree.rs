//! A working tree as a commit. A caller's travels as one, and so does a child's on the way back.

use envlink_policy::{Error, ObjectId, Result};
use serde::{Deserialize, Serialize};

use crate::git::Git;

const SUBJECT: &str = "envlink: a working tree";

/// What the commit's message says. Its tree has every file that is not ignored, and for each submodule
/// that is checked out, that submodule's working tree. Any other commit stands for a clean checkout of
/// itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct WorkingTree {
    pub(crate) head: ObjectId,
    /// A commit without the files that belong on no branch, if there are any: a caller's untracked ones,
    /// or the ignored ones that a child stopped tracking.
    pub(crate) tracked: Option<ObjectId>,
}

impl WorkingTree {
    /// `files` is the tree of all files, and `tracked` that of the tracked ones. The commit descends from
    /// `head` and from all of `earlier`.
    pub(crate) fn commit(
        git: &Git,
        [files, tracked]: [&ObjectId; 2],
        head: &ObjectId,
        earlier: &[&ObjectId],
    ) -> Result<ObjectId> {
        let tracked =
            (tracked != files).then(|| git.commit(tracked, &[head], "envlink: tracked files"));
        let own = Self { head: head.clone(), tracked: tracked.transpose()? };
        let parents = Vec::from_iter(earlier.iter().copied().chain([head]).chain(&own.tracked));
        git.commit_with_data(files, &parents, SUBJECT, &own)
    }

    pub(crate) fn of(git: &Git, commit: &ObjectId) -> Result<Self> {
        let Some::<Self>(own) = git.data_of(commit, SUBJECT)? else {
            return Ok(Self { head: commit.clone(), tracked: None });
        };
        for named in own.tracked.iter().chain([&own.head]) {
            if !git.is_ancestor(named, commit)? {
                return Err(Error::invalid(
                    "the code that arrived names a commit that is no part of it",
                ));
            }
        }
        Ok(own)
    }
}
