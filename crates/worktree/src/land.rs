//! Storing a child's changes in its caller's repository, as a branch.

use std::fs::File;

use envlink_policy::{Error, ObjectId, Result};

use crate::{Checkout, pack};

impl Checkout {
    /// Takes in `commit`, and points at it the first of `branches` that can move there without losing a
    /// commit or changing a checkout. Returns that one.
    pub fn land(
        &self,
        pack: Option<File>,
        base: &ObjectId,
        commit: &ObjectId,
        branches: &[String],
    ) -> Result<String> {
        pack::unpack(&self.git, pack, commit)?;
        if !self.git.is_ancestor(base, commit)? {
            return Err(Error::invalid("the changes do not descend from the code that was sent"));
        }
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
                Some(old) if old == commit => {}
                Some(old) if is_checked_out || !self.git.is_ancestor(old, commit)? => continue,
                _ => drop(self.git.bytes(&[
                    "update-ref",
                    &name,
                    commit.as_str(),
                    old.as_ref().map_or("", ObjectId::as_str),
                ])?),
            }
            return Ok(branch);
        }
        Err(Error::invalid("the task's branch is checked out, or has commits of its own"))
    }
}
