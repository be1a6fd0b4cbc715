//! The readers that runs wait for: each is the connected `run` that started a task.
//!
//! A reader counts for as long as its stream exists. So a closed connection frees the run at once, and
//! nothing of this is stored.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use envlink_engine::Topic;
use envlink_lifecycle::Position;
use envlink_policy::{TaskId, ThreadId};
use parking_lot::Mutex;

use crate::signals::Signals;

pub(crate) struct Pacers {
    readers: Mutex<HashMap<ThreadId, Vec<Arc<Progress>>>>,
    signals: Signals,
}

struct Progress {
    task: TaskId,
    sent: AtomicU64,
}

/// A reader's entry in [`Pacers`].
pub(crate) struct Pacer<'a> {
    pacers: &'a Pacers,
    thread: ThreadId,
    progress: Arc<Progress>,
}

impl Pacers {
    pub(crate) fn new(signals: Signals) -> Self {
        Self { readers: Mutex::default(), signals }
    }

    pub(crate) fn add(&self, thread: ThreadId, task: TaskId, after: Position) -> Pacer<'_> {
        let progress = Arc::new(Progress { task, sent: after.into() });
        self.readers.lock().entry(thread.clone()).or_default().push(progress.clone());
        Pacer { pacers: self, thread, progress }
    }

    /// How far the readers of these tasks have been sent, if any is connected.
    ///
    /// The furthest counts: a reader that has reconnected may have left a dead stream behind.
    pub(crate) fn position(&self, thread: &ThreadId, tasks: &[TaskId]) -> Option<Position> {
        let all = self.readers.lock();
        let readers = all.get(thread)?.iter().filter(|reader| tasks.contains(&reader.task));
        readers.map(|reader| reader.sent.load(Ordering::SeqCst)).max()
    }

    pub(crate) fn is_reading(&self, thread: &ThreadId) -> bool {
        self.readers.lock().contains_key(thread)
    }
}

impl Pacer<'_> {
    pub(crate) fn advance(&self, sent: Position) {
        self.progress.sent.store(sent, Ordering::SeqCst);
        self.pacers.signals.publish(&Topic::Pace(self.thread.clone()));
    }
}

impl Drop for Pacer<'_> {
    fn drop(&mut self) {
        let mut all = self.pacers.readers.lock();
        if let Some(readers) = all.get_mut(&self.thread) {
            readers.retain(|reader| !Arc::ptr_eq(reader, &self.progress));
            if readers.is_empty() {
                all.remove(&self.thread);
            }
        }
        drop(all);
        self.pacers.signals.publish(&Topic::Pace(self.thread.clone()));
    }
}
