//! The tokens that stand for a grant.
//!
//! The answer that carries a new token can be lost. So the tokens before it hold until it is first
//! used, and linking again never cuts a working link, whichever side dies meanwhile.

use envlink_mesh::crypto::fingerprint;
use envlink_policy::{EnvironmentId, Grant, PeerRef, Result, Secret};
use envlink_store::GrantRecord;

use super::grants;
use crate::step::Step;

/// How many answers in a row may be lost and yet turn out to have arrived.
const MOST_EARLIER: usize = 8;

/// A grant to take the place of any that `peer` has. It is not yet stored.
pub(super) fn new_grant(
    step: &Step<'_>,
    peer: PeerRef,
    grant: Grant,
    token: &Secret,
) -> Result<GrantRecord> {
    let earlier = step.tx.peers.grant(&peer.environment_id)?;
    let earlier = earlier.filter(|record| grants::in_force(record.clone(), step.now).is_ok());
    Ok(GrantRecord {
        peer,
        grant,
        token_hash: fingerprint(token.expose()),
        token_used: false,
        earlier_token_hashes: earlier.map(still_valid).unwrap_or_default(),
        revoked: false,
        paired_at: step.now,
        addresses: Vec::new(),
        offered_link: None,
    })
}

fn still_valid(record: GrantRecord) -> Vec<String> {
    let mut hashes = record.earlier_token_hashes;
    // The first is the one that was last seen in use.
    if hashes.len() >= MOST_EARLIER {
        hashes.remove(1);
    }
    hashes.push(record.token_hash);
    hashes
}

/// The grant that this key and token stand for, in force or not.
pub(crate) fn holder(
    step: &Step<'_>,
    key: &EnvironmentId,
    token: &Secret,
) -> Result<Option<GrantRecord>> {
    let Some(mut record) = step.tx.peers.grant(key)? else { return Ok(None) };
    let hash = fingerprint(token.expose());
    if hash != record.token_hash {
        return Ok(record.earlier_token_hashes.contains(&hash).then_some(record));
    }
    if !record.token_used {
        (record.token_used, record.earlier_token_hashes) = (true, Vec::new());
        step.tx.peers.put_grant(&record)?;
    }
    Ok(Some(record))
}
