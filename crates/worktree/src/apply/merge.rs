//! Working out what a working tree becomes with a child's changes. Only objects are written.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use bstr::BString;
use envlink_policy::{Error, ObjectId, Result};

use super::swap::Exchange;
use super::{MOVE_AWAY, conflict, refuse};
use crate::Checkout;
use crate::changes::Changed;
use crate::filters::Filters;
use crate::index::Index;
use crate::merge::Merged;
use crate::paths::{Files, below, is_within};
use crate::tree::{PathChange, TreeEntry};

/// The working tree, as a tree.
struct Ours {
    tree: ObjectId,
    /// Files that the child touched, and that git does not see as they are: ignored, hidden or filtered.
    /// The tree has their real content.
    unseen: BTreeSet<BString>,
    /// Tracked files that are not checked out.
    sparse: BTreeSet<BString>,
    /// The child's tree. Where it copied or moved a filtered file, that has its real content too.
    theirs: ObjectId,
}

impl Changed {
    /// Returns the working tree and what it is to become, or refuses by name.
    pub(super) fn merge_with_working_tree(&self, branch: &str, secret: &Path) -> Result<Exchange> {
        let Self { checkout, folder, base, commit, files } = self;
        let (git, named) = (&checkout.git, |paths: &mut dyn Iterator<Item = &BString>| {
            Vec::from_iter(paths.map(|path| below(folder, path)))
        });
        checkout.check_not_merging()?;
        let mut earlier = checkout.applied_up_to(base, commit)?;
        earlier.retain(|applied| applied != commit);
        let mut touched = BTreeSet::new();
        for commit in earlier.iter().chain([commit]) {
            let changes = git
                .changes(base, commit)?
                .into_iter()
                .filter(|change| change.submodule_move().is_none());
            touched.extend(changes.map(|change| change.path));
        }
        let home = checkout.path_to(secret);
        let at_home =
            named(&mut touched.iter().filter(|path| home.iter().any(|home| is_within(path, home))));
        let look = "see them with `envlink diff`";
        refuse(&at_home, |names| format!("the changes include {names}, in the node's home"), look)?;
        refuse(
            &named(&mut files.iter().filter(|file| file.has_submodule()).map(|file| &file.path)),
            |names| {
                format!(
                    "the changes add, remove or move the submodule {names}, which only git can do"
                )
            },
            &format!(
                "commit your own work, then run `git merge {branch}` and `git submodule update`"
            ),
        )?;

        let ours = checkout.ours(&touched, [base, commit], secret)?;
        let from = checkout.merge_base(&ours.tree, [base, commit], &earlier)?;
        let Merged { tree, conflicts } = git.merge(&ours.tree, &from, &ours.theirs)?;
        if let Some(paths) = conflicts {
            conflict(
                &named(&mut paths.iter().filter(|path| ours.unseen.contains(*path))),
                MOVE_AWAY,
            )?;
            let place = if folder.is_empty() { String::new() } else { format!(" in {folder}") };
            let help = format!(
                "commit your own work, then run `git merge {branch}`{place} and resolve the conflict"
            );
            conflict(&named(&mut paths.iter()), &help)?;
            return Err(Error::invalid("the changes conflict with your working tree").help(help));
        }

        let changes = git.changes(&ours.tree, &tree)?;
        refuse(
            &named(
                &mut changes
                    .iter()
                    .map(|change| &change.path)
                    .filter(|path| ours.sparse.contains(*path)),
            ),
            |names| format!("the changes include {names}, which your checkout leaves out"),
            "add their folders with `git sparse-checkout add`, and run this again",
        )?;
        conflict(
            &named(
                &mut changes
                    .iter()
                    .filter(|change| change.has_submodule())
                    .map(|change| &change.path),
            ),
            look,
        )?;
        let git = checkout.git_for_files()?.without_filters()?;
        Ok(Exchange { git, folder: folder.clone(), ours: ours.tree, merged: tree })
    }
}

impl Checkout {
    fn ours(
        &self,
        touched: &BTreeSet<BString>,
        [base, commit]: [&ObjectId; 2],
        secret: &Path,
    ) -> Result<Ours> {
        let index = self.copy_index()?;
        let unstaged = self.unstaged(&index, secret)?;
        index.add(&[unstaged.modified, unstaged.untracked].concat())?;

        let (files, disk) =
            (index.files(|file| touched.contains(&file.path))?, Files::new(self.top(), touched));
        let (hidden, plain): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.is_hidden);
        let present = Vec::from_iter(touched.iter().filter(|path| disk.has(path)));
        let plain = BTreeSet::from_iter(plain.into_iter().map(|file| &file.path));
        let (filters, changes) =
            (Filters::of(&self.git, &[base])?, self.git.changes(base, commit)?);
        // A file that is only deleted is compared as git stores it.
        let deleted = BTreeSet::from_iter(
            changes.iter().filter(|own| own.new.is_none()).map(|own| &own.path),
        );
        let mut unseen = filters.pick(&present)?;
        unseen.retain(|path| !deleted.contains(path));
        unseen.extend(present.into_iter().filter(|path| !plain.contains(path)).cloned());
        let absent = hidden.into_iter().filter(|file| !unseen.contains(&file.path));
        let sparse = absent.map(|file| file.path.clone()).collect();

        // The child wrote plain files, so no filter has a part in the merge.
        let index = Index::of_tree(self.git_for_files()?.without_filters()?, &index.tree()?)?;
        index.add(&Vec::from_iter(unseen.iter().cloned()))?;
        let theirs = self.with_real_copies(commit, &changes, &filters)?;
        Ok(Ours { tree: index.tree()?, unseen, sparse, theirs })
    }

    fn with_real_copies(
        &self,
        commit: &ObjectId,
        changes: &[PathChange],
        filters: &Filters,
    ) -> Result<ObjectId> {
        let originals = filters.originals(changes)?;
        if originals.is_empty() {
            return Ok(commit.clone());
        }
        let (raw, disk) =
            (Index::empty(self.git.clone().without_filters()?)?, Files::new(self.top(), []));
        raw.add(&Vec::from_iter(originals.values().filter(|path| disk.has(path)).cloned()))?;
        let real: HashMap<_, _> =
            raw.files(|_| true)?.into_iter().map(|file| (file.path, file.entry.id)).collect();
        let copies =
            Vec::from_iter(changes.iter().filter_map(|PathChange { path, new, .. }| {
                let TreeEntry { mode, id } = new.as_ref()?;
                // If the original is gone, an earlier `apply` may have moved it here.
                let id = real.get(originals.get(id)?).cloned();
                Some((path, id.map(|id| TreeEntry { mode: *mode, id })))
            }));
        let lost = copies.iter().filter(|(path, copy)| copy.is_none() && !disk.has(path));
        conflict(lost.map(|(path, _)| *path), "put back the filtered file that it is a copy of")?;
        self.git.edit_tree(
            commit,
            copies.iter().filter_map(|(path, copy)| Some((*path, Some(copy.as_ref()?)))),
        )
    }
}
