//! Finding a thread's worktree a workspace: one that an earlier thread has left warm, or a new one.

use std::path::PathBuf;
use std::time::Duration;

use envlink_engine::threads::workspaces::{self, IdleWorktree};
use envlink_policy::{Result, ThreadId, WorktreeInfo};
use envlink_worktree::{Mirror, Worktree};
use jiff::Timestamp;
use tokio::time::{Instant, timeout_at};

use crate::files::blocking;
use crate::git_locks::GitLock;
use crate::node::Node;

/// A caller confirms a task's changes just after its end, and may start the next one even sooner. For this
/// long after that end, the next waits for the workspace rather than start cold.
const CONFIRMATION: Duration = Duration::from_secs(2);

/// What a worktree is locked by, whichever workspace it is in.
pub(crate) fn lock_name(site: &WorktreeInfo) -> PathBuf {
    site.top.with_file_name(site.owner.as_str())
}

/// Those of these threads' worktrees that nobody needs now, the latest used first.
pub(super) async fn idle(node: &Node, owners: Vec<ThreadId>) -> Result<Vec<IdleWorktree>> {
    // On the writing connection, so that it sees a run that has just begun.
    let mut idle = node.write(move |txn| workspaces::idle(txn, &owners)).await?;
    idle.retain(|own| !node.reservations.is_reserved(&own.site.owner));
    Ok(idle)
}

/// Locks a worktree, if it is still as idle as it was. A run that begins in it later waits for the lock.
pub(super) async fn lock_idle(node: &Node, found: &IdleWorktree) -> Result<Option<GitLock>> {
    let lock = node.git.on(&lock_name(&found.site)).await;
    let now = idle(node, vec![found.site.owner.clone()]).await?;
    Ok(now.iter().any(|own| own.used_at == found.used_at).then_some(lock))
}

/// The worktree of a run that has begun, in a workspace, and its lock.
pub(crate) async fn acquire(
    node: &Node,
    site: &WorktreeInfo,
    key: &str,
) -> Result<(Worktree, GitLock)> {
    let (lock, own) = (node.git.on(&lock_name(site)).await, site.clone());
    let (worktree, exists) = blocking(move || {
        let worktree = Worktree::at(&own);
        let exists = worktree.exists();
        Ok((worktree, exists))
    })
    .await?;
    let warm =
        if exists || site.is_fresh { None } else { take_over(node, &worktree, site, key).await? };
    let key = key.to_owned();
    lock.run_and_keep(move || match warm {
        Some(warm) => Ok(warm),
        None if exists => worktree
            .confined(&[], Worktree::open)
            .and_then(|()| worktree.use_under(&key))
            .map(|()| worktree),
        None => worktree.create(&key),
    })
    .await
}

/// For a worktree that has been written under two modes, so that its workspace fits neither.
pub(crate) async fn retire(node: &Node, site: WorktreeInfo) {
    let lock = node.git.on(&lock_name(&site)).await;
    let retired = lock.run(move || {
        let worktree = Worktree::at(&site);
        if worktree.exists() { worktree.retire() } else { Ok(()) }
    });
    if let Err(cause) = retired.await {
        tracing::warn!(%cause, "a workspace could not be retired");
    }
}

async fn take_over(
    node: &Node,
    worktree: &Worktree,
    site: &WorktreeInfo,
    key: &str,
) -> Result<Option<Worktree>> {
    let (mut freed, latest) = (node.reservations.announcements(), Instant::now() + CONFIRMATION);
    loop {
        let mut may_wait = false;
        for found in candidates(node, site).await? {
            let Some(lock) = lock_idle(node, &found).await? else { continue };
            let (worktree, key, earlier) = (worktree.clone(), key.to_owned(), found.site.clone());
            let taken = lock.run(move || {
                let earlier = worktree.beside(&earlier);
                let is_unconfirmed = earlier.has_key(&key) && !earlier.leftovers_were_reported();
                Ok((
                    earlier.confined(&[], |earlier| worktree.take_over(earlier, &key))?,
                    is_unconfirmed,
                ))
            });
            match taken.await {
                Ok((Some(warm), _)) => return Ok(Some(warm)),
                Ok((None, is_unconfirmed)) => {
                    may_wait |= is_unconfirmed && idle_for(&found) < CONFIRMATION
                }
                Err(cause) => {
                    tracing::warn!(%cause, "a workspace could not be reused");
                    return Ok(None);
                }
            }
        }
        if !may_wait || timeout_at(latest, freed.changed()).await.is_err() {
            return Ok(None);
        }
    }
}

/// The best first: the one that the thread had, then commands' before agents', then the latest used.
async fn candidates(node: &Node, site: &WorktreeInfo) -> Result<Vec<IdleWorktree>> {
    let mirror = site.mirror.clone();
    let mut idle = idle(node, blocking(move || Ok(Mirror::at(&mirror).holders())).await?).await?;
    idle.retain(|own| !own.is_agents || idle_for(own) >= node.config().agent_idle);
    idle.sort_by_key(|own| (own.site.top != site.top, own.is_agents));
    Ok(idle)
}

pub(super) fn idle_for(found: &IdleWorktree) -> Duration {
    Timestamp::now().duration_since(found.used_at).try_into().unwrap_or_default()
}
