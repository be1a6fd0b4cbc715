//! Making what a peer has said safe to keep and show: bounded, named by its link, and only text.

use envlink_api::{
    ChildTask, Diagnosis, Finding, Preview, Thread, ThreadDetails, Threads, Transcript, Waited,
};
use envlink_crypto::short_hash;
use envlink_lifecycle::{Approval, ApprovalKind, Child, Form, Question, Task, TaskState};
use envlink_policy::text::{abridged, one_line};
use envlink_policy::{Answerer, Limit, Source, ThreadId, limits};
use envlink_store::LinkRecord;

use crate::failure::Result;
use crate::txn::Txn;

/// The most characters of a note or a finding.
const TEXT: usize = 2_000;
/// The most entries of a list.
const ENTRIES: usize = 1_000;

/// Whether a state uses an id of this machine's, so that whoever types that id would reach the wrong
/// thread, or approve the wrong command.
pub(crate) fn reuses_an_id(txn: &Txn<'_>, task: &Task, state: &TaskState) -> Result<bool> {
    if let Some(child) = &state.child
        && task.child_id() != Some(&child.thread_id)
        && is_taken(txn, &child.thread_id)?
    {
        return Ok(true);
    }
    if let Some(question) = state.pending_question.as_deref()
        && is_taken(txn, &question.thread_id)?
        && !txn
            .db
            .threads
            .get(&question.thread_id)?
            .is_some_and(|own| own.run().question().is_some_and(|real| real.is_same(question)))
    {
        return Ok(true);
    }
    let Some(approval) = &state.pending_approval else { return Ok(false) };
    // Work that has come back to this machine does ask here.
    let waiting = txn.db.threads.get(&approval.thread_id)?;
    let real = waiting.as_ref().and_then(|thread| thread.run().approval()).map(Approval::content);
    Ok(real != Some(approval.content()) && is_taken(txn, &approval.thread_id)?)
}

fn is_taken(txn: &Txn<'_>, id: &ThreadId) -> Result<bool> {
    Ok(!id.is_whole()
        || !txn.db.threads.ids_with_prefix(id.as_str())?.is_empty()
        || !txn.db.tasks.ids_with_prefix(id.as_str())?.is_empty())
}

/// Who may answer its approval is left as the peer gave it, since that depends on the current terms.
pub(crate) fn state(link: &LinkRecord, state: TaskState) -> TaskState {
    let note = |note: String| format!("on \"{}\", {}", link.peer.label, one_line(&note, TEXT));
    TaskState {
        child: state.child.map(child),
        pending_approval: state.pending_approval.map(bounded),
        pending_question: state.pending_question.map(|open| question(link, *open).into()),
        summary: state.summary.map(|summary| abridged(&summary, limits::SUMMARY, TaskState::MORE)),
        error: state.error.map(|error| link.reference().relayed(error)),
        note: state.note.map(note),
        ..state
    }
}

pub fn thread(link: &LinkRecord, thread: Thread) -> Thread {
    Thread {
        environment_id: link.peer.environment_id.clone(),
        title: one_line(&thread.title, limits::TITLE.max),
        limited_by: limited_by(thread.limited_by),
        model: model(thread.model),
        effort: model(thread.effort),
        pending_approval: thread.pending_approval.map(|open| approval(link, open)),
        pending_question: thread.pending_question.map(|open| question(link, open)),
        error: thread.error.map(|error| link.reference().relayed(error)),
        note: thread.note.map(|note| one_line(&note, TEXT)),
        ..thread
    }
}

pub fn threads(link: &LinkRecord, list: Threads) -> Threads {
    Threads { threads: list.threads.into_iter().map(|one| thread(link, one)).collect(), ..list }
}

pub fn details(details: ThreadDetails) -> ThreadDetails {
    let children = details.children.into_iter().take(ENTRIES).map(|task| ChildTask {
        title: one_line(&task.title, limits::TITLE.max),
        child: task.child.map(child),
        ..task
    });
    ThreadDetails { children: children.collect(), ..details }
}

pub fn transcript(link: &LinkRecord, transcript: Transcript) -> Transcript {
    Transcript { thread: thread(link, transcript.thread), ..transcript }
}

pub fn waited(link: &LinkRecord, waited: Waited) -> Waited {
    Waited {
        pending_approval: waited.pending_approval.map(|open| approval(link, open)),
        pending_question: waited.pending_question.map(|open| question(link, open)),
        ..waited
    }
}

/// What would be sent is only known on the caller's machine.
pub fn preview(preview: Preview) -> Preview {
    Preview { sent: None, note: None, machine: None, ..preview }
}

pub fn diagnosis(diagnosis: Diagnosis) -> Diagnosis {
    let (name, text) = (|name: String| one_line(&name, 64), |text: String| one_line(&text, TEXT));
    let findings = diagnosis.findings.into_iter().take(ENTRIES).map(|finding| Finding {
        check: name(finding.check),
        subject: finding.subject.map(name),
        verdict: finding.verdict,
        code: finding.code.map(name),
        message: text(finding.message),
        help: finding.help.map(text),
    });
    Diagnosis { version: name(diagnosis.version), findings: findings.collect() }
}

/// It can be answered from here if the peer could answer it and lets this machine do so.
pub(crate) fn approval(link: &LinkRecord, approval: Approval) -> Approval {
    let mut approval = bounded(approval);
    approval.answerable &= link.terms.grant.approvals == Answerer::Caller;
    // The label of a machine further down the path is only the peer's claim.
    if approval.environment_id == link.peer.environment_id {
        approval.label = link.peer.label.clone();
    }
    approval
}

fn question(link: &LinkRecord, question: Question) -> Question {
    let is_peers = question.environment_id == link.peer.environment_id;
    let label = if is_peers { link.peer.label.clone() } else { question.label };
    // No honest node asks anything longer. Without its fields, it can still be declined.
    let message = "(too long to show)".to_owned();
    let form =
        question.form.bounded().unwrap_or(Form { message, fields: Vec::new(), needs_person: true });
    Question { label, form, ..question }
}

/// Sets an approval's id to the hash of its content.
pub(crate) fn with_id(approval: Approval) -> Approval {
    Approval { approval_id: short_hash(approval.content()).into(), ..approval }
}

/// No honest node asks anything longer, and what cannot be shown whole cannot be approved from here.
fn bounded(mut approval: Approval) -> Approval {
    // Nor can one whose kind this version does not know.
    approval.answerable &= approval.kind != ApprovalKind::Unknown;
    if approval.detail.len() <= limits::APPROVAL_BYTES {
        return with_id(approval);
    }
    with_id(Approval { detail: "(too long to show)".into(), answerable: false, ..approval })
}

fn child(child: Child) -> Child {
    Child { model: model(child.model), limited_by: limited_by(child.limited_by), ..child }
}

fn model(model: Option<String>) -> Option<String> {
    model.map(|model| one_line(&model, limits::NAME.max))
}

fn limited_by(mut limits: Vec<Limit>) -> Vec<Limit> {
    limits.truncate(Source::ALL.len());
    limits
}
