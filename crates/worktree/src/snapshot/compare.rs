//! Comparing a working tree with another or with its own past, only to word a note. That must cost no
//! more than `git status`, so few files are read.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::time::{Duration, SystemTime};

use bstr::BString;
use envlink_platform::files::changed_at;
use envlink_policy::{Listing, ObjectId, Result};

use super::inspect::Inspected;
use crate::Checkout;
use crate::git::unreadable;
use crate::paths::{below, on_disk};
use crate::tree::TreeEntry;

/// With more changed bytes than this, files are compared by their names and sizes.
const MAX_READ_BYTES: u64 = 4 << 20;
/// What opening a file costs, in bytes read.
const FILE_COST: u64 = 16 << 10;

impl Checkout {
    /// An id that is the same for two working trees with the same files. It writes only to `scratch`.
    pub fn tree_id(&self, secret: &Path, scratch: &Path) -> Result<ObjectId> {
        let (checkout, _objects) = self.in_scratch(scratch)?;
        Inspected::of(checkout, String::new(), secret)?.tree_id()
    }

    /// The files that have changed since the snapshot `base`, other than by applying a child's changes.
    /// It writes only to `scratch`.
    pub fn edited_since(&self, base: &ObjectId, secret: &Path, scratch: &Path) -> Result<Listing> {
        let (checkout, _objects) = self.in_scratch(scratch)?;
        let edited = Inspected::of(checkout, String::new(), secret)?.edited_since(base)?;
        Ok(edited.iter().map(ToString::to_string).collect())
    }
}

impl Inspected {
    fn tree_id(&self) -> Result<ObjectId> {
        let sizes = Vec::from_iter(self.changed_files());
        let is_small = sizes.iter().map(|(_, size)| size + FILE_COST).fold(0, u64::saturating_add)
            <= MAX_READ_BYTES;
        let mut unread = String::new();
        match is_small {
            true => drop(
                self.index.add(&Vec::from_iter(sizes.iter().map(|(path, _)| (*path).clone())))?,
            ),
            false => unread.extend(sizes.iter().map(|(path, size)| format!("{size} {path}\0"))),
        }
        for (path, submodule) in &self.submodules {
            let id = submodule.tree_id()?;
            let is_clean = id == submodule.checkout.git.tree_of(&submodule.head)?;
            self.index.set([(
                &path.as_str().into(),
                Some(&TreeEntry::submodule(submodule.head.clone())),
            )])?;
            unread.extend((!is_clean).then(|| format!("{id} {path}\0")));
        }
        let tree = self.index.tree()?;
        if unread.is_empty() {
            Ok(tree)
        } else {
            envlink_crypto::fingerprint(format!("{tree}{unread}")).parse()
        }
    }

    fn edited_since(&self, base: &ObjectId) -> Result<BTreeSet<BString>> {
        let (checkout, git) = (&self.checkout, &self.checkout.git);
        let seconds = git.text(&["rev-list", "--no-walk", "--timestamp", base.as_str()])?;
        let seconds =
            seconds.split(' ').next().and_then(|own| own.parse().ok()).ok_or_else(unreadable)?;
        let taken = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let is_older = |path: &&BString| {
            let file = on_disk(checkout.top(), path).symlink_metadata();
            file.and_then(|file| changed_at(&file)).is_ok_and(|at| at < taken)
        };
        let (older, newer): (HashSet<_>, _) =
            self.changed_files().map(|(path, _)| path).partition(is_older);
        self.index.add(&Vec::from_iter(newer.into_iter().cloned()))?;

        let mut changes = git.changes(base, &self.index.tree()?)?;
        changes.retain(|change| !older.contains(&change.path) && change.submodule_move().is_none());
        let mut edited = BTreeSet::from_iter(changes.into_iter().map(|change| change.path));
        let tree = self.index.tree()?;
        for applied in checkout.applied_to(base)? {
            edited = &edited & &git.changed_paths(&applied, &tree)?;
        }
        let mut edited = BTreeSet::from_iter(edited.iter().map(|path| below(&self.folder, path)));
        for (path, submodule) in &self.submodules {
            let base = git.submodule_in(base, path.as_bytes())?;
            if let Some(base) = base.filter(|base| submodule.checkout.has(base).unwrap_or(false)) {
                edited.extend(submodule.edited_since(&base)?);
            }
        }
        Ok(edited)
    }
}
