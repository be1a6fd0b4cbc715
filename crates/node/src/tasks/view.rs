//! A task as its caller reads it.

use envlink_api::RemoteChild;
use envlink_lifecycle::{Approval, Status, Task};
use envlink_policy::Result;
use envlink_store::LinkRecord;

use crate::links;
use crate::step::Step;

pub(crate) fn view(step: &Step<'_>, task: &Task) -> Result<envlink_api::Task> {
    let link = task
        .link
        .as_ref()
        .map(|peer| step.tx.peers.link(&peer.environment_id))
        .transpose()?
        .flatten();
    let (state, peer) = (task.state(), link.as_ref().map(|link| &link.peer).or(task.link.as_ref()));
    let child = state.child.as_ref();
    let own = if task.is_open() { holdup(step, task, link.as_ref()) } else { state.note.clone() };
    let notes = Vec::from_iter(own.into_iter().chain(task.remark.clone()));
    Ok(envlink_api::Task {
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
        provider_instance_id: child.map(|child| child.provider.clone()),
        model: child.and_then(|child| child.model.clone()),
        summary: state.summary.clone(),
        exit_code: state.exit_code,
        pending_approval: pending_approval(task, link.as_ref()),
        reports: task.reports().to_vec(),
        error: state.error.clone(),
        in_worktree: task.departure.is_some(),
        sent: task.sent.clone(),
        changes: changes(task),
        note: Some(notes.join(" ")).filter(|note| !note.is_empty()),
        wait_timed_out: false,
        created_at: task.created_at,
        last_activity_at: state.last_activity_at,
    })
}

fn changes(task: &Task) -> Option<envlink_api::Changes> {
    let (changes, departure) = (task.changes()?.clone(), task.departure.clone()?);
    Some(envlink_api::Changes {
        apply_command: changes.branch.as_ref().map(|_| format!("envlink apply {}", task.id)),
        branch: changes.branch,
        base_commit: departure.base,
        commit: changes.commit,
        files: changes.files,
        file_count: changes.file_count,
        checkout: departure.checkout,
        filtered: changes.filtered,
        left_behind: changes.left_behind,
        left_behind_count: changes.left_behind_count,
    })
}

/// Whether it can be answered from here follows the grant as it is now.
pub(crate) fn pending_approval(task: &Task, link: Option<&LinkRecord>) -> Option<Approval> {
    let approval = task.pending_approval()?.clone();
    Some(match link {
        Some(link) => links::received::approval(link, approval),
        None => approval,
    })
}

/// What an open task is waiting for, if it is not at work.
fn holdup(step: &Step<'_>, task: &Task, link: Option<&LinkRecord>) -> Option<String> {
    if let Some(link) = link {
        if let Some(error) = links::trouble(link, step.now) {
            let meaning = match task.status() {
                _ if task.is_landing() => {
                    "Its child has ended, and its changes come when the link is back"
                }
                Status::CancelRequested => "The stop goes when the link is back",
                _ if task.is_accepted() => {
                    "The work there is not disturbed, and this is its last known state"
                }
                _ => "The task is stored, and goes when the link is back",
            };
            return Some(format!(
                "{}; it was last reached at {:.0}. {meaning}.",
                error.message, link.last_reached_at
            ));
        }
        if task.has_missed_state() {
            return Some(format!(
                "\"{}\" sent a state of it that this version cannot read; upgrade envlink here.",
                link.peer.label
            ));
        }
        if !task.is_accepted() && task.departure.is_some() {
            return Some(format!("Its code is on its way to \"{}\".", link.peer.label));
        }
        if !task.is_accepted() {
            return Some(format!(
                "\"{}\" has not answered yet. The task is stored, and is sent until it does.",
                link.peer.label
            ));
        }
    }
    if task.is_landing() {
        return Some("Its child has ended, and its changes are on their way.".to_owned());
    }
    if let Some(approval) = pending_approval(task, link) {
        let person = match (approval.answerable, link) {
            (true, Some(_)) => "there or on this machine",
            (true, None) if approval.environment_id == step.node.host.environment_id => "there",
            _ => "at that machine",
        };
        return Some(format!(
            "It needs approval on \"{}\", from a person {person}. Ask your user.",
            approval.label
        ));
    }
    (task.status() == Status::Queued)
        .then(|| "It is in the queue, and runs when there is room.".to_owned())
}
