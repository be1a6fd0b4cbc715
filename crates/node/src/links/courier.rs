//! Emptying a link's outbox.

use std::convert::Infallible;

use envlink_api::Deliver;
use envlink_policy::Result;

use super::remote::{Remote, SLOW_LINE};
use crate::node::Node;
use crate::signals::Topic;
use crate::{lookup, tasks, threads};

const BATCH_BYTES: usize = 1 << 20;

/// Sends one batch at a time, so that orders are carried out in the sequence in which they were given.
/// An order leaves the outbox only in the commit that takes in its answer.
pub(super) async fn run(node: &Node, remote: &Remote) -> Result<Infallible> {
    let peer = &remote.link.peer;
    let changes = node.signals.subscribe([Topic::Outbox(peer.environment_id.clone())]);
    loop {
        let id = peer.environment_id.clone();
        let take = move |step: &mut crate::step::Step<'_>| {
            Ok(step.tx.outbox.take(&id, threads::orders::BATCH, BATCH_BYTES)?)
        };
        let orders = node.step(take).await?;
        if orders.is_empty() {
            changes.changed().await;
            continue;
        }

        let answers = remote.call(Deliver { orders: orders.clone() }, SLOW_LINE).await?.answers;
        if answers.len() != orders.len() {
            return Err(remote.incompatible());
        }
        let peer = peer.clone();
        node.step(move |step| {
            let link = lookup::link_of(step, &peer)?;
            let mut answered = orders.iter().zip(answers);
            answered
                .try_for_each(|(order, answer)| tasks::outbox::answered(step, &link, order, answer))
        })
        .await?;
    }
}
