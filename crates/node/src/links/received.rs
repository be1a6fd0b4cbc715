//! What a peer has said, as it stands for this machine: bounded, named by its link, and only text.

use envlink_api::Thread;
use envlink_lifecycle::{Approval, Child, Task, TaskState};
use envlink_policy::text::{abridged, one_line};
use envlink_policy::{Answerer, Limit, Result, Source, ThreadId, limits};
use envlink_store::LinkRecord;

use crate::approvals::identified;
use crate::step::Step;

const NOTE: usize = 2_000;

/// Whether a state passes something off under an id of this machine's, so that whoever types that id
/// would reach the wrong thread, or approve the wrong command.
pub(crate) fn borrows_an_id(step: &Step<'_>, task: &Task, state: &TaskState) -> Result<bool> {
    if let Some(child) = &state.child
        && task.child_id() != Some(&child.thread_id)
        && is_taken(step, &child.thread_id)?
    {
        return Ok(true);
    }
    let Some(approval) = &state.pending_approval else { return Ok(false) };
    // Work that has come back to this machine does ask here.
    let asker = step.tx.threads.get(&approval.thread_id)?;
    let real = asker.as_ref().and_then(|thread| thread.run().approval()).map(Approval::essence);
    Ok(real != Some(approval.essence()) && is_taken(step, &approval.thread_id)?)
}

fn is_taken(step: &Step<'_>, id: &ThreadId) -> Result<bool> {
    Ok(!id.is_whole()
        || !step.tx.threads.ids_with_prefix(id.as_str())?.is_empty()
        || !step.tx.tasks.ids_with_prefix(id.as_str())?.is_empty())
}

/// Its approval is left as the peer's word: who may answer it depends on the terms of the moment.
pub(crate) fn state(link: &LinkRecord, state: TaskState) -> TaskState {
    let child = |child: Child| Child {
        model: model(child.model),
        limited_by: limited_by(child.limited_by),
        ..child
    };
    let note = |note: String| format!("on \"{}\", {}", link.peer.label, one_line(&note, NOTE));
    TaskState {
        child: state.child.map(child),
        pending_approval: state.pending_approval.map(bounded),
        summary: state.summary.map(|summary| abridged(&summary, limits::SUMMARY, TaskState::MORE)),
        error: state.error.map(|error| link.reference().relayed(error)),
        note: state.note.map(note),
        ..state
    }
}

pub(crate) fn thread(link: &LinkRecord, thread: Thread) -> Thread {
    Thread {
        environment_id: link.peer.environment_id.clone(),
        title: one_line(&thread.title, limits::TITLE.max),
        limited_by: limited_by(thread.limited_by),
        model: model(thread.model),
        pending_approval: thread.pending_approval.map(|open| approval(link, open)),
        error: thread.error.map(|error| link.reference().relayed(error)),
        note: thread.note.map(|note| one_line(&note, NOTE)),
        ..thread
    }
}

/// It can be answered from here if the peer could answer it and lets this machine do so.
pub(crate) fn approval(link: &LinkRecord, approval: Approval) -> Approval {
    let mut approval = bounded(approval);
    approval.answerable &= link.terms.grant.approvals == Answerer::Caller;
    // The label of a machine further down the path is only the peer's word.
    if approval.environment_id == link.peer.environment_id {
        approval.label = link.peer.label.clone();
    }
    approval
}

/// No honest node asks anything longer, and what cannot be shown whole cannot be approved from here.
fn bounded(mut approval: Approval) -> Approval {
    // Nor can one whose kind this version does not know.
    approval.answerable &= approval.kind != envlink_lifecycle::ApprovalKind::Unknown;
    if approval.detail.len() <= limits::APPROVAL_BYTES {
        return identified(approval);
    }
    identified(Approval { detail: "(too long to show)".into(), answerable: false, ..approval })
}

fn model(model: Option<String>) -> Option<String> {
    model.map(|model| one_line(&model, limits::NAME.max))
}

fn limited_by(mut limits: Vec<Limit>) -> Vec<Limit> {
    limits.truncate(Source::ALL.len());
    limits
}
