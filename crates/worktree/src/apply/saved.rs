//! The working trees that `apply` has saved. Each working tree of a repository has its own.

use envlink_policy::{ObjectId, Result};

use crate::Checkout;
use crate::checkout::APPLYING;
use crate::git::Git;

/// Holds a number for each `apply` that finished, counting up.
const SAVED: &str = "refs/worktree/envlink/saved";
const KEPT: usize = 16;

/// Three commits, each the parent of the one before, so that one ref keeps them all. The first two have
/// the exact bytes of the files that differ between them.
pub(super) struct Saved<'a> {
    git: &'a Git,
    pub(super) before: ObjectId,
    pub(super) after: ObjectId,
    /// The child's commit.
    pub(super) applied: ObjectId,
}

impl<'a> Saved<'a> {
    pub(super) fn new(
        Checkout { git }: &'a Checkout,
        before: &ObjectId,
        after: &ObjectId,
        applied: &ObjectId,
    ) -> Result<Self> {
        let durable = durable(git.clone());
        let after = durable.commit(after, &[applied], "The working tree after `envlink apply`")?;
        let before =
            durable.commit(before, &[&after], "The working tree before `envlink apply`")?;
        Ok(Self { git, before, after, applied: applied.clone() })
    }

    /// That of an `apply`, or of its undoing, that was interrupted.
    pub(super) fn unfinished(Checkout { git }: &'a Checkout) -> Result<Option<Self>> {
        git.find(APPLYING)?.map(|before| Self::load(git, before)).transpose()
    }

    pub(super) fn latest(Checkout { git }: &'a Checkout) -> Result<Option<Self>> {
        newest_first(git)?.into_iter().next().map(|(_, before)| Self::load(git, before)).transpose()
    }

    fn load(git: &'a Git, before: ObjectId) -> Result<Self> {
        let ancestor = |steps: u8| git.text(&["rev-parse", &format!("{before}~{steps}")])?.parse();
        Ok(Self { git, after: ancestor(1)?, applied: ancestor(2)?, before })
    }

    /// From here on, the working tree may be partly the one and partly the other.
    pub(super) fn begin(&self) -> Result<()> {
        set_ref(self.git, APPLYING, &self.before)
    }

    /// The working tree is `after`.
    pub(super) fn keep(&self) -> Result<()> {
        let earlier = newest_first(self.git)?;
        let last = earlier.first().and_then(|(name, _)| name.rsplit('/').next()?.parse().ok());
        set_ref(self.git, &format!("{SAVED}/{}", last.unwrap_or(0_u64) + 1), &self.before)?;
        self.end(earlier.into_iter().skip(KEPT - 1))
    }

    /// The working tree is `before`.
    pub(super) fn forget(&self) -> Result<()> {
        self.end(newest_first(self.git)?.into_iter().take(1).filter(|(_, id)| *id == self.before))
    }

    fn end(&self, unwanted: impl Iterator<Item = (String, ObjectId)>) -> Result<()> {
        let mut names = unwanted.map(|(name, _)| name).chain([APPLYING.to_owned()]);
        names.try_for_each(|name| delete_ref(self.git, name))
    }
}

/// Git does not otherwise wait for the disk to have new objects and refs.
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

fn newest_first(git: &Git) -> Result<Vec<(String, ObjectId)>> {
    git.refs(SAVED, "-version:refname")
}
