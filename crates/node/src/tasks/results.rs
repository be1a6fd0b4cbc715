//! The way back: how a child's states and reports reach its task and its parent, wherever it ran.

use std::cmp::Ordering;

use envlink_lifecycle::inbox::{self, Entry, Kind, Standing};
use envlink_lifecycle::{
    Changes, Halt, ItemKind, Letter, Outcome, Progress, Report, Task, TaskState, Thread, Work,
};
use envlink_policy::text::abridged;
use envlink_policy::{Error, Result, TaskId, limits};
use envlink_store::LinkRecord;

use crate::links::received;
use crate::signals::Topic;
use crate::step::{Effect, Step};
use crate::threads::transcript;

/// Takes in a task's state, from `link` or from this machine.
pub(crate) fn update(
    step: &mut Step<'_>,
    link: Option<&LinkRecord>,
    id: &TaskId,
    state: TaskState,
) -> Result<()> {
    let Some(mut task) = given_to(step, link, id)? else { return Ok(()) };
    let state = match link {
        Some(_) if received::borrows_an_id(step, &task, &state)? => return Ok(()),
        Some(link) => received::state(link, state),
        None => state,
    };
    let progress = task.update(state, step.now);
    record(step, &task, progress)
}

/// `link` has sent a state that this version cannot read. The task stays open, since nothing is known
/// of its end, and the state comes again when the link next opens.
pub(crate) fn unreadable(step: &mut Step<'_>, link: &LinkRecord, id: &TaskId) -> Result<()> {
    let Some(mut task) = given_to(step, Some(link), id)?.filter(Task::is_open) else {
        return Ok(());
    };
    task.miss_state();
    save(step, &task)
}

/// `link` has no record of a task that it once accepted.
pub(crate) fn forgotten(step: &mut Step<'_>, link: &LinkRecord, id: &TaskId) -> Result<()> {
    if given_to(step, Some(link), id)?.is_none_or(|task| !task.is_accepted()) {
        return Ok(());
    }
    let note = format!(
        "\"{}\" has no record of it, as after a restore from a copy: it may have run, and is not sent again",
        link.peer.label
    );
    abandon(step, id, Halt::forced(note, None).into())
}

/// Takes in a report, from `link` or from this machine.
pub(crate) fn report(
    step: &mut Step<'_>,
    link: Option<&LinkRecord>,
    id: &TaskId,
    report: &Report,
) -> Result<()> {
    let Some(mut task) = given_to(step, link, id)? else { return Ok(()) };
    if !task.add_report(report) {
        return Ok(());
    }
    save(step, &task)?;
    let Some(parent) = reader(step, &task)? else { return Ok(()) };
    let text =
        match step.tx.inbox.count(parent.id(), id, Kind::Report)?.cmp(&inbox::REPORTS_PER_TASK) {
            Ordering::Less => abridged(&report.text, limits::MESSAGE.max, TaskState::MORE),
            Ordering::Equal => inbox::MORE_REPORTS.to_owned(),
            Ordering::Greater => return Ok(()),
        };
    transcript::add_from(step, &parent, ItemKind::Report, &text, task.child_id())?;
    post(step, &parent, &task, &Entry::report(&task, &text))
}

/// Ends a task whose changes have been fetched, with notes on what they lack, or could not be.
pub(crate) fn landed(
    step: &mut Step<'_>,
    id: &TaskId,
    outcome: Result<(Changes, Vec<String>)>,
) -> Result<()> {
    let Some(mut task) = step.tx.tasks.get(id)? else { return Ok(()) };
    let changes = outcome.map(|(changes, notes)| {
        notes.iter().for_each(|note| task.add_remark(note));
        changes
    });
    let changes = changes.map_err(|error| {
        Error {
            message: format!("its changes could not be brought back: {}", error.message),
            ..error
        }
        .after("the child has ended")
        .help("they are kept in the child's worktree; once that is fixed, a follow-up brings them")
    });
    let progress = task.land(changes, step.now);
    record(step, &task, progress)
}

/// Ends a task from this side.
pub(crate) fn abandon(step: &mut Step<'_>, id: &TaskId, outcome: Outcome) -> Result<()> {
    let Some(mut task) = step.tx.tasks.get(id)? else { return Ok(()) };
    let progress = task.abandon(outcome, step.now);
    record(step, &task, progress)
}

/// Removes a task that was refused before anyone was told of it.
pub(super) fn erase(step: &mut Step<'_>, task: &Task) -> Result<()> {
    step.tx.tasks.remove(&task.id)?;
    announce(step, task);
    Ok(())
}

pub(super) fn save(step: &mut Step<'_>, task: &Task) -> Result<()> {
    step.tx.tasks.put(task)?;
    announce(step, task);
    Ok(())
}

fn announce(step: &mut Step<'_>, task: &Task) {
    step.publish(Topic::Task(task.id.clone()));
    step.publish(Topic::Work);
    step.stirred.extend(task.caller.thread_id().cloned());
}

fn record(step: &mut Step<'_>, task: &Task, progress: Progress) -> Result<()> {
    match progress {
        Progress::None => return Ok(()),
        Progress::Moved => {}
        Progress::Landing => step.after_commit(Effect::FetchChanges(task.id.clone())),
        Progress::Ended => {
            crate::log::given(step, task, "result");
            if let Some(parent) = reader(step, task)?.filter(|_| task.is_delegated()) {
                post(step, &parent, task, &Entry::result(task))?;
            }
        }
    }
    save(step, task)
}

/// The task's caller, if that has an inbox. Only an agent's thread has: the owner and clients ask, and
/// a shell has no way to read one.
fn reader(step: &Step<'_>, task: &Task) -> Result<Option<Thread>> {
    let parent = task.caller.thread_id().map(|id| step.tx.threads.get(id)).transpose()?.flatten();
    Ok(parent.filter(|parent| !parent.facts().provider.is_shell()))
}

fn post(step: &Step<'_>, parent: &Thread, task: &Task, entry: &Entry) -> Result<()> {
    let wakes = parent.can_be_woken() && (entry.kind == Kind::Result || task.lets_reports_wake());
    let standing = if wakes { Standing::Due } else { Standing::Parked };
    Ok(step.tx.inbox.add(parent.id(), entry, standing)?)
}

/// The task, if it was given to the machine that speaks of it.
fn given_to(step: &Step<'_>, link: Option<&LinkRecord>, id: &TaskId) -> Result<Option<Task>> {
    let speaker = link.map(|link| &link.peer.environment_id);
    if let Some(task) = step.tx.tasks.get(id)? {
        return Ok(Some(task)
            .filter(|task| task.link.as_ref().map(|peer| &peer.environment_id) == speaker));
    }
    // A message was meant to join a task that had ended by the time it arrived, and opened this one.
    let order = speaker.map(|peer| step.tx.outbox.opening(peer, id)).transpose()?.flatten();
    Ok(order.map(|order| opened_by(step, &order.work)).transpose()?.flatten())
}

/// The task that a message opens if it cannot join the one that it was meant for, unless that exists.
pub(super) fn opened_by(step: &Step<'_>, work: &Work) -> Result<Option<Task>> {
    let Work::Send(Letter { hold: Some(hold), message, .. }) = work else { return Ok(None) };
    if step.tx.tasks.get(&hold.next_task_id)?.is_some() {
        return Ok(None);
    }
    let earlier = step.tx.tasks.get(&hold.task_id)?;
    Ok(earlier.map(|earlier| earlier.follow_up(hold.next_task_id.clone(), message, step.now)))
}
