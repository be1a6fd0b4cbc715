//! Removing worktrees. One goes only when nothing works in it and its caller has stored its changes.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use envlink_platform::files::free_space;
use envlink_policy::{Leftover, Result, ThreadId, Worksite};
use envlink_worktree::Worktree;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::disk::blocking;
use crate::node::Node;
use crate::step::Step;
use crate::{pruning, threads};

/// Without a `worktree_idle`, how long a worktree is kept that has nothing but its stored changes.
const USUAL_IDLE: Duration = Duration::from_hours(1);
/// Without a `max_worktree_mib`, the worktrees that are kept get one part in this many of the room.
const SHARE_OF_ROOM: u64 = 4;

/// The worktrees that are kept only for their ignored files: when each was last used, and its size.
#[derive(Default)]
pub(crate) struct Kept(Mutex<HashMap<ThreadId, (Timestamp, u64)>>);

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
pub(crate) fn resume(node: &Node) {
    let (threads, debris) = contents(node);
    let node = node.clone();
    node.runtime.clone().spawn(async move {
        for folder in debris {
            // A run that has begun since may be making the same worktree.
            let _turn = node.git.on(&folder.with_extension("")).await;
            if Worktree::is_incomplete(&folder) {
                let _ = pruning::remove(folder).await;
            }
        }
        watch(&node, &threads).await;
    });
}

/// Removes a thread's worktree when its time has come. A follow-up makes it again.
pub(crate) fn tidy_later(node: &Node, thread: ThreadId) {
    let node = node.clone();
    node.runtime.clone().spawn(async move { watch(&node, &[thread]).await });
}

/// Removes the worktrees of the threads that have been idle since `cutoff`.
pub(crate) async fn prune(node: &Node, cutoff: Timestamp) -> Result<()> {
    let own = node.clone();
    for thread in blocking(move || Ok(contents(&own).0)).await? {
        consider(node, &thread, Occasion::Expired(cutoff)).await;
    }
    Ok(())
}

/// How long what a child left behind is kept, as the end of a sentence.
pub(super) fn promise(node: &Node, leftovers: &[Leftover]) -> String {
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
        tidy(node, threads, Occasion::Ended).await;
    }
    tokio::time::sleep(idle(node)).await;
    tidy(node, threads, Occasion::Idle).await;
}

async fn tidy(node: &Node, threads: &[ThreadId], occasion: Occasion) {
    for thread in threads {
        consider(node, thread, occasion).await;
    }
    let cap = node.config.max_worktree_mib.map(|mebibytes| u64::from(mebibytes) << 20);
    let free = |folder: PathBuf| blocking(move || Ok(free_space(&folder)));
    while let Ok(free) = free(node.home.worktrees()).await
        && let Some(oldest) = node.kept_worktrees.over_cap(cap, free)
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
    let site = node.step(move |step| {
        Ok(step.tx.threads.get(&thread)?.and_then(|thread| thread.facts().place.worksite.clone()))
    });
    let Some(site) = site.await? else { return Ok(()) };
    // A child that works in its parent's worktree has the same site.
    let Some(owner) = owner_of(&site) else { return Ok(()) };
    // A run that begins after the check waits here for the removal, and makes the worktree again.
    let turn = node.git.on(&site.top).await;
    let (top, thread) = (site.top.clone(), owner.clone());
    let Some(used) = node.step(move |step| last_use(step, &thread, &top)).await? else {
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
    let removed = turn.run(move || {
        let worktree = Worktree::at(&site);
        own.kept_worktrees.0.lock().remove(&thread);
        let Some(harvest) = worktree.exists().then(|| worktree.collect_changes()).transpose()?
        else {
            return Ok(None);
        };
        let is_told = harvest.leftovers.is_empty() || worktree.leftovers_were_reported();
        if !worktree.is_stored(&harvest)?
            || harvest.leftovers.iter().any(Leftover::is_work)
            || !(is_told || matches!(occasion, Occasion::Expired(_)))
        {
            return Ok(None);
        }
        if !occasion.removes(&harvest.leftovers, own.config.worktree_idle.is_some()) {
            let size = worktree.size();
            own.kept_worktrees.0.lock().insert(thread, (used, size));
            return Ok(None);
        }
        worktree
            .remove()
            .map(|()| Leftover::summary(&harvest.leftovers, harvest.leftovers.len() as u64))
    });
    let Some(lost) = removed.await? else { return Ok(()) };
    let reason = match occasion {
        Occasion::OverCap => "worktrees took more of the disk than they may",
        _ => "it was idle for as long as this machine keeps one",
    };
    let note = format!("its worktree was removed with {lost}, since {reason}");
    tracing::info!(thread = %owner, "{note}");
    node.step(move |step| threads::note(step, &owner, &note)).await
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

impl Kept {
    /// Takes out the oldest, if all together are too large. The newest always stays.
    fn over_cap(&self, cap: Option<u64>, free: Option<u64>) -> Option<ThreadId> {
        let mut kept = self.0.lock();
        let total: u64 = kept.values().map(|(_, size)| size).sum();
        let cap = cap.or(free.map(|free| (free + total) / SHARE_OF_ROOM))?;
        let oldest = kept.iter().min_by_key(|(_, (used, _))| *used).map(|(id, _)| id.clone());
        let oldest = oldest.filter(|_| total > cap && kept.len() > 1)?;
        kept.remove(&oldest).map(|_| oldest)
    }
}

/// When the worktree's thread last did anything. `None` while any thread works in it.
fn last_use(step: &Step<'_>, owner: &ThreadId, top: &std::path::Path) -> Result<Option<Timestamp>> {
    for id in [step.tx.threads.unsettled()?, step.node.workers.threads()].concat() {
        if step
            .tx
            .threads
            .get(&id)?
            .is_some_and(|thread| thread.facts().place.folder.starts_with(top))
        {
            return Ok(None);
        }
    }
    Ok(step.tx.threads.get(owner)?.map(|thread| thread.last_activity_at))
}

fn owner_of(site: &Worksite) -> Option<ThreadId> {
    site.top.file_name()?.to_str()?.parse().ok()
}

fn idle(node: &Node) -> Duration {
    node.config.worktree_idle.unwrap_or(USUAL_IDLE)
}

/// The threads that have a worktree, and what a crash has left of making or removing one, or a mirror.
fn contents(node: &Node) -> (Vec<ThreadId>, Vec<PathBuf>) {
    let (mut threads, mut debris) = (Vec::new(), Vec::new());
    for entry in [node.home.worktrees(), node.home.mirrors()]
        .iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten()
    {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if Worktree::is_incomplete(&path) {
            debris.push(path);
        } else if path.starts_with(node.home.worktrees()) {
            threads.extend(name.parse().ok().filter(|_| path.extension().is_none()));
        }
    }
    (threads, debris)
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
        let (kept, id) = (Kept::default(), |n: i64| ThreadId::from([n as u8; 10]));
        kept.0.lock().extend((1..=3).map(|n| (id(n), (Timestamp::from_second(n).unwrap(), 10))));
        assert_eq!(kept.over_cap(None, Some(90)), None);
        assert_eq!(kept.over_cap(None, Some(60)), Some(id(1)));
        assert_eq!(kept.over_cap(None, Some(70)), None);
        assert_eq!(
            [kept.over_cap(None, Some(0)), kept.over_cap(None, Some(0))],
            [Some(id(2)), None]
        );
    }
}
