//! A task as its caller reads it.

use envlink_api::{self as api, RemoteChild};
use envlink_lifecycle::{Approval, Changes, CodeOrigin, Status, Task};
use envlink_policy::{TaskId, duration, words};
use envlink_store::{LinkRecord, Placement, Shared};

use crate::failure::Result;
use crate::txn::Txn;
use crate::{links, received};

pub(crate) fn view(txn: &Txn<'_>, task: &Task) -> Result<api::Task> {
    let link = link(txn, task)?;
    let link = link.as_deref();
    let (state, peer) = (task.state(), link.map(|link| &link.peer).or(task.link.as_ref()));
    let child = state.child.as_ref();
    let own = match task.is_open() {
        true if task.is_unplaced() => txn.db.placements.get(&task.id)?.map(unplaced),
        true => delay(txn, task, link),
        false => state.note.clone(),
    };
    let notes = Vec::from_iter(own.into_iter().chain(task.remark.clone()));
    Ok(api::Task {
        task_id: task.id.clone(),
        title: task.title.clone(),
        status: task.status(),
        child_thread_id: task.child_id().cloned(),
        remote_child: peer.map(|peer| RemoteChild {
            environment_id: peer.environment_id.clone(),
            label: peer.label.clone(),
            thread_id: task.child_id().cloned(),
        }),
        project_id: child.and_then(|child| child.project.clone()),
        runtime_mode: child.map(|child| child.modes.runtime),
        interaction_mode: child.map(|child| child.modes.interaction),
        limited_by: child.map(|child| child.limited_by.clone()).unwrap_or_default(),
        sandboxed: child.is_some_and(|child| child.sandboxed),
        provider_instance_id: child.map(|child| child.provider.clone()),
        model: child.and_then(|child| child.model.clone()),
        summary: state.summary.clone(),
        exit_code: state.exit_code,
        pending_approval: pending_approval(task, link),
        pending_question: task.pending_question().cloned(),
        usage: state.usage,
        reports: task.reports().to_vec(),
        error: state.error.clone(),
        in_worktree: task.code_origin.is_some(),
        sent: task.sent.clone(),
        changes: (task.code_origin.clone().zip(task.changes().cloned()))
            .map(|(origin, own)| changes(&task.id, origin, own)),
        transfer: task
            .code_origin
            .as_ref()
            .and_then(|_| txn.engine.transfers.lock().get(&task.id).cloned()),
        note: Some(notes.join(" ")).filter(|note| !note.is_empty()),
        wait_timed_out: false,
        created_at: task.created_at,
        last_activity_at: state.last_activity_at,
    })
}

/// The link that a task went over, if it did and the link is still there.
pub(crate) fn link(txn: &Txn<'_>, task: &Task) -> Result<Option<Shared<LinkRecord>>> {
    Ok(task
        .link
        .as_ref()
        .map_or(Ok(None), |peer| txn.db.peers.shared_link(&peer.environment_id))?)
}

/// Whether it can be answered from here follows the grant as it is now.
pub(crate) fn pending_approval(task: &Task, link: Option<&LinkRecord>) -> Option<Approval> {
    let approval = task.pending_approval()?.clone();
    Some(match link {
        Some(link) => received::approval(link, approval),
        None => approval,
    })
}

pub fn changes(task: &TaskId, origin: CodeOrigin, changes: Changes) -> api::Changes {
    api::Changes {
        apply_command: changes.branch.as_ref().map(|_| format!("envlink apply {task}")),
        branch: changes.branch,
        base_commit: origin.base,
        commit: changes.commit,
        files: changes.files,
        file_count: changes.file_count,
        checkout: origin.checkout,
        filtered: changes.filtered,
        left_behind: changes.left_behind,
        left_behind_count: changes.left_behind_count,
    }
}

fn unplaced(Placement { tags, refusals, was_cut_off, .. }: Placement) -> String {
    let tagged = if tags.is_empty() {
        String::new()
    } else {
        format!(" with the tag {}", words::list(tags, "and"))
    };
    let refusal = refusals.last().map(|last| format!(" One refused it: {}.", last.reason));
    let need = if was_cut_off { "to be reachable and have" } else { "with" };
    format!(
        "It is waiting for a machine{tagged} {need} a free slot.{}",
        refusal.unwrap_or_default()
    )
}

/// What an open task is waiting for, if it is not at work.
fn delay(txn: &Txn<'_>, task: &Task, link: Option<&LinkRecord>) -> Option<String> {
    if let Some(delay) = link.and_then(|link| link_delay(txn, task, link)) {
        return Some(delay);
    }
    if task.is_fetching() {
        return Some(Task::FETCHING.to_owned());
    }
    if let Some(approval) = pending_approval(task, link) {
        let person = match (approval.answerable, link) {
            (true, Some(_)) => "there or on this machine",
            (true, None) if approval.environment_id == *txn.here() => "there",
            _ => "at that machine",
        };
        let machine = approval.label;
        return Some(format!(
            "It needs approval on \"{machine}\", from a person {person}. Ask your user."
        ));
    }
    if let Some(question) = task.pending_question() {
        let who = if question.form.needs_person {
            "which only a person can answer"
        } else {
            "and waits for the answer"
        };
        return Some(format!("It has a question, {who}."));
    }
    (task.status() == Status::Queued)
        .then(|| "It is in the queue, and runs when there is room.".to_owned())
}

fn link_delay(txn: &Txn<'_>, task: &Task, link: &LinkRecord) -> Option<String> {
    let label = &link.peer.label;
    if let Some(error) = links::outage(link, txn.now) {
        let meaning = match task.status() {
            _ if task.is_fetching() => {
                "It has finished, and its changes will be fetched when the link is back"
            }
            Status::CancelRequested => "The stop will be sent when the link is back",
            _ if task.is_accepted() => {
                "The work there is not affected, and this is its last known state"
            }
            _ => "The task is stored, and will be sent when the link is back",
        };
        let reached = link
            .last_reached_at
            .map_or("never reached".to_owned(), |at| format!("last reached at {at:.0}"));
        let limit = link.worker.as_ref().map(|worker| {
            format!(
                " The worker is removed once it has been unreachable for {}.",
                duration::rough(worker.lost_after)
            )
        });
        return Some(format!(
            "{}; it was {reached}. {meaning}.{}",
            error.message,
            limit.unwrap_or_default()
        ));
    }
    if task.has_missed_state() {
        return Some(format!(
            "\"{label}\" sent a state of it that this version cannot read; upgrade envlink here."
        ));
    }
    (!task.is_accepted()).then(|| match task.code_origin {
        Some(_) => format!("Sending its code to \"{label}\"."),
        None => format!(
            "\"{label}\" has not answered yet. The task is stored, and is resent until it does."
        ),
    })
}
