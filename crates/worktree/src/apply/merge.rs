//! Working out what a working tree becomes with a child's changes. Only objects are written.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use bstr::BString;
use envlink_policy::{ObjectId, Result, words};

use super::refusal::{MOVE_AWAY, conflict, refuse};
use super::swap::Exchange;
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

/// Each repository's working tree and what it is to become. It refuses by name if any cannot take its changes.
pub(super) fn merge_all(all: &[Changed], branch: &str, secret: &Path) -> Result<Vec<Exchange>> {
    let (mut exchanges, mut conflicts, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for changed in all {
        let (exchange, paths) = changed.merge_with_working_tree(branch, secret)?;
        if !paths.is_empty() {
            places.insert(
                0,
                if changed.folder.is_empty() {
                    "the outermost repository"
                } else {
                    &changed.folder
                },
            );
        }
        exchanges.push(exchange);
        conflicts.extend(paths);
    }
    let merge = format!("commit your own work, then run `git merge {branch}`");
    let help = match all.len() {
        1 => format!("{merge} and resolve the conflict"),
        _ => format!(
            "{merge} in {}, resolve the conflicts, and run this again for the rest",
            words::list(places, "and")
        ),
    };
    conflict(&conflicts, &help).map(|()| exchanges)
}

impl Changed {
    /// Also returns the paths that conflict and that `git merge` could resolve.
    fn merge_with_working_tree(
        &self,
        branch: &str,
        secret: &Path,
    ) -> Result<(Exchange, Vec<BString>)> {
        let Self { checkout, folder, base, commit, files } = self;
        let git = &checkout.git;
        let mut earlier = checkout.applied_up_to(base, commit)?;
        earlier.retain(|applied| applied != commit);
        let mut touched = BTreeSet::new();
        for commit in earlier.iter().chain([commit]) {
            let changes = git.changes(base, commit)?.into_iter();
            touched.extend(
                changes
                    .filter(|change| change.submodule_move().is_none())
                    .map(|change| change.path),
            );
        }
        let home = checkout.path_to(secret);
        let at_home = self.named(&touched, |path| home.iter().any(|home| is_within(path, home)));
        let look = "see them with `envlink diff`";
        refuse(&at_home, |names| format!("the changes include {names}, in the node's home"), look)?;
        refuse(
            &self.named(
                files.iter().filter(|file| file.has_submodule()).map(|file| &file.path),
                |_| true,
            ),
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
        let exchange = Exchange {
            git: checkout.git_for_files()?.without_programs()?,
            folder: folder.clone(),
            ours: ours.tree.clone(),
            merged: tree,
        };
        if let Some(paths) = conflicts {
            conflict(&self.named(&paths, |path| ours.unseen.contains(path)), MOVE_AWAY)?;
            // Its user has followed the advice, and resolved them.
            let is_resolved = self.is_merged(branch)?;
            return Ok((
                Exchange { merged: ours.tree, ..exchange },
                self.named(&paths, |_| !is_resolved),
            ));
        }

        let changes = git.changes(&ours.tree, &exchange.merged)?;
        refuse(
            &self.named(changes.iter().map(|change| &change.path), |path| {
                ours.sparse.contains(path)
            }),
            |names| format!("the changes include {names}, which your sparse checkout excludes"),
            "add their folders with `git sparse-checkout add`, and run this again",
        )?;
        let submodules =
            changes.iter().filter(|change| change.has_submodule()).map(|change| &change.path);
        conflict(&self.named(submodules, |_| true), look).map(|()| (exchange, Vec::new()))
    }

    /// The wanted ones of `paths`, from the top of the outermost repository.
    fn named<'a>(
        &self,
        paths: impl IntoIterator<Item = &'a BString>,
        is_wanted: impl Fn(&BString) -> bool,
    ) -> Vec<BString> {
        paths
            .into_iter()
            .filter(|path| is_wanted(path))
            .map(|path| below(&self.folder, path))
            .collect()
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
        index.take_one_side(&index.files(|file| file.is_unmerged)?)?;
        let unstaged = self.unstaged(&index, secret)?;
        index.add(&[unstaged.modified, unstaged.untracked].concat())?;

        let files = index.files(|file| touched.contains(&file.path))?;
        let disk = Files::new(self.top(), touched);
        let (hidden, plain): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.is_hidden);
        let present = Vec::from_iter(touched.iter().filter(|path| disk.has(path)));
        let plain = BTreeSet::from_iter(plain.into_iter().map(|file| &file.path));
        let filters = Filters::of(&self.git, &[base])?;
        let changes = self.git.changes(base, commit)?;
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
        let index = Index::of_tree(self.git_for_files()?.without_programs()?, &index.tree()?)?;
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
        let raw = Index::empty(self.git.clone().without_programs()?)?;
        let disk = Files::new(self.top(), []);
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
        conflict(
            lost.map(|(path, _)| *path),
            "the child copied or moved a filtered file that you have since removed; restore that file and run this again",
        )?;
        self.git.edit_tree(
            commit,
            copies.iter().filter_map(|(path, copy)| Some((*path, Some(copy.as_ref()?)))),
        )
    }
}
