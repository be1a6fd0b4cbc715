//! One repository of a worktree: the outermost, or a submodule.
//!
//! It has two git directories, which both borrow their objects from the mirror. The child's is in the
//! worktree, so what the child does to its branches, stash or settings reaches nobody else. The node's is
//! outside the worktree, and is the only one whose settings the node's git obeys.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::Seek;
use std::path::PathBuf;

use bstr::BString;
use envlink_policy::{ObjectId, Result};

use super::Worktree;
use crate::Mirror;
use crate::bundle::{Entry, Writer};
use crate::context::{Context, Sent};
use crate::git::{Git, disk};
use crate::lfs::Store;
use crate::paths::{below, key_of};
use crate::working_tree::WorkingTree;

/// The latest collected commit of the child's work.
pub(super) const COLLECTED: &str = "refs/envlink/harvested";

pub(super) struct Repository<'a> {
    pub(super) worktree: &'a Worktree,
    /// The path from the worktree's top to its own.
    pub(super) folder: String,
    pub(super) top: PathBuf,
    /// The node's git directory, and git with that and the child's files.
    pub(super) own: PathBuf,
    pub(super) git: Git,
    bare: Git,
    /// From the worktree's top. A submodule's is in its parent's, as git has it.
    pub(super) child_git_dir: PathBuf,
    pub(super) context: Context,
    /// Whether its history has all its files.
    pub(super) is_whole: bool,
    /// The owner's shared paths and the caller's ignored files that are in it. They are never collected.
    pub(super) private: Vec<BString>,
}

impl<'a> Repository<'a> {
    /// `private` is from the worktree's top.
    pub(super) fn new(
        worktree: &'a Worktree,
        Sent { folder, nesting, context, .. }: Sent,
        private: &BTreeSet<BString>,
        is_whole: bool,
    ) -> Result<Self> {
        let (top, own) = match folder.as_str() {
            "" => (worktree.top.clone(), worktree.own.clone()),
            _ => (worktree.top.join(&folder), worktree.own.join("modules").join(key_of(&folder))),
        };
        let child_git_dir = nesting
            .iter()
            .fold(PathBuf::from(".git"), |outer, path| outer.join("modules").join(path));
        let mut child_rules = OsString::from("core.excludesFile=");
        child_rules.push(worktree.top.join(&child_git_dir).join("info/exclude"));
        let filter = context.uses_lfs.then(|| worktree.mirror.lfs_store().filter()).transpose()?;
        let git = Git::private(&own).working_in(&top).setting(child_rules).with_lfs_filter(filter);
        let prefix = below(&folder, "");
        let private = private
            .iter()
            .filter_map(|path| path.strip_prefix(prefix.as_slice()))
            .map(BString::from)
            .collect();
        let bare = match folder.as_str() {
            "" => worktree.git.clone(),
            _ => Git::private(&own),
        };
        Ok(Self {
            worktree,
            folder,
            top,
            own,
            git,
            bare,
            child_git_dir,
            context,
            private,
            is_whole,
        })
    }

    /// Those of `all` that are directly in it, each with its path here.
    pub(super) fn submodules<'b>(
        &'b self,
        all: &'b [Self],
    ) -> impl Iterator<Item = (BString, &'b Self)> {
        self.context.submodules.keys().filter_map(|path| {
            let folder = below(&self.folder, path);
            Some((path.as_str().into(), all.iter().find(|other| other.folder == folder)?))
        })
    }

    /// The node's git without the child's files, whose folder may not be there.
    pub(super) fn bare(&self) -> Git {
        self.bare.clone()
    }

    /// The working tree that it is made from: what was sent, or what it had when it gave up its workspace.
    pub(super) fn start(&self) -> Result<ObjectId> {
        let (mirror, state) = (&self.worktree.mirror.git, &self.context.state);
        Ok(match mirror.find(&self.removed_ref())? {
            Some(stored) if mirror.is_ancestor(state, &stored)? => stored,
            _ => state.clone(),
        })
    }

    /// The git that has its collected commits.
    fn with_commits(&self) -> Git {
        if self.worktree.exists() { self.bare() } else { self.worktree.mirror.git.clone() }
    }

    pub(super) fn last_collected(&self) -> Result<ObjectId> {
        Ok(self.bare().find(COLLECTED)?.unwrap_or_else(|| self.context.state.clone()))
    }

    /// What the caller's `state` or a collected commit says about the child's repository.
    pub(super) fn working_tree(&self, commit: &ObjectId) -> Result<WorkingTree> {
        match *commit == self.context.state {
            true => Ok(WorkingTree { head: self.context.head.clone(), tracked: None }),
            false => WorkingTree::of(&self.bare(), commit),
        }
    }

    /// Where the child's git borrows objects: the mirror, and the node's git directory, which has the commits
    /// that a sync made again.
    pub(super) fn object_folders(&self) -> [PathBuf; 2] {
        [self.worktree.mirror.path("objects"), self.own.join("objects")]
    }

    /// The child's git stores its LFS objects in its own repository.
    pub(super) fn child_lfs_store(&self) -> Store {
        Store(
            [
                vec![self.worktree.top.join(&self.child_git_dir).join("lfs")],
                self.worktree.mirror.lfs_store().0,
            ]
            .concat(),
        )
    }

    /// Adds what `commit` has beyond the caller's working tree, here and in the submodules.
    pub(super) fn bundle(
        &self,
        commit: &ObjectId,
        all: &[Self],
        to: &mut Writer<'_>,
    ) -> Result<()> {
        let (git, base) = (self.with_commits(), &self.context.state);
        if commit == base {
            return Ok(());
        }
        let option = if self.is_whole { "--objects-edge" } else { "--missing=allow-any" };
        let mut listing = git.list_objects(&[option], [commit.to_string(), format!("^{base}")])?;
        git.pack(listing.try_clone().map_err(disk)?, &self.folder, to)?;
        if self.context.uses_lfs {
            listing.rewind().map_err(disk)?;
            let store = self.child_lfs_store();
            for oid in git.lfs_objects_in(listing)? {
                // The child may have written a pointer to an object that nobody has.
                store
                    .open(&oid)
                    .map_or(Ok(()), |(object, _)| to.add(Entry::Lfs(&self.folder, &oid), object))?;
            }
        }
        for (path, submodule) in self.submodules(all) {
            if let Some(inner) = git.submodule_in(commit, &path)?
                && submodule.with_commits().has_commit(&inner)?
            {
                submodule.bundle(&inner, all, to)?;
            }
        }
        Ok(())
    }

    /// Lets the mirror make it again as it was last collected.
    pub(super) fn keep_in_mirror(&self) -> Result<()> {
        if self.last_collected()? == self.context.state {
            return Ok(());
        }
        let own = self.own.to_string_lossy();
        let refs = format!("+{COLLECTED}:{}", self.removed_ref());
        let git = self.worktree.mirror.git.clone().local().setting("gc.auto=0");
        git.bytes(&["fetch", "--quiet", "--no-tags", "--", &own, &refs]).map(drop)
    }

    fn removed_ref(&self) -> String {
        match self.folder.as_str() {
            "" => Mirror::removed_ref(self.worktree.thread.as_str()),
            folder => Mirror::removed_ref(&format!("{}-{}", self.worktree.thread, key_of(folder))),
        }
    }
}
