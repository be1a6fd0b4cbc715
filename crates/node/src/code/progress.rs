//! Telling whoever follows a task how far its code has come.

use envlink_api::Transfer;
use envlink_engine::Topic;
use envlink_policy::TaskId;

use crate::node::Node;

/// Anything smaller is there before a person would wonder.
const LARGE_BYTES: u64 = 4 << 20;

/// The task has a `transfer` until this is dropped.
pub(crate) struct Progress<'a> {
    node: &'a Node,
    task: Option<&'a TaskId>,
}

impl<'a> Progress<'a> {
    pub(crate) fn new(node: &'a Node, task: Option<&'a TaskId>) -> Self {
        Self { node, task }
    }

    pub(crate) fn set(&self, done_bytes: u64, total_bytes: u64) {
        if let Some(task) = self.task.filter(|_| total_bytes >= LARGE_BYTES) {
            self.node
                .engine
                .transfers
                .lock()
                .insert(task.clone(), Transfer { done_bytes, total_bytes });
            self.node.signals.publish(&Topic::Task(task.clone()));
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        if let Some(task) =
            self.task.filter(|task| self.node.engine.transfers.lock().remove(*task).is_some())
        {
            self.node.signals.publish(&Topic::Task(task.clone()));
        }
    }
}
