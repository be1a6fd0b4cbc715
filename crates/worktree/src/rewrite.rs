//! Correcting the trees of commits, and keeping their authors, messages and shape of history.

use std::collections::HashMap;

use envlink_policy::{ObjectId, Result};

use crate::git::{Git, unreadable};
use crate::tree::PathChange;

/// What each commit has become, unless it is as it was.
pub(crate) type Rewritten = HashMap<ObjectId, ObjectId>;

impl Git {
    /// Rewrites the history of `head`, less that of the `known` revisions, and returns the new head. Each
    /// commit gets the new side of the changes that `correct` gives for it. The same commits always give
    /// the same ids.
    pub(crate) fn rewrite(
        &self,
        head: &ObjectId,
        known: &[&str],
        rewritten: &mut Rewritten,
        mut correct: impl FnMut(&ObjectId, &Rewritten) -> Result<Vec<PathChange>>,
    ) -> Result<ObjectId> {
        let list = ["rev-list", "--reverse", "--topo-order", "--parents", head.as_str(), "--not"];
        for line in self.text(&[&list, known].concat())?.lines() {
            let ids: Vec<ObjectId> = line.split(' ').map(str::parse).collect::<Result<_>>()?;
            let (commit, old_parents) = ids.split_first().ok_or_else(unreadable)?;
            let parents = Vec::from_iter(
                old_parents.iter().map(|id| rewritten.get(id).unwrap_or(id).clone()),
            );
            let corrections = correct(commit, rewritten)?;
            if !corrections.is_empty() || parents != old_parents {
                let tree = self.edit_tree(commit, corrections.iter().map(PathChange::after))?;
                rewritten.insert(commit.clone(), self.recommit(commit, &tree, &parents)?);
            }
        }
        Ok(rewritten.get(head).unwrap_or(head).clone())
    }
}
