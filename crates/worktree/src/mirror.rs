//! The bare repository that receives one machine's code for one project, submodules included.
//!
//! It is the node's own, so that nothing a guest sends is ever written to the owner's repository.

mod complete;
mod history;
mod import;
mod seed;
mod shallow;
mod tidy;

use std::path::{Path, PathBuf};

use envlink_policy::{Error, ObjectId, Result, ThreadId};

pub use self::import::Imported;
use crate::Offer;
use crate::git::Git;
use crate::lfs::Store;
use crate::paths::entries;

/// Has a ref for each context that was imported and checked, by its id.
const RECEIVED: &str = "refs/received";
/// The same for those whose history has all its files, in a mirror where some has not.
const WHOLE: &str = "refs/whole";
/// Has a ref for each tag that those contexts name, by its id.
const TAGS: &str = "refs/received-tags";
/// Below a thread's id: the last stored commit of its worktree, once that is removed.
const REMOVED: &str = "refs/worktrees";
/// Below a thread's id: the context that each sync gave it, by the number of the run.
const SYNCED: &str = "refs/synced";
/// A file that exists once history has arrived without all of its files.
const PARTIAL: &str = "partial";

#[derive(Clone)]
pub struct Mirror {
    pub(crate) git: Git,
}

impl Mirror {
    pub fn at(folder: &Path) -> Self {
        Self { git: Git::private(folder) }
    }

    /// Those of the offered commits that need not be sent: it has as much of their history as the caller.
    pub fn known(
        &self,
        Offer { commits, shallow, has_all_files, .. }: &Offer,
    ) -> Result<Vec<ObjectId>> {
        let known = self.with_whole_history(self.git.commits_among(commits)?, shallow)?;
        if *has_all_files && self.is_partial() && !known.is_empty() {
            self.with_all_files(known)
        } else {
            Ok(known)
        }
    }

    /// Whether it can have a commit and lack some of its files.
    pub fn is_partial(&self) -> bool {
        self.path(PARTIAL).exists() || self.pack_files("promisor").next().is_some()
    }

    /// Refuses a context that was never imported. Its objects may be here all the same, unchecked.
    pub(crate) fn check_received(&self, context: &ObjectId) -> Result<()> {
        let found = self.git.find(&format!("{RECEIVED}/{context}"))?;
        found.map(drop).ok_or_else(|| Error::invalid("the code has not arrived"))
    }

    /// `name` is the thread's id, with a suffix for a submodule.
    pub(crate) fn removed_ref(name: &str) -> String {
        format!("{REMOVED}/{name}")
    }

    pub(crate) fn synced_refs(thread: &str) -> String {
        format!("{SYNCED}/{thread}")
    }

    /// The threads that have a worktree.
    pub fn holders(&self) -> Vec<ThreadId> {
        let markers = entries(&self.worktree_markers());
        markers.filter_map(|marker| marker.file_name()?.to_str()?.parse().ok()).collect()
    }

    /// Has a file for each thread, with the time at which its worktree was ready.
    pub(crate) fn ready_times(&self) -> PathBuf {
        self.path("ready")
    }

    /// Has a folder for each thread that has a worktree, until the node takes that away. So a deleted
    /// worktree is noticed.
    pub(crate) fn worktree_markers(&self) -> PathBuf {
        self.path("envlink-worktrees")
    }

    /// Exists for each context that was imported, and has the ignored files that came with it.
    pub(crate) fn files_of(&self, context: &ObjectId) -> PathBuf {
        self.path("received").join(context.as_str())
    }

    pub(crate) fn lfs_store(&self) -> Store {
        Store(vec![self.path("lfs")])
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.git.folder.join(name)
    }

    fn pack_files(&self, extension: &str) -> impl Iterator<Item = PathBuf> {
        entries(&self.path("objects/pack"))
            .filter(move |path| path.extension() == Some(extension.as_ref()))
    }
}
