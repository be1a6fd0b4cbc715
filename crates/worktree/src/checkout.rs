//! A person's working tree, or a thread's.

use std::path::{Path, PathBuf};

use envlink_policy::text::quoted;
use envlink_policy::{Error, ObjectId, Result};

use crate::git::{Git, disk};

#[derive(Debug, Clone)]
pub struct Checkout {
    pub(crate) git: Git,
}

impl Checkout {
    /// The checkout that `folder` is in.
    pub fn holding(folder: &Path) -> Result<Self> {
        let args = ["rev-parse", "--show-toplevel"];
        let found = Git::at(folder).attempt(&args)?;
        if String::from_utf8_lossy(&found.stderr).contains("not a git repository") {
            return Err(Self::missing(folder));
        }
        let top = PathBuf::from(
            String::from_utf8_lossy(&crate::git::checked(&args, found)?).trim_end_matches('\n'),
        );
        Ok(Self::at(&envlink_platform::real_path(&top).map_err(disk)?))
    }

    /// The checkout whose top is known to be `top`.
    pub fn at(top: &Path) -> Self {
        // If its `.git` has gone, git must not settle for a repository further up.
        Self { git: Git::at(top).with("GIT_CEILING_DIRECTORIES", top.parent().unwrap_or(top)) }
    }

    /// Refuses a machine that has no git.
    pub fn check_git() -> Result<()> {
        Git::at(&std::env::temp_dir()).bytes(&["--version"]).map(drop)
    }

    pub fn missing(folder: &Path) -> Error {
        Error::invalid(format!("{} is not in a git repository", quoted(&folder.to_string_lossy())))
            .help("a worktree is made from the repository that the caller works in")
    }

    pub fn top(&self) -> &Path {
        &self.git.folder
    }

    pub fn head(&self) -> Result<ObjectId> {
        self.git.find("HEAD^{commit}")?.ok_or_else(|| {
            Error::invalid("the repository has no commits yet").help("make a first commit")
        })
    }

    pub fn has(&self, commit: &ObjectId) -> Result<bool> {
        Ok(self.git.find(&format!("{commit}^{{commit}}"))?.is_some())
    }

    /// The changes from `base` to `commit` as a patch, with no program of the repository's involved.
    pub fn diff(&self, base: &ObjectId, commit: &ObjectId, with_binary: bool) -> Result<Vec<u8>> {
        let format = if with_binary { "--binary" } else { "--patch" };
        self.git.bytes(&[
            "diff-tree",
            "-r",
            "--find-renames",
            "--no-ext-diff",
            "--no-textconv",
            format,
            base.as_str(),
            commit.as_str(),
        ])
    }

    /// The first `most` paths that are added, changed or removed from `base` to `commit`, and the
    /// number of all.
    pub fn changed(
        &self,
        base: &ObjectId,
        commit: &ObjectId,
        most: usize,
    ) -> Result<(Vec<String>, u64)> {
        let (mut paths, mut count) = (Vec::new(), 0);
        let args = ["diff-tree", "-r", "-z", "--name-only", base.as_str(), commit.as_str()];
        self.git.entries(&args, |path| {
            paths.extend((paths.len() < most).then(|| path.to_owned()));
            count += 1;
            Ok(())
        })?;
        Ok((paths, count))
    }
}
