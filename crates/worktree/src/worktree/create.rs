//! Making a worktree from a mirror.

use std::fs;
use std::path::Path;

use envlink_platform::files::remove_all;
use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, ObjectId, Result};

use super::child_git::ChildGit;
use super::collect::AS_READ;
use super::leftovers::PREPARED;
use super::repository::{COLLECTED, Repository};
use super::{RECREATED, STORED, Worktree};
use crate::git::{Git, disk};
use crate::index::Index;
use crate::paths::{create_subfolder, is_empty_folder, make_way};
use crate::tree::{PathChange, TreeEntry};
use crate::working_tree::WorkingTree;

impl Worktree {
    /// Creates the worktree if it is missing: from what was sent, or as it was when it was removed. It is
    /// renamed into place only after every file has been verified.
    pub fn open(&self) -> Result<()> {
        if self.exists() && self.own.join("index").exists() {
            return self.mark_created().and_then(|()| self.finish_interrupted_sync());
        }
        self.make().map_err(|error| {
            let _ = remove_all(&self.own);
            // The code was checked on arrival, so the fault is this machine's, whatever git says.
            let message =
                format!("the worktree could not be made, so nothing ran: {}", error.message);
            Error { help: error.help, ..Error::new(Code::OrchestrationError, message) }
        })
    }

    fn make(&self) -> Result<()> {
        let context = self.context_in(None)?;
        self.mirror.check_received(&context)?;
        envlink_platform::private::folder(self.top.parent().unwrap_or(&self.top)).map_err(disk)?;
        remove_all(&self.own).map_err(disk)?;
        let repositories = self.repositories(&context)?;
        let draft = self.own.join("draft");
        let starts: Vec<_> = repositories.iter().map(Repository::init).collect::<Result<_>>()?;
        self.git.set_ref(STORED, &starts[0])?;
        if self.exists() {
            return repositories[0].adopt(&starts[0]).and_then(|()| self.mark_created());
        }
        if self.was_deleted() {
            fs::write(self.own.join(RECREATED), "").map_err(disk)?;
        }
        fs::create_dir(&draft).map_err(disk)?;
        for (repository, start) in repositories.iter().zip(&starts) {
            repository.check_out(&draft, start)?;
        }
        self.place_included(&draft, &context, repositories[0].context.included.iter().enumerate())?;
        fs::rename(&draft, &self.top).map_err(disk)?;
        self.mark_created()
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

    fn mark_created(&self) -> Result<()> {
        // A deleted mirror must not come back as a folder that is no repository.
        if !self.mirror.git.folder.exists() {
            return Ok(());
        }
        fs::create_dir_all(self.created_marker()).map_err(disk)
    }
}

impl Repository<'_> {
    /// Makes the node's git directory. Returns the working tree to start from.
    fn init(&self) -> Result<ObjectId> {
        let (mirror, state) = (&self.worktree.mirror.git, &self.context.state);
        let start = match mirror.find(&self.removed_ref())? {
            Some(stored) if mirror.is_ancestor(state, &stored)? => stored,
            _ => state.clone(),
        };
        let own = Git::init(&self.own, &start, self.attributes())?;
        self.write_git_files(&self.own, Path::new(""))?;
        own.set_ref(COLLECTED, &start).map(|()| start)
    }

    /// Writes the files of `start` and the child's repository into `draft`, which will be the worktree.
    fn check_out(&self, draft: &Path, start: &ObjectId) -> Result<()> {
        let top = create_subfolder(draft, Path::new(&self.folder))?;
        // On a disk that does not tell upper case from lower, another path may have led here.
        if !is_empty_folder(&top) {
            return Err(Error::invalid(format!(
                "the folder of the submodule {} is taken",
                quoted(&self.folder)
            )));
        }
        let index = Index::of_tree(self.git.clone().working_in(&top), start)?;
        let git = &index.git;
        if self.context.is_partial {
            index.hide(&git.inventory(start)?.missing)?;
        }
        let unstable = index.check_out(None)?;

        let (head, staged) = match *start == self.context.state {
            true => (self.context.head.clone(), self.context.index.clone()),
            false => {
                let WorkingTree { head, tracked, .. } = WorkingTree::of(git, start)?;
                (head, self.with_submodule_heads(tracked.as_ref().unwrap_or(start))?)
            }
        };
        self.init_child(draft, &head)?;
        let childs = index.duplicate()?;
        childs.set(git.changes(start, &staged)?.iter().map(PathChange::after))?;
        childs.save_as(&draft.join(&self.child_git_dir).join("index"))?;

        if !unstable.is_empty() {
            index.add(&unstable)?;
            git.set_ref(AS_READ, &git.commit(&index.tree()?, &[start], "As read")?)?;
        }
        index.save_as(&self.own.join("index"))
    }

    /// The tree of `commit`, with each submodule's `HEAD` in place of its working tree.
    fn with_submodule_heads(&self, commit: &ObjectId) -> Result<ObjectId> {
        let (git, mut heads) = (self.bare(), Vec::new());
        for path in self.context.submodules.keys() {
            if let Some(inner) = git.find(&format!("{commit}:{path}"))?
                && git.has_commit(&inner)?
            {
                let head = WorkingTree::of(&git, &inner)?.head;
                heads.push((path.as_str().into(), TreeEntry::submodule(head)));
            }
        }
        git.edit_tree(commit, heads.iter().map(|(path, head)| (path, Some(head))))
    }

    /// Takes over a folder whose records are in the child's git directory, as format 1 has them.
    fn adopt(&self, start: &ObjectId) -> Result<()> {
        fs::write(self.own.join(PREPARED), "").map_err(disk)?;
        ChildGit::of(self)?
            .map_or(Ok(()), |child| child.fetch("+refs/envlink/*:refs/envlink/*"))?;
        Index::of_tree(self.git.clone(), start)?.save_as(&self.own.join("index"))
    }
}
