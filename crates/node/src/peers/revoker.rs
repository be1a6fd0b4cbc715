//! Telling the machines whose links were given up while they were out of reach.

use std::time::Duration;

use envlink_engine::Topic;
use envlink_engine::pairing::revocations;
use envlink_mesh::{Address, oauth};
use envlink_policy::Result;
use envlink_store::LinkRecord;
use futures::future::join_all;
use tonic::transport::Channel;

use crate::node::Node;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(crate) async fn run(node: Node) {
    let (changes, mut pause) = (node.signals.subscribe([Topic::Revocations]), FIRST_PAUSE);
    loop {
        // The store has logged its own failure.
        let pending = node.write(revocations::pending).await.ok();
        let patience =
            if pending.as_ref().is_some_and(Vec::is_empty) { Duration::MAX } else { pause };
        join_all(pending.into_iter().flatten().map(|link| try_again(&node, link))).await;
        pause = match tokio::time::timeout(patience, changes.changed()).await {
            Ok(()) => FIRST_PAUSE,
            Err(_) => (pause * 2).min(LONGEST_PAUSE),
        };
    }
}

async fn try_again(node: &Node, link: LinkRecord) -> Result<bool> {
    let (peer, own) = (&link.peer.environment_id, link.clone());
    // It must not cross a new pairing, whose grant it would end.
    let _turn = node.pairings.wait(peer.clone(), 1).await;
    let channel = node.dialer(peer, Address::parse_known(&link.addresses))?.channel();
    Ok(node.read(move |txn| revocations::is_pending(txn, &own)).await?
        && tell(node, channel, &link).await)
}

/// Returns whether the machine has heard it.
pub(crate) async fn tell(node: &Node, channel: Channel, link: &LinkRecord) -> bool {
    let is_told = oauth::revoke(channel, node.id(), &link.token).await.is_ok();
    if is_told {
        let peer = link.peer.environment_id.clone();
        node.retry(move |txn| revocations::delivered(txn, &peer)).await;
    }
    is_told
}
