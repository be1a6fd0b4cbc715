//! Storing a child's changes in its caller's repository, as a branch.

use std::collections::HashSet;
use std::fs::File;

use envlink_policy::{Error, Listing, ObjectId, Result};

use crate::paths::listing;
use crate::{Checkout, pack};

/// Has a ref for each result branch, to the child's whole tree, for as long as the branch exists.
pub(crate) const RESULTS: &str = "refs/envlink/results";

pub struct FetchedChanges {
    pub branch: String,
    /// The files that a filter of the caller's applies to. Their changes are not on the branch.
    pub filtered: Listing,
}

impl Checkout {
    /// Imports `commit`, and puts its changes on the first of `branches` that can move there without
    /// losing a commit or changing a checkout. `tracked` is `base` without its untracked files.
    pub fn fetch_changes(
        &self,
        pack: Option<File>,
        [base, tracked]: [&ObjectId; 2],
        commit: &ObjectId,
        branches: &[String],
    ) -> Result<FetchedChanges> {
        pack::unpack(&self.git, pack, commit)?;
        if !self.git.is_ancestor(base, commit)? {
            return Err(Error::invalid("the changes do not descend from the code that was sent"));
        }
        let (tip, filtered) = self.publishable(base, tracked, commit)?;
        let branch = self.move_branch(&tip, branches)?;
        self.git.advance_ref(&format!("{RESULTS}/{branch}"), commit)?;
        self.forget_results()?;
        Ok(FetchedChanges { branch, filtered: listing(&filtered) })
    }

    fn move_branch(&self, tip: &ObjectId, branches: &[String]) -> Result<String> {
        let checkouts = self.git.text(&["worktree", "list", "--porcelain"])?;
        // Git cannot have both a branch `envlink` and branches under that name.
        let is_taken = self.git.find("refs/heads/envlink")?.is_some();
        for branch in
            branches.iter().map(|name| if is_taken { name.replace('/', "-") } else { name.clone() })
        {
            let name = format!("refs/heads/{branch}");
            let old = self.git.find(&name)?;
            let is_checked_out =
                checkouts.lines().any(|line| line.strip_prefix("branch ") == Some(&name));
            match &old {
                // A follow-up's changes can arrive first.
                Some(old) if self.git.is_ancestor(tip, old)? => {}
                Some(old) if is_checked_out || !self.git.is_ancestor(old, tip)? => continue,
                _ => drop(self.git.bytes(&[
                    "update-ref",
                    &name,
                    tip.as_str(),
                    old.as_ref().map_or("", ObjectId::as_str),
                ])?),
            }
            return Ok(branch);
        }
        Err(Error::invalid("the task's branch is checked out, or has commits of its own"))
    }

    /// Lets git prune the results whose branches have been deleted.
    fn forget_results(&self) -> Result<()> {
        let results = self.git.refs(RESULTS, "refname")?.into_iter().map(|(name, _)| name);
        let branches = self.git.refs("refs/heads", "refname")?.into_iter();
        let wanted: HashSet<_> =
            branches.map(|(name, _)| name.replacen("refs/heads", RESULTS, 1)).collect();
        // Another working tree of the repository may be clearing out the same ones.
        let _ = self.git.delete_refs(results.filter(|name| !wanted.contains(name)));
        Ok(())
    }
}
