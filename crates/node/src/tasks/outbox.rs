//! An order's stay in a link's outbox, and the ways in which it leaves.

use envlink_lifecycle::{Halt, Order, Outcome, Receipt, StopTarget, Work};
use envlink_mesh::crypto::random;
use envlink_policy::{
    EnvironmentId, Error, ForwardPermit, LinkFault, OrderId, Result, duration, limits,
};
use envlink_store::{Action, Contact, LinkRecord, Request};

use super::{dispatch, results};
use crate::signals::Topic;
use crate::staging;
use crate::step::{About, Effect, Step};

/// The courier hears of it after the commit, so nothing is sent that a crash could forget.
pub(super) fn post(
    step: &mut Step<'_>,
    link: &LinkRecord,
    permit: ForwardPermit,
    work: Work,
) -> Result<OrderId> {
    let order = Order { id: OrderId::new(step.now, random()?), claims: permit.into_claims(), work };
    let (peer, has_cargo) = (link.peer.environment_id.clone(), order.work.has_cargo());
    // An idle courier takes it at once, and would spend a commit on saying that it has.
    let leaves =
        link.contact == Contact::Reached && !has_cargo && step.tx.outbox.backlog(&peer)?.is_none();
    step.tx.outbox.add(&peer, &order, leaves, step.now)?;
    step.publish(if has_cargo { Topic::Cargo(peer) } else { Topic::Outbox(peer) });
    Ok(order.id)
}

/// Lets an order go whose files and code are there.
pub(crate) fn loaded(
    step: &mut Step<'_>,
    link: EnvironmentId,
    order: &Order,
    remark: Option<String>,
) -> Result<()> {
    if let Work::Start { task_id, brief, .. } = &order.work
        && let Some(mut task) = step.tx.tasks.get(task_id)?
        && (remark.is_some() || brief.base().is_none())
    {
        // A tree that was recorded while the link was down may turn out not to be wanted.
        if brief.base().is_none() && task.departure.take().is_some() {
            (task.sent, task.remark) = (None, None);
        }
        remark.iter().for_each(|remark| task.add_remark(remark));
        results::save(step, &task)?;
    }
    step.publish(Topic::Outbox(link));
    Ok(step.tx.outbox.loaded(order)?)
}

/// Takes in a peer's answer.
pub(crate) fn answered(
    step: &mut Step<'_>,
    link: &LinkRecord,
    order: &Order,
    answer: Result<Receipt>,
) -> Result<()> {
    if !step.tx.outbox.holds(&order.id)? {
        return Ok(());
    }
    let receipt = match answer {
        Ok(receipt) => receipt,
        Err(error) => return refused(step, link, order, error),
    };
    // The peer says which task, and is believed only about those that the order concerns.
    let task_id = receipt
        .task_id
        .filter(|task| order.work.concerns(task))
        .or(order.work.expected_task().cloned());
    if let (Some(task), Some(state)) = (&task_id, receipt.state) {
        results::update(step, Some(link), task, state)?;
    }
    let receipt = Receipt { task_id, state: None, ..receipt };
    remove(step, order)?;
    if let Some((caller, key, earlier)) = step.tx.requests.of_order(&order.id)? {
        let made = Request { digest: earlier.digest, ..dispatch::made_by(receipt.clone()) };
        step.tx.requests.put(&caller, &key, &made, step.now)?;
    }
    step.after_commit(Effect::Answer(order.id.clone(), Ok(receipt).into()));
    Ok(())
}

fn refused(step: &mut Step<'_>, link: &LinkRecord, order: &Order, error: Error) -> Result<()> {
    let error = match order.work {
        Work::Start { .. } => link.reference().refused_start(&link.terms, error),
        _ => link.reference().relayed(error),
    };
    let who = format!("\"{}\"", link.peer.label);
    step.record(
        who,
        Action::Refused,
        About::peer(&link.peer),
        error.message.clone(),
        Some(error.code),
    )?;
    if let Work::Stop { target: StopTarget::Task(task), .. } = &order.work {
        // The peer does not know the task, so no word of its end will ever come.
        results::abandon(
            step,
            task,
            Halt::forced(error.message.clone(), Some(error.clone())).into(),
        )?;
    }
    fail(step, order, &error)
}

/// Withdraws an order, and fails its task if it leaves one.
pub(crate) fn fail(step: &mut Step<'_>, order: &Order, error: &Error) -> Result<()> {
    withdraw(step, order, error, Outcome::failed(error.clone(), None))
}

/// Removes an order that will not be carried out.
///
/// If its caller is still waiting, that caller gets `error`, and no task and no used key are left.
/// Otherwise the caller knows the task by now, and it ends with `outcome`.
pub(crate) fn withdraw(
    step: &mut Step<'_>,
    order: &Order,
    error: &Error,
    outcome: Outcome,
) -> Result<()> {
    if !step.tx.outbox.holds(&order.id)? {
        return Ok(());
    }
    remove(step, order)?;
    let (awaited, opened) = (step.node.waiters.is_awaited(&order.id), order.work.opens());
    // A message that was to join a task has none of its own yet, and its sender must learn of its fate.
    if let Some(task) = results::opened_by(step, &order.work)?.filter(|_| !awaited) {
        results::save(step, &task)?;
    }
    let task = opened.map(|task| step.tx.tasks.get(task)).transpose()?.flatten();
    let keeps_task = task.as_ref().is_some_and(|task| !awaited || task.is_accepted());
    match task {
        Some(task) if keeps_task => results::abandon(step, &task.id, outcome)?,
        Some(task) => results::erase(step, &task)?,
        None => {}
    }
    match step.tx.requests.of_order(&order.id)? {
        Some((caller, key, made)) if keeps_task => {
            step.tx.requests.put(&caller, &key, &Request { order_id: None, ..made }, step.now)?
        }
        Some((caller, key, _)) => step.tx.requests.remove(&caller, &key)?,
        None => {}
    }
    step.after_commit(Effect::Answer(order.id.clone(), Err(error.clone()).into()));
    Ok(())
}

fn remove(step: &mut Step<'_>, order: &Order) -> Result<()> {
    staging::discard(step, &step.node.host.environment_id, order.work.attachments());
    Ok(step.tx.outbox.remove(&order.id)?)
}

/// Fails the tasks that have waited too long for their link. One that may have been sent never
/// expires, because it may be running.
pub(crate) fn expire_unsent(step: &mut Step<'_>, link: &LinkRecord, cause: &Error) -> Result<()> {
    let peer = &link.peer.environment_id;
    let cutoff = step.node.clock.cutoff(step.now, limits::UNSENT_LIFE);
    for order in step.tx.outbox.unsent_before(peer, cutoff)? {
        let message = format!(
            "it could not be sent for {}: {}",
            duration::rough(limits::UNSENT_LIFE),
            cause.message
        );
        fail(step, &order, &Error { message, ..cause.clone() })?;
    }
    Ok(())
}

/// The error for a link that is up as far as is known, and has not answered.
pub(super) fn silence(link: &LinkRecord) -> Error {
    let cause = format!("it did not answer within {}", duration::rough(limits::LINK_PATIENCE));
    link.reference().fault(&LinkFault::Unreachable { cause })
}
