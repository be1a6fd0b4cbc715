//! The side that does the work.
//!
//! `orders` carries out what a caller asked for, through `start`, `messages` and `stop`. At the end of
//! every step, `settle` moves each thread on and admits runs. A `worker` drives the provider, and its
//! `recorder` writes down what happens.

pub(crate) mod approvals;
pub(crate) mod configure;
pub(crate) mod messages;
pub(crate) mod offer;
pub(crate) mod orders;
mod place;
mod pool;
mod provider;
pub(crate) mod read;
mod recorder;
pub(crate) mod runs;
mod settle;
mod start;
pub(crate) mod stop;
pub(crate) mod transcript;
mod worker;

use envlink_lifecycle::schedule::Room;
use envlink_lifecycle::{Effect, Thread};
use envlink_policy::{Error, Result, ThreadId};
pub(crate) use messages::RefusedSend;
pub(crate) use pool::Pool;
pub(crate) use provider::{check_installed, named_provider};
pub(crate) use settle::{admit_runs, settle};
pub(crate) use start::{admissible, check_tree};
pub(crate) use stop::{enforce, interrupt_all, recover};
pub(crate) use worker::{Command, Workers};

use crate::step::{self, Step};

fn load(step: &Step<'_>, id: &ThreadId) -> Result<Thread> {
    step.tx.threads.get(id)?.ok_or_else(|| Error::no_thread(id.as_str()))
}

/// Adds a note of the node's to a thread's transcript.
pub(crate) fn note(step: &mut Step<'_>, id: &ThreadId, text: &str) -> Result<()> {
    transcript::note(step, &load(step, id)?, text)
}

/// Writes a thread that has changed, and has its worker told what the change calls for.
fn save(step: &mut Step<'_>, thread: &mut Thread, effect: Option<Effect>) -> Result<()> {
    let command = match effect {
        Some(Effect::Begin) => runs::begin(step, thread)?,
        Some(Effect::Resume(answer)) => Some(Command::Resume(answer)),
        Some(Effect::Stop) => Some(Command::Stop { run: thread.run().number }),
        None => None,
    };
    if let Some(command) = command {
        step.after_commit(step::Effect::Command(thread.id().clone(), command));
    }
    thread.last_activity_at = step.now;
    step.tx.threads.put(thread, room(step, thread)?, thread.goes_first())?;
    step.stirred.insert(thread.id().clone());
    Ok(())
}

fn room(step: &Step<'_>, thread: &Thread) -> Result<Option<Room>> {
    Ok(Room::of(thread.run(), step.tx.tasks.count_open_of(thread.id())? > 0))
}
