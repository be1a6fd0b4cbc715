//! What a peer has said, as it stands for this machine: bounded, named by its link, and only text.

use envlink_api::Thread;
use envlink_lifecycle::{Approval, Child, TaskState};
use envlink_policy::text::{abridged, one_line};
use envlink_policy::{Answerer, Limit, Source, limits};
use envlink_store::LinkRecord;

const NOTE: usize = 2_000;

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
fn bounded(approval: Approval) -> Approval {
    if approval.detail.len() <= limits::APPROVAL_BYTES {
        return approval;
    }
    Approval { detail: "(too long to show)".into(), answerable: false, ..approval }
}

fn model(model: Option<String>) -> Option<String> {
    model.map(|model| one_line(&model, limits::NAME.max))
}

fn limited_by(mut limits: Vec<Limit>) -> Vec<Limit> {
    limits.truncate(Source::ALL.len());
    limits
}
