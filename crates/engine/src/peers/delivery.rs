//! Executing a batch of a peer's commands, each at most once.

use envlink_api::{Answers, Deliver, Part};
use envlink_lifecycle::{PeerCommand, Receipt};
use envlink_policy::{Code, EnvironmentId, Error, Guest};

use crate::auth::Authenticated;
use crate::effect::Effect;
use crate::failure::{Failure, Result, refuse};
use crate::threads::{commands, refusals, settle};
use crate::txn::Txn;

/// The most commands in one call. They share a transaction, which holds up all others.
pub const BATCH: usize = 64;

/// The answers leave after the commit, since the sender forgets a command as soon as it has one.
pub fn deliver(txn: &mut Txn<'_>, caller: &Authenticated, request: &Deliver) -> Result<Answers> {
    let guest = caller.peer("delivers commands")?;
    if request.orders.len() > BATCH {
        let message = format!("the limit is {BATCH} commands in one call");
        return refuse(Error::new(Code::LimitExceeded, message));
    }
    let peer = &guest.peer.environment_id;
    if request.cursor > 0 {
        txn.db.events.forget_through(peer, request.cursor)?;
    }

    let (mut answers, mut needs_facts) = (Vec::new(), false);
    for command in &request.orders {
        let Part::Known(command) = command else {
            answers.push(Err(Error::incompatible()));
            continue;
        };
        match answer(txn, guest, command) {
            // The rest continue, so that one round gathers the facts for all.
            Err(Failure::NeedsFacts) => needs_facts = true,
            answer => answers.push(answer?),
        }
    }
    if needs_facts {
        return Err(Failure::NeedsFacts);
    }
    settle::settle(txn)?;
    let answers = answers.into_iter().map(|answer| match answer {
        Ok(receipt) => with_state(txn, peer, receipt),
        refusal => Ok(refusal),
    });
    Ok(Answers { answers: answers.collect::<Result<_>>()? })
}

/// A refusal is stored too, so that a late copy of a command cannot start what its sender has given up.
fn answer(
    txn: &mut Txn<'_>,
    guest: &Guest,
    command: &PeerCommand,
) -> Result<Result<Receipt, Error>> {
    let peer = &guest.peer.environment_id;
    if let Some(earlier) = txn.db.assignments.answer(peer, &command.id)? {
        return Ok(earlier);
    }
    // Its files are with their thread by the commit, or are not wanted.
    for attachment in command.work.attachments() {
        txn.after_commit(Effect::Unstage(peer.clone(), attachment.id.clone()));
    }
    let caller = Authenticated::link(guest.clone(), command.claims.clone());
    let execute = |txn: &mut Txn<'_>, caller: &_| commands::execute(txn, caller, &command.work);
    let answer = refusals::attempt(txn, &caller, execute)?;
    if answer.is_err() {
        refusals::detach(txn, |files| files == command.work.attachments());
    }
    txn.db.assignments.put_answer(peer, &command.id, &answer)?;
    Ok(answer)
}

/// A receipt outlives its task, so that a command which comes again after pruning is still known.
fn with_state(
    txn: &Txn<'_>,
    peer: &EnvironmentId,
    receipt: Receipt,
) -> Result<Result<Receipt, Error>> {
    let Some(task) = &receipt.task_id else { return Ok(Ok(receipt)) };
    let pruned = "this was carried out before, and its record has been pruned since";
    Ok(match txn.db.assignments.get(peer, task)? {
        Some(assignment) => Ok(Receipt { state: Some(assignment.state), ..receipt }),
        None => Err(Error::new(Code::TaskNotFound, pruned)),
    })
}
