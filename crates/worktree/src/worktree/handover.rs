//! Passing a workspace from one thread to the next, with its ignored files.

use std::collections::HashSet;
use std::fs::{self, File};

use bstr::BString;
use envlink_crypto::measure;
use envlink_platform::files::{is_executable, open_regular_file, remove_all};
use envlink_policy::{Leftover, ObjectId, Result};

use super::child_git::ChildGit;
use super::create::{KEY, clear};
use super::ready::{STAMP, UNTRACKED};
use super::repository::Repository;
use super::switch::Intact;
use super::workspace::HOLDER;
use super::{RECREATED, Worktree, setup, share};
use crate::checkout::OWN_REFS;
use crate::confinement::MARKER;
use crate::git::disk;
use crate::parallel::both;
use crate::paths::{Files, below, on_disk, parent_of};

/// What stays of a git directory of the node's.
const KEPT: &[&str] = &[
    "index",
    "modules",
    HOLDER,
    KEY,
    MARKER,
    STAMP,
    UNTRACKED,
    setup::RECORD,
    share::SHARED,
    share::COPY_TIMES,
];

/// The workspace as its earlier holder has left it.
struct Left<'a> {
    repositories: Vec<Repository<'a>>,
    intact: Intact,
    /// Its git directory is as the context has it, with none of an earlier result's commits.
    is_as_sent: bool,
}

impl Worktree {
    /// Makes one that does not exist in the workspace of `earlier`, in which nothing may be running. `None`
    /// if that workspace cannot be reused: it has something that its caller lacks, or it was used under another `key`.
    /// Leftover files can run, so the key stands for all that decides who could write them.
    ///
    /// After an error the workspace may be gone.
    pub fn take_over(&self, earlier: &Self, key: &str) -> Result<Option<Self>> {
        let is_offered = earlier.exists()
            && earlier.has_key(key)
            && earlier.leftovers_were_reported()
            && !earlier.own.join(RECREATED).exists();
        let stamp = earlier.stamp();
        if !is_offered || !stamp.exists() || self.was_deleted() {
            return Ok(None);
        }

        let next = self.moved_to(earlier.top.clone());
        let read = || {
            let context = next.context_in(None)?;
            next.mirror.check_received(&context)?;
            let earlier_context = earlier.context_in(None)?;
            let old = earlier.repositories(&earlier_context)?;
            let is_as_sent = old[0].last_collected()? == old[0].context.state;
            Ok((context, old, earlier.mirror.is_complete(&earlier_context), is_as_sent))
        };
        let (touched, (context, repositories, is_complete, is_as_sent)) =
            both(|| stamp.touched(), read)?;
        if !touched.is_empty() && !earlier.is_free(&repositories[0])? {
            return earlier.retire().map(|()| None);
        }
        let files = (!touched.is_empty()).then(|| stamp.paths_except(&touched)).transpose()?;
        earlier.give_up(&repositories)?;
        repositories.iter().for_each(|repository| repository.bare().close());
        let left = Left { repositories, intact: Intact { files, is_complete }, is_as_sent };
        match next.move_in(&context, &left) {
            Ok(()) => next.hold().and_then(|()| next.mark_held()).map(|()| Some(next)),
            Err(error) => next.delete_workspace().and(Err(error)),
        }
    }

    /// Call before each run. Once it has been used under two keys, no other thread may reuse its workspace.
    pub fn use_under(&self, key: &str) -> Result<()> {
        if self.has_key(key) { Ok(()) } else { self.retire() }
    }

    /// Keeps its workspace from every other thread.
    pub fn retire(&self) -> Result<()> {
        remove_all(&self.own.join(KEY)).map_err(disk)
    }

    pub fn has_key(&self, key: &str) -> bool {
        fs::read(self.own.join(KEY)).is_ok_and(|own| own == key.as_bytes())
    }

    /// Whether its caller has all but its ignored files and tags, and no task's changes may yet return to it.
    fn is_free(&self, outermost: &Repository<'_>) -> Result<bool> {
        let (changes, child) = (self.collect_changes()?, ChildGit::of(outermost)?);
        Ok(self.is_stored(&changes)?
            && !changes.leftovers.iter().any(Leftover::is_work)
            && !child.is_some_and(|child| child.refs.keys().any(|name| name.starts_with(OWN_REFS))))
    }

    /// Makes everything but the ignored files exactly what a new worktree has.
    fn move_in(&self, context: &ObjectId, left: &Left<'_>) -> Result<()> {
        let new = self.repositories(context)?;
        let reused = Vec::from_iter(new.iter().map(|repository| left.counterpart(repository)));
        let mut is_rearranged = self.remove_unwanted(left, &new, &reused)?;
        let mut starts = Vec::new();
        for (repository, old) in new.iter().zip(&reused) {
            clear(&repository.own, if old.is_some() { KEPT } else { &[MARKER] })?;
            starts.push(repository.init()?);
        }

        let mut keeps_git = left.intact.files.is_none() && left.is_as_sent && !is_rearranged;
        for ((repository, old), start) in new.iter().zip(&reused).zip(&starts) {
            keeps_git = keeps_git
                && *start == repository.context.state
                && old.map_or(Ok(false), |old| repository.has_same_child_git(old))?;
        }
        if !keeps_git {
            remove_all(&self.top.join(".git")).map_err(disk)?;
        }

        let mut edited = HashSet::new();
        for ((repository, old), start) in new.iter().zip(&reused).zip(&starts) {
            let Some(old) = old else {
                self.remove_path(&repository.folder.as_str().into())?;
                repository.check_out(&self.top, start)?;
                continue;
            };
            for change in repository.switch(old, start, &left.intact, keeps_git)? {
                is_rearranged |= !change.is_edit() || change.is_named(".gitignore");
                let path = below(&repository.folder, change.path);
                edited.extend([parent_of(&path).into(), path]);
            }
        }
        if !keeps_git {
            self.announce_shared()?;
        }
        if !keeps_git || is_rearranged {
            new.iter().try_for_each(Repository::remove_untracked)?;
        }

        let included = new[0].context.included.iter().enumerate();
        let included =
            Vec::from_iter(included.filter(|(at, path)| !self.has_included(context, *at, path)));
        let is_only_edited = keeps_git && !is_rearranged && included.is_empty();
        self.place_included(&self.top, context, included.into_iter())?;
        match is_only_edited {
            true => self.stamp().renew(&edited),
            false => self.forget_stamp(),
        }
    }

    /// Removes the submodules and the caller's ignored files that the `new` repositories lack. Returns
    /// whether there were any.
    fn remove_unwanted(
        &self,
        left: &Left<'_>,
        new: &[Repository<'_>],
        reused: &[Option<&Repository<'_>>],
    ) -> Result<bool> {
        let is_reused =
            |old: &&Repository<'_>| reused.iter().flatten().any(|own| own.folder == old.folder);
        let mut unwanted = Vec::from_iter(left.repositories[0].private.iter().cloned());
        unwanted.retain(|path| !new[0].private.contains(path));
        for old in left.repositories.iter().filter(|old| !is_reused(old)) {
            remove_all(&old.own).map_err(disk)?;
            unwanted.push(old.folder.as_str().into());
        }
        unwanted.iter().try_for_each(|path| self.remove_path(path)).map(|()| !unwanted.is_empty())
    }

    /// No link is followed.
    pub(super) fn remove_path(&self, path: &BString) -> Result<()> {
        match Files::new(&self.top, []).at(path) {
            Some(_) => remove_all(&on_disk(&self.top, path)).map_err(disk),
            None => Ok(()),
        }
    }

    fn has_included(&self, context: &ObjectId, position: usize, path: &str) -> bool {
        let read = |file: File| Some((is_executable(&file.metadata().ok()?), measure(file).ok()?));
        let sent = self.mirror.files_of(context).join(position.to_string());
        let here = open_regular_file(&self.top.join(path)).ok().and_then(read);
        here.is_some() && here == File::open(sent).ok().and_then(read)
    }
}

impl<'a> Left<'a> {
    /// The repository that was in the place of `new`, if it and all around it are still checked out.
    fn counterpart(&self, new: &Repository<'_>) -> Option<&Repository<'a>> {
        let disk = Files::new(&new.worktree.top, []);
        let is_checked_out = |old: &Repository<'_>| disk.has(&below(&old.folder, ".git"));
        let old = self.repositories.iter().find(|old| old.child_git_dir == new.child_git_dir)?;
        let around = |other: &&Repository<'_>| {
            !other.folder.is_empty() && old.child_git_dir.starts_with(&other.child_git_dir)
        };
        self.repositories.iter().filter(around).all(is_checked_out).then_some(old)
    }
}
