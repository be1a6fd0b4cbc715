//! Keeping what envlink leaves in a caller's repository small.

use std::collections::{HashMap, HashSet};

use envlink_policy::{ObjectId, Result};

use super::{RESULTS, TIPS};
use crate::Checkout;

/// How many branches are kept whose changes have been applied or merged.
const MAX_APPLIED_BRANCHES: usize = 32;

impl Checkout {
    /// Has git repack the repositories that the changes from `base` to `commit` went to, as it does after a
    /// fetch: once they have many packs, and unless their user has turned that off.
    pub fn repack(&self, base: &ObjectId, commit: &ObjectId) -> Result<()> {
        let all = self.all_changed(base, commit)?.into_iter().map(|changed| changed.checkout);
        // The settings of a child's repository could name a program.
        for checkout in all.filter(|checkout| checkout.is_trusted) {
            checkout.git.setting("gc.autoDetach=false").bytes(&["gc", "--auto", "--quiet"])?;
        }
        Ok(())
    }

    /// Deletes old branches that were applied, and lets git prune the results whose branches are gone.
    pub(super) fn forget_results(&self) -> Result<()> {
        // Another working tree of the repository may be clearing out the same ones.
        let _ = self.delete_applied_branches();
        for prefix in [RESULTS, TIPS] {
            let names = self.branches_below(prefix)?.into_keys();
            let branches = self.branches_below("refs/heads")?;
            let unwanted = names.filter(|name| !branches.contains_key(name));
            let _ = self.git.delete_refs(unwanted.map(|name| format!("{prefix}/{name}")));
        }
        Ok(())
    }

    /// Only those go that envlink named, and that nobody has checked out or moved.
    fn delete_applied_branches(&self) -> Result<()> {
        let applied = HashSet::<_>::from_iter(self.all_applied()?);
        let branches = self.branches_below("refs/heads")?;
        let tips = self.branches_below(TIPS)?;
        let merged = HashSet::<_>::from_iter(
            self.git.refs_where(&["--merged=HEAD", TIPS])?.into_iter().map(|(name, _)| name),
        );
        let checked_out = self.git.checked_out()?;
        let results =
            self.git.refs(RESULTS, "-committerdate")?.into_iter().filter(|(name, commit)| {
                applied.contains(commit) || merged.contains(&name.replacen(RESULTS, TIPS, 1))
            });
        let names = results.map(|(name, _)| name[RESULTS.len() + 1..].to_owned());
        let is_untouched = |name: &String| {
            ["envlink/", "envlink-"].iter().any(|own| name.starts_with(own))
                && branches.get(name).is_some_and(|at| tips.get(name) == Some(at))
        };
        let old = names
            .filter(is_untouched)
            .map(|name| format!("refs/heads/{name}"))
            .skip(MAX_APPLIED_BRANCHES);
        self.git.delete_refs(old.filter(|name| !checked_out.contains(name)))
    }

    /// By the name of the branch that each is about.
    fn branches_below(&self, prefix: &str) -> Result<HashMap<String, ObjectId>> {
        let refs = self.git.refs(prefix, "refname")?.into_iter();
        Ok(refs.map(|(name, id)| (name[prefix.len() + 1..].to_owned(), id)).collect())
    }
}
