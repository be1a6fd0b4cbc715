//! Stopping a task at its time limit.

use std::time::Duration;

use envlink_lifecycle::Thread;
use envlink_policy::{ThreadId, WorktreeInfo};

use super::stop;
use crate::effect::Effect;
use crate::failure::Result;
use crate::txn::Txn;

/// How long the thread's first task may go on. `None` if no limit applies any more.
pub fn time_left(txn: &Txn<'_>, id: &ThreadId) -> Result<Option<Duration>> {
    Ok(limited(txn, id)?.and_then(|thread| thread.time_limit?.left(txn.now)))
}

/// Stops the thread and all that it delegated, if its time is up. Returns its worktree, if its caller will
/// now fetch files from that.
pub fn enforce(txn: &mut Txn<'_>, id: &ThreadId) -> Result<Option<WorktreeInfo>> {
    let Some(thread) = limited(txn, id)? else { return Ok(None) };
    let limit = thread.time_limit.as_ref();
    match limit.filter(|limit| limit.left(txn.now) == Some(Duration::ZERO)) {
        Some(limit) => {
            let why = limit.stop_reason();
            let awaits_fetch = thread.exec.as_ref().is_some_and(|exec| exec.awaits_fetch);
            let site = thread.facts().place.worktree.clone().filter(|_| awaits_fetch);
            stop::stop_tree(txn, thread, &why).map(|()| site)
        }
        None => Ok(None),
    }
}

/// At start. An agent that waits for its children has no run, so its task outlives a restart.
pub(crate) fn resume(txn: &mut Txn<'_>) -> Result<()> {
    for id in txn.db.threads.active()? {
        if time_left(txn, &id)?.is_some() {
            txn.after_commit(Effect::KeepTimeLimit(id));
        }
    }
    Ok(())
}

fn limited(txn: &Txn<'_>, id: &ThreadId) -> Result<Option<Thread>> {
    let Some(thread) = txn.db.threads.get(id)?.filter(|thread| thread.time_limit.is_some()) else {
        return Ok(None);
    };
    let open = txn.db.assignments.open_of(id)?;
    Ok(open.iter().any(|task| task.is_first() && task.takes_messages()).then_some(thread))
}
