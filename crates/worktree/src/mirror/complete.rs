//! Snapshots that lack no file and no LFS object. The next one is checked only where it differs from such
//! a one, so its import takes as long as its edits and not as long as its tree.

use std::fs;
use std::path::Path;

use envlink_policy::{Error, ObjectId, Result};
use serde::{Deserialize, Serialize};

use super::{Mirror, RECEIVED};
use crate::Bundle;
use crate::context::Sent;
use crate::git::{disk, input_of};
use crate::inventory::check_size;
use crate::lfs::POINTER_BYTES;
use crate::parallel::both;
use crate::tree::{PathChange, TreeEntry};

/// A file among those of a complete snapshot, with its [`Size`].
const SIZE: &str = "size";
/// Beyond these, checking a whole tree costs no more.
const MAX_CHANGES: usize = 2_000;
const MAX_CHANGED_BYTES: u64 = 64 << 20;

/// Of all trees of a snapshot together. It may be more than the truth, since deletions do not lower it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Size {
    pub(super) paths: usize,
    pub(super) bytes: u64,
}

impl Mirror {
    /// Imports a bundle with what the snapshot `context` has beyond the complete one `earlier`. After an
    /// error, [`Self::import`] either takes the snapshot or says what is wrong with it.
    pub fn import_update(
        &self,
        bundle: &Bundle,
        [earlier, context]: [&ObjectId; 2],
        scratch: &Path,
    ) -> Result<()> {
        let mut size =
            self.size_of(earlier).filter(|_| !self.is_partial()).ok_or_else(not_incremental)?;
        let all_of = |context| Sent::all(context, |_| Ok(self.git.clone()));
        let unpack = || bundle.packs()?.iter().try_for_each(|pack| self.git.unpack(pack));
        let (old, ()) = both(|| all_of(earlier), unpack)?;
        let new = all_of(context)?;
        if old.len() != new.len() || !old.iter().zip(&new).all(is_alike) {
            return Err(not_incremental());
        }

        let check_trees = || {
            let mut pairs = old.iter().zip(&new);
            pairs.try_for_each(|pair| self.check_changes(pair, [&old, &new], &mut size, scratch))
        };
        let known = Vec::from_iter(old.iter().map(|sent| sent.id.as_str()));
        both(check_trees, || self.check_history(&new, &known))?;
        self.keep_included(bundle, &new[0])?;
        self.accept(&new, RECEIVED)?;
        self.mark_complete(context, size)
    }

    pub(crate) fn is_complete(&self, context: &ObjectId) -> bool {
        self.size_of(context).is_some()
    }

    pub(super) fn mark_complete(&self, context: &ObjectId, size: Size) -> Result<()> {
        let text = serde_json::to_vec(&size).map_err(|cause| disk(cause.into()))?;
        fs::write(self.files_of(context).join(SIZE), text).map_err(disk)
    }

    fn size_of(&self, context: &ObjectId) -> Option<Size> {
        serde_json::from_slice(&fs::read(self.files_of(context).join(SIZE)).ok()?).ok()
    }

    /// Checks one repository's trees where they differ from those of `old`, and adds that to `size`.
    fn check_changes(
        &self,
        (old, new): (&Sent, &Sent),
        all: [&[Sent]; 2],
        size: &mut Size,
        scratch: &Path,
    ) -> Result<()> {
        let (was, now) = (&old.context, &new.context);
        let changes = self.new_entries(&was.state, &now.state, size)?;
        if self.concerns_lfs(&changes)? {
            return Err(not_incremental());
        }
        for (path, id) in &now.submodules {
            let state = |all: &[Sent], id: &ObjectId| {
                let sent = all.iter().find(|sent| sent.id == *id);
                sent.map(|sent| TreeEntry::submodule(sent.context.state.clone()))
            };
            let in_tree = match changes.iter().rfind(|change| change.path == *path) {
                Some(change) => change.new.clone(),
                None => was.submodules.get(path).and_then(|id| state(all[0], id)),
            };
            if in_tree.is_none() || in_tree != state(all[1], id) {
                return Err(not_incremental());
            }
        }
        for (from, to) in [(&was.head, &now.head), (&was.index, &now.index)] {
            self.new_entries(from, to, &mut size.clone())?;
        }
        if changes.is_empty() {
            return Ok(());
        }
        let entries = changes.iter().filter_map(|change| change.new.as_ref());
        let folders = entries.filter(|entry| entry.is_folder()).map(|entry| entry.id.clone());
        let folders = folders.chain([self.git.tree_of(&now.state)?]);
        self.git.check_folders(input_of(folders)?, false, scratch)
    }

    /// The files and folders that differ. All have to be there.
    fn new_entries(
        &self,
        from: &ObjectId,
        to: &ObjectId,
        size: &mut Size,
    ) -> Result<Vec<PathChange>> {
        if from == to {
            return Ok(Vec::new());
        }
        let is_few = |count| if count <= MAX_CHANGES { Ok(()) } else { Err(not_incremental()) };
        let changes =
            self.git.diff(&["diff-tree", "-r", "-t", from.as_str(), to.as_str()], is_few)?;
        let most = size.bytes + MAX_CHANGED_BYTES;
        for change in &changes {
            size.paths += usize::from(change.old.is_none());
            let is_file = |entry: &&TreeEntry| !entry.is_folder() && !entry.is_submodule();
            if let Some(file) = change.new.as_ref().filter(is_file) {
                size.bytes += self.git.size_of(&file.id)?.ok_or_else(not_incremental)?;
            }
            if size.bytes > most {
                return Err(not_incremental());
            }
        }
        check_size(size.paths, size.bytes).map(|()| changes)
    }

    /// Whether `changes` may call for an LFS object that is not here.
    fn concerns_lfs(&self, changes: &[PathChange]) -> Result<bool> {
        let mut small = Vec::new();
        for file in changes.iter().filter_map(|change| change.new.as_ref()) {
            let size = if file.is_regular() { self.git.size_of(&file.id)? } else { None };
            small.extend(size.filter(|size| POINTER_BYTES.contains(size)).map(|_| &file.id));
        }
        Ok(changes.iter().any(|change| change.is_named(".gitattributes"))
            || !self.git.pointers(small)?.is_empty())
    }
}

fn is_alike((old, new): (&Sent, &Sent)) -> bool {
    let (was, now) = (&old.context, &new.context);
    old.nesting == new.nesting
        && (&was.shallow, was.uses_lfs) == (&now.shallow, now.uses_lfs)
        && !now.is_partial
        && (new.folder.is_empty() || now.included.is_empty())
}

fn not_incremental() -> Error {
    Error::invalid("the code cannot be imported as an incremental update")
}
