//! Where this machine says that it is, and what it makes of what its peers say.

use std::time::Duration;

use envlink_mesh::{Address, Relay};
use envlink_policy::{EnvironmentId, Result};
use envlink_store::LinkRecord;
use parking_lot::Mutex;

use crate::node::Node;
use crate::signals::Topic;
use crate::step::Step;

/// The systems have no common way to be told of a new address, and looking costs one call.
const LOOK_EVERY: Duration = Duration::from_secs(5);

/// This machine's addresses, as they were when it last looked.
#[derive(Default)]
pub(crate) struct OwnAddresses(Mutex<Vec<Address>>);

/// This machine's addresses now. If they have changed, its guests are told.
pub(crate) fn look(node: &Node) -> Vec<Address> {
    let mut found = Address::of_listener(node.listening);
    found.extend(node.relay.as_ref().map(Relay::address));
    if std::mem::replace(&mut *node.own_addresses.0.lock(), found.clone()) != found {
        node.signals.publish(&Topic::Addresses);
        // From another network, what was out of reach may not be.
        node.sessions.hurry_all();
    }
    found
}

pub(crate) async fn watch(node: Node) {
    while node.listening.ip().is_unspecified() {
        tokio::time::sleep(LOOK_EVERY).await;
        look(&node);
    }
}

/// Where `peer` is to reach this machine: where the owner said, or else wherever it is. A machine
/// that has no grant here is told nothing.
pub(super) fn told_to(step: &Step<'_>, peer: &EnvironmentId) -> Result<Vec<String>> {
    Ok(match step.tx.peers.grant(peer)?.filter(|record| !record.revoked) {
        Some(record) if record.addresses.is_empty() => {
            Address::to_strings(&step.node.own_addresses.0.lock())
        }
        Some(record) => record.addresses,
        None => Vec::new(),
    })
}

/// Takes a peer's word for where it is, unless this machine's owner has chosen the addresses.
pub(super) fn learn(step: &Step<'_>, link: &mut LinkRecord, told: &[String]) {
    let (sessions, peer) = (&step.node.sessions, &link.peer.environment_id);
    let mut addresses = Address::parse_known(told);
    if link.addresses_fixed || addresses.is_empty() {
        return;
    }
    // The peer may not know of one that works.
    let in_use = super::route(step, link).map(|route| route.address);
    addresses.extend(in_use.filter(|address| !addresses.contains(address)));
    link.addresses = Address::to_strings(&addresses);
    sessions.set_addresses(peer, addresses);
}
