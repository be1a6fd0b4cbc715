//! Turning one repository's files into those of another tree. Only files that differ are written, so build
//! tools see the present time on those and on no others.

use std::collections::{BTreeMap, HashSet};

use bstr::{BString, ByteSlice};
use envlink_policy::{ObjectId, Result};

use super::repository::Repository;
use crate::index::{Index, Tracked};
use crate::lfs::POINTER_BYTES;
use crate::parallel::both;
use crate::paths::{below, is_within, on_disk};
use crate::stamp::Paths;
use crate::tree::PathChange;

/// Which files are as git wrote them. Another is written again, since git does not see all that can be
/// wrong with it, such as its permissions or line ends.
pub(super) struct Intact {
    /// From the top of the worktree. `None` stands for all.
    pub(super) files: Option<Paths>,
    /// None of them was left out, or stayed an LFS pointer.
    pub(super) is_complete: bool,
}

impl Repository<'_> {
    /// `old` is the repository that was in its place, whose index it still has. Returns what it wrote and
    /// removed.
    pub(super) fn switch(
        &self,
        old: &Self,
        start: &ObjectId,
        intact: &Intact,
        keeps_child_git: bool,
    ) -> Result<Vec<PathChange>> {
        let git = self.git.clone().setting("core.sparseCheckout=false");
        let index = Index::copy_of(git.clone(), &self.own.join("index"))?;
        let changes = self.changes_to(start, &index, old, intact)?;
        let added = Vec::from_iter(changes.iter().filter(|change| change.old.is_none()));
        self.worktree.unshare(|shared| {
            let mut paths = added.iter().map(|change| below(&self.folder, &change.path));
            paths.any(|path| is_within(&path, shared) || is_within(shared, &path))
        })?;
        if intact.files.is_some() || !added.is_empty() {
            self.restore_folders(&index, &changes)?;
        }
        for change in changes.iter().filter(|change| change.submodule_move().is_none()) {
            self.worktree.remove_path(&below(&self.folder, &change.path))?;
        }

        let wanted = HashSet::<_>::from_iter(changes.iter().map(|change| &change.path));
        let missing =
            if self.context.is_partial { git.inventory(start)?.missing } else { Vec::new() };
        let update = |index: &Index| {
            index.set(changes.iter().map(PathChange::after))?;
            index.hide(missing.iter().filter(|path| wanted.contains(path)))
        };
        // An index of these files alone, so that reading them back does not look at any other.
        let write = || {
            let written = Index::empty(git.clone())?;
            update(&written).and_then(|()| written.check_out(None))
        };
        let (unstable, ()) = match changes.is_empty() {
            true => (Vec::new(), ()),
            false => both(write, || update(&index))?,
        };
        if !keeps_child_git {
            self.make_child_git(&self.worktree.top, &index, start)?;
        }
        self.keep_index(&index, start, &unstable).map(|()| changes)
    }

    /// Whether the child's git directory of `old` will do.
    pub(super) fn has_same_child_git(&self, old: &Self) -> Result<bool> {
        let staged = |own: &Self| self.worktree.mirror.git.tree_of(&own.context.index);
        Ok(self.context.has_same_repository(&old.context) && staged(self)? == staged(old)?)
    }

    /// What to write and remove. A file that is only written again has the same entry on both sides.
    fn changes_to(
        &self,
        start: &ObjectId,
        index: &Index,
        old: &Self,
        intact: &Intact,
    ) -> Result<Vec<PathChange>> {
        let differing =
            index.git.diff(&["diff-index", "--cached", "-R", start.as_str()], |_| Ok(()))?;
        let mut changes =
            BTreeMap::from_iter(differing.into_iter().map(|own| (own.path.clone(), own)));
        if intact.files.is_some() || !intact.is_complete {
            let pointers =
                if intact.is_complete { HashSet::new() } else { self.pointers_on_disk(start)? };
            let is_stale = |file: &Tracked| {
                let path = below(&self.folder, &file.path);
                file.is_hidden
                    || pointers.contains(&file.path)
                    || intact.files.as_ref().is_some_and(|files| !files.contains(path.as_bstr()))
            };
            add_unchanged(&mut changes, index.files(is_stale)?);
        }
        // These decide how every file is written.
        if changes.values().any(|change| change.is_named(".gitattributes"))
            || self.context.uses_lfs != old.context.uses_lfs
        {
            add_unchanged(&mut changes, index.files(|_| true)?);
        }
        Ok(changes.into_values().collect())
    }

    fn pointers_on_disk(&self, start: &ObjectId) -> Result<HashSet<BString>> {
        let is_pointer = |path: &BString| {
            let file = on_disk(&self.top, path).symlink_metadata();
            file.is_ok_and(|file| POINTER_BYTES.contains(&file.len()))
        };
        let pointers = self.git.inventory(start)?.pointers.into_iter();
        Ok(pointers.map(|(path, _)| path).filter(is_pointer).collect())
    }
}

fn add_unchanged(changes: &mut BTreeMap<BString, PathChange>, files: Vec<Tracked>) {
    for Tracked { path, entry, .. } in files.into_iter().filter(|file| !file.entry.is_submodule()) {
        let change = PathChange { path: path.clone(), old: Some(entry.clone()), new: Some(entry) };
        changes.entry(path).or_insert(change);
    }
}
