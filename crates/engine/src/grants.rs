//! Whether a grant is in force, and how it is shown.

use envlink_api::{GrantStatus, PeerGrant};
use envlink_crypto::fingerprint;
use envlink_policy::{Code, EnvironmentId, Error, Grant, Guest, Label, Terms, ThreadFacts};
use envlink_store::GrantRecord;
use jiff::Timestamp;

use crate::failure::Result;
use crate::txn::Txn;

pub(crate) fn in_force(record: GrantRecord, now: Timestamp) -> Result<Guest, Error> {
    let (code, what) = match status(&record, now) {
        GrantStatus::Active => return Ok(Guest { peer: record.peer, grant: record.grant }),
        GrantStatus::Revoked => (Code::LinkRevoked, "was revoked"),
        GrantStatus::Expired => (Code::LinkExpired, "has expired"),
    };
    Err(Error::new(code, format!("the link from \"{}\" {what}", record.peer.label)))
}

/// The peer's grant, if it has one that is in force.
pub(crate) fn active(txn: &Txn<'_>, peer: &EnvironmentId) -> Result<Option<GrantRecord>> {
    Ok(txn.db.peers.grant(peer)?.filter(|record| status(record, txn.now) == GrantStatus::Active))
}

/// The link that limits `thread`, if one does. Refuses if that link is no longer in force.
pub(crate) fn origin_of(txn: &Txn<'_>, thread: &ThreadFacts) -> Result<Option<Guest>> {
    let Some(peer) = &thread.lineage.link_origin else { return Ok(None) };
    let gone =
        || Error::new(Code::LinkRevoked, "the link that this work came over no longer exists");
    Ok(Some(in_force(txn.db.peers.grant(peer)?.ok_or_else(gone)?, txn.now)?))
}

/// The grant that `thread` came over, if it came over one that is still in force.
pub(crate) fn active_origin(txn: &Txn<'_>, thread: &ThreadFacts) -> Result<Option<Grant>> {
    let Some(peer) = &thread.lineage.link_origin else { return Ok(None) };
    Ok(active(txn, peer)?.map(|record| record.grant))
}

pub(crate) fn terms(txn: &Txn<'_>, known_as: Label, grant: Grant) -> Terms {
    Terms { grant, max_runtime_mode: txn.host().max_runtime_mode, known_as, knows_sandboxes: true }
}

pub(crate) fn view(txn: &Txn<'_>, record: GrantRecord) -> PeerGrant {
    let connected = txn.engine.subscribers.lock().contains_key(&record.peer.environment_id);
    PeerGrant {
        status: status(&record, txn.now),
        connected,
        last_seen_at: if connected { Some(txn.now) } else { record.last_seen_at },
        given_up: record.given_up,
        environment_id: record.peer.environment_id,
        label: record.peer.label,
        revision: revision(&record.grant),
        grant: record.grant,
        paired_at: record.paired_at,
        used: record.token_used,
    }
}

pub(crate) fn views(txn: &Txn<'_>) -> Result<Vec<PeerGrant>> {
    Ok(txn.db.peers.grants()?.into_iter().map(|record| view(txn, record)).collect())
}

/// Only compared with one that was read a moment ago, so its encoding need not outlast an upgrade.
pub(crate) fn revision(grant: &Grant) -> String {
    fingerprint(format!("{grant:?}")).chars().take(12).collect()
}

pub(crate) fn status(record: &GrantRecord, now: Timestamp) -> GrantStatus {
    match (record.revoked, record.grant.has_expired(now)) {
        (true, _) => GrantStatus::Revoked,
        (false, true) => GrantStatus::Expired,
        (false, false) => GrantStatus::Active,
    }
}
