//! Removing worktrees. One goes only when nothing works in it and its caller has stored its changes.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use envlink_engine::code;
use envlink_engine::threads::recording;
use envlink_platform::Home;
use envlink_platform::files::free_space;
use envlink_policy::{Leftover, Result, ThreadId, WorktreeInfo};
use envlink_worktree::Worktree;
use jiff::Timestamp;

use crate::files::{blocking, entries, remove_folder};
use crate::node::Node;

/// Without a `worktree_idle`, how long a worktree is kept that has nothing but its stored changes.
const USUAL_IDLE: Duration = Duration::from_hours(1);
/// Without a `max_worktree_mib`, the worktrees that are kept get one part in this many of the room.
const SHARE_OF_ROOM: u64 = 4;

/// Why a worktree is looked at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Occasion {
    /// Its run has just ended.
    Ended,
    Idle,
    /// It is the oldest, and they take too much of the disk.
    OverCap,
    /// Its thread is about to be pruned, having been idle since before this time.
    Expired(Timestamp),
}

/// Goes through what is left from before a restart.
pub(crate) async fn resume(node: Node) {
    let (threads, incomplete) = contents(&node.home).await.unwrap_or_default();
    for folder in incomplete {
        // A run that has begun since may be making the same worktree.
        let (_lock, path) = (node.git.on(&folder.with_extension("")).await, folder.clone());
        if blocking(move || Ok(Worktree::is_incomplete(&path))).await == Ok(true) {
            let _ = remove_folder(folder).await;
        }
    }
    watch(&node, &threads).await;
}

/// Removes a thread's worktree when its time has come. A follow-up makes it again.
pub(crate) fn remove_later(node: &Node, thread: ThreadId) {
    node.spawn(|node| async move { watch(&node, &[thread]).await });
}

/// Removes the worktrees of the threads that have been idle since `cutoff`. Returns the threads that
/// still have one.
pub(crate) async fn prune(node: &Node, cutoff: Timestamp) -> Result<Vec<ThreadId>> {
    for thread in contents(&node.home).await?.0 {
        consider(node, &thread, Occasion::Expired(cutoff)).await;
    }
    Ok(contents(&node.home).await?.0)
}

/// How long what a child left behind is kept, as the end of a sentence.
pub(super) fn kept_for(node: &Node, leftovers: &[Leftover]) -> String {
    match node.config.worktree_idle {
        _ if leftovers.iter().any(Leftover::is_work) => "until it is deleted there".to_owned(),
        Some(idle) => format!("for {}", envlink_policy::duration::rough(idle)),
        None => {
            "as long as its thread, unless worktrees outgrow their share of the disk".to_owned()
        }
    }
}

async fn watch(node: &Node, threads: &[ThreadId]) {
    // A cap that the owner set holds from the start.
    if node.config.max_worktree_mib.is_some() {
        remove_due(node, threads, Occasion::Ended).await;
    }
    tokio::time::sleep(idle(node)).await;
    remove_due(node, threads, Occasion::Idle).await;
}

async fn remove_due(node: &Node, threads: &[ThreadId], occasion: Occasion) {
    for thread in threads {
        consider(node, thread, occasion).await;
    }
    let cap = node.config.max_worktree_mib.map(|mebibytes| u64::from(mebibytes) << 20);
    let free = |folder: PathBuf| blocking(move || Ok(free_space(&folder)));
    while let Ok(free) = free(node.home.worktrees()).await
        && let Some(oldest) = { over_cap(&mut node.kept_worktrees.lock(), cap, free) }
    {
        consider(node, &oldest, Occasion::OverCap).await;
    }
}

async fn consider(node: &Node, thread: &ThreadId, occasion: Occasion) {
    if let Err(cause) = remove_if_due(node, thread, occasion).await {
        tracing::warn!(%cause, %thread, "a worktree could not be removed");
    }
}

async fn remove_if_due(node: &Node, id: &ThreadId, occasion: Occasion) -> Result<()> {
    let thread = id.clone();
    let Some(site) = node.read(move |txn| code::worktree_of(txn, &thread)).await? else {
        return Ok(());
    };
    // A child that works in its parent's worktree has the same site.
    let Some(owner) = owner_of(&site) else { return Ok(()) };
    // A run that begins after the check waits here for the removal, and makes the worktree again.
    let lock = node.git.on(&site.top).await;
    let (top, thread) = (site.top.clone(), owner.clone());
    let Some(used) = node.write(move |txn| code::last_use(txn, &thread, &top)).await? else {
        return Ok(());
    };
    let is_early = match occasion {
        Occasion::Idle => Timestamp::now().duration_since(used).unsigned_abs() < idle(node),
        Occasion::Expired(cutoff) => used >= cutoff,
        Occasion::Ended | Occasion::OverCap => false,
    };
    if is_early {
        return Ok(());
    }

    let (own, thread) = (node.clone(), owner.clone());
    let removed = lock.run(move || {
        let worktree = Worktree::at(&site);
        own.kept_worktrees.lock().remove(&thread);
        let Some(changes) = worktree.exists().then(|| worktree.collect_changes()).transpose()?
        else {
            return Ok(None);
        };
        let is_told = changes.leftovers.is_empty() || worktree.leftovers_were_reported();
        if !worktree.is_stored(&changes)?
            || changes.leftovers.iter().any(Leftover::is_work)
            || !(is_told || matches!(occasion, Occasion::Expired(_)))
        {
            return Ok(None);
        }
        if !occasion.removes(&changes.leftovers, own.config.worktree_idle.is_some()) {
            let size = worktree.size();
            own.kept_worktrees.lock().insert(thread, (used, size));
            return Ok(None);
        }
        worktree
            .remove()
            .map(|()| Leftover::summary(&changes.leftovers, changes.leftovers.len() as u64))
    });
    let Some(lost) = removed.await? else { return Ok(()) };
    let reason = match occasion {
        Occasion::OverCap => "worktrees took more of the disk than they may",
        _ => "it was idle for as long as this machine keeps one",
    };
    let note = format!("its worktree was removed with {lost}, since {reason}");
    tracing::info!(thread = %owner, "{note}");
    node.write(move |txn| recording::note(txn, &owner, &note)).await
}

impl Occasion {
    /// `is_idle_set` is whether the owner has said how long a worktree is kept.
    fn removes(self, leftovers: &[Leftover], is_idle_set: bool) -> bool {
        match self {
            Self::Ended => false,
            Self::Idle => leftovers.is_empty() || is_idle_set,
            Self::OverCap | Self::Expired(_) => true,
        }
    }
}

/// Takes out the oldest, if all together are too large. The newest always stays.
fn over_cap(
    kept: &mut HashMap<ThreadId, (Timestamp, u64)>,
    cap: Option<u64>,
    free: Option<u64>,
) -> Option<ThreadId> {
    let total: u64 = kept.values().map(|(_, size)| size).sum();
    let cap = cap.or(free.map(|free| (free + total) / SHARE_OF_ROOM))?;
    let oldest = kept.iter().min_by_key(|(_, (used, _))| *used).map(|(id, _)| id.clone());
    let oldest = oldest.filter(|_| total > cap && kept.len() > 1)?;
    kept.remove(&oldest).map(|_| oldest)
}

fn owner_of(site: &WorktreeInfo) -> Option<ThreadId> {
    site.top.file_name()?.to_str()?.parse().ok()
}

fn idle(node: &Node) -> Duration {
    node.config.worktree_idle.unwrap_or(USUAL_IDLE)
}

/// The threads that have a worktree, and what a crash has left of making or removing one, or a mirror.
async fn contents(home: &Home) -> Result<(Vec<ThreadId>, Vec<PathBuf>)> {
    let (worktrees, mirrors) = (home.worktrees(), home.mirrors());
    blocking(move || {
        let all = entries(&worktrees).chain(entries(&mirrors));
        let (incomplete, whole): (_, Vec<_>) = all.partition(|path| Worktree::is_incomplete(path));
        let own =
            whole.iter().filter(|path| path.starts_with(&worktrees) && path.extension().is_none());
        Ok((own.filter_map(|path| path.file_name()?.to_str()?.parse().ok()).collect(), incomplete))
    })
    .await
}

#[cfg(test)]
mod tests {
    use envlink_policy::LeftoverKind;

    use super::*;

    #[test]
    fn idleness_alone_removes_no_ignored_file_unless_the_owner_has_set_a_time() {
        let checkpoint = [Leftover { kind: LeftoverKind::Ignored, name: "dist/model.ckpt".into() }];
        assert!(!Occasion::Idle.removes(&checkpoint, false));
        assert!(Occasion::Idle.removes(&checkpoint, true) && Occasion::Idle.removes(&[], false));
    }

    #[test]
    fn without_a_cap_the_oldest_go_until_they_take_a_quarter_of_the_room() {
        let (mut kept, id) = (HashMap::new(), |n: i64| ThreadId::from([n as u8; 10]));
        kept.extend((1..=3).map(|n| (id(n), (Timestamp::from_second(n).unwrap(), 10))));
        assert_eq!(over_cap(&mut kept, None, Some(90)), None);
        assert_eq!(over_cap(&mut kept, None, Some(60)), Some(id(1)));
        assert_eq!(over_cap(&mut kept, None, Some(70)), None);
        assert_eq!(
            [over_cap(&mut kept, None, Some(0)), over_cap(&mut kept, None, Some(0))],
            [Some(id(2)), None]
        );
    }
}
