//! What follows from any change: next runs, tasks that end, parents that wake, and who gets room.

use envlink_lifecycle::schedule::{self, Lane};
use envlink_lifecycle::{Assignment, Below, Status, Thread};
use envlink_policy::{Result, ThreadId};

use super::transcript;
use crate::output::pacing;
use crate::signals::Topic;
use crate::step::Step;
use crate::tasks::{self, results};

/// Runs until nothing more follows. A child's end and its parent's wake are thus one commit.
pub(crate) fn settle(step: &mut Step<'_>) -> Result<()> {
    while !step.stirred.is_empty() {
        // Admitting first spares a run that can begin at once from being announced as queued.
        admit_runs(step)?;
        while let Some(id) = step.stirred.pop_first() {
            advance(step, &id)?;
        }
        admit_runs(step)?;
    }
    Ok(())
}

fn advance(step: &mut Step<'_>, id: &ThreadId) -> Result<()> {
    let mut thread = super::load(step, id)?;
    let mut open = step.tx.assignments.open_of(id)?;
    for ended in open.extract_if(.., |assignment| assignment.end_with_run(&thread)) {
        tell_caller(step, &thread, ended, false)?;
    }
    match thread.line_up(step.tx.inbox.has_due(id)?) {
        true => step.tx.threads.put(&thread, super::room(step, &thread)?, thread.goes_first())?,
        false => step.tx.threads.refile(&thread, super::room(step, &thread)?)?,
    }
    step.publish(Topic::Thread(id.clone()));
    step.publish(Topic::Work);

    let below = below(step, &thread)?;
    for mut assignment in open {
        let is_new = assignment.state.revision == 0;
        let begins = assignment.state.first_position == 0 && !assignment.is_behind(&thread);
        if begins {
            assignment.state.first_position = step.tx.items.last_position(id)? + 1;
            assignment.state.revision += 1;
        }
        let was = assignment.state.status;
        if assignment.observe(&thread, &below) || begins {
            if assignment.state.status != was && assignment.is_open() {
                crate::log::taken(step, &assignment, "changed")?;
            }
            tell_caller(step, &thread, assignment, is_new)?;
        }
    }
    Ok(())
}

/// Stores a task's state, and sends it on its way back. `is_new` if this step has taken the task on.
fn tell_caller(
    step: &mut Step<'_>,
    thread: &Thread,
    mut assignment: Assignment,
    is_new: bool,
) -> Result<()> {
    if !assignment.is_open() {
        let state = &mut assignment.state;
        let before = state.first_position.checked_sub(1);
        state.summary =
            before.map(|before| transcript::summary(step, thread, before)).transpose()?.flatten();
        state.last_position = Some(step.tx.items.last_position(thread.id())?);
        crate::log::taken(step, &assignment, "ended")?;
    }
    step.tx.assignments.put(&assignment)?;
    if assignment.from == step.node.host.environment_id {
        return results::update(step, None, &assignment.task_id, assignment.state);
    }
    // The answer to a peer's order carries the task's first state, and is sent until it arrives.
    if !(is_new && assignment.is_open()) {
        step.tx.events.add(&assignment.from, &assignment.task_id, None)?;
        step.publish(Topic::Events(assignment.from));
    }
    Ok(())
}

pub(crate) fn admit_runs(step: &mut Step<'_>) -> Result<()> {
    let room = step.node.config.max_running.get() as usize;
    let mut has_queue = false;
    while !step.node.draining.is_cancelled() {
        let heads = step.tx.threads.heads()?;
        has_queue = !heads.is_empty();
        if !has_queue || step.tx.threads.running()? >= room {
            break;
        }
        let mut lanes = Vec::new();
        for head in heads {
            if head.origin.as_ref().is_some_and(|peer| step.node.unconfirmed.holds_back(peer)) {
                continue;
            }
            let grant = head.origin.map(|peer| step.tx.peers.grant(&peer)).transpose()?.flatten();
            let limit = grant.and_then(|record| record.grant.max_running);
            lanes.push(Lane {
                running: head.running,
                asking: head.asking,
                limit,
                ticket: head.ticket,
                head: head.thread,
            });
        }
        let Some(id) = schedule::next(lanes) else { break };
        let mut thread = super::load(step, &id)?;
        let effect = thread.admit();
        super::save(step, &mut thread, effect)?;
    }
    pacing::set_has_queue(step.node, has_queue);
    Ok(())
}

pub(super) fn below(step: &Step<'_>, thread: &Thread) -> Result<Below> {
    let mut below = Below::default();
    for task in step.tx.tasks.open_of(thread.id())?.iter().filter(|task| task.is_delegated()) {
        below.open = true;
        below.stopping |= is_stopping(step, task)?;
        if below.approval.is_none() && task.pending_approval().is_some() {
            below.approval = tasks::view(step, task)?.pending_approval;
        }
    }
    Ok(below)
}

/// A local child that was stopped in this step may not have had its turn to say so.
fn is_stopping(step: &Step<'_>, task: &envlink_lifecycle::Task) -> Result<bool> {
    if task.link.is_some() {
        return Ok(task.status() == Status::CancelRequested);
    }
    let assignment = step.tx.assignments.get(&step.node.host.environment_id, &task.id)?;
    Ok(assignment.is_some_and(|assignment| !assignment.takes_messages()))
}
