//! The log lines about a task. They are effects, so nothing that was undone is logged as done.

use envlink_lifecycle::{Assignment, Task, TaskState};
use envlink_policy::{Label, TaskId, ThreadId};

use crate::effect::{Effect, TaskLog};
use crate::failure::Result;
use crate::txn::Txn;

/// About a task that this machine delegated.
pub(crate) fn task(txn: &mut Txn<'_>, task: &Task, what: &'static str) {
    let link = task.link.as_ref().map(|peer| peer.label.clone());
    txn.after_commit(line(what, &task.id, link, task.child_id(), task.state()));
}

/// About a task that this machine runs.
pub(crate) fn assignment(txn: &mut Txn<'_>, work: &Assignment, what: &'static str) -> Result<()> {
    let link = txn.db.peers.grant(&work.from)?.map(|record| record.peer.label);
    txn.after_commit(line(what, &work.task_id, link, Some(&work.thread_id), &work.state));
    Ok(())
}

fn line(
    what: &'static str,
    task: &TaskId,
    link: Option<Label>,
    thread: Option<&ThreadId>,
    state: &TaskState,
) -> Effect {
    let (status, code) = (state.status, state.error.as_ref().map(|error| error.code));
    Effect::Log(TaskLog { what, task: task.clone(), link, thread: thread.cloned(), status, code })
}
