//! Removing workspaces. One goes only when nothing works in it and its caller has stored its changes.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use envlink_engine::threads::recording;
use envlink_engine::threads::workspaces::IdleWorktree;
use envlink_engine::{Topic, removal};
use envlink_platform::Home;
use envlink_platform::files::free_space;
use envlink_policy::duration::rough;
use envlink_policy::{Leftover, Result, ThreadId, WorktreeInfo};
use envlink_worktree::Worktree;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::workspaces::{self, idle_for};
use crate::files::{blocking, entries, remove_folder};
use crate::node::Node;

/// Without a `worktree_idle`, how long a workspace is kept.
const USUAL_IDLE: Duration = Duration::from_hours(14 * 24);
/// Beyond this many of one mirror, those that have no ignored files are kept only for `SPARE_IDLE`.
const FEW: usize = 4;
const SPARE_IDLE: Duration = Duration::from_hours(1);
/// Without a `max_worktree_mib`, idle workspaces get one part in this many of the room.
const SHARE_OF_ROOM: u64 = 4;
/// Measuring a workspace reads all its folders, which should not slow down the task that comes next.
const SWEEP_DELAY: Duration = Duration::from_mins(1);
/// The same under a cap that the owner set.
const SHORT_SWEEP_DELAY: Duration = Duration::from_secs(1);
/// Longer than an agent gets to end.
const CLOSING: Duration = Duration::from_secs(8);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Idle,
    Spare,
    /// It is the oldest, and they take too much of the disk.
    OverCap,
    /// Its thread is about to be pruned.
    Expired,
    /// Its caller or this machine's owner has asked for that.
    Unwanted,
    /// The same, whatever the child left behind.
    Abandoned,
    /// The owner has asked for that, whatever is in it.
    Forced,
}

/// Each idle workspace's size, by its holder and when that last used it.
type Sizes = HashMap<(ThreadId, Timestamp), u64>;

/// Moves away what a crash has left of making, passing on or removing a workspace or mirror. Call before
/// any run begins, since those leave the same traces while they are under way.
pub(crate) async fn set_aside_debris(home: &Home) -> Result<Vec<PathBuf>> {
    let all = [home.worktrees(), home.mirrors()];
    blocking(move || {
        let all = all.iter().flat_map(|parent| entries(parent));
        let mut moved = Vec::new();
        for folder in Vec::from_iter(all.filter(|path| Worktree::is_incomplete(path))) {
            let name = ThreadId::from(envlink_crypto::random()?);
            let aside = folder.with_file_name(format!("{name}.removed"));
            moved.extend(std::fs::rename(folder, &aside).ok().map(|()| aside));
        }
        Ok(moved)
    })
    .await
}

/// Removes the `debris`, and then each workspace when its time has come.
pub(crate) async fn run(node: Node, debris: Vec<PathBuf>) {
    for folder in debris {
        let _ = remove_folder(folder).await;
    }
    let (mut freed, mut sizes) = (node.reservations.announcements(), Sizes::new());

    loop {
        // The store has logged its own failure.
        let next = sweep(&node, &mut sizes).await.ok().flatten().unwrap_or(SPARE_IDLE);
        if timeout(next.min(SPARE_IDLE), freed.changed()).await.is_ok() {
            let delay = if node.config().max_worktree_mib.is_some() {
                SHORT_SWEEP_DELAY
            } else {
                SWEEP_DELAY
            };
            sleep(delay.min(next).min(idle_limit(&node))).await;
            freed.mark_unchanged();
        }
    }
}

/// Removes the workspaces of the threads that have been idle since `cutoff`. Returns the threads that
/// still have one.
pub(crate) async fn prune(node: &Node, cutoff: Timestamp) -> Result<Vec<ThreadId>> {
    for found in workspaces::idle(node, holders(&node.home).await?).await? {
        if found.used_at < cutoff {
            remove(node, &found, Reason::Expired).await;
        }
    }
    holders(&node.home).await
}

/// Removes the workspace that `site`'s thread has, if it may. Returns whether that thread has none now.
pub(crate) async fn discard(node: &Node, site: &WorktreeInfo, reason: Reason) -> Result<bool> {
    for found in workspaces::idle(node, vec![site.owner.clone()]).await? {
        try_remove(node, &found, reason, false).await?;
    }
    let site = site.clone();
    blocking(move || Ok(!Worktree::at(&site).exists())).await
}

/// Removes the workspaces that other machines' work has left idle for `age`. Returns how many those are.
pub(crate) async fn remove_guests(node: &Node, age: Duration, dry_run: bool) -> Result<u64> {
    let mut count = 0;
    for found in workspaces::idle(node, holders(&node.home).await?).await? {
        if found.is_guests && idle_for(&found) >= age {
            count +=
                u64::from(try_remove(node, &found, Reason::Unwanted, dry_run).await == Ok(true));
        }
    }
    Ok(count)
}

/// Ends the agents that these threads keep for a next turn, which hold their folders.
pub(crate) async fn close_agents(node: &Node, threads: Vec<ThreadId>) -> Result<()> {
    let closed = node.signals.subscribe(threads.iter().cloned().map(Topic::Closed));
    let is_live = |id: &ThreadId| node.engine.live_threads.lock().contains(id);
    while threads.iter().any(is_live) {
        let threads = threads.clone();
        let is_closing = node.write(move |txn| removal::close_agents(txn, &threads)).await?;
        if !is_closing || timeout(CLOSING, closed.changed()).await.is_err() {
            break;
        }
    }
    Ok(())
}

/// Whether any workspace has changes that its caller has not said it has.
pub(crate) async fn has_uncollected(node: &Node) -> Result<bool> {
    let all = workspaces::idle(node, holders(&node.home).await?).await?;
    blocking(move || Ok(all.iter().any(|own| !Worktree::at(&own.site).leftovers_were_reported())))
        .await
}

/// How long what a child left behind is kept, as the end of a sentence.
pub(super) fn kept_for(node: &Node, leftovers: &[Leftover]) -> String {
    match leftovers.iter().any(Leftover::is_work) {
        true => "until it is deleted there, and later tasks work elsewhere".to_owned(),
        false => format!("for up to {}, and later tasks may change it", rough(idle_limit(node))),
    }
}

/// Returns how soon the next one will have been idle for too long.
async fn sweep(node: &Node, sizes: &mut Sizes) -> Result<Option<Duration>> {
    let (mut kept, mut counts) = (Vec::new(), HashMap::<PathBuf, usize>::new());
    for found in workspaces::idle(node, holders(&node.home).await?).await? {
        let count = counts.entry(found.site.mirror.clone()).or_default();
        *count += 1;
        let reason = reason_by_age(idle_for(&found), *count, node.config().worktree_idle);
        match reason {
            Some(reason) if remove(node, &found, reason).await => {}
            _ => kept.push(found),
        }
    }
    remove_over_cap(node, &kept, sizes).await?;
    Ok(kept.iter().filter_map(|found| idle_limit(node).checked_sub(idle_for(found))).min())
}

/// For the `rank`th latest of a mirror's workspaces.
fn reason_by_age(idle: Duration, rank: usize, limit: Option<Duration>) -> Option<Reason> {
    if idle >= limit.unwrap_or(USUAL_IDLE) {
        return Some(Reason::Idle);
    }
    (limit.is_none() && rank > FEW && idle >= SPARE_IDLE).then_some(Reason::Spare)
}

/// `kept` has the latest used first.
async fn remove_over_cap(node: &Node, kept: &[IdleWorktree], sizes: &mut Sizes) -> Result<()> {
    let (mut known, mut all) = (std::mem::take(sizes), Vec::new());
    for IdleWorktree { site, used_at, .. } in kept.iter().filter(|_| kept.len() > 1).cloned() {
        let key = (site.owner.clone(), used_at);
        let size = match known.remove(&key) {
            Some(size) => size,
            None => blocking(move || Ok(Worktree::at(&site).size())).await?,
        };
        all.push(size);
        sizes.insert(key, size);
    }
    let cap = node.config().max_worktree_mib.map(|mebibytes| u64::from(mebibytes) << 20);
    let folder = node.home.worktrees();
    let free = blocking(move || Ok(free_space(&folder))).await?;
    for found in kept.iter().skip(fitting(&all, cap, free)).rev() {
        remove(node, found, Reason::OverCap).await;
    }
    Ok(())
}

/// How many of the first `sizes` may stay. The first always does.
fn fitting(sizes: &[u64], cap: Option<u64>, free: Option<u64>) -> usize {
    let share = free.map(|free| (free + sizes.iter().sum::<u64>()) / SHARE_OF_ROOM);
    let mut room = cap.or(share).unwrap_or(u64::MAX);
    let fits = |size: &&u64| room.checked_sub(**size).map(|left| room = left).is_some();
    sizes.iter().take_while(fits).count().max(1)
}

/// Returns whether it could. A follow-up makes the worktree again.
async fn remove(node: &Node, found: &IdleWorktree, reason: Reason) -> bool {
    let removed = try_remove(node, found, reason, false).await;
    let thread = &found.site.owner;
    removed.inspect_err(|cause| tracing::warn!(%cause, %thread, "a worktree could not be removed"))
        == Ok(true)
}

async fn try_remove(
    node: &Node,
    found: &IdleWorktree,
    reason: Reason,
    dry_run: bool,
) -> Result<bool> {
    let Some(lock) = workspaces::lock_idle(node, found).await? else { return Ok(false) };
    let (site, owner) = (found.site.clone(), found.site.owner.clone());
    let remove = move |worktree: &Worktree| {
        if !worktree.exists()
            || (reason == Reason::Spare && !worktree.began_without_ignored_files())
        {
            return Ok(None);
        }
        let changes = worktree.collect_changes()?;
        let may_lose = match reason {
            Reason::Spare => false,
            Reason::Idle | Reason::OverCap => worktree.leftovers_were_reported(),
            Reason::Expired | Reason::Unwanted | Reason::Abandoned | Reason::Forced => true,
        };
        let is_kept =
            |left: &Leftover| !may_lose || (left.is_work() && reason != Reason::Abandoned);
        if reason != Reason::Forced
            && (!worktree.is_stored(&changes)? || changes.leftovers.iter().any(is_kept))
        {
            return Ok(None);
        }
        if dry_run {
            return Ok(Some(Vec::new()));
        }
        worktree.remove().map(|()| Some(changes.leftovers))
    };
    let removed = lock.run(move || Worktree::at(&site).confined(&[], remove));
    let Some(lost) = removed.await? else { return Ok(false) };
    let Some(lost) = Leftover::summary(&lost, lost.len() as u64) else { return Ok(true) };
    let reason = match reason {
        Reason::OverCap => "worktrees exceeded their disk limit",
        Reason::Unwanted | Reason::Abandoned | Reason::Forced => "its removal was requested",
        _ => "it was idle for longer than this machine keeps worktrees",
    };
    let note = format!("its worktree was removed with {lost}, since {reason}");
    tracing::info!(thread = %owner, "{note}");
    node.write(move |txn| recording::note(txn, &owner, &note)).await.map(|()| true)
}

fn idle_limit(node: &Node) -> Duration {
    node.config().worktree_idle.unwrap_or(USUAL_IDLE)
}

/// The threads that have a workspace.
async fn holders(home: &Home) -> Result<Vec<ThreadId>> {
    let parent = home.worktrees();
    blocking(move || {
        let tops = entries(&parent).filter(|path| path.extension().is_none());
        Ok(tops.filter_map(|top| Worktree::holder_of(&top)).collect())
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_workspaces_stay_for_two_weeks_unless_the_owner_has_set_a_time() {
        let hours = Duration::from_hours;
        assert_eq!(reason_by_age(hours(335), 4, None), None);
        assert_eq!(reason_by_age(hours(336), 1, None), Some(Reason::Idle));
        assert_eq!(reason_by_age(hours(1), 5, None), Some(Reason::Spare));
        assert_eq!(reason_by_age(hours(500), 5, Some(hours(501))), None);
        assert_eq!(reason_by_age(hours(2), 1, Some(hours(2))), Some(Reason::Idle));
    }

    #[test]
    fn without_a_cap_the_oldest_go_until_they_take_a_quarter_of_the_room() {
        let staying = |free| fitting(&[10, 10, 10], None, Some(free));
        assert_eq!([90, 89, 49, 0].map(staying), [3, 2, 1, 1]);
        assert_eq!(fitting(&[10, 10, 10], Some(25), Some(1_000)), 2);
    }
}
