//! Importing a caller's code into a mirror. Every path, name and pointer in it is untrusted.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use bstr::BString;
use envlink_policy::limits::MISSING_OBJECTS;
use envlink_policy::{Error, Listing, ObjectId, Result};

use super::complete::Size;
use super::{Mirror, PARTIAL, RECEIVED, TAGS, WHOLE};
use crate::bundle::{Bundle, Entry};
use crate::context::{Context, Sent};
use crate::git::{disk, input_of};
use crate::index::Index;
use crate::inventory::{Inventory, check_size};
use crate::paths::{below, key_of};
use crate::tree::TreeEntry;

/// What a mirror still lacks for a worktree. The caller sends as much of it as it has.
#[derive(Default)]
pub struct Imported {
    /// Whether a worktree can be made as things are. It cannot while whole folders are missing.
    pub is_usable: bool,
    pub objects: Vec<ObjectId>,
    pub lfs_objects: Vec<ObjectId>,
    /// Without those, the files that are left out, and those that stay pointers.
    pub left_out: Listing,
    pub pointers: Listing,
    /// Old versions of files are missing, although the caller has them.
    pub lacks_history: bool,
}

impl Mirror {
    /// Imports a bundle for the snapshot `context`, and checks it. It can be repeated with further ones.
    pub fn import(&self, bundle: &Bundle, context: &ObjectId, scratch: &Path) -> Result<Imported> {
        bundle.packs()?.iter().try_for_each(|pack| self.git.unpack(pack))?;
        for (oid, file) in bundle.lfs_objects(None)? {
            self.lfs_store().receive(&oid, &file)?;
        }
        if !self.git.has_commit(context)? {
            return Err(Error::invalid(
                "the code that arrived does not contain the expected commit",
            ));
        }
        let all = Sent::all(context, |_| Ok(self.git.clone()))?;
        self.update_shallow(all.iter().flat_map(|sent| &sent.context.shallow))?;
        if all.iter().any(|sent| sent.context.is_partial) {
            fs::write(self.path(PARTIAL), "").map_err(disk)?;
        }
        self.check_history(&all, &["--all"])?;
        self.keep_included(bundle, &all[0])?;

        let trees = Vec::from_iter(all.iter().flat_map(|sent| sent.context.checked_out()));
        let mut imported =
            Imported { objects: self.git.missing_objects(&trees)?, ..Imported::default() };
        if imported.objects.len() > MISSING_OBJECTS.max {
            // Asking for a commit asks for all of its files.
            imported.objects = trees.iter().copied().cloned().collect();
        }
        let lacks_folders =
            || self.git.list_objects(&["--no-walk", "--filter=blob:none"], &trees).is_err();
        if !imported.objects.is_empty() && lacks_folders() {
            return Ok(imported);
        }
        let size = self.check_trees(&all, &mut imported, scratch)?;
        self.accept(&all, RECEIVED)?;
        if self.is_partial() && all.iter().all(|sent| !sent.context.is_partial) {
            imported.lacks_history = !self.has_all_files(&all)?;
            if !imported.lacks_history {
                self.accept(&all, WHOLE)?;
            }
        }
        if imported.objects.is_empty() && imported.pointers.count == 0 {
            self.mark_complete(context, size)?;
        }

        self.repack();
        Ok(Imported { is_usable: true, ..imported })
    }

    /// Checks that the commits of `all` are there, as far back as those that `known` names.
    pub(super) fn check_history(&self, all: &[Sent], known: &[&str]) -> Result<()> {
        let tips = all.iter().flat_map(|Sent { id, context, .. }| {
            context.checked_out().into_iter().chain([id]).chain(context.refs.others.values())
        });
        let args = [&["rev-list", "--quiet", "--stdin", "--not"], known].concat();
        self.git.bytes_with_input(&args, input_of(tips)?).map(drop)
    }

    /// Gives each of `all` a ref below `prefix`, and keeps their tags.
    pub(super) fn accept(&self, all: &[Sent], prefix: &str) -> Result<()> {
        let context = &all[0].id;
        let names = all.iter().map(|Sent { folder, id, .. }| match folder.as_str() {
            "" => (format!("{prefix}/{context}"), id),
            _ => (format!("{prefix}/{context}-{}", key_of(folder)), id),
        });
        let tags = BTreeSet::from_iter(all.iter().flat_map(|sent| sent.context.tags()));
        self.git.set_refs(names.chain(tags.into_iter().map(|id| (format!("{TAGS}/{id}"), id))))
    }

    /// Checks each tree that will be checked out, and adds what it lacks to `imported`.
    fn check_trees(&self, all: &[Sent], imported: &mut Imported, scratch: &Path) -> Result<Size> {
        let states =
            HashMap::<_, _>::from_iter(all.iter().map(|sent| (&sent.id, &sent.context.state)));
        let store = self.lfs_store();
        let seed = self.lfs_store_of_seed();
        let mut lfs_objects = BTreeSet::new();
        let mut size = Size::default();
        for Sent { folder, context, .. } in all {
            let Inventory { submodules, pointers, missing, paths, bytes } =
                self.git.inventory(&context.state)?;
            size = Size { paths: size.paths + paths, bytes: size.bytes + bytes };
            check_size(size.paths, size.bytes)?;
            if context.index != context.state {
                self.git.inventory(&context.index)?;
            }
            self.git.check_tree(&context.state, !missing.is_empty(), scratch)?;
            let is_in_tree = |(path, id): (&String, _)| {
                submodules.get(path.as_bytes()) == states.get(id).copied()
            };
            if !context.submodules.iter().all(is_in_tree)
                || !(folder.is_empty() || context.included.is_empty())
            {
                return Err(Error::invalid(
                    "the code that arrived names a submodule that its tree does not have",
                ));
            }

            imported.left_out.extend(missing.iter().map(|path| below(folder, path).to_string()));
            for (path, pointer) in pointers {
                if context.uses_lfs && !store.has(&pointer.oid) {
                    seed.open(&pointer.oid)
                        .map(|(_, file)| store.put(&pointer.oid, &file))
                        .transpose()
                        .map_err(disk)?;
                }
                if !(context.uses_lfs && store.has(&pointer.oid)) {
                    imported.pointers.extend([below(folder, path).to_string()]);
                    lfs_objects.insert(pointer.oid);
                }
            }
        }
        imported.lfs_objects = lfs_objects.into_iter().take(MISSING_OBJECTS.max).collect();
        Ok(size)
    }

    /// Keeps the ignored files for as long as a worktree may be made again.
    pub(super) fn keep_included(
        &self,
        bundle: &Bundle,
        Sent { id, context, .. }: &Sent,
    ) -> Result<()> {
        let folder = self.files_of(id);
        fs::create_dir_all(&folder).map_err(disk)?;
        self.check_paths(context)?;
        for position in 0..context.included.len() {
            let place = folder.join(position.to_string());
            match bundle.get(Entry::Included(position)) {
                Some(file) => envlink_platform::private::link(&file, &place).map_err(disk)?,
                None if place.exists() => {}
                None => {
                    return Err(Error::invalid("the code that arrived lacks some of its files"));
                }
            }
        }
        Ok(())
    }

    /// Git takes no path into an index that leads out of the tree or into its own folder, on this system.
    fn check_paths(&self, context: &Context) -> Result<()> {
        if context.included.is_empty() {
            return Ok(());
        }
        let index = Index::empty(self.git.clone())?;
        let entry = TreeEntry { mode: 0o100_644, id: context.state.clone() };
        let paths =
            Vec::from_iter(context.included.iter().map(|path| BString::from(path.as_str())));
        index.set(paths.iter().map(|path| (path, Some(&entry))))?;
        let taken = BTreeSet::from_iter(index.files(|_| true)?.into_iter().map(|file| file.path));
        match paths.iter().all(|path| taken.contains(path)) {
            true => Ok(()),
            false => {
                Err(Error::invalid("an ignored file that arrived has a path that git refuses"))
            }
        }
    }
}
