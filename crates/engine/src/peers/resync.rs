//! Reconciling this machine's records of a peer's tasks with the peer's own.
//!
//! A peer lists its open tasks whenever it opens its event stream. Apart from events in flight, the two
//! sides differ only if one of them was restored from a copy. What a peer says here affects only its
//! own work.

use std::collections::HashSet;
use std::time::Duration;

use envlink_api::{Greeting, OpenTask};
use envlink_lifecycle::Assignment;
use envlink_policy::{Action, EnvironmentId, PeerRef, TaskId};
use envlink_store::Restore;

use crate::audit;
use crate::effect::{Effect, Topic};
use crate::failure::Result;
use crate::threads::stop;
use crate::txn::Txn;

/// How long after one restore of a peer no other is recorded, or the peer could fill the audit log.
const QUIET: Duration = Duration::from_hours(1);

/// Makes sure that the peer gets the state of each task that it waits for, whatever its cursor says.
/// Returns the tasks that are not known here.
pub(super) fn reconcile(
    txn: &mut Txn<'_>,
    peer: &EnvironmentId,
    cursor: u64,
    open: &[OpenTask],
) -> Result<Vec<TaskId>> {
    // Only these can be judged by their absence: any other task may be newer than the list.
    let unconfirmed = txn.engine.unconfirmed.lock().get(peer).cloned().unwrap_or_default();
    let awaited: HashSet<_> = open.iter().map(|task| &task.task_id).collect();
    for task in unconfirmed.iter().filter(|task| !awaited.contains(task)) {
        if let Some(assignment) = txn.db.assignments.get(peer, task)? {
            interrupt(txn, &assignment)?;
        }
    }

    let mut unknown = Vec::new();
    for OpenTask { task_id, revision } in open {
        let Some(mut assignment) = txn.db.assignments.get(peer, task_id)? else {
            unknown.extend((*revision > 0).then(|| task_id.clone()));
            continue;
        };
        if assignment.advance_past(*revision) {
            txn.db.assignments.put(&assignment)?;
            interrupt(txn, &assignment)?;
        }
        if assignment.state.revision > *revision {
            txn.db.events.repeat_after(cursor, peer, task_id)?;
        }
    }
    txn.publish(Topic::Events(peer.clone()));
    txn.after_commit(Effect::Confirm(peer.clone()));
    Ok(unknown)
}

fn interrupt(txn: &mut Txn<'_>, assignment: &Assignment) -> Result<()> {
    let thread = txn.db.threads.get(&assignment.thread_id)?;
    let Some(thread) = thread.filter(|_| assignment.is_open()) else { return Ok(()) };
    let cause = "its caller's record of it differs from this one, as after a restore from a copy: \
                 it may have run already";
    stop::stop_tree(txn, thread, &stop::interrupted(cause, None))
}

/// This node's half of the opening of an event stream, in either direction.
pub(super) fn greeting(txn: &Txn<'_>) -> Result<Greeting> {
    Ok(Greeting::new(txn.db.settings.restored_at()?))
}

/// Records that a peer was restored, once for each time that it says so, or when it `has_lost` records.
pub(super) fn note_restore(
    txn: &mut Txn<'_>,
    peer: &PeerRef,
    &Greeting { restored_at, .. }: &Greeting,
    has_lost: bool,
) -> Result<()> {
    let (id, label) = (&peer.environment_id, &peer.label);
    let last = txn.db.peers.last_restore(id)?;
    let message = match restored_at {
        _ if last.as_ref().is_some_and(|last| txn.now < last.noticed_at + QUIET) => return Ok(()),
        Some(time) if last.is_none_or(|last| last.restored_at != Some(time)) => {
            format!("\"{label}\" says that it was restored from a copy at {time:.0}")
        }
        _ if has_lost => {
            format!("\"{label}\" has lost records of this link, as after a restore from a copy")
        }
        _ => return Ok(()),
    };
    txn.db.peers.put_restore(id, &Restore { restored_at, noticed_at: txn.now })?;
    tracing::warn!("{message}");
    audit::by_peer(txn, peer, Action::Restored, message)
}
