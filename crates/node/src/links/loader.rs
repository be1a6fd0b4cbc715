//! Sending the files and the code of a link's orders ahead of them. Other orders pass meanwhile.

use std::convert::Infallible;

use envlink_lifecycle::{Feature, Order, Work};
use envlink_policy::{Class, Result};

use super::Remote;
use crate::attachments::transfer;
use crate::code::outbound::{self, Destination};
use crate::node::Node;
use crate::signals::Topic;
use crate::staging::staged;
use crate::tasks::outbox;

pub(super) async fn run(node: &Node, remote: &Remote, features: &[Feature]) -> Result<Infallible> {
    let changes = node.signals.subscribe([Topic::Cargo(remote.peer().clone())]);
    loop {
        let peer = remote.peer().clone();
        let Some(mut order) =
            node.step(move |step| Ok(step.tx.outbox.first_loading(&peer)?)).await?
        else {
            changes.changed().await;
            continue;
        };
        let loaded = match order.work.needs().all(|need| features.contains(&need)) {
            true => load(node, remote, &mut order).await,
            false => Err(remote.incompatible()),
        };
        let outcome = match loaded {
            Err(error) if matches!(error.code.class(), Class::Unreachable | Class::Unlinked) => {
                return Err(error);
            }
            Err(error) if error.link.is_none() => Err(remote.link.reference().kept_back(error)),
            outcome => outcome,
        };
        let peer = remote.peer().clone();
        node.step(move |step| match outcome {
            Ok(remark) => outbox::loaded(step, peer, &order, remark),
            Err(error) => {
                // It may have held others back.
                step.publish(Topic::Outbox(peer));
                outbox::fail(step, &order, &error)
            }
        })
        .await?;
    }
}

/// Returns what the caller should know about the folder that its task will get.
async fn load(node: &Node, remote: &Remote, order: &mut Order) -> Result<Option<String>> {
    let mut remark = None;
    if let Work::Start { task_id, brief, .. } = &mut order.work
        && brief.source.is_some()
    {
        let id = task_id.clone();
        let departure = node
            .step(move |step| Ok(step.tx.tasks.get(&id)?.and_then(|task| task.departure)))
            .await?;
        let (top, remote) =
            (departure.map(|departure| departure.checkout), remote.starting(order.claims.clone()));
        let shipped =
            outbound::ship(node, Destination::Link(&remote), brief.clone(), top.as_deref()).await?;
        (*brief, remark) = (shipped.brief, shipped.remark);
    }
    for attachment in order.work.attachments() {
        let path = staged(node, &node.host.environment_id, attachment);
        transfer::send_file(remote, attachment, &path, false).await?;
    }
    Ok(remark)
}
