//! Choosing a link for a task that names none.
//!
//! A task with no link waits in the store. It gets one here, in the commit that puts it in that link's outbox,
//! and the outbox hands it back only if that machine can never run it.

mod choice;

use std::time::Duration;

use envlink_policy::{Action, CommandId, Error, ForwardPermit, duration, limits};
use envlink_store::{LinkRecord, Placement};

pub(crate) use self::choice::{Choice, choose, fitting, nothing_fits};
use crate::audit::{self, About};
use crate::effect::Topic;
use crate::failure::{Result, refuse};
use crate::tasks::{outbox, results};
use crate::txn::Txn;
use crate::{links, lookup};

/// Timers pause while the machine sleeps, so the waiting tasks are rechecked at least this often.
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

/// For a task that has just been made. Returns its command's id if that is in an outbox now.
pub(crate) fn place(txn: &mut Txn<'_>, placement: &Placement) -> Result<Option<CommandId>> {
    match choose(txn, placement)? {
        Choice::Link(link, permit) => assign(txn, placement, &link, permit).map(Some),
        Choice::Nothing(error) => refuse(error),
        Choice::Wait(_) => {
            limits::UNPLACED_TASKS.check(txn.db.placements.count_waiting()? + 1)?;
            txn.db.placements.put(placement, true)?;
            txn.publish(Topic::Placements);
            Ok(None)
        }
    }
}

/// Gives each waiting task a link, or fails it if none can come. If any still waits, returns how soon to do this
/// again although nothing has changed.
pub fn dispatch(txn: &mut Txn<'_>) -> Result<Option<Duration>> {
    loop {
        let (heads, mut has_moved) = (txn.db.placements.heads()?, false);
        if heads.is_empty() {
            return Ok(None);
        }
        for placement in heads {
            has_moved |= try_again(txn, &placement)?;
        }
        if !has_moved {
            let expiries = links::worker_invites(txn)?.into_iter().map(|invite| invite.expires_at);
            let pauses = expiries.map(|expiry| txn.now.duration_until(expiry).unsigned_abs());
            return Ok(pauses.chain([LONGEST_PAUSE]).min());
        }
    }
}

/// Returns whether the task got a link or failed.
fn try_again(txn: &mut Txn<'_>, placement: &Placement) -> Result<bool> {
    let error = match choose(txn, placement)? {
        Choice::Link(link, permit) => return assign(txn, placement, &link, permit).map(|_| true),
        Choice::Nothing(error) => error,
        Choice::Wait(error) => {
            let made = lookup::load_task(txn, &placement.task_id)?.created_at;
            if made >= txn.engine.clock.cutoff(txn.now, limits::UNSENT_LIFE) {
                return Ok(false);
            }
            let life = duration::rough(limits::UNSENT_LIFE);
            Error { message: format!("it waited for {life}, and {}", error.message), ..error }
        }
    };
    outbox::fail(txn, &placement.command(), &error).map(|()| true)
}

fn assign(
    txn: &mut Txn<'_>,
    placement: &Placement,
    link: &LinkRecord,
    permit: ForwardPermit,
) -> Result<CommandId> {
    let mut task = lookup::load_task(txn, &placement.task_id)?;
    task.link = Some(link.peer.clone());
    results::save(txn, &task)?;
    let what = format!("delegated task {} to \"{}\": {}", task.id, link.peer.label, task.title);
    audit::record_as(
        txn,
        placement.actor.clone(),
        Action::Delegated,
        About::peer(&link.peer),
        what,
    )?;
    txn.db.placements.put(placement, false)?;
    outbox::add_as(txn, placement.command_id.clone(), link, permit, placement.work())
}
