//! What follows from any change: next runs, tasks that end, parents that wake, and who gets a slot.

use std::sync::atomic::Ordering;

use envlink_lifecycle::schedule::Activity;
use envlink_lifecycle::{Assignment, Thread};
use envlink_policy::ThreadId;

use super::{events, runs, slots, view};
use crate::effect::{Effect, Topic};
use crate::failure::Result;
use crate::tasks::results;
use crate::txn::Txn;
use crate::{log, lookup, transcript};

/// Runs until nothing more follows, so that a child's end and its parent's wake are one commit.
pub(crate) fn settle(txn: &mut Txn<'_>) -> Result<()> {
    while !txn.dirty.is_empty() {
        // Admitting first spares a run that can begin at once from being announced as queued. But the slot of
        // a run that has ended is for the parent that waits for it, which has not been woken yet.
        if !std::mem::take(&mut txn.has_ended_run) {
            admit_runs(txn)?;
        }
        while let Some(id) = txn.dirty.pop_first() {
            advance(txn, &id)?;
        }
        admit_runs(txn)?;
    }
    Ok(())
}

fn advance(txn: &mut Txn<'_>, id: &ThreadId) -> Result<()> {
    let mut thread = lookup::load_thread(txn, id)?;
    let mut open = txn.db.assignments.open_of(id)?;
    for ended in open.extract_if(.., |assignment| assignment.end_with_run(&thread)) {
        tell_caller(txn, &thread, ended, false)?;
    }
    let has_next_run = thread.queue_next_run(txn.db.inbox.has_due(id)?);
    let tasks = txn.db.tasks.open_of(id)?;
    let activity = Activity::of(thread.run(), !tasks.is_empty());
    match has_next_run {
        true => txn.db.threads.put(&thread, activity, thread.goes_first())?,
        false => txn.db.threads.set_activity(&thread, activity)?,
    }
    txn.publish(Topic::Thread(id.clone()));
    txn.publish(Topic::Work);

    let children = view::summarize(txn, &tasks)?;
    for mut assignment in open {
        let (is_new, was) = (assignment.state.revision == 0, assignment.state.status);
        let begins = assignment.state.first_position == 0 && !assignment.is_behind(&thread);
        if begins {
            assignment.state.first_position = txn.db.items.last_position(id)? + 1;
            assignment.state.revision += 1;
        }
        if assignment.observe(&thread, &children) || begins {
            if assignment.state.status != was && assignment.is_open() {
                log::assignment(txn, &assignment, "changed")?;
            }
            tell_caller(txn, &thread, assignment, is_new)?;
        }
    }
    Ok(())
}

/// Stores a task's state, and sends it back. `is_new` if this transaction has accepted the task.
fn tell_caller(
    txn: &mut Txn<'_>,
    thread: &Thread,
    mut assignment: Assignment,
    is_new: bool,
) -> Result<()> {
    if !assignment.is_open() {
        let state = &mut assignment.state;
        let before = state.first_position.checked_sub(1);
        state.summary =
            before.map_or(Ok(None), |before| transcript::summary(txn, thread, before))?;
        state.last_position = Some(txn.db.items.last_position(thread.id())?);
        log::assignment(txn, &assignment, "ended")?;
    }
    txn.db.assignments.put(&assignment)?;
    if assignment.from == *txn.here() {
        return results::update(txn, None, &assignment.task_id, assignment.state);
    }
    // The answer to a peer's command carries the task's first state, and is sent until it arrives.
    if is_new && assignment.is_open() { Ok(()) } else { events::emit(txn, assignment, None) }
}

pub fn admit_runs(txn: &mut Txn<'_>) -> Result<()> {
    let mut has_queue = false;
    while !txn.engine.is_shutting_down.load(Ordering::SeqCst) {
        let heads = txn.db.threads.heads()?;
        has_queue = !heads.is_empty();
        let Some(id) = slots::next(txn, heads)? else { break };
        let mut thread = lookup::load_thread(txn, &id)?;
        let effect = thread.admit();
        runs::save(txn, &mut thread, effect)?;
    }
    txn.after_commit(Effect::HasQueue(has_queue));
    Ok(())
}
