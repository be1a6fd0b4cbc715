//! A person's working tree, or a thread's.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use envlink_platform::{real_path, user_home};
use envlink_policy::text::quoted;
use envlink_policy::{Error, ObjectId, Result};

use crate::confinement;
use crate::git::{Git, disk};
use crate::index::Index;
use crate::lfs::Store;
use crate::paths::{Files, in_git, on_disk};
use crate::stage::Unstaged;

/// The prefix of envlink's refs about a repository's main working tree.
pub(crate) const OWN_REFS: &str = "refs/envlink";
/// Below a working tree's own refs: `BASE/COMMIT` for each commit that has been applied.
pub(crate) const APPLIED: &str = "applied";

#[derive(Debug, Clone)]
pub struct Checkout {
    pub(crate) git: Git,
    pub(crate) is_trusted: bool,
    /// Where new objects go, if nothing may be written to the repository.
    scratch: Option<PathBuf>,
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
        let top = real_path(&top).map_err(disk)?;
        // Its settings can name any folder as its working tree.
        match confinement::current().is_none_or(|scope| top.starts_with(&scope.top)) {
            true => Ok(Self::at(&top)),
            false => Err(Self::not_a_repository(folder)),
        }
    }

    /// The checkout whose top is known to be `top`.
    pub fn at(top: &Path) -> Self {
        // If its `.git` is gone, git must not use a repository further up.
        Self::with_git(Git::at(top).with("GIT_CEILING_DIRECTORIES", top.parent().unwrap_or(top)))
    }

    pub(crate) fn with_git(git: Git) -> Self {
        Self { git, is_trusted: true, scratch: None }
    }

    /// The same, for a node, which contacts only its peers: a partial clone fetches nothing.
    pub fn offline(self) -> Self {
        Self { git: self.git.offline(), ..self }
    }

    /// The same, for when a child may have written its settings: git runs no program that they name.
    pub fn untrusted(self) -> Result<Self> {
        Ok(Self { git: self.git.offline().without_programs()?, is_trusted: false, ..self })
    }

    /// The same, with new objects going to `folder`.
    pub(crate) fn writing_to(&self, folder: &Path) -> Result<Self> {
        Ok(Self {
            git: self.git.clone().writing_to(folder)?,
            scratch: Some(folder.to_owned()),
            ..self.clone()
        })
    }

    /// The repository that is checked out at `path`, if it has a commit and its git directory is a part
    /// of this one. An empty `path` is this one itself.
    pub(crate) fn submodule(&self, path: &BString) -> Result<Option<Self>> {
        if path.is_empty() {
            return Ok(Some(self.clone()));
        }
        let top = on_disk(self.top(), path);
        if !Files::new(self.top(), []).has_folder(path) || !top.join(".git").exists() {
            return Ok(None);
        }
        let git = self
            .git
            .clone()
            .without_repository()
            .working_in(&top)
            .with("GIT_CEILING_DIRECTORIES", top.parent().unwrap_or(&top));
        let mut inner = Self { git, is_trusted: true, scratch: None };
        let real = |git: &Git| real_path(git.common_dir()?).map_err(disk);
        let Ok(git_dir) = real(&inner.git) else { return Ok(None) };
        if !(git_dir.starts_with(self.top()) || git_dir.starts_with(real(&self.git)?))
            || inner.head().is_err()
        {
            return Ok(None);
        }
        if !self.is_trusted {
            inner = inner.untrusted()?;
        }
        self.scratch.iter().try_fold(inner, |inner, folder| inner.writing_to(folder)).map(Some)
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

    /// The checkout that has this one as a submodule.
    pub(crate) fn superproject(&self) -> Result<Option<Self>> {
        let top = Git::at(self.top()).text(&["rev-parse", "--show-superproject-working-tree"])?;
        Ok((!top.is_empty()).then(|| Self::at(Path::new(&top))))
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
        self.git.has_commit(commit)
    }

    /// Whether its user has set git up for LFS.
    pub(crate) fn uses_lfs(&self) -> Result<bool> {
        Ok(self.git.config()?.starting_with("filter.lfs.").next().is_some())
    }

    /// Its own LFS objects, and those of the repositories that it borrows objects from.
    pub(crate) fn lfs_store(&self) -> Result<Store> {
        let git_dir = self.git.common_dir()?;
        let named = self.git.config()?.get("lfs.storage").filter(|_| self.is_trusted);
        let own = git_dir.join(named.as_deref().unwrap_or("lfs"));
        let alternates = std::fs::read(git_dir.join("objects/info/alternates")).unwrap_or_default();
        let borrowed = alternates
            .lines()
            .map(|line| git_dir.join("objects").join(line.to_path_lossy()).with_file_name("lfs"));
        Ok(Store(
            self.scratch.iter().map(|own| own.join("lfs")).chain([own]).chain(borrowed).collect(),
        ))
    }

    /// Git, for reading and writing the files of the working tree.
    pub(crate) fn git_for_files(&self) -> Result<Git> {
        let filter = self.uses_lfs()?.then(|| self.lfs_store()?.filter()).transpose()?;
        Ok(self.git.clone().with_lfs_filter(filter))
    }

    pub(crate) fn copy_index(&self) -> Result<Index> {
        // Nothing else reads the copy, and its checksum takes half the time of writing it.
        let git = self.git_for_files()?.setting("index.skipHash=true");
        Index::copy_of(git, &self.git.git_dir()?.join("index"))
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
        let git_dir = self.git.git_dir()?;
        Ok(match git_dir.file_name().filter(|_| git_dir.join("commondir").exists()) {
            Some(name) => format!("{OWN_REFS}/worktrees/{}", name.display()),
            None => OWN_REFS.to_owned(),
        })
    }

    /// It is set while `apply` writes to the working tree, and names the tree that was saved.
    pub(crate) fn applying_ref(&self) -> Result<String> {
        Ok(format!("{}/applying", self.own_refs()?))
    }

    pub(crate) fn check_not_merging(&self) -> Result<()> {
        if self.git.find("MERGE_HEAD")?.is_some()
            || !self.git.bytes(&["ls-files", "--unmerged"])?.is_empty()
        {
            return Err(Error::invalid("a merge or rebase is in progress in the repository")
                .help("finish it first, or apply the changes without their commits"));
        }
        Ok(())
    }

    pub(crate) fn check_not_applying(&self) -> Result<()> {
        let applying = self.applying_ref()?;
        if self.git.find(&applying)?.is_some() {
            return Err(Error::invalid("an `envlink apply` has not finished in this working tree")
                .help(format!(
                    "run it again to finish it, or `envlink apply --undo` to restore the tree; \
                     to keep the tree as it is, run `git update-ref -d {applying}`"
                )));
        }
        Ok(())
    }
}
