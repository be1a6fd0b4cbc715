//! Where work happens.

use std::path::{Path, PathBuf};

use crate::{ObjectId, ProjectName, ThreadId};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    /// `None` for a folder that the owner has not registered.
    pub project: Option<ProjectName>,
    pub folder: PathBuf,
    /// Set if the folder is in a worktree.
    pub worktree: Option<WorktreeInfo>,
}

/// A worktree with code that was sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorktreeInfo {
    /// Its workspace, as of the thread's latest run.
    pub top: PathBuf,
    /// The repository that its objects are in.
    pub mirror: PathBuf,
    /// The commit that stands for all that was sent.
    pub base: ObjectId,
    /// The folder that it counts as.
    pub original_folder: PathBuf,
    /// The thread that it was made for. That one's children may work in it too.
    pub owner: ThreadId,
    /// It gets a new workspace, with nothing of an earlier thread's.
    pub is_fresh: bool,
}

impl Place {
    /// Follows its worktree to the workspace at `top`.
    pub fn move_to(&mut self, top: &Path) {
        let Some(site) = &mut self.worktree else { return };
        let within = self.folder.strip_prefix(&site.top).unwrap_or(Path::new(""));
        self.folder = top.components().chain(within.components()).collect();
        site.top = top.to_owned();
    }

    /// The folder by which it belongs to a project, or to a caller that has none.
    pub fn original_folder(&self) -> &Path {
        self.worktree.as_ref().map_or(&self.folder, |site| &site.original_folder)
    }

    /// Whether `other` is in this place's project, or, without one, in its folder.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        match &self.project {
            Some(project) if !project.is_scratch() => self.project == other.project,
            // Scratch folders have nothing to do with each other.
            _ => {
                self.project == other.project
                    && other.original_folder().starts_with(self.original_folder())
            }
        }
    }

    /// Whether it was made for `thread`: a worktree, or a scratch folder.
    pub(crate) fn is_made_for(&self, thread: &ThreadId) -> bool {
        match &self.worktree {
            Some(site) => site.owner == *thread,
            None => {
                self.project.as_ref().is_some_and(ProjectName::is_scratch)
                    && self.folder.ends_with(thread.as_str())
            }
        }
    }

    /// All that a sandbox can write, if its thread works here.
    pub fn top(&self) -> &Path {
        self.worktree.as_ref().map_or(&self.folder, |site| &site.top)
    }

    /// A worktree of a repository that belongs to no project.
    pub fn is_new_repository(&self) -> bool {
        self.project.is_none() && self.worktree.is_some()
    }
}
