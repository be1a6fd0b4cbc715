//! A working tree as a commit. A caller's travels as one, and so does a child's on the way back.

use envlink_policy::{Error, ObjectId, Result};
use serde::{Deserialize, Serialize};

use crate::git::{Git, data_in};

const CALLERS: &str = "envlink: a caller's working tree";
const CHILDS: &str = "envlink: a child's working tree";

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
    /// `trees` has all files, and then only the tracked ones.
    pub(crate) fn of_caller(git: &Git, trees: [&ObjectId; 2], head: &ObjectId) -> Result<ObjectId> {
        Self::commit(git, CALLERS, trees, head, &[])
    }

    /// The commit descends from all of `earlier` too.
    pub(crate) fn of_child(
        git: &Git,
        trees: [&ObjectId; 2],
        head: &ObjectId,
        earlier: &[&ObjectId],
    ) -> Result<ObjectId> {
        Self::commit(git, CHILDS, trees, head, earlier)
    }

    fn commit(
        git: &Git,
        subject: &str,
        [files, tracked]: [&ObjectId; 2],
        head: &ObjectId,
        earlier: &[&ObjectId],
    ) -> Result<ObjectId> {
        let tracked =
            (tracked != files).then(|| git.commit(tracked, &[head], "envlink: tracked files"));
        let own = Self { head: head.clone(), tracked: tracked.transpose()? };
        let parents = Vec::from_iter(earlier.iter().copied().chain([head]).chain(&own.tracked));
        git.commit_with_data(files, &parents, subject, &own)
    }

    /// The caller's working trees that a child had on its way to `commit`, unless they were clean.
    pub(crate) fn sent_before(git: &Git, commit: &ObjectId) -> Result<Vec<ObjectId>> {
        let pattern = format!("--grep=^{CALLERS}$");
        git.text(&[
            "rev-list",
            &pattern,
            commit.as_str(),
            "--not",
            "--branches",
            "--remotes",
            "HEAD",
        ])?
        .lines()
        .map(str::parse)
        .collect()
    }

    pub(crate) fn of(git: &Git, commit: &ObjectId) -> Result<Self> {
        let (_, message) = git.read_commit(commit)?;
        let Some::<Self>(own) = data_in(&message, CALLERS)?.or(data_in(&message, CHILDS)?) else {
            return Ok(Self { head: commit.clone(), tracked: None });
        };
        for named in own.tracked.iter().chain([&own.head]) {
            if !git.is_ancestor(named, commit)? {
                return Err(Error::invalid(
                    "the code that arrived names a commit that is not in its history",
                ));
            }
        }
        Ok(own)
    }
}
