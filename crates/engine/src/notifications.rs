//! The notifications that are due to the owner.
//!
//! A task's end is stored with the end itself. What waits for a person is worked out from what is open, so
//! a request that has been answered meanwhile is never sent.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use envlink_api::Channel;
use envlink_lifecycle::{Approval, Question, Status, Task, TaskState};
use envlink_policy::{Actor, Answerer, Caller, EnvironmentId, Label, TaskId};

use crate::failure::Result;
use crate::txn::Txn;
use crate::{approvals, grants, lookup, questions};

/// How many ends one batch may have.
const BATCH: u32 = 1_000;
/// A task shows one of its children's requests at a time, so one that has left the list may return.
const REMEMBERED: Duration = Duration::from_hours(7 * 24);

#[derive(Debug, Clone)]
pub struct Notification {
    pub subject: Subject,
    /// `Waiting`, or how the task ended.
    pub event: Status,
    /// A task's id, or that of the thread if its task is on another machine.
    pub id: String,
    pub title: String,
    /// The owner wrote the title as one, so it has nothing of a task's text.
    pub is_title_chosen: bool,
    /// Where it happened.
    pub machine: Label,
    /// Its page in the console.
    pub page: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    End(TaskId),
    /// An approval or a question, by its key.
    Request(String),
}

/// What a terminal is showing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Shown {
    Task(TaskId),
    /// A peer's task, on that peer's machine.
    PeersTask(EnvironmentId, TaskId),
    AllApprovals,
}

/// What `channel` has to send. Whatever is `shown` waits until it no longer is.
pub fn due(txn: &Txn<'_>, channel: Channel, shown: &[Shown]) -> Result<Vec<Notification>> {
    let sent = txn.db.notifications.sent_requests(channel.as_str())?;
    let mut all = requests(txn)?;
    all.retain(|own| !matches!(&own.subject, Subject::Request(key) if sent.contains(key)));
    for id in txn.db.notifications.ends(channel.as_str(), BATCH)? {
        all.push(of_task(txn, Subject::End(id.clone()), &lookup::load_task(txn, &id)?));
    }
    if !all.is_empty() {
        let shown = subjects(txn, shown)?;
        all.retain(|own| !shown.contains(&own.subject));
    }
    Ok(all)
}

pub fn mark_sent(txn: &mut Txn<'_>, channel: Channel, sent: &[Notification]) -> Result<()> {
    let table = &txn.db.notifications;
    for notification in sent {
        match &notification.subject {
            Subject::End(task) => table.remove_end(channel.as_str(), task)?,
            Subject::Request(key) => table.add_sent_request(channel.as_str(), key, txn.now)?,
        }
    }
    let open = requests(txn)?.into_iter().filter_map(|own| match own.subject {
        Subject::Request(key) => Some(key),
        Subject::End(_) => None,
    });
    Ok(table
        .forget_requests(txn.engine.clock.cutoff(txn.now, REMEMBERED), &Vec::from_iter(open))?)
}

pub(crate) fn end_was_shown(txn: &Txn<'_>, task: &TaskId) -> Result<()> {
    let mut channels = txn.settings.channels.iter();
    Ok(channels.try_for_each(|channel| txn.db.notifications.remove_end(channel.as_str(), task))?)
}

/// A channel that returns to the config later must not begin with old news.
pub(crate) fn forget_other_channels(txn: &Txn<'_>) -> Result<()> {
    let channels = Vec::from_iter(txn.settings.channels.iter().map(Channel::to_string));
    Ok(txn.db.notifications.keep_only(&channels)?)
}

/// The approvals that the owner can answer or has a task waiting for, and the owner's questions.
fn requests(txn: &Txn<'_>) -> Result<Vec<Notification>> {
    // The oldest task that shows an approval is the top of its tree.
    let mut tasks = HashMap::new();
    for task in txn.db.tasks.waiting()?.into_iter().filter(Task::is_delegated) {
        if let Some(approval) = task.pending_approval() {
            tasks.entry(approval.approval_id.clone()).or_insert(task);
        }
    }
    let mut all = Vec::new();
    for approval in approvals::list(txn, &Actor::Owner)? {
        let notification = match tasks.get(&approval.approval_id) {
            Some(task) if approval.answerable || task.caller == Caller::Owner => {
                of_task(txn, approval_subject(&approval), task)
            }
            None if approval.environment_id == *txn.here() => of_thread(txn, &approval)?,
            _ => continue,
        };
        let page = format!("{}?approval={}", notification.page, approval.approval_id);
        all.push(Notification { machine: approval.label, page, ..notification });
    }
    for (question, task) in questions::for_owner(txn)? {
        let notification = of_task(txn, question_subject(&question), &task);
        all.push(Notification { machine: question.label, ..notification });
    }
    Ok(all)
}

fn of_task(txn: &Txn<'_>, subject: Subject, task: &Task) -> Notification {
    Notification {
        subject,
        event: task.status(),
        id: task.id.to_string(),
        title: task.title.clone(),
        is_title_chosen: task.is_title_chosen && task.caller == Caller::Owner,
        machine: task.link.as_ref().map_or(&txn.host().label, |peer| &peer.label).clone(),
        page: format!("/tasks/{}", task.id),
    }
}

fn of_thread(txn: &Txn<'_>, approval: &Approval) -> Result<Notification> {
    Ok(Notification {
        subject: approval_subject(approval),
        event: Status::Waiting,
        id: approval.thread_id.to_string(),
        title: lookup::load_thread(txn, &approval.thread_id)?.title,
        is_title_chosen: false,
        machine: approval.label.clone(),
        page: format!("/threads/{}/{}", approval.environment_id, approval.thread_id),
    })
}

fn subjects(txn: &Txn<'_>, shown: &[Shown]) -> Result<HashSet<Subject>> {
    let requests = |state: TaskState| {
        let question = state.pending_question.map(|open| question_subject(&open));
        state.pending_approval.as_ref().map(approval_subject).into_iter().chain(question)
    };
    let mut all = HashSet::new();
    for one in shown {
        match one {
            Shown::Task(id) => {
                all.insert(Subject::End(id.clone()));
                all.extend(txn.db.tasks.get(id)?.into_iter().flat_map(|task| requests(task.state)));
            }
            // A terminal there is of use only if it can answer.
            Shown::PeersTask(peer, id) => {
                let answers = grants::active(txn, peer)?
                    .is_some_and(|own| own.grant.approvals == Answerer::Caller);
                let task = txn.db.assignments.get(peer, id)?.filter(|_| answers);
                all.extend(task.into_iter().flat_map(|task| requests(task.state)));
            }
            Shown::AllApprovals => {
                all.extend(approvals::list(txn, &Actor::Owner)?.iter().map(approval_subject))
            }
        }
    }
    Ok(all)
}

fn approval_subject(approval: &Approval) -> Subject {
    Subject::Request(format!("approval {}", approval.approval_id))
}

fn question_subject(Question { thread_id, position, .. }: &Question) -> Subject {
    Subject::Request(format!("question {thread_id} {position}"))
}
