//! Who may give a command its input, and where that command is. The input itself is never stored.

use envlink_api::WriteInput;
use envlink_lifecycle::{Assignment, Thread};
use envlink_policy::{Actor, Error, InputPermit, Reach, TaskId, ThreadId, limits};

use crate::auth::Authenticated;
use crate::failure::{Result, refuse};
use crate::links::Forward;
use crate::lookup;
use crate::txn::Txn;

pub enum Destination {
    Here(ThreadId, InputPermit),
    OverLink(Box<Forward>, TaskId),
    /// The task's machine has not accepted it yet.
    Undelivered,
    Ended,
}

/// `request` need not have its bytes, of which there are `length`.
pub fn destination(
    txn: &Txn<'_>,
    caller: &Authenticated,
    request: &WriteInput,
    length: usize,
) -> Result<Destination> {
    let actor = &caller.actor;
    actor.may_direct("give a command input")?;
    limits::INPUT_BYTES.check(length)?;
    let id = match actor {
        // To this machine a link is one caller. Its own node tells its callers apart, as below.
        Actor::Link { .. } => request.task.parse()?,
        _ => {
            let task = lookup::task(txn, actor, &request.task)?;
            if task.caller != actor.caller() {
                return refuse(Error::not_its_caller());
            }
            match &task.link {
                _ if !task.is_open() => return Ok(Destination::Ended),
                _ if !task.is_accepted() => return Ok(Destination::Undelivered),
                Some(peer) => {
                    let forward = Forward::to_write(txn, actor, lookup::link_of(txn, peer)?, None)?;
                    return Ok(Destination::OverLink(forward.into(), task.id));
                }
                None => task.id,
            }
        }
    };
    let assignment = txn.db.assignments.get(caller.machine(txn), &id)?;
    let assignment = assignment.ok_or_else(|| lookup::no_task(id.as_str()))?;
    let thread = lookup::load_thread(txn, &assignment.thread_id)?;
    let reach = Reach { has_task: true, ..lookup::reach(txn, actor, thread.facts())? };
    let permit = reach.give_input()?;
    check_kind(&thread, &assignment, request)?;
    let run = thread.run();
    Ok(match assignment.takes_messages() && run.number == 1 && run.outcome().is_none() {
        true => Destination::Here(assignment.thread_id, permit),
        false => Destination::Ended,
    })
}

/// A command gets only the kind of input that it was started, and approved, with.
fn check_kind(thread: &Thread, assignment: &Assignment, request: &WriteInput) -> Result<()> {
    let exec = thread.exec.as_ref().filter(|exec| exec.takes_input && assignment.is_first());
    let message = match (exec.map(|exec| exec.terminal.is_some()), request.size.is_some()) {
        (Some(true), true) | (Some(false), false) => return Ok(()),
        (_, true) => "that task has no terminal",
        (None, false) => "that task takes no input",
        (Some(true), false) => "that task takes its input from a terminal",
    };
    refuse(Error::invalid(message).help("to see its output, follow the task"))
}
