//! The addresses that this machine tells its peers, and those that they tell it.

use envlink_policy::EnvironmentId;
use envlink_store::LinkRecord;

use crate::effect::Effect;
use crate::failure::Result;
use crate::txn::Txn;

/// Where `peer` is to reach this machine: where the owner said, or else wherever it is. A machine
/// that has no grant here is told nothing.
pub(crate) fn for_peer(txn: &Txn<'_>, peer: &EnvironmentId) -> Result<Vec<String>> {
    Ok(match txn.db.peers.grant(peer)?.filter(|record| !record.revoked) {
        Some(record) if record.addresses.is_empty() => txn.engine.addresses.lock().clone(),
        Some(record) => record.addresses,
        None => Vec::new(),
    })
}

/// Takes the addresses that a peer gives, unless this machine's owner has chosen them.
pub(crate) fn learn(txn: &mut Txn<'_>, link: &mut LinkRecord, addresses: Vec<String>) {
    if !link.addresses_fixed && !addresses.is_empty() {
        link.addresses.clone_from(&addresses);
        txn.after_commit(Effect::SetAddresses(link.peer.environment_id.clone(), addresses));
    }
}
