//! The working trees that `apply` has saved. Each working tree of a repository has its own.

use envlink_policy::{ObjectId, Result};
use serde::{Deserialize, Serialize};

use super::commits::Move;
use crate::Checkout;
use crate::git::Git;

const MAX_KEPT: usize = 16;
const SUBJECT: &str = "The working tree before `envlink apply`";

/// Three commits, each the parent of the one before, so that one ref keeps them all. The first two have
/// the exact bytes of the files that differ between them.
pub(super) struct Saved<'a> {
    checkout: &'a Checkout,
    pub(super) before: ObjectId,
    pub(super) after: ObjectId,
    /// The child's commit.
    pub(super) applied: ObjectId,
    pub(super) steps: Steps,
}

/// What an `apply` does besides changing files.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Steps {
    /// The child's commit in each repository, by its folder, unless the files were there before.
    pub(super) applied: Vec<(String, ObjectId)>,
    pub(super) moves: Vec<Move>,
}

impl<'a> Saved<'a> {
    pub(super) fn new(
        checkout: &'a Checkout,
        before: &ObjectId,
        after: &ObjectId,
        applied: &ObjectId,
        steps: Steps,
    ) -> Result<Self> {
        let durable = durable(checkout.git.clone());
        let after = durable.commit(after, &[applied], "The working tree after `envlink apply`")?;
        let before = durable.commit_with_data(before, &[&after], SUBJECT, &steps)?;
        Ok(Self { checkout, before, after, applied: applied.clone(), steps })
    }

    /// The saved tree of an interrupted `apply` or `apply --undo`.
    pub(super) fn unfinished(checkout: &'a Checkout) -> Result<Option<Self>> {
        checkout
            .git
            .find(&checkout.applying_ref()?)?
            .map(|before| Self::load(checkout, before))
            .transpose()
    }

    pub(super) fn latest(checkout: &'a Checkout) -> Result<Option<Self>> {
        newest_first(checkout)?
            .into_iter()
            .next()
            .map(|(_, before)| Self::load(checkout, before))
            .transpose()
    }

    fn load(checkout: &'a Checkout, before: ObjectId) -> Result<Self> {
        let ancestor =
            |steps: u8| checkout.git.text(&["rev-parse", &format!("{before}~{steps}")])?.parse();
        let steps = checkout.git.data_of(&before, SUBJECT)?.unwrap_or_default();
        Ok(Self { checkout, after: ancestor(1)?, applied: ancestor(2)?, before, steps })
    }

    /// Marks the start of writing, after which the working tree may be a mix of `before` and `after`.
    pub(super) fn begin(&self) -> Result<()> {
        set_ref(&self.checkout.git, &self.checkout.applying_ref()?, &self.before)
    }

    /// Call once the working tree equals `after`.
    pub(super) fn keep(&self) -> Result<()> {
        let earlier = newest_first(self.checkout)?;
        let last = earlier.first().and_then(|(name, _)| name.rsplit('/').next()?.parse().ok());
        set_ref(
            &self.checkout.git,
            &format!("{}/{}", saved_refs(self.checkout)?, last.unwrap_or(0_u64) + 1),
            &self.before,
        )?;
        self.end(earlier.into_iter().skip(MAX_KEPT - 1))
    }

    /// Call once the working tree equals `before`.
    pub(super) fn forget(&self) -> Result<()> {
        self.end(
            newest_first(self.checkout)?.into_iter().take(1).filter(|(_, id)| *id == self.before),
        )
    }

    fn end(&self, unwanted: impl Iterator<Item = (String, ObjectId)>) -> Result<()> {
        let mut names = unwanted.map(|(name, _)| name).chain([self.checkout.applying_ref()?]);
        names.try_for_each(|name| delete_ref(&self.checkout.git, name))
    }
}

/// Makes git fsync new objects and refs, which it does not do by default.
pub(super) fn durable(git: Git) -> Git {
    git.setting("core.fsync=loose-object,reference").setting("core.fsyncMethod=batch")
}

/// Sets a ref that only `apply` writes.
pub(super) fn set_ref(git: &Git, name: &str, commit: &ObjectId) -> Result<()> {
    unlock(git, name)?;
    durable(git.clone()).set_ref(name, commit)
}

pub(super) fn delete_ref(git: &Git, name: String) -> Result<()> {
    unlock(git, &name)?;
    git.delete_refs([name])
}

/// One `apply` runs at a time, so a lock on its ref is from a git that was killed.
fn unlock(git: &Git, name: &str) -> Result<()> {
    let _ = std::fs::remove_file(git.path_of(name)?.with_added_extension("lock"));
    Ok(())
}

fn newest_first(checkout: &Checkout) -> Result<Vec<(String, ObjectId)>> {
    checkout.git.refs(&saved_refs(checkout)?, "-version:refname")
}

/// The prefix of a numbered ref for each `apply` that finished.
fn saved_refs(checkout: &Checkout) -> Result<String> {
    Ok(format!("{}/saved", checkout.own_refs()?))
}
