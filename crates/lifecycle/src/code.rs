//! The records of code that travels with a task.

use std::path::PathBuf;

use envlink_policy::{Error, Leftover, Listing, ObjectId, Result, TaskId, limits, words};
use serde::Serialize;

words! {
    /// Where a child works.
    Isolation, "a kind of isolation" {
        /// In the project's folder, as it is.
        Shared = "shared",
        /// In a fresh copy of the caller's tree.
        Worktree = "worktree",
    }
}

/// The repository that a caller works in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repository {
    /// Each as `host/path`.
    pub remotes: Vec<String>,
    /// Its first commit.
    pub root: ObjectId,
    /// The way from its top to the caller's folder.
    pub subfolder: Vec<String>,
    /// Its working tree at the call: a commit for a worktree to start from, or else a tree to compare.
    pub state: ObjectId,
    /// For a worktree: the ignore rules that its tree does not carry, in git's format.
    pub ignore_rules: String,
}

/// Where a worktree task's code left from, and so where its changes return to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CodeOrigin {
    pub checkout: PathBuf,
    pub base: ObjectId,
    /// `base` without the untracked files, which is where the branch begins. `None` is `base` itself.
    pub tracked: Option<ObjectId>,
    pub branch: String,
}

/// What went into a worktree besides the tracked files, and what could not.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct SentFiles {
    pub untracked: Listing,
    /// Edits that are hidden from git, and folders that it cannot read.
    pub withheld: Listing,
}

/// A child's work, as it is stored in its caller's repository.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Changes {
    /// `None` if the child changed nothing.
    pub branch: Option<String>,
    pub commit: ObjectId,
    pub files: Vec<String>,
    /// How many there are, listed or not.
    pub file_count: u64,
    /// The files whose changes are in `commit` and not on the branch, since a filter applies to them.
    pub filtered: Listing,
    /// The first of the things that stayed in the worktree, and the number of all.
    pub left_behind: Vec<Leftover>,
    pub left_behind_count: u64,
}

impl Repository {
    /// A subfolder is plain names, none of which leads out of the tree or into git's own folder.
    pub(crate) fn check(&self) -> Result<()> {
        limits::IGNORE_RULES.check(self.ignore_rules.len())?;
        let mut names = self.remotes.iter().chain(&self.subfolder);
        limits::NAME.check(names.clone().count())?;
        names.try_for_each(|name| limits::NAME.check_text(name))?;
        let is_plain = |name: &String| {
            let stem = name.trim_end_matches(['.', ' ']).to_lowercase();
            !matches!(stem.as_str(), "" | ".git" | "git~1")
                && !name.contains(['/', '\\', ':', '\0'])
        };
        match self.subfolder.iter().all(is_plain) {
            true => Ok(()),
            false => {
                Err(Error::invalid("the caller's subfolder cannot be used on another machine")
                    .help("delegate from the top of the repository"))
            }
        }
    }
}

impl CodeOrigin {
    pub fn branch_of(task: &TaskId) -> String {
        format!("envlink/{task}")
    }
}
