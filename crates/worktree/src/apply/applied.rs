//! Which of a child's results a working tree has, so that the next is merged from there.

use std::collections::BTreeSet;

use envlink_policy::{ObjectId, Result};

use super::refusal::{MOVE_AWAY, conflict};
use super::saved::{delete_ref, set_ref};
use crate::Checkout;
use crate::branch::RESULTS;
use crate::checkout::APPLIED;
use crate::merge::Merged;
use crate::tree::PathChange;

/// How many applied results are remembered.
const MAX_KEPT: usize = 256;

impl Checkout {
    pub(super) fn note_applied(&self, base: &ObjectId, commit: &ObjectId) -> Result<()> {
        let refs = self.applied_refs()?;
        set_ref(&self.git, &format!("{refs}/{base}/{commit}"), commit)?;
        let others =
            self.git.refs(&refs, "-committerdate")?.into_iter().filter(|(_, id)| id != commit);
        others.skip(MAX_KEPT - 1).try_for_each(|(name, _)| delete_ref(&self.git, name))
    }

    pub(super) fn forget_applied(&self, commit: &ObjectId) -> Result<()> {
        let records = self.git.refs(&self.applied_refs()?, "refname")?.into_iter();
        records.filter(|(_, id)| id == commit).try_for_each(|(name, _)| delete_ref(&self.git, name))
    }

    /// Whether the changes from `base` to `commit` were applied here, and not undone.
    pub fn has_applied(&self, [base, commit]: [&ObjectId; 2]) -> Result<bool> {
        Ok(self.applied_to(base)?.contains(commit))
    }

    pub(crate) fn all_applied(&self) -> Result<Vec<ObjectId>> {
        Ok(self.git.refs(&self.applied_refs()?, "refname")?.into_iter().map(|(_, id)| id).collect())
    }

    /// The applied results of the children that got `base`.
    pub(crate) fn applied_to(&self, base: &ObjectId) -> Result<Vec<ObjectId>> {
        let refs = self.git.refs(&format!("{}/{base}", self.applied_refs()?), "refname")?;
        Ok(refs.into_iter().map(|(_, id)| id).collect())
    }

    /// The commits from `base` to `commit` that were applied, newest first.
    pub(super) fn applied_up_to(
        &self,
        base: &ObjectId,
        commit: &ObjectId,
    ) -> Result<Vec<ObjectId>> {
        let applied = self.applied_to(base)?;
        // By ancestry, since commits can be made within one second.
        let history = self.git.text(&["rev-list", "--topo-order", &format!("{base}..{commit}")])?;
        let was_applied = |id: &&str| applied.iter().any(|own| own.as_str() == *id);
        history.lines().filter(was_applied).map(str::parse).collect()
    }

    /// A commit of what this tree has in common with the child that got `base`, and whose changes are on
    /// `branch`. Whatever became of an applied change since is the caller's edit, also if it was reverted.
    pub(crate) fn merge_base_for_sync(&self, base: &ObjectId, branch: &str) -> Result<ObjectId> {
        let latest = self.git.find(&format!("{RESULTS}/{branch}"))?;
        let applied = latest.map_or(Ok(Vec::new()), |latest| self.applied_up_to(base, &latest))?;
        let Some(applied) = applied.first() else { return Ok(base.clone()) };
        self.git.commit(&self.git.tree_of(applied)?, &[base], "envlink: a merge base")
    }

    /// The merge base for a follow-up: each file as an `earlier` commit had it if that is still in the
    /// tree `ours`, and otherwise as it was sent. Merging from `base` would miss the follow-up's
    /// reverts.
    pub(super) fn merge_base(
        &self,
        ours: &ObjectId,
        [base, commit]: [&ObjectId; 2],
        earlier: &[ObjectId],
    ) -> Result<ObjectId> {
        let git = &self.git;
        earlier.iter().rev().try_fold(base.clone(), |from, applied| {
            let Merged { tree, conflicts } = git.merge(ours, &from, applied)?;
            // What it brought may have been edited since, which reads as a conflict.
            let missing = &git.changed_paths(ours, &tree)?
                - &BTreeSet::from_iter(conflicts.unwrap_or_default());
            if missing.is_empty() {
                return Ok(applied.clone());
            }
            let partly_there =
                &missing & &git.changed_paths(ours, &git.merge(ours, applied, &from)?.tree)?;
            conflict(partly_there.intersection(&git.changed_paths(applied, commit)?), MOVE_AWAY)?;
            let back = git.changes(applied, &from)?;
            git.edit_tree(
                applied,
                back.iter().filter(|change| missing.contains(&change.path)).map(PathChange::after),
            )
        })
    }

    fn applied_refs(&self) -> Result<String> {
        Ok(format!("{}/{APPLIED}", self.own_refs()?))
    }
}
