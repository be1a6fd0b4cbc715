//! Making a worktree from a mirror, in a workspace of its own.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;

use bstr::BString;
use envlink_platform::files::remove_all;
use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, ObjectId, Result};

use super::child_git::ChildGit;
use super::collect::AS_READ;
use super::ready::READY;
use super::repository::{COLLECTED, Repository};
use super::{RECREATED, STORED, Worktree};
use crate::git::{Git, disk};
use crate::index::Index;
use crate::parallel::both;
use crate::paths::{create_subfolder, entries, is_empty_folder, make_way};
use crate::tree::{PathChange, TreeEntry};
use crate::working_tree::WorkingTree;

/// A file in the node's git directory, with the key of the threads that may have the workspace next.
pub(super) const KEY: &str = "key";

impl Worktree {
    /// Makes one that does not exist: from what was sent, or as it was when it gave up its workspace. It is
    /// renamed into place only after every file has been verified. `key` is as for [`Self::take_over`].
    pub fn create(&self, key: &str) -> Result<Self> {
        let was_deleted = self.was_deleted();
        let made = self.in_new_workspace().and_then(|new| match new.make(key, was_deleted) {
            Ok(()) => Ok(new),
            Err(error) => {
                new.git.close();
                let _ = remove_all(&new.own);
                Err(error)
            }
        });
        made.map_err(|error| {
            // The code was checked on arrival, so the fault is this machine's, whatever git says.
            let message =
                format!("the worktree could not be made, so nothing ran: {}", error.message);
            Error { help: error.help, ..Error::new(Code::OrchestrationError, message) }
        })
    }

    /// Call before any use of one that exists.
    pub fn open(&self) -> Result<()> {
        if !self.own.join("index").exists() {
            let repositories = self.repositories(&self.context_in(None)?)?;
            repositories[0].adopt(&repositories[0].init()?)?;
        }
        self.mark_held().and_then(|()| self.finish_interrupted_sync())
    }

    fn make(&self, key: &str, was_deleted: bool) -> Result<()> {
        let context = self.context_in(None)?;
        self.mirror.check_received(&context)?;
        clear(&self.own, &[])?;
        self.hold()?;
        fs::write(self.own.join(KEY), key).map_err(disk)?;
        if was_deleted {
            fs::write(self.own.join(RECREATED), "").map_err(disk)?;
        }
        let (repositories, draft) = (self.repositories(&context)?, self.own.join("draft"));
        fs::create_dir(&draft).map_err(disk)?;
        for repository in &repositories {
            repository.check_out(&draft, &repository.init()?)?;
        }
        self.place_included(&draft, &context, repositories[0].context.included.iter().enumerate())?;
        fs::rename(&draft, &self.top).map_err(disk)?;
        self.mark_held()
    }

    /// Copies the caller's ignored files, each by its position, into the tree at `top`.
    pub(super) fn place_included<'a>(
        &self,
        top: &Path,
        context: &ObjectId,
        included: impl Iterator<Item = (usize, &'a String)>,
    ) -> Result<()> {
        for (position, path) in included {
            let original = self.mirror.files_of(context).join(position.to_string());
            fs::copy(original, make_way(top, Path::new(path))?).map_err(disk)?;
        }
        Ok(())
    }
}

impl Repository<'_> {
    /// Makes the node's git directory. Returns the working tree to start from.
    pub(super) fn init(&self) -> Result<ObjectId> {
        let (start, own) =
            both(|| self.start(), || Git::init(&self.own, &self.context.state, self.attributes()))?;
        self.write_git_files(&self.own, Path::new(""))?;
        own.set_refs([COLLECTED, STORED].map(|name| (name, &start))).map(|()| start)
    }

    /// Writes the files of `start` and the child's repository into `draft`, which will be the worktree.
    pub(super) fn check_out(&self, draft: &Path, start: &ObjectId) -> Result<()> {
        let top = create_subfolder(draft, Path::new(&self.folder))?;
        // On a disk that does not tell upper case from lower, another path may have led here.
        if !is_empty_folder(&top) {
            return Err(Error::invalid(format!(
                "the folder of the submodule {} already contains other files",
                quoted(&self.folder)
            )));
        }
        let index = Index::of_tree(self.git.clone().working_in(&top), start)?;
        if self.context.is_partial {
            index.hide(&index.git.inventory(start)?.missing)?;
        }
        let unstable = index.check_out(None)?;
        self.make_child_git(draft, &index, start)?;
        self.keep_index(&index, start, &unstable)
    }

    /// `index` has the files of `start`, and `draft` is the top of the worktree.
    pub(super) fn make_child_git(
        &self,
        draft: &Path,
        index: &Index,
        start: &ObjectId,
    ) -> Result<()> {
        let git = &index.git;
        let (head, staged) = match *start == self.context.state {
            true => (self.context.head.clone(), self.context.index.clone()),
            false => self.head_and_staged(index, start)?,
        };
        let stage = || {
            let childs = index.duplicate()?;
            childs.set(git.changes(start, &staged)?.iter().map(PathChange::after)).map(|()| childs)
        };
        let (childs, ()) = both(stage, || self.init_child(draft, &head))?;
        childs.save_as(&draft.join(&self.child_git_dir).join("index"))
    }

    /// Makes `index` the node's. The `unstable` files are those that git reads as changed although they are not.
    pub(super) fn keep_index(
        &self,
        index: &Index,
        start: &ObjectId,
        unstable: &[BString],
    ) -> Result<()> {
        let git = &index.git;
        if !unstable.is_empty() {
            index.add(unstable)?;
            git.set_ref(AS_READ, &git.commit(&index.tree()?, &[start], "As read")?)?;
        }
        index.save_as(&self.own.join("index"))
    }

    /// For a child's working tree. What the child had staged is not recorded, so that is what its caller had,
    /// and what only the index can say: which ignored files and submodules are tracked.
    fn head_and_staged(&self, index: &Index, start: &ObjectId) -> Result<(ObjectId, ObjectId)> {
        let (git, context) = (&index.git, &self.context);
        let WorkingTree { head, tracked } = WorkingTree::of(git, start)?;
        let ignored = HashSet::<_>::from_iter(index.ignored()?);
        let mut changes = git.changes(&head, tracked.as_ref().unwrap_or(start))?;
        changes.retain(|change| match (&change.old, &change.new) {
            (Some(_), Some(_)) => false,
            (_, new) => {
                ignored.contains(&change.path) || new.as_ref().is_some_and(TreeEntry::is_submodule)
            }
        });
        let committed = git.changed_paths(&context.head, &head)?;
        let callers = git.changes(&context.head, &context.index)?.into_iter();
        changes.extend(callers.filter(|change| !committed.contains(&change.path)));
        let staged =
            git.edit_tree(&head, BTreeMap::from_iter(changes.iter().map(PathChange::after)))?;
        Ok((head, staged))
    }

    /// Takes over a folder whose records are in the child's git directory, as format 1 has them.
    fn adopt(&self, start: &ObjectId) -> Result<()> {
        fs::write(self.own.join(READY), "").map_err(disk)?;
        self.worktree.adopt_setup()?;
        ChildGit::of(self)?
            .map_or(Ok(()), |child| child.fetch("+refs/envlink/*:refs/envlink/*"))?;
        Index::of_tree(self.git.clone(), start)?.save_as(&self.own.join("index"))
    }
}

/// Empties `folder`, but for the entries with the `kept` names.
pub(super) fn clear(folder: &Path, kept: &[&str]) -> Result<()> {
    let mut others = entries(folder).filter(|entry| !kept.iter().any(|name| entry.ends_with(name)));
    others.try_for_each(|entry| remove_all(&entry)).map_err(disk)
}
