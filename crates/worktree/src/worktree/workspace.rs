//! The folder that a worktree is in, and which thread holds it.
//!
//! A workspace is named after the thread that first had it, and keeps that path while it passes from
//! thread to thread, since build tools record it.

use std::fs;
use std::path::{Path, PathBuf};

use envlink_platform::files::remove_all;
use envlink_policy::{Result, ThreadId, WorktreeInfo};
use walkdir::WalkDir;

use super::Worktree;
use super::repository::Repository;
use crate::git::disk;
use crate::{Mirror, confinement};

/// A file in the node's git directory, with the id of the thread. It is empty during a handover.
pub(super) const HOLDER: &str = "holder";
/// A file in a thread's marker, with the name of its workspace.
const NAME: &str = "workspace";

pub(super) fn git_dir_of(top: &Path) -> PathBuf {
    top.with_added_extension("git")
}

/// The workspace that the owner of `site` has now. It may have had another when `site` was read.
pub(super) fn held_by(site: &WorktreeInfo, mirror: &Mirror) -> Option<PathBuf> {
    let marker = mirror.worktree_markers().join(site.owner.as_str());
    let name: ThreadId = fs::read_to_string(marker.join(NAME)).ok()?.parse().ok()?;
    Some(site.top.with_file_name(name.as_str()))
}

impl Worktree {
    /// The thread that holds the workspace at `top`. One that format 1 made has only its name to say so.
    pub fn holder_of(top: &Path) -> Option<ThreadId> {
        match fs::read_to_string(git_dir_of(top).join(HOLDER)) {
            Ok(holder) => holder.parse().ok(),
            Err(_) => top.file_name()?.to_str()?.parse().ok(),
        }
    }

    /// Whether `folder` was left by an interrupted creation, handover or removal of a workspace or mirror.
    pub fn is_incomplete(folder: &Path) -> bool {
        let is_unheld =
            |top: &Path| git_dir_of(top).join(HOLDER).metadata().is_ok_and(|file| file.len() == 0);
        match folder.extension() {
            Some(extension) if extension == "git" => {
                let top = folder.with_extension("");
                !top.exists() || is_unheld(&top)
            }
            Some(extension) => extension == "removed",
            None => {
                is_unheld(folder)
                    || folder
                        .file_name()
                        .is_some_and(|name| name.as_encoded_bytes().starts_with(b".tmp"))
            }
        }
    }

    pub fn exists(&self) -> bool {
        self.top.exists() && Self::holder_of(&self.top).as_ref() == Some(&self.thread)
    }

    /// Whether something other than the node deleted it, with any work that was not yet collected.
    pub(super) fn was_deleted(&self) -> bool {
        !self.exists() && self.marker().exists()
    }

    /// The total size of its files, in bytes.
    pub fn size(&self) -> u64 {
        let entries = [&self.top, &self.own].into_iter().flat_map(WalkDir::new).flatten();
        entries.filter_map(|entry| Some(entry.metadata().ok()?.len())).sum()
    }

    /// Removes it with all that is in it, once its changes [are stored](Self::is_stored). The mirror keeps
    /// them, for a follow-up.
    pub fn remove(&self) -> Result<()> {
        self.give_up(&self.repositories(&self.context_in(None)?)?)?;
        self.mirror.repack();
        self.delete_workspace()
    }

    /// The same worktree in an empty workspace: at the path that it had, unless another thread has that.
    pub(super) fn in_new_workspace(&self) -> Result<Self> {
        envlink_platform::private::folder(self.top.parent().unwrap_or(&self.top)).map_err(disk)?;
        let was_own =
            fs::read(self.own.join(HOLDER)).is_ok_and(|id| id == self.thread.as_str().as_bytes());
        if !self.top.exists() && (was_own || fs::create_dir(&self.own).is_ok()) {
            return Ok(self.moved_to(self.top.clone()));
        }
        let name = ThreadId::from(envlink_crypto::random()?);
        let moved = self.moved_to(self.top.with_file_name(name.as_str()));
        fs::create_dir(&moved.own).map(|()| moved).map_err(disk)
    }

    pub(super) fn hold(&self) -> Result<()> {
        fs::write(self.own.join(HOLDER), self.thread.as_str()).map_err(disk)
    }

    /// Lets the thread find its workspace, and notice if it is deleted.
    pub(super) fn mark_held(&self) -> Result<()> {
        let (marker, name) =
            (self.marker(), self.top.file_name().unwrap_or_default().as_encoded_bytes());
        // A deleted mirror must not come back as a folder that is no repository.
        if !self.mirror.git.folder.exists()
            || fs::read(marker.join(NAME)).is_ok_and(|own| own == name)
        {
            return Ok(());
        }
        fs::create_dir_all(&marker).and_then(|()| fs::write(marker.join(NAME), name)).map_err(disk)
    }

    /// Leaves the workspace to nobody, so that a crash cannot leave a tree that passes for the child's work.
    pub(super) fn give_up(&self, repositories: &[Repository<'_>]) -> Result<()> {
        repositories.iter().try_for_each(Repository::keep_in_mirror)?;
        remove_all(&self.marker()).and_then(|()| fs::write(self.own.join(HOLDER), "")).map_err(disk)
    }

    /// For one that nobody holds.
    pub(super) fn delete_workspace(&self) -> Result<()> {
        self.git.close();
        let removed = self.top.with_added_extension("removed");
        let (top, own) = (self.top.clone(), self.own.clone());
        let delete = move || {
            remove_all(&removed)?;
            fs::rename(top, &removed)?;
            remove_all(&own).and_then(|()| remove_all(&removed))
        };
        confinement::outside(delete).map_err(disk)
    }

    fn marker(&self) -> PathBuf {
        self.mirror.worktree_markers().join(self.thread.as_str())
    }
}
