//! Deleting a result's branch, once it is known what would be lost.

use envlink_policy::{ObjectId, Result};

use super::{RESULTS, TIPS};
use crate::Checkout;
use crate::changes::Changed;

/// What has become of the branch that a child's changes were put on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BranchState {
    /// Its user has deleted it, or used its name for something else.
    Gone,
    /// Its user has checked it out, or committed to it.
    Adopted,
    /// Its changes were applied, or its commits are on another branch too.
    Applied,
    Unapplied,
}

impl Checkout {
    pub fn branch_state(
        &self,
        [base, commit]: [&ObjectId; 2],
        branch: &str,
    ) -> Result<BranchState> {
        let name = format!("refs/heads/{branch}");
        if self.git.find(&name)?.is_none() {
            return Ok(BranchState::Gone);
        }
        let all = self.all_changed(base, commit)?;
        let Some(tip) = all.first().map_or(Ok(None), |top| top.earlier(branch))?.map(|own| own.tip)
        else {
            return Ok(BranchState::Gone);
        };
        for changed in &all {
            if changed.is_adopted(branch)? {
                return Ok(BranchState::Adopted);
            }
        }
        let holders =
            self.git.refs_where(&[&format!("--contains={tip}"), "refs/heads", "refs/remotes"])?;
        // A later task that was sent this branch has a branch on top of it, which says nothing.
        let results = self.git.refs(TIPS, "refname")?;
        let is_users =
            |(_, at): &(String, ObjectId)| results.iter().all(|(_, result)| result != at);
        let is_pushed = |(holder, _): &(String, ObjectId)| holder.starts_with("refs/remotes/");
        let is_taken = holders.iter().any(|holder| is_users(holder) || is_pushed(holder))
            || self.git.is_ancestor(&tip, &self.head()?)?;
        Ok(match is_taken || self.has_applied([base, commit])? {
            true => BranchState::Applied,
            false => BranchState::Unapplied,
        })
    }

    /// Deletes it here and in each submodule. Call only if it is [`BranchState::Applied`], or unwanted.
    pub fn delete_branch(&self, [base, commit]: [&ObjectId; 2], branch: &str) -> Result<()> {
        for changed in self.all_changed(base, commit)?.into_iter().rev() {
            if changed.earlier(branch)?.is_some() {
                let names =
                    ["refs/heads", TIPS, RESULTS].map(|prefix| format!("{prefix}/{branch}"));
                changed.checkout.git.delete_refs(names)?;
            }
        }
        Ok(())
    }
}

impl Changed {
    fn is_adopted(&self, branch: &str) -> Result<bool> {
        let (git, name) = (&self.checkout.git, format!("refs/heads/{branch}"));
        let Some(earlier) = self.earlier(branch)? else { return Ok(false) };
        Ok(git.find(&name)? != Some(earlier.tip) || git.checked_out()?.contains(&name))
    }
}
