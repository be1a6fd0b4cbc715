//! Which workspaces are free for another thread, and moving a thread to one.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use envlink_policy::{ThreadId, WorktreeInfo};
use jiff::Timestamp;

use super::runs;
use crate::failure::Result;
use crate::lookup;
use crate::txn::Txn;

/// A worktree in which no thread works or keeps an agent's process.
#[derive(Clone)]
pub struct IdleWorktree {
    pub site: WorktreeInfo,
    pub used_at: Timestamp,
    pub is_agents: bool,
    /// Its work came over a link.
    pub is_guests: bool,
}

/// Those of these threads' worktrees that are idle, the latest used first.
pub fn idle(txn: &Txn<'_>, owners: &[ThreadId]) -> Result<Vec<IdleWorktree>> {
    let (mut busy, mut at_work) = (HashSet::new(), txn.db.threads.active()?);
    at_work.extend(txn.engine.live_threads.lock().iter().cloned());
    for id in at_work {
        let site = txn.db.threads.get(&id)?.and_then(|own| own.facts().place.worktree.clone());
        busy.extend(site.map(|site| site.owner));
    }
    let mut idle = Vec::new();
    for owner in owners.iter().filter(|owner| !busy.contains(owner)) {
        let Some(thread) = txn.db.threads.get(owner)? else { continue };
        let (used_at, is_agents) = (thread.last_activity_at, !thread.facts().provider.is_shell());
        let site = thread.facts().place.worktree.clone();
        let is_guests = thread.facts().lineage.link_origin.is_some();
        idle.extend(site.map(|site| IdleWorktree { site, used_at, is_agents, is_guests }));
    }
    idle.sort_by_key(|own| std::cmp::Reverse(own.used_at));
    Ok(idle)
}

/// Whether another thread has processes in the worktree of `owner`.
pub fn has_others(txn: &Txn<'_>, owner: &ThreadId) -> Result<bool> {
    let live = txn.engine.live_threads.lock().clone();
    for id in live.iter().filter(|id| *id != owner) {
        let thread = txn.db.threads.get(id)?;
        if thread.and_then(|own| own.facts.place.worktree).is_some_and(|site| site.owner == *owner)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Records that the thread's worktree is in the workspace at `top`. Returns the thread's folder.
pub fn move_to(txn: &mut Txn<'_>, id: &ThreadId, top: &Path) -> Result<PathBuf> {
    let mut thread = lookup::load_thread(txn, id)?;
    thread.facts.place.move_to(top);
    runs::save(txn, &mut thread, None)?;
    Ok(thread.facts().place.folder.clone())
}
