//! The readers that runs wait for: each is the connected `run` that started a task.
//!
//! A reader counts for as long as its stream exists. So a closed connection frees the run at once, and
//! nothing of this is stored.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use envlink_lifecycle::Position;
use envlink_policy::{Actor, Result, TaskId, ThreadId};
use parking_lot::Mutex;

use crate::node::Node;
use crate::signals::Topic;
use crate::step::Step;

#[derive(Default)]
pub(crate) struct Pacers {
    readers: Mutex<HashMap<ThreadId, Vec<Arc<Progress>>>>,
    has_queue: AtomicBool,
}

struct Progress {
    task: TaskId,
    sent: AtomicU64,
}

/// A reader's entry in [`Pacers`].
pub(crate) struct Pacer {
    node: Node,
    thread: ThreadId,
    progress: Arc<Progress>,
}

/// Whether `task` is `actor`'s own, and `thread` does it. Only then may it slow that thread.
pub(crate) fn is_own_task(
    step: &Step<'_>,
    actor: &Actor,
    task: &TaskId,
    thread: &str,
) -> Result<bool> {
    Ok(match actor {
        Actor::Link { guest, .. } => (step.tx.assignments.get(&guest.peer.environment_id, task)?)
            .is_some_and(|assignment| assignment.thread_id.as_str() == thread),
        _ => step.tx.tasks.get(task)?.is_some_and(|task| {
            task.caller == actor.caller() && task.child_id().map(ThreadId::as_str) == Some(thread)
        }),
    })
}

/// Records whether runs wait for room. A reader may be waiting for one of those, as `paste` does, so
/// the runs that hold the room must not wait for their readers meanwhile.
pub(crate) fn set_has_queue(node: &Node, has_queue: bool) {
    let had_queue = node.workers.pacers.has_queue.swap(has_queue, Ordering::SeqCst);
    if has_queue && !had_queue {
        node.signals.publish(&Topic::Queue);
    }
}

impl Pacers {
    pub(super) fn has_queue(&self) -> bool {
        self.has_queue.load(Ordering::SeqCst)
    }

    /// How far the readers of these tasks have been sent, if any is connected.
    ///
    /// The furthest counts: a reader that has reconnected may have left a dead stream behind.
    pub(super) fn position(&self, thread: &ThreadId, tasks: &[TaskId]) -> Option<Position> {
        let all = self.readers.lock();
        let readers = all.get(thread)?.iter().filter(|reader| tasks.contains(&reader.task));
        readers.map(|reader| reader.sent.load(Ordering::SeqCst)).max()
    }

    pub(super) fn is_reading(&self, thread: &ThreadId) -> bool {
        self.readers.lock().contains_key(thread)
    }
}

impl Pacer {
    pub(crate) fn new(node: &Node, thread: ThreadId, task: TaskId, after: Position) -> Self {
        let progress = Arc::new(Progress { task, sent: after.into() });
        node.workers
            .pacers
            .readers
            .lock()
            .entry(thread.clone())
            .or_default()
            .push(progress.clone());
        Self { node: node.clone(), thread, progress }
    }

    pub(crate) fn advance(&self, sent: Position) {
        self.progress.sent.store(sent, Ordering::SeqCst);
        self.node.signals.publish(&Topic::Pace(self.thread.clone()));
    }
}

impl Drop for Pacer {
    fn drop(&mut self) {
        let mut all = self.node.workers.pacers.readers.lock();
        if let Some(readers) = all.get_mut(&self.thread) {
            readers.retain(|reader| !Arc::ptr_eq(reader, &self.progress));
            if readers.is_empty() {
                all.remove(&self.thread);
            }
        }
        drop(all);
        self.node.signals.publish(&Topic::Pace(self.thread.clone()));
    }
}
