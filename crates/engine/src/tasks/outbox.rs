//! How a command enters a link's outbox, and the ways in which it leaves.

use std::time::Duration;

use envlink_crypto::random;
use envlink_lifecycle::{
    Outcome, PeerCommand, Receipt, Status, StopReason, StopTarget, Task, Work,
};
use envlink_policy::text::one_line;
use envlink_policy::{
    Action, Code, CommandId, EnvironmentId, Error, ForwardPermit, LinkFault, duration, limits,
};
use envlink_store::{Contact, LinkRecord, Placement, Refusal, Request};

use super::results;
use crate::audit::{self, About};
use crate::effect::{Effect, Topic};
use crate::failure::Result;
use crate::txn::Txn;

/// A link that has left a command unanswered for this long may be down. New commands then stay unsent,
/// so that they can still be taken back.
const PROMPT_ANSWER: Duration = Duration::from_secs(1);
/// In characters. One error may give a dozen.
const LONGEST_REASON: usize = 300;

/// The sender gets it after the commit, so nothing is sent that a crash could forget.
pub(crate) fn add(
    txn: &mut Txn<'_>,
    link: &LinkRecord,
    permit: ForwardPermit,
    work: Work,
) -> Result<CommandId> {
    add_as(txn, CommandId::new(txn.now, random()?), link, permit, work)
}

pub(crate) fn add_as(
    txn: &mut Txn<'_>,
    id: CommandId,
    link: &LinkRecord,
    permit: ForwardPermit,
    work: Work,
) -> Result<CommandId> {
    let peer = link.peer.environment_id.clone();
    let command = PeerCommand { id: id.clone(), claims: permit.into_claims(), work };
    let has_payload = command.work.has_payload();
    // Only new tasks may go while others are unanswered, since nothing depends on their order.
    let goes_now = link.contact == Contact::Reached
        && !has_payload
        && txn.db.outbox.backlog(&peer)?.is_none_or(|backlog| {
            matches!(command.work, Work::Start { .. })
                && backlog.newest_is_sent
                && txn.now < backlog.oldest_queued_at + PROMPT_ANSWER
        });
    txn.db.outbox.add(&peer, &command, goes_now, txn.now)?;
    txn.after_commit(match (goes_now, has_payload) {
        (true, _) => Effect::Send(peer, command.into()),
        (false, true) => Effect::Publish(Topic::Uploads(peer)),
        (false, false) => Effect::Publish(Topic::Outbox(peer)),
    });
    Ok(id)
}

/// Whether the command is still in `peer`'s outbox. It keeps its id when its task moves to another link, so a late
/// answer or upload on the first link must not touch it.
pub(crate) fn is_for(txn: &Txn<'_>, peer: &EnvironmentId, command: &CommandId) -> Result<bool> {
    Ok(txn.db.outbox.link_of(command)?.as_ref() == Some(peer))
}

/// Stores a peer's answer.
pub(crate) fn answered(
    txn: &mut Txn<'_>,
    link: &LinkRecord,
    command: &PeerCommand,
    answer: Result<Receipt, Error>,
) -> Result<()> {
    if !is_for(txn, &link.peer.environment_id, &command.id)? {
        return Ok(());
    }
    let receipt = match answer {
        Ok(receipt) => receipt,
        Err(error) => return refused(txn, link, command, error),
    };
    // The peer says which task, and is believed only about those that the command concerns.
    let named = receipt.task_id.filter(|task| command.work.concerns(task));
    let task_id = named.or_else(|| command.work.expected_task().cloned());
    if let (Some(task), Some(state)) = (&task_id, receipt.state) {
        results::update(txn, Some(link), task, state)?;
    }
    let receipt = Receipt { task_id, state: None, ..receipt };
    remove(txn, command)?;
    if let Some((caller, key, earlier)) = txn.db.requests.of_command(&command.id)? {
        let made = Request { digest: earlier.digest, ..made_by(receipt.clone()) };
        txn.db.requests.put(&caller, &key, &made, txn.now)?;
    }
    txn.after_commit(Effect::Answer(command.id.clone(), Ok(receipt).into()));
    Ok(())
}

/// What the request behind a receipt has made.
pub fn made_by(Receipt { thread_id, delivery, task_id, .. }: Receipt) -> Request {
    Request { task_id, thread_id: Some(thread_id), delivery, ..Request::default() }
}

fn refused(
    txn: &mut Txn<'_>,
    link: &LinkRecord,
    command: &PeerCommand,
    error: Error,
) -> Result<()> {
    let error = match command.work {
        Work::Start { .. } => link.reference().refused_start(&link.terms, error),
        _ => link.reference().relayed(error),
    };
    let (who, about) = (format!("\"{}\"", link.peer.label), About::peer(&link.peer));
    let about = About { code: Some(error.code), ..about };
    audit::record_as(txn, who, Action::Refused, about, error.message.clone())?;
    if let Work::Stop { target: StopTarget::Task(task), .. } = &command.work {
        // The peer does not know the task, so it will never say that it has ended.
        let reason = StopReason::forced(error.message.clone(), Some(error.clone()));
        results::abandon(txn, task, reason.into())?;
    }
    // These two say that the peer has had the task.
    match matches!(error.code, Code::TaskNotFound | Code::RequestConflict) {
        true => fail(txn, command, &error),
        false => turned_down(txn, &link.peer.environment_id, command, &error),
    }
}

/// `peer` has not run the command and never will. Its task gets another machine, if this one was chosen for it.
pub(crate) fn turned_down(
    txn: &mut Txn<'_>,
    peer: &EnvironmentId,
    command: &PeerCommand,
    error: &Error,
) -> Result<()> {
    if let Some(mut placement) = placement_of(txn, command)? {
        placement
            .refusals
            .push(Refusal { by: peer.clone(), reason: one_line(&error.message, LONGEST_REASON) });
        if hand_back(txn, placement)? {
            return Ok(());
        }
    }
    fail(txn, command, error)
}

/// Lets the tasks for which `link` was chosen, and which it cannot have seen, get another.
pub(crate) fn hand_back_unsent(txn: &mut Txn<'_>, link: &LinkRecord) -> Result<()> {
    let unsent = txn.db.placements.unsent_on(&link.peer.environment_id)?;
    for placement in unsent {
        hand_back(txn, Placement { was_cut_off: true, ..placement })?;
    }
    Ok(())
}

/// Returns false for a task that is no longer wanted.
fn hand_back(txn: &mut Txn<'_>, placement: Placement) -> Result<bool> {
    let is_wanted = |task: &Task| task.status() == Status::Queued && !task.is_accepted();
    let Some(task) = txn.db.tasks.get(&placement.task_id)?.filter(is_wanted) else {
        return Ok(false);
    };
    txn.db.outbox.remove(&placement.command_id)?;
    txn.db.placements.put(&placement, true)?;
    txn.publish(Topic::Placements);
    let Placement { code_origin, sent, remark, .. } = placement;
    results::save(txn, &Task { link: None, code_origin, sent, remark, ..task }).map(|()| true)
}

fn placement_of(txn: &Txn<'_>, command: &PeerCommand) -> Result<Option<Placement>> {
    Ok(command.work.opens().map_or(Ok(None), |task| txn.db.placements.get(task))?)
}

/// Withdraws a command, and fails its task if it leaves one.
pub(crate) fn fail(txn: &mut Txn<'_>, command: &PeerCommand, error: &Error) -> Result<()> {
    withdraw(txn, command, error, Outcome::failed(error.clone(), None))
}

/// Removes a command that will not be executed.
///
/// If its caller is still waiting, that caller gets `error`, and no task and no used key are left.
/// Otherwise the caller knows the task by now, and it ends with `outcome`.
pub(crate) fn withdraw(
    txn: &mut Txn<'_>,
    command: &PeerCommand,
    error: &Error,
    outcome: Outcome,
) -> Result<()> {
    if !txn.db.outbox.contains(&command.id)? && placement_of(txn, command)?.is_none() {
        return Ok(());
    }
    remove(txn, command)?;
    let is_awaited = txn.engine.answers.is_awaited(&command.id);
    // A message that was to join a task has none of its own yet, and its sender must learn that it failed.
    if let Some(task) = results::opened_by(txn, &command.work)?.filter(|_| !is_awaited) {
        results::save(txn, &task)?;
    }
    let task = command.work.opens().map_or(Ok(None), |task| txn.db.tasks.get(task))?;
    let keeps_task = task.as_ref().is_some_and(|task| !is_awaited || task.is_accepted());
    match task {
        Some(task) if keeps_task => results::abandon(txn, &task.id, outcome)?,
        Some(task) => results::erase(txn, &task)?,
        None => {}
    }
    match txn.db.requests.of_command(&command.id)? {
        Some((caller, key, made)) if keeps_task => {
            txn.db.requests.put(&caller, &key, &Request { command_id: None, ..made }, txn.now)?
        }
        Some((caller, key, _)) => txn.db.requests.remove(&caller, &key)?,
        None => {}
    }
    txn.after_commit(Effect::Answer(command.id.clone(), Err(error.clone()).into()));
    Ok(())
}

fn remove(txn: &mut Txn<'_>, command: &PeerCommand) -> Result<()> {
    for attachment in command.work.attachments() {
        txn.after_commit(Effect::Unstage(txn.here().clone(), attachment.id.clone()));
    }
    command.work.opens().map_or(Ok(()), |task| txn.db.placements.remove(task))?;
    Ok(txn.db.outbox.remove(&command.id)?)
}

/// Fails the tasks that have waited too long for their link. One that may have been sent never
/// expires, because it may be running.
pub(crate) fn expire_unsent(txn: &mut Txn<'_>, link: &LinkRecord, cause: &Error) -> Result<()> {
    let cutoff = txn.engine.clock.cutoff(txn.now, limits::UNSENT_LIFE);
    for command in txn.db.outbox.unsent_before(&link.peer.environment_id, cutoff)? {
        let life = duration::rough(limits::UNSENT_LIFE);
        let message = format!("it could not be sent for {life}: {}", cause.message);
        fail(txn, &command, &Error { message, ..cause.clone() })?;
    }
    Ok(())
}

/// Ends the link's open tasks as interrupted, and empties its outbox.
pub(crate) fn abandon_all(txn: &mut Txn<'_>, link: &LinkRecord, error: &Error) -> Result<()> {
    let peer = &link.peer.environment_id;
    let outcome = Outcome::from(StopReason::forced(error.message.clone(), Some(error.clone())));
    hand_back_unsent(txn, link)?;
    txn.publish(Topic::Placements);
    while let Some(command) = txn.db.outbox.first(peer)? {
        withdraw(txn, &command, error, outcome.clone())?;
    }
    for task in txn.db.tasks.open_on(peer)? {
        results::abandon(txn, &task, outcome.clone())?;
    }
    txn.publish(Topic::Link(peer.clone()));
    Ok(())
}

/// The error for a link that seems to be up, and has not answered.
pub(crate) fn no_answer(link: &LinkRecord) -> Error {
    let cause = format!("it did not answer within {}", duration::rough(limits::LINK_PATIENCE));
    link.reference().fault(&LinkFault::Unreachable { cause })
}
