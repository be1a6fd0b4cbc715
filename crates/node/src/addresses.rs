//! Noticing when this machine's own addresses change.

use std::time::Duration;

use envlink_engine::Topic;
use envlink_mesh::{Address, Relay};
use envlink_policy::Result;

use crate::files::blocking;
use crate::node::Node;

/// The systems have no common way to be told of a new address, and looking costs one call.
const LOOK_EVERY: Duration = Duration::from_secs(5);

/// This machine's addresses now. If they have changed, its guests are told.
pub(crate) async fn refresh(node: &Node) -> Result<Vec<Address>> {
    let listening = node.listening;
    let mut found = blocking(move || Ok(Address::of_listener(listening))).await?;
    found.extend(node.relay.as_ref().map(Relay::address));
    let texts = Address::to_strings(&found);
    if std::mem::replace(&mut *node.engine.addresses.lock(), texts.clone()) != texts {
        node.signals.publish(&Topic::Addresses);
        // A peer that was out of reach may not be, from another network.
        node.connections.peers().iter().for_each(|peer| node.connections.redial(peer));
    }
    Ok(found)
}

pub(crate) async fn watch(node: Node) {
    while node.listening.ip().is_unspecified() {
        tokio::time::sleep(LOOK_EVERY).await;
        let _ = refresh(&node).await;
    }
}
