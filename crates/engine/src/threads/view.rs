//! A thread as a caller reads it, and the state of the tasks that it has delegated.

use envlink_api as api;
use envlink_lifecycle::{Children, Status, Task, Thread};
use envlink_policy::{EnvironmentId, Label, PeerRef};

use crate::failure::Result;
use crate::tasks;
use crate::txn::Txn;

pub(crate) fn view(txn: &Txn<'_>, thread: &Thread) -> Result<api::Thread> {
    let (facts, outcome) = (thread.facts(), thread.run().outcome());
    Ok(api::Thread {
        thread_id: facts.id.clone(),
        environment_id: txn.here().clone(),
        title: thread.title.clone(),
        project_id: facts.place.project.clone(),
        status: thread.status(&children(txn, thread)?),
        runtime_mode: facts.modes.runtime,
        interaction_mode: facts.modes.interaction,
        limited_by: thread.limited_by().to_vec(),
        sandboxed: facts.sandboxed,
        provider_instance_id: facts.provider.clone(),
        model: thread.model.clone(),
        effort: thread.effort.clone(),
        delegated_from: facts.lineage.delegated_from.clone(),
        launched_by: facts.lineage.launched_by.clone(),
        link_origin: facts.lineage.link_origin.clone().map(|id| peer(txn, id)).transpose()?,
        claimed_path: facts.lineage.path.clone(),
        pending_approval: thread.run().approval().cloned(),
        pending_question: thread.run().question().cloned(),
        error: outcome.and_then(|outcome| outcome.error.clone()),
        note: outcome.and_then(|outcome| outcome.note.clone()),
        created_at: thread.created_at,
        last_activity_at: thread.last_activity_at,
        context: None,
    })
}

fn peer(txn: &Txn<'_>, environment_id: EnvironmentId) -> Result<PeerRef> {
    let label = txn.db.peers.label(&environment_id)?;
    let label = label.unwrap_or_else(|| Label::suggest(environment_id.short()));
    Ok(PeerRef { environment_id, label })
}

pub(super) fn children(txn: &Txn<'_>, thread: &Thread) -> Result<Children> {
    summarize(txn, &txn.db.tasks.open_of(thread.id())?)
}

/// `open` is the open tasks of one thread.
pub(super) fn summarize(txn: &Txn<'_>, open: &[Task]) -> Result<Children> {
    let mut children = Children::default();
    for task in open.iter().filter(|task| task.is_delegated()) {
        children.open = true;
        children.stopping |= is_stopping(txn, task)?;
        children.question = children.question.or_else(|| task.pending_question().cloned());
        if children.approval.is_none() && task.pending_approval().is_some() {
            let link = tasks::view::link(txn, task)?;
            children.approval = tasks::view::pending_approval(task, link.as_deref());
        }
    }
    Ok(children)
}

/// A local child that was stopped in this transaction may not have updated its task yet.
fn is_stopping(txn: &Txn<'_>, task: &Task) -> Result<bool> {
    if task.link.is_some() {
        return Ok(task.status() == Status::CancelRequested);
    }
    let assignment = txn.db.assignments.get(txn.here(), &task.id)?;
    Ok(assignment.is_some_and(|assignment| !assignment.takes_messages()))
}
