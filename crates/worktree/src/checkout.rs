//! A person's working tree, or a thread's.

use std::path::{Path, PathBuf};

use bstr::BString;
use envlink_platform::{real_path, user_home};
use envlink_policy::text::quoted;
use envlink_policy::{Error, Listing, ObjectId, Result};

use crate::git::{Git, disk};
use crate::index::Index;
use crate::paths::in_git;
use crate::stage::Unstaged;

/// The prefix of envlink's refs about a repository's main working tree.
pub(crate) const OWN_REFS: &str = "refs/envlink";
/// Below a working tree's own refs: `BASE/COMMIT` for each commit that has been applied.
pub(crate) const APPLIED: &str = "applied";

#[derive(Debug, Clone)]
pub struct Checkout {
    pub(crate) git: Git,
}

impl Checkout {
    /// The checkout that `folder` is in.
    pub fn containing(folder: &Path) -> Result<Self> {
        let args = ["rev-parse", "--show-toplevel"];
        let found = Git::at(folder).attempt(&args)?;
        if String::from_utf8_lossy(&found.stderr).contains("not a git repository") {
            return Err(Self::not_a_repository(folder));
        }
        let top = PathBuf::from(
            String::from_utf8_lossy(&crate::git::checked(&args, found)?).trim_end_matches('\n'),
        );
        Ok(Self::at(&real_path(&top).map_err(disk)?))
    }

    /// The checkout whose top is known to be `top`.
    pub fn at(top: &Path) -> Self {
        // If its `.git` is gone, git must not use a repository further up.
        Self { git: Git::at(top).with("GIT_CEILING_DIRECTORIES", top.parent().unwrap_or(top)) }
    }

    /// The same, for when a child may have written its settings: git runs no program that they name.
    pub fn untrusted(self) -> Result<Self> {
        Ok(Self { git: self.git.offline().without_filters()? })
    }

    /// Refuses a machine that has no git.
    pub fn check_git() -> Result<()> {
        Git::at(&std::env::temp_dir()).bytes(&["--version"]).map(drop)
    }

    pub fn not_a_repository(folder: &Path) -> Error {
        Error::invalid(format!("{} is not in a git repository", quoted(&folder.to_string_lossy())))
            .help("a worktree is made from the repository that the caller works in")
    }

    pub fn top(&self) -> &Path {
        &self.git.folder
    }

    /// Whether the user's home folder is in it, as in a repository of dotfiles. Its untracked files are
    /// then everything that the user has, keys included, and are never read.
    pub fn includes_home(&self) -> bool {
        let home = user_home().and_then(|home| real_path(&home).ok());
        home.is_some_and(|home| home.starts_with(self.top()))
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

    /// The paths that are added, changed or removed from `base` to `commit`.
    pub fn changed(&self, base: &ObjectId, commit: &ObjectId) -> Result<Listing> {
        let mut paths = Listing::default();
        let args = ["diff-tree", "-r", "-z", "--name-only", base.as_str(), commit.as_str()];
        self.git.entries(&args, |path| {
            paths.extend([path.to_owned()]);
            Ok(())
        })?;
        Ok(paths)
    }

    pub(crate) fn copy_index(&self) -> Result<Index> {
        Index::copy_of(self.git.clone(), &self.git.path_of("index")?)
    }

    /// What is new or changed in the working tree. Git does not look into the folder `secret`.
    pub(crate) fn unstaged(&self, index: &Index, secret: &Path) -> Result<Unstaged> {
        let excluded = Vec::from_iter(self.path_to(secret));
        match self.includes_home() {
            true => index.find_modified(&excluded),
            false => index.find_all(&excluded),
        }
    }

    /// The path from the top to `folder`, if that is inside the checkout.
    pub(crate) fn path_to(&self, folder: &Path) -> Option<BString> {
        folder.strip_prefix(self.top()).ok().map(in_git).filter(|path| !path.is_empty())
    }

    /// Where the refs about this one working tree are. Git's own `refs/worktree` will not do: a `git gc`
    /// in another working tree prunes what those name.
    pub(crate) fn own_refs(&self) -> Result<String> {
        let git_dir = PathBuf::from(self.git.text(&["rev-parse", "--absolute-git-dir"])?);
        Ok(match git_dir.file_name().filter(|_| git_dir.join("commondir").exists()) {
            Some(name) => format!("{OWN_REFS}/worktrees/{}", name.display()),
            None => OWN_REFS.to_owned(),
        })
    }

    /// It is set while `apply` writes to the working tree, and names the tree that was saved.
    pub(crate) fn applying_ref(&self) -> Result<String> {
        Ok(format!("{}/applying", self.own_refs()?))
    }

    /// Refuses a working tree with an unfinished merge or `apply`.
    pub(crate) fn check_not_in_progress(&self) -> Result<()> {
        if self.git.find("MERGE_HEAD")?.is_some()
            || !self.git.bytes(&["ls-files", "--unmerged"])?.is_empty()
        {
            return Err(Error::invalid("a merge is in progress in the repository")
                .help("finish it or abort it first"));
        }
        let applying = self.applying_ref()?;
        if self.git.find(&applying)?.is_some() {
            return Err(Error::invalid("an `envlink apply` has not finished in this working tree")
                .help(format!(
                    "run it again to finish it, or `envlink apply --undo` to put the tree back; \
                     to keep the tree as it is, run `git update-ref -d {applying}`"
                )));
        }
        Ok(())
    }
}
