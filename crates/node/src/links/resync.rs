//! Bringing this machine's records of a peer's tasks into line with the peer's own.
//!
//! A peer lists its open tasks whenever it opens its event stream. The two sides differ by more than
//! events on their way only if one of them was restored from a copy. Nothing that a peer says here
//! touches any work but its own.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use envlink_api::{Greeting, OpenTask};
use envlink_lifecycle::{Assignment, Halt};
use envlink_policy::{EnvironmentId, PeerRef, Result, TaskId};
use envlink_store::{Action, Restore};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::node::Node;
use crate::signals::Topic;
use crate::step::{About, Effect, Step};
use crate::threads;

/// How long after a start a peer's queued work waits for the peer, which may know it to be done. A peer
/// that is up reconnects well within this.
const GRACE: Duration = Duration::from_secs(10);

/// How long after one restore of a peer no other is recorded, or it could fill the audit log.
const QUIET: Duration = Duration::from_hours(1);

/// The tasks that were open at the start, of the peers that have not been heard from since.
pub(crate) struct Unconfirmed {
    tasks: Mutex<HashMap<EnvironmentId, Vec<TaskId>>>,
    held_until: Instant,
}

impl Default for Unconfirmed {
    fn default() -> Self {
        Self { tasks: Mutex::default(), held_until: Instant::now() + GRACE }
    }
}

impl Unconfirmed {
    /// At start, before any run begins.
    pub(crate) fn gather(step: &Step<'_>) -> Result<()> {
        let mut tasks = step.node.unconfirmed.tasks.lock();
        tasks.clear();
        for (from, task) in step.tx.assignments.open_from_peers(&step.node.host.environment_id)? {
            tasks.entry(from).or_default().push(task);
        }
        Ok(())
    }

    pub(crate) fn holds_back(&self, peer: &EnvironmentId) -> bool {
        Instant::now() < self.held_until && self.tasks.lock().contains_key(peer)
    }

    /// What `peer` said of its tasks is stored. Its runs begin with the next admission.
    pub(crate) fn confirm(&self, peer: &EnvironmentId) {
        self.tasks.lock().remove(peer);
    }

    /// Lets the work go on whose peer is away.
    pub(crate) async fn outwait(node: Node) {
        tokio::time::sleep_until(node.unconfirmed.held_until).await;
        node.insist(threads::admit_runs).await;
    }
}

/// Sees to it that the peer hears how each task that it waits for stands, whatever its cursor says.
/// Returns those of which nothing is known here.
pub(super) fn reconcile(
    step: &mut Step<'_>,
    peer: &EnvironmentId,
    cursor: u64,
    open: &[OpenTask],
) -> Result<Vec<TaskId>> {
    // Only these can be judged by their absence: a newer task may be newer than the list.
    let unconfirmed = step.node.unconfirmed.tasks.lock().get(peer).cloned().unwrap_or_default();
    let awaited: HashSet<_> = open.iter().map(|task| &task.task_id).collect();
    for task in unconfirmed.iter().filter(|task| !awaited.contains(task)) {
        if let Some(assignment) = step.tx.assignments.get(peer, task)? {
            interrupt(step, &assignment)?;
        }
    }

    let mut unknown = Vec::new();
    for OpenTask { task_id, revision } in open {
        let Some(mut assignment) = step.tx.assignments.get(peer, task_id)? else {
            unknown.extend((*revision > 0).then(|| task_id.clone()));
            continue;
        };
        if assignment.overtake(*revision) {
            step.tx.assignments.put(&assignment)?;
            interrupt(step, &assignment)?;
        }
        if assignment.state.revision > *revision {
            step.tx.events.repeat_after(cursor, peer, task_id)?;
        }
    }
    step.publish(Topic::Events(peer.clone()));
    step.after_commit(Effect::Confirm(peer.clone()));
    Ok(unknown)
}

fn interrupt(step: &mut Step<'_>, assignment: &Assignment) -> Result<()> {
    let thread = step.tx.threads.get(&assignment.thread_id)?;
    let Some(thread) = thread.filter(|_| assignment.is_open()) else {
        return Ok(());
    };
    let note = "it was interrupted, because its caller's record of it differs from this one, as \
                after a restore from a copy: it may have run already";
    threads::stop::halt(step, thread, &Halt::forced(note.into(), None))
}

/// This node's half of the opening of an event stream, in either direction.
pub(super) fn greeting(step: &Step<'_>) -> Result<Greeting> {
    Ok(Greeting::new(step.tx.settings.restored_at()?))
}

/// Records that a peer was restored, once for each time that it says so, or when it `has_lost` records.
pub(super) fn notice(
    step: &Step<'_>,
    peer: &PeerRef,
    greeting: &Greeting,
    has_lost: bool,
) -> Result<()> {
    let (id, label) = (&peer.environment_id, &peer.label);
    let last = step.tx.peers.last_restore(id)?;
    let message = match greeting.restored_at {
        _ if last.as_ref().is_some_and(|last| step.now < last.noticed_at + QUIET) => return Ok(()),
        Some(time) if last.is_none_or(|last| last.restored_at != Some(time)) => {
            format!("\"{label}\" says that it was restored from a copy at {time:.0}")
        }
        _ if has_lost => {
            format!("\"{label}\" has lost records of this link, as after a restore from a copy")
        }
        _ => return Ok(()),
    };
    step.tx
        .peers
        .put_restore(id, &Restore { restored_at: greeting.restored_at, noticed_at: step.now })?;
    tracing::warn!("{message}");
    step.record(format!("\"{label}\""), Action::Restored, About::peer(peer), message, None)
}
