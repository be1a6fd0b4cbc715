//! When each peer was last heard from, over its link and under its grant.

use std::time::Duration;

use envlink_policy::EnvironmentId;
use envlink_store::{Contact, GrantRecord, LinkRecord};
use jiff::Timestamp;

use crate::effect::Topic;
use crate::failure::Result;
use crate::txn::Txn;

/// How often [`save`] is to run, and so how much too early a time is after a crash.
pub const INTERVAL: Duration = Duration::from_mins(1);

/// Stores that the peers which are connected still are.
pub fn save(txn: &mut Txn<'_>) -> Result<()> {
    for link in txn.db.peers.links()?.into_iter().filter(|link| link.contact == Contact::Reached) {
        let last_reached_at = extended(link.last_reached_at, txn.now);
        txn.db.peers.put_link(&LinkRecord { last_reached_at, ..link })?;
    }
    let callers = Vec::from_iter(txn.engine.subscribers.lock().keys().cloned());
    callers.iter().try_for_each(|peer| caller_seen(txn, peer, extended))
}

pub(crate) fn caller_arrived(txn: &mut Txn<'_>, peer: &EnvironmentId) -> Result<()> {
    caller_seen(txn, peer, |_, now| Some(now))
}

pub fn caller_left(txn: &mut Txn<'_>, peer: &EnvironmentId) -> Result<()> {
    txn.publish(Topic::Presence);
    caller_seen(txn, peer, extended)
}

fn caller_seen(
    txn: &Txn<'_>,
    peer: &EnvironmentId,
    update: fn(Option<Timestamp>, Timestamp) -> Option<Timestamp>,
) -> Result<()> {
    let Some(record) = txn.db.peers.grant(peer)? else { return Ok(()) };
    let last_seen_at = update(record.last_seen_at, txn.now);
    Ok(txn.db.peers.put_grant(&GrantRecord { last_seen_at, ..record })?)
}

/// For a connection that still seems open. It seems so after a night's sleep too, which must not count.
pub(crate) fn extended(saved: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
    Some(saved.map_or(now, |saved| now.min(saved + 2 * INTERVAL)))
}
