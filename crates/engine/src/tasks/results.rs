//! How a child's states and reports reach its task and its parent, wherever it ran.

use std::cmp::Ordering;

use envlink_lifecycle::inbox::{self, Entry, EntryState, Kind};
use envlink_lifecycle::{
    ItemKind, Message, Outcome, Progress, Question, Report, Status, StopReason, Task, TaskState,
    Thread, Work,
};
use envlink_policy::text::abridged;
use envlink_policy::{Caller, TaskId, limits};
use envlink_store::LinkRecord;

use super::view;
use crate::effect::{Effect, Topic};
use crate::failure::Result;
use crate::txn::Txn;
use crate::{log, received, transcript};

/// Stores a task's state, from `link` or from this machine.
pub(crate) fn update(
    txn: &mut Txn<'_>,
    link: Option<&LinkRecord>,
    id: &TaskId,
    state: TaskState,
) -> Result<()> {
    let Some(mut task) = given_to(txn, link, id)? else { return Ok(()) };
    let state = match link {
        Some(_) if received::reuses_an_id(txn, &task, &state)? => return Ok(()),
        Some(link) => received::state(link, state),
        None => state,
    };
    let earlier = task.pending_question().cloned();
    let progress = task.update(state, txn.now);
    // A question from further down has woken its own parent.
    let is_for_parent = |question: &&Question| {
        Some(*question) != earlier.as_ref()
            && Some(&question.thread_id) == task.child_id()
            && !question.form.needs_person
    };
    if let Some(question) = task.pending_question().filter(is_for_parent)
        && let Some(parent) = parent_with_inbox(txn, &task)?.filter(|_| task.is_delegated())
        // Twice the room of reports, so that those cannot crowd a question out.
        && txn.db.inbox.count(parent.id(), id, Kind::Report)? < 2 * inbox::REPORTS_PER_TASK
    {
        notify(txn, &parent, &task, &Entry::question(&task, question))?;
    }
    record(txn, &task, progress)
}

/// `link` has sent a state that this version cannot read. The task stays open, since nothing is known
/// of its end, and the state comes again when the link next connects.
pub(crate) fn unreadable(txn: &mut Txn<'_>, link: &LinkRecord, id: &TaskId) -> Result<()> {
    let Some(mut task) = given_to(txn, Some(link), id)?.filter(Task::is_open) else {
        return Ok(());
    };
    task.miss_state();
    save(txn, &task)
}

/// `link` has no record of a task that it once accepted.
pub(crate) fn forgotten(txn: &mut Txn<'_>, link: &LinkRecord, id: &TaskId) -> Result<()> {
    if given_to(txn, Some(link), id)?.is_none_or(|task| !task.is_accepted()) {
        return Ok(());
    }
    let note = format!(
        "\"{}\" has no record of it, as after a restore from a copy: it may have run, and is not sent again",
        link.peer.label
    );
    abandon(txn, id, StopReason::forced(note, None).into())
}

/// Stores a report, from `link` or from this machine.
pub(crate) fn report(
    txn: &mut Txn<'_>,
    link: Option<&LinkRecord>,
    id: &TaskId,
    report: &Report,
) -> Result<()> {
    let Some(mut task) = given_to(txn, link, id)? else { return Ok(()) };
    if !task.add_report(report) {
        return Ok(());
    }
    save(txn, &task)?;
    let Some(parent) = parent_with_inbox(txn, &task)? else { return Ok(()) };
    let unread = txn.db.inbox.count(parent.id(), id, Kind::Report)?;
    let text = match unread.cmp(&inbox::REPORTS_PER_TASK) {
        Ordering::Less => abridged(&report.text, limits::MESSAGE.max, TaskState::MORE),
        Ordering::Equal => inbox::MORE_REPORTS.to_owned(),
        Ordering::Greater => return Ok(()),
    };
    transcript::add(txn, &parent, ItemKind::Report, &text, task.child_id())?;
    notify(txn, &parent, &task, &Entry::report(&task, &text))
}

/// Ends a task from this side.
pub(crate) fn abandon(txn: &mut Txn<'_>, id: &TaskId, outcome: Outcome) -> Result<()> {
    let Some(mut task) = txn.db.tasks.get(id)? else { return Ok(()) };
    let progress = task.abandon(outcome, txn.now);
    record(txn, &task, progress)
}

/// Stores a task that has made `progress`, and does what that calls for.
pub(crate) fn record(txn: &mut Txn<'_>, task: &Task, progress: Progress) -> Result<()> {
    match progress {
        Progress::None => return Ok(()),
        Progress::Moved => {}
        Progress::Fetching => txn.after_commit(Effect::FetchChanges(task.id.clone())),
        Progress::Ended => {
            log::task(txn, task, "result");
            if task.caller == Caller::Owner
                && task.is_delegated()
                && task.status() != Status::Cancelled
            {
                for channel in &txn.settings.channels {
                    txn.db.notifications.add_end(channel.as_str(), &task.id)?;
                }
            }
            if let Some(parent) = parent_with_inbox(txn, task)?.filter(|_| task.is_delegated()) {
                notify(txn, &parent, task, &Entry::result(task))?;
            }
            // A thread's inbox, and reports, have to be marked as seen by whoever is handed them.
            let is_complete = task.caller.thread_id().is_none() && task.reports().is_empty();
            if is_complete && txn.engine.results.is_awaited(&task.id) {
                txn.after_commit(Effect::Ended(view::view(txn, task)?.into()));
            }
        }
    }
    save(txn, task)
}

pub(crate) fn save(txn: &mut Txn<'_>, task: &Task) -> Result<()> {
    txn.db.tasks.put(task)?;
    if task.needs_attention(0) {
        txn.publish(Topic::Attention(task.id.clone()));
    }
    announce(txn, task);
    Ok(())
}

/// Removes a task that was refused before anyone was told of it.
pub(super) fn erase(txn: &mut Txn<'_>, task: &Task) -> Result<()> {
    txn.db.tasks.remove(&task.id)?;
    txn.publish(Topic::Attention(task.id.clone()));
    announce(txn, task);
    Ok(())
}

fn announce(txn: &mut Txn<'_>, task: &Task) {
    txn.publish(Topic::Task(task.id.clone()));
    txn.publish(Topic::Work);
    txn.dirty.extend(task.caller.thread_id().cloned());
}

/// Only an agent's thread has an inbox: the owner and clients ask, and a shell cannot read one.
fn parent_with_inbox(txn: &Txn<'_>, task: &Task) -> Result<Option<Thread>> {
    let parent = task.caller.thread_id().map_or(Ok(None), |id| txn.db.threads.get(id))?;
    Ok(parent.filter(|parent| !parent.facts().provider.is_shell()))
}

fn notify(txn: &mut Txn<'_>, parent: &Thread, task: &Task, entry: &Entry) -> Result<()> {
    let wakes = parent.can_be_woken() && (entry.kind == Kind::Result || task.lets_reports_wake());
    let state = if wakes { EntryState::Due } else { EntryState::Parked };
    Ok(txn.db.inbox.add(parent.id(), entry, state)?)
}

/// The task, if it was given to the machine that speaks of it.
fn given_to(txn: &Txn<'_>, link: Option<&LinkRecord>, id: &TaskId) -> Result<Option<Task>> {
    let speaker = link.map(|link| &link.peer.environment_id);
    if let Some(task) = txn.db.tasks.get(id)? {
        let runs_on = task.link.as_ref().map(|peer| &peer.environment_id);
        return Ok((runs_on == speaker).then_some(task));
    }
    // A message was meant to join a task that had ended by the time it arrived, and opened this one.
    let command = speaker.map_or(Ok(None), |peer| txn.db.outbox.opening(peer, id))?;
    command.map_or(Ok(None), |command| opened_by(txn, &command.work))
}

/// The task that a message opens if it cannot join the one that it was meant for, unless that exists.
pub(super) fn opened_by(txn: &Txn<'_>, work: &Work) -> Result<Option<Task>> {
    let Work::Send(Message { hold: Some(hold), message, .. }) = work else { return Ok(None) };
    if txn.db.tasks.get(&hold.next_task_id)?.is_some() {
        return Ok(None);
    }
    let earlier = txn.db.tasks.get(&hold.task_id)?;
    Ok(earlier.map(|earlier| earlier.follow_up(hold.next_task_id.clone(), message, txn.now)))
}
