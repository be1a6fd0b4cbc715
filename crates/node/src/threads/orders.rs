//! Carrying out orders, whether they came from this machine or over a link.

use envlink_api::{Answers, Deliver, Part};
use envlink_lifecycle::{Order, Receipt, Work};
use envlink_policy::{Actor, Code, EnvironmentId, Error, Guest, Result};

use super::{messages, start, stop};
use crate::credentials::{Asker, Credentials};
use crate::node::Node;
use crate::staging;
use crate::step::Step;

/// The most orders in one call. They share a step, which nothing else on the node can overtake.
pub(crate) const BATCH: u32 = 64;

/// `from` is the machine that holds the order's task.
pub(crate) fn carry_out(
    step: &mut Step<'_>,
    asker: &Asker,
    from: &EnvironmentId,
    work: Work,
) -> Result<Receipt> {
    if let Some(task) = work.opens()
        && step.tx.assignments.get(from, task)?.is_some()
    {
        return Err(Error::new(Code::RequestConflict, format!("there is already a task {task}")));
    }
    match work {
        Work::Start { relation, task_id, brief } => {
            start::start(step, asker, from, relation, task_id, &brief)
        }
        Work::Send(letter) => messages::send(step, &asker.actor, from, letter),
        Work::Stop { target, reason } => {
            stop::stop(step, &asker.actor, from, &target, reason.as_deref())
        }
    }
}

/// The answers leave after the commit: the sender forgets an order as soon as it has one.
pub(crate) async fn deliver(node: &Node, who: &Credentials, request: Deliver) -> Result<Answers> {
    node.ask(who, move |step, asker| {
        let Actor::Link { guest, .. } = &asker.actor else {
            return Err(Error::denied("only a linked machine delivers orders"));
        };
        if request.orders.len() > BATCH as usize {
            return Err(Error::new(
                Code::LimitExceeded,
                format!("the limit is {BATCH} orders in one call"),
            ));
        }
        let peer = &guest.peer.environment_id;
        step.tx.events.forget_through(peer, request.cursor)?;
        let answers = request.orders.into_iter().map(|order| match order {
            Part::Known(order) => answer(step, guest, order),
            Part::Unknown => Ok(Err(Error::incompatible())),
        });
        let answers: Vec<_> = answers.collect::<Result<_>>()?;

        super::settle(step)?;
        let answers = answers.into_iter().map(|answer| match answer {
            Ok(receipt) => with_state(step, peer, receipt),
            refusal => Ok(refusal),
        });
        Ok(Answers { answers: answers.collect::<Result<_>>()? })
    })
    .await
}

/// A refusal is remembered too, so that a late copy of an order cannot start what its sender has
/// given up.
fn answer(step: &mut Step<'_>, guest: &Guest, order: Order) -> Result<Result<Receipt>> {
    let peer = &guest.peer.environment_id;
    if let Some(earlier) = step.tx.assignments.answer(peer, &order.id)? {
        return Ok(earlier);
    }
    let asker =
        Asker { actor: Actor::Link { guest: guest.clone(), claims: order.claims }, folder: None };
    // Its files are with their thread by the commit, or are not wanted.
    staging::discard(step, peer, order.work.attachments());
    let answer = step.attempt(&asker, |step, asker| carry_out(step, asker, peer, order.work))?;
    step.tx.assignments.put_answer(peer, &order.id, &answer)?;
    Ok(answer)
}

/// A receipt outlives its task, so that an order which comes again after pruning is still known.
fn with_state(step: &Step<'_>, peer: &EnvironmentId, receipt: Receipt) -> Result<Result<Receipt>> {
    let Some(task) = &receipt.task_id else { return Ok(Ok(receipt)) };
    Ok(match step.tx.assignments.get(peer, task)? {
        Some(assignment) => Ok(Receipt { state: Some(assignment.state), ..receipt }),
        None => Err(Error::new(
            Code::TaskNotFound,
            "this was carried out before, and its record has been pruned since",
        )),
    })
}
