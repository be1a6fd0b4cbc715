//! Emptying a link's outbox.

use std::convert::Infallible;
use std::time::Duration;

use envlink_api::{Deliver, Part};
use envlink_lifecycle::Order;
use envlink_policy::{Code, Error, OrderId, PeerRef, Result};
use tokio::sync::watch;

use super::remote::{Remote, SLOW_LINE};
use crate::node::Node;
use crate::signals::Topic;
use crate::step::Step;
use crate::tasks::outbox;
use crate::{lookup, threads};

const BATCH_BYTES: usize = 1 << 20;
/// The word that events have been stored costs the peer a write. So it waits until the link has been
/// quiet for this long, or rides with an order once the cursor has come this far.
const CONFIRMATION_PAUSE: Duration = Duration::from_secs(2);
const CONFIRMATION_STRIDE: u64 = 128;

/// Sends one batch at a time, so that orders are carried out in the sequence in which they were given.
/// An order leaves the outbox only in the commit that takes in its answer.
///
/// `heard` is the cursor of the latest event that is stored here, which the peer may then forget.
pub(super) async fn run(
    node: &Node,
    remote: &Remote,
    mut heard: watch::Receiver<u64>,
) -> Result<Infallible> {
    let peer = &remote.link.peer;
    let changes = node.signals.subscribe([Topic::Outbox(peer.environment_id.clone())]);
    let id = peer.environment_id.clone();
    let sent_before = node.step(move |step| Ok(step.tx.outbox.sent(&id)?)).await?;
    let (mut answered, mut cursor) = (Vec::new(), 0);
    loop {
        let (to, answers) = (peer.clone(), std::mem::take(&mut answered));
        let next = move |step: &mut Step<'_>| {
            take_answers(step, &to, answers).and_then(|()| take(step, &to))
        };
        let batch = node.step(next).await?;
        if batch.is_empty() {
            let unconfirmed = async {
                // The session outlives its courier, so this does not fail.
                let _ = heard.wait_for(|heard| *heard != cursor).await;
                tokio::time::sleep(CONFIRMATION_PAUSE).await;
            };
            tokio::select! {
                () = changes.changed() => continue,
                () = unconfirmed => {}
            }
        }

        let stored = *heard.borrow();
        if batch.is_empty() || stored.abs_diff(cursor) >= CONFIRMATION_STRIDE {
            cursor = stored;
        }
        let orders = batch.iter().cloned().map(Part::Known).collect();
        match remote.call(Deliver { orders, cursor }, SLOW_LINE).await {
            Ok(reply) if reply.answers.len() == batch.len() => {
                answered = batch.into_iter().zip(reply.answers).collect();
            }
            Ok(_) => return Err(remote.incompatible()),
            Err(error) if error.code == Code::OrchestrationError => {
                let sent_before = sent_before.clone();
                node.step(move |step| not_stored(step, batch, &sent_before, error)).await??;
            }
            Err(error) => return Err(error),
        }
    }
}

pub(crate) fn take(step: &Step<'_>, peer: &PeerRef) -> Result<Vec<Order>> {
    Ok(step.tx.outbox.take(&peer.environment_id, threads::orders::BATCH, BATCH_BYTES)?)
}

pub(crate) fn take_answers(
    step: &mut Step<'_>,
    peer: &PeerRef,
    answered: Vec<(Order, Result<envlink_lifecycle::Receipt>)>,
) -> Result<()> {
    let link = lookup::link_of(step, peer)?;
    answered
        .into_iter()
        .try_for_each(|(order, answer)| outbox::answered(step, &link, &order, answer))
}

/// The peer's store took none of the batch. A caller that is still waiting is told so, if no earlier
/// copy of its order can have been taken. The inner error is there if any order has to be sent again.
fn not_stored(
    step: &mut Step<'_>,
    batch: Vec<Order>,
    sent_before: &[OrderId],
    error: Error,
) -> Result<Result<()>> {
    let mut outcome = Ok(());
    for order in batch {
        if sent_before.contains(&order.id) || !step.node.waiters.is_awaited(&order.id) {
            outcome = Err(error.clone());
        } else {
            outbox::fail(step, &order, &error)?;
        }
    }
    Ok(outcome)
}
