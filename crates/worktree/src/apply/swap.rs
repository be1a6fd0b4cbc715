//! Exchanging files of a working tree.
//!
//! The new files are first written beside it and checked, so a full disk stops nothing halfway. Then each
//! is renamed into place, so every file is at all times either the old one or the new.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use bstr::BString;
use envlink_platform::files::remove_all;
use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, ObjectId, Result};
use walkdir::WalkDir;

use super::refusal::{MOVE_AWAY, conflict, nothing_changed, refuse};
use super::saved::durable;
use crate::Checkout;
use crate::git::{Git, disk};
use crate::index::{Index, not_written};
use crate::paths::{Files, below, create_subfolder, folders_of, in_git, is_within, on_disk};
use crate::tree::PathChange;

/// In the working tree, since a rename cannot cross disks and the git directory may be on another.
const STAGING_FOLDER: &str = ".envlink-apply";
const NO_CONVERSION: &str = "* -text -eol -crlf -ident -filter -working-tree-encoding\n";

/// Files that are ready to go into a working tree. Both trees have the exact bytes of those that differ.
pub(crate) struct Swap {
    staging: Staging,
    pub(crate) from: ObjectId,
    pub(crate) to: ObjectId,
}

/// What one repository's working tree is, and is to become.
pub(crate) struct Exchange {
    /// It writes files as the repository wants them, and runs no filter but that for LFS.
    pub(crate) git: Git,
    /// From the top of the outermost repository.
    pub(crate) folder: String,
    pub(crate) ours: ObjectId,
    pub(crate) merged: ObjectId,
}

struct Staging {
    top: PathBuf,
    /// Where the new files wait.
    ready: PathBuf,
    /// Git with the checkout's objects, and none of its conversions.
    raw: Git,
}

impl Swap {
    /// From the working tree to the merged ones, with each repository's line ends. `rest` has the files
    /// that stay as they are.
    pub(crate) fn to_merged(
        checkout: &Checkout,
        rest: &ObjectId,
        exchanges: &[Exchange],
    ) -> Result<Self> {
        let own_changes: Vec<_> = exchanges
            .iter()
            .map(|own| own.git.changes(&own.ours, &own.merged))
            .collect::<Result<_>>()?;
        let from_top = |(own, changes): (&Exchange, &Vec<PathChange>)| {
            Vec::from_iter(changes.iter().map(|change| PathChange {
                path: below(&own.folder, &change.path),
                ..change.clone()
            }))
        };
        let changes = Vec::from_iter(exchanges.iter().zip(&own_changes).flat_map(from_top));
        check_paths_are_free(checkout.top(), &changes)?;
        let prepare = || {
            let staging = Staging::new(checkout, rest)?;
            for (Exchange { git, folder, merged, .. }, changes) in
                exchanges.iter().zip(&own_changes)
            {
                let ready = create_subfolder(&staging.ready, Path::new(folder))?;
                let git = git.clone().with("GIT_DIR", git.git_dir()?);
                Index::of_tree(git.working_in(&ready), merged)?
                    .check_out(Some(&written(changes)))?;
            }
            staging.keep_permissions(&changes)?;
            // A submodule's files take its place, so that one tree has all that changes.
            let submodules = Vec::from_iter(
                exchanges
                    .iter()
                    .filter(|own| !own.folder.is_empty())
                    .map(|own| BString::from(own.folder.as_str())),
            );
            let rest = staging
                .raw
                .clone()
                .working_in(&staging.ready)
                .edit_tree(rest, submodules.iter().map(|folder| (folder, None)))?;
            let to = staging.read(&staging.ready, &rest, &changes)?;
            Ok(Self { from: staging.read(&staging.top, &rest, &changes)?, to, staging })
        };
        prepare().map_err(nothing_changed)
    }

    /// To `before`, from a working tree in which any number of files are as in `after`.
    pub(crate) fn back(checkout: &Checkout, before: &ObjectId, after: &ObjectId) -> Result<Self> {
        let git = &checkout.git;
        let staging = Staging::new(checkout, before)?;
        let from = staging.read(&staging.top, before, &git.changes(before, after)?)?;
        let changes = git.changes(&from, before)?;
        let not_applied: HashSet<_> =
            git.changes(&from, after)?.into_iter().map(|own| own.path).collect();
        let edited =
            changes.iter().filter(|own| own.old.is_some() && not_applied.contains(&own.path));
        refuse(
            edited.map(|change| &change.path),
            |names| format!("you have edited {names} since `envlink apply`"),
            MOVE_AWAY,
        )?;
        check_paths_are_free(&staging.top, &changes)?;
        let index = Index::of_tree(staging.raw.clone().working_in(&staging.ready), before)?;
        index.check_out(Some(&written(&changes)))?;
        staging.keep_permissions(&changes)?;
        Ok(Self { staging, from, to: git.tree_of(before)? })
    }

    /// Whether every file that differs between the two is as in `after`.
    pub(super) fn is_in_place(
        checkout: &Checkout,
        before: &ObjectId,
        after: &ObjectId,
    ) -> Result<bool> {
        let git = &checkout.git;
        let staging = Staging::new(checkout, after)?;
        Ok(staging.read(&staging.top, after, &git.changes(before, after)?)?
            == git.tree_of(after)?)
    }

    /// Returns the paths that changed.
    pub(crate) fn execute(self) -> Result<Vec<String>> {
        let Self { staging, from, to } = &self;
        let changes = staging.raw.changes(from, to)?;
        let (removed, written): (Vec<_>, Vec<_>) =
            changes.iter().partition(|own| own.new.is_none());
        for PathChange { path, .. } in &removed {
            fs::remove_file(on_disk(&staging.top, path)).map_err(|cause| failed(path, &cause))?;
        }
        for change in written {
            staging.put_in_place(&change.path).map_err(|cause| failed(&change.path, &cause))?;
        }
        staging.remove_empty_folders(&removed);

        match staging.raw.changes(&staging.read(&staging.top, to, &changes)?, to)?.first() {
            Some(wrong) => Err(not_written(&wrong.path)),
            None => Ok(changes.iter().map(|change| change.path.to_string()).collect()),
        }
    }
}

impl Staging {
    fn new(checkout: &Checkout, like: &ObjectId) -> Result<Self> {
        let (top, folder) = (checkout.top().to_owned(), checkout.top().join(STAGING_FOLDER));
        // A git that outlived an interrupted `apply` may still be writing to that one's folder.
        let _ = remove_all(&folder);
        let own = folder.join(std::process::id().to_string());
        let (ready, git_dir) = (own.join("ready"), own.join("git"));
        let raw =
            Git::private(&git_dir).with("GIT_OBJECT_DIRECTORY", checkout.git.path_of("objects")?);
        let staging = Self { top, ready, raw: durable(raw) };
        envlink_platform::private::folder(&folder)
            .and_then(|()| fs::write(folder.join(".gitignore"), "*\n"))
            .and_then(|()| fs::create_dir_all(&staging.ready))
            .map_err(disk)?;
        Git::init(&git_dir, like, NO_CONVERSION).map(|_| staging)
    }

    /// `tree`, with the paths of `changes` as they are in `folder`.
    fn read(&self, folder: &Path, tree: &ObjectId, changes: &[PathChange]) -> Result<ObjectId> {
        let paths = changes.iter().map(|change| &change.path);
        let index = Index::of_tree(self.raw.clone().working_in(folder), tree)?;
        let files = Files::new(folder, paths.clone());
        index.set(paths.clone().map(|path| (path, None)))?;
        match index.add(&Vec::from_iter(paths.filter(|path| files.has(path)).cloned()))?.first() {
            Some(refused) => Err(not_written(refused)),
            None => index.tree(),
        }
    }

    /// A file that is only edited keeps its permissions, of which git knows one bit at the most.
    fn keep_permissions(&self, changes: &[PathChange]) -> Result<()> {
        for PathChange { path, old, new } in changes {
            if let (Some(old), Some(new), Ok(found)) =
                (old, new, on_disk(&self.top, path).symlink_metadata())
                && old.mode == new.mode
                && new.is_regular()
                && found.is_file()
            {
                fs::set_permissions(on_disk(&self.ready, path), found.permissions())
                    .map_err(disk)?;
            }
        }
        Ok(())
    }

    fn put_in_place(&self, path: &BString) -> io::Result<()> {
        let place = on_disk(&self.top, path);
        fs::create_dir_all(place.parent().unwrap_or(&self.top))?;
        // If it is a folder, its files have been removed.
        if place.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            let mut folders = WalkDir::new(&place).contents_first(true).into_iter();
            folders.try_for_each(|folder| fs::remove_dir(folder?.path()))?;
        }
        fs::rename(on_disk(&self.ready, path), place)
    }

    /// As git does, it leaves the folder that the user is in.
    fn remove_empty_folders(&self, removed: &[&PathChange]) {
        let current = std::env::current_dir().unwrap_or_default();
        let folders = removed.iter().flat_map(|change| folders_of(&change.path));
        for folder in BTreeSet::from_iter(folders).into_iter().rev() {
            let place = on_disk(&self.top, &folder);
            if place != current
                && Files::new(&self.top, []).at(&folder).is_some_and(|own| own.is_dir())
            {
                let _ = fs::remove_dir(place);
            }
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // If it stays, git ignores it and the next `apply` removes it.
        let _ = remove_all(&self.top.join(STAGING_FOLDER));
    }
}

/// Refuses to add a file over something that `changes` do not remove, such as an ignored file.
fn check_paths_are_free(top: &Path, changes: &[PathChange]) -> Result<()> {
    let files = Files::new(top, changes.iter().map(|change| &change.path));
    let removed: HashSet<_> =
        changes.iter().filter(|change| change.new.is_none()).map(|change| &change.path).collect();
    let mut in_the_way = BTreeSet::new();
    for PathChange { path, .. } in changes.iter().filter(|change| change.old.is_none()) {
        let is_no_folder = |folder: &BString| files.at(folder).is_some_and(|found| !found.is_dir());
        in_the_way.extend(folders_of(path).filter(is_no_folder));
        if files.at(path).is_some() || is_within(path, STAGING_FOLDER.as_bytes()) {
            let below = WalkDir::new(on_disk(top, path)).follow_root_links(false).into_iter();
            in_the_way.extend(below.filter_map(|entry| match entry {
                Ok(entry) if entry.file_type().is_dir() => None,
                Ok(entry) => entry.path().strip_prefix(top).ok().map(in_git),
                Err(_) => Some(path.clone()),
            }));
        }
    }
    conflict(in_the_way.iter().filter(|path| !removed.contains(path)), MOVE_AWAY)
}

fn written(changes: &[PathChange]) -> Vec<BString> {
    changes.iter().filter(|change| change.new.is_some()).map(|change| change.path.clone()).collect()
}

fn failed(path: &BString, cause: &io::Error) -> Error {
    let message = format!("{} could not be changed: {}", quoted(&path.to_string()), cause.kind());
    Error::new(Code::OrchestrationError, message)
}
