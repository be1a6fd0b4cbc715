//! The records of code that travels with a task.

use std::path::PathBuf;

use envlink_policy::{
    Error, Leftover, Listing, ObjectId, Result, TaskId, is_plain_name, limits, words,
};
use serde::Serialize;

/// The bytes of a title that go into the name of its branch.
const LONGEST_SLUG: usize = 32;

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
    /// Its first commit, or in a shallow clone, the oldest.
    pub root: ObjectId,
    /// The way from its top to the caller's folder.
    pub subfolder: Vec<String>,
    /// Its working tree at the call: a commit that stands for all that a worktree gets, or else an id to
    /// compare.
    pub state: ObjectId,
    /// Some of its latest commits, which match it where one side is a shallow clone.
    pub history: Vec<ObjectId>,
    pub is_shallow: bool,
}

/// Where a worktree task's code left from, and so where its changes return to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CodeOrigin {
    pub checkout: PathBuf,
    /// The caller's working tree that the changes are measured from.
    pub base: ObjectId,
    pub branch: String,
    /// After a sync, all that were sent. The last is the one that the child has, as far as is known.
    pub synced: Vec<ObjectId>,
}

/// What went into a worktree besides the tracked files, and what could not.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct SentFiles {
    pub untracked: Listing,
    /// Edits that are hidden from git, folders that it cannot read, and nested repositories.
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
        limits::RECENT_COMMITS.check(self.history.len())?;
        let mut names = self.remotes.iter().chain(&self.subfolder);
        limits::NAME.check(names.clone().count())?;
        names.try_for_each(|name| limits::NAME.check_text(name))?;
        match self.subfolder.iter().all(|name| is_plain_name(name)) {
            true => Ok(()),
            false => {
                Err(Error::invalid("the caller's subfolder cannot be used on another machine")
                    .help("delegate from the top of the repository"))
            }
        }
    }
}

impl CodeOrigin {
    /// What a task is called in its branch and its commit, which may be pushed. A command's title is the
    /// command, which can have a secret in it, so only its first plain words are taken.
    pub fn subject(title: &str, is_command: bool) -> String {
        if !is_command {
            return title.to_owned();
        }
        let is_plain = |word: &&str| {
            let word = word.trim_end_matches([',', ':']);
            !word.starts_with('-')
                && word.chars().all(|c| c.is_alphanumeric() || "./_-".contains(c))
        };
        let first = title.split(';').next().unwrap_or_default();
        let words =
            first.split_whitespace().skip_while(|word| word.contains('=')).take_while(is_plain);
        // What is redirected or piped may be the secret itself.
        let words =
            Vec::from_iter(words.take(if first.contains(['>', '|']) { 1 } else { usize::MAX }));
        if words.is_empty() { "Run a command".into() } else { words.join(" ") }
    }

    /// The first words of the title, and the beginning of the task's id.
    pub fn branch_for(title: &str, task: &TaskId) -> String {
        let mut name = String::new();
        for word in title
            .to_lowercase()
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
        {
            if !name.is_empty() && name.len() + word.len() > LONGEST_SLUG {
                break;
            }
            name = name + &word[..word.floor_char_boundary(LONGEST_SLUG)] + "-";
        }
        format!("envlink/{name}{task:.4}")
    }

    /// The names to try for a task's changes, best first.
    pub fn branches_for(&self, title: &str, task: &TaskId) -> Vec<String> {
        vec![self.branch.clone(), Self::branch_for(title, task), format!("envlink/{task}")]
    }

    /// The newest working tree that was sent.
    pub fn latest(&self) -> &ObjectId {
        self.synced.last().unwrap_or(&self.base)
    }

    pub fn has_sent(&self, base: &ObjectId) -> bool {
        self.base == *base || self.synced.contains(base)
    }

    /// The child has the working tree `latest`, or is about to get it.
    pub fn set_latest(&mut self, latest: &ObjectId) {
        if self.latest() != latest {
            let earlier = self.latest().clone();
            self.synced.retain(|base| ![&earlier, latest].contains(&base));
            self.synced.extend([earlier, latest.clone()]);
            // No more can wait in the thread's queue.
            self.synced.drain(..self.synced.len().saturating_sub(limits::QUEUED_MESSAGES.max + 2));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_is_named_by_its_title_whatever_is_in_that() {
        let named =
            |title: &str| CodeOrigin::branch_for(title, &"3f9a0b1c2d3e4f5a6b7c".parse().unwrap());
        assert_eq!(named("Fix upload test"), "envlink/fix-upload-test-3f9a");
        assert_eq!(named("-- ../Größe @{1}.lock"), "envlink/größe-1-lock-3f9a");
        assert_eq!(
            named("make the flaky upload test pass on every platform"),
            "envlink/make-the-flaky-upload-test-pass-3f9a"
        );
        assert_eq!(named(&"é".repeat(99)), format!("envlink/{}-3f9a", "é".repeat(16)));
        assert_eq!(named(":"), "envlink/3f9a");
    }

    #[test]
    fn a_commands_variables_options_and_quoted_words_stay_out_of_its_commit() {
        for (title, subject) in [
            ("TOKEN=secret ./gradlew spotless-apply --key secret", "./gradlew spotless-apply"),
            ("curl https://secret@example.com", "curl"),
            ("cargo fmt; echo secret", "cargo fmt"),
            ("'secret'", "Run a command"),
            ("echo secret > .env", "echo"),
            ("Docs: fix links, again", "Docs: fix links, again"),
        ] {
            assert_eq!(CodeOrigin::subject(title, true), subject);
        }
    }
}
