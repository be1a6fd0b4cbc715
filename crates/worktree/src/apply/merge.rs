//! Working out what a working tree becomes with a child's changes. Only objects are written.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use bstr::{BString, ByteSlice};
use envlink_policy::{Error, ObjectId, Result};

use super::saved::{delete_ref, set_ref};
use super::{MOVE_AWAY, conflict, refuse};
use crate::Checkout;
use crate::checkout::APPLIED;
use crate::filters::Filters;
use crate::git::{GIT_TO_APPLY, checked, fields};
use crate::index::Index;
use crate::paths::{Files, is_within};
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

struct Merged {
    tree: ObjectId,
    /// The paths that conflict, unless the merge is clean.
    conflicts: Option<Vec<BString>>,
}

impl Checkout {
    /// Returns the working tree and what it is to become, or refuses by name.
    pub(super) fn merge_with_working_tree(
        &self,
        [base, commit]: [&ObjectId; 2],
        branch: &str,
        secret: &Path,
    ) -> Result<(ObjectId, ObjectId)> {
        let earlier = self.applied_before(base, commit)?;
        let mut touched = BTreeSet::new();
        for commit in earlier.iter().chain([commit]) {
            touched.extend(self.git.changes(base, commit)?.into_iter().map(|change| change.path));
        }
        let home = self.path_to(secret);
        let at_home = touched.iter().filter(|path| home.iter().any(|home| is_within(path, home)));
        let look = format!("see them with `git diff {base} {commit}`");
        refuse(at_home, |names| format!("the changes include {names}, in the node's home"), &look)?;

        let ours = self.ours(&touched, [base, commit], secret)?;
        let from = self.merge_base(&ours.tree, [base, commit], &earlier)?;
        let Merged { tree, conflicts } = self.merge(&ours.tree, &from, &ours.theirs)?;
        if let Some(paths) = conflicts {
            conflict(paths.iter().filter(|path| ours.unseen.contains(*path)), MOVE_AWAY)?;
            let help = format!(
                "commit your own work, then run `git merge {branch}` and resolve the conflict"
            );
            conflict(&paths, &help)?;
            return Err(Error::invalid("the changes conflict with your working tree").help(help));
        }

        let changes = self.git.changes(&ours.tree, &tree)?;
        let paths = changes.iter().map(|change| &change.path);
        refuse(
            paths.filter(|path| ours.sparse.contains(*path)),
            |names| format!("the changes include {names}, which your checkout leaves out"),
            "add their folders with `git sparse-checkout add`, and run this again",
        )?;
        let submodules =
            changes.iter().filter(|change| change.new.iter().any(|new| new.is_submodule()));
        let paths = submodules.map(|change| &change.path);
        refuse(paths, |names| format!("the changes make a submodule of {names}"), &look)?;
        Ok((ours.tree, tree))
    }

    pub(super) fn note_applied(&self, base: &ObjectId, commit: &ObjectId) -> Result<()> {
        set_ref(&self.git, &format!("{}/{base}/{commit}", self.applied_refs()?), commit)
    }

    pub(super) fn forget_applied(&self, commit: &ObjectId) -> Result<()> {
        let records = self.git.refs(&self.applied_refs()?, "refname")?.into_iter();
        records.filter(|(_, id)| id == commit).try_for_each(|(name, _)| delete_ref(&self.git, name))
    }

    fn applied_refs(&self) -> Result<String> {
        Ok(format!("{}/{APPLIED}", self.own_refs()?))
    }

    fn ours(
        &self,
        touched: &BTreeSet<BString>,
        [base, commit]: [&ObjectId; 2],
        secret: &Path,
    ) -> Result<Ours> {
        let index = self.copy_index()?;
        let unstaged = self.unstaged(&index, secret)?;
        index.add(&[unstaged.modified, unstaged.untracked].concat())?;

        let (files, disk) = (index.files()?, Files::new(self.top(), touched));
        let (hidden, plain): (Vec<_>, Vec<_>) = files
            .iter()
            .filter(|file| touched.contains(&file.path))
            .partition(|file| file.is_hidden);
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
        let index = Index::of_tree(self.git.clone().without_filters()?, &index.tree()?)?;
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
            raw.files()?.into_iter().map(|file| (file.path, file.entry.id)).collect();
        let copies =
            Vec::from_iter(changes.iter().filter_map(|PathChange { path, new, .. }| {
                let TreeEntry { mode, id } = new.as_ref()?;
                // If the original is gone, an earlier `apply` may have moved it here.
                let id = real.get(originals.get(id)?).cloned();
                Some((path, id.map(|id| TreeEntry { mode: *mode, id })))
            }));
        let lost = copies.iter().filter(|(path, copy)| copy.is_none() && !disk.has(path));
        conflict(lost.map(|(path, _)| *path), "put back the filtered file that it is a copy of")?;
        let theirs = Index::of_tree(self.git.clone(), commit)?;
        theirs.set(copies.iter().filter_map(|(path, copy)| Some((*path, Some(copy.as_ref()?)))))?;
        theirs.tree()
    }

    /// The commits between `base` and `commit` that were applied, newest first.
    fn applied_before(&self, base: &ObjectId, commit: &ObjectId) -> Result<Vec<ObjectId>> {
        let applied = self.git.refs(&format!("{}/{base}", self.applied_refs()?), "refname")?;
        // By ancestry, since commits can be made within one second.
        let history = self.git.text(&["rev-list", "--topo-order", &format!("{base}..{commit}")])?;
        let was_applied = |id: &&str| applied.iter().any(|(_, own)| own.as_str() == *id);
        history.lines().skip(1).filter(was_applied).map(str::parse).collect()
    }

    /// The merge base for a follow-up: each file as an `earlier` commit had it if that is still in the
    /// tree `ours`, and otherwise as it was sent. Merging from `base` would miss the follow-up's
    /// reverts.
    fn merge_base(
        &self,
        ours: &ObjectId,
        [base, commit]: [&ObjectId; 2],
        earlier: &[ObjectId],
    ) -> Result<ObjectId> {
        let differing = |from: &ObjectId, to: &ObjectId| -> Result<BTreeSet<BString>> {
            Ok(self.git.changes(from, to)?.into_iter().map(|change| change.path).collect())
        };
        earlier.iter().rev().try_fold(base.clone(), |from, applied| {
            let Merged { tree, conflicts } = self.merge(ours, &from, applied)?;
            // What it brought may have been edited since, which reads as a conflict.
            let missing =
                &differing(ours, &tree)? - &BTreeSet::from_iter(conflicts.unwrap_or_default());
            if missing.is_empty() {
                return Ok(applied.clone());
            }
            let partly_there =
                &missing & &differing(ours, &self.merge(ours, applied, &from)?.tree)?;
            conflict(partly_there.intersection(&differing(applied, commit)?), MOVE_AWAY)?;
            let (index, back) =
                (Index::of_tree(self.git.clone(), applied)?, self.git.changes(applied, &from)?);
            let thrown_away = back.iter().filter(|change| missing.contains(&change.path));
            index.set(thrown_away.map(|change| (&change.path, change.new.as_ref())))?;
            index.tree()
        })
    }

    fn merge(&self, ours: &ObjectId, base: &ObjectId, theirs: &ObjectId) -> Result<Merged> {
        // Each side gets `base` as its only parent, so that git takes no other commit for the base.
        let base = &self.git.commit(&self.git.tree_of(base)?, &[], "The base")?;
        let ours = self.git.commit(ours, &[base], "The working tree")?;
        let theirs = self.git.commit(&self.git.tree_of(theirs)?, &[base], "The changes")?;
        let merge = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"];
        let args = [&merge[..], &[ours.as_str(), theirs.as_str()]].concat();
        let output = self.git.clone().setting("merge.renormalize=false").attempt(&args)?;
        let mut listed = fields(&output.stdout).into_iter();
        let (major, minor) = GIT_TO_APPLY;
        match (
            output.status.code(),
            listed.next().and_then(|tree| tree.to_str_lossy().parse().ok()),
        ) {
            (Some(1), Some(tree)) => Ok(Merged { tree, conflicts: Some(listed.collect()) }),
            (Some(0), Some(tree)) => Ok(Merged { tree, conflicts: None }),
            _ => Err(checked(&args, output)
                .err()
                .unwrap_or_else(|| Error::invalid("git could not merge"))
                .help(format!("`envlink apply` needs git {major}.{minor} or later"))),
        }
    }
}
