//! New link and grant records, which replace any earlier ones for the same machine.
//!
//! The answer that carries a new token can be lost. So the tokens before it stay valid until it is first
//! used, and linking again never cuts a working link, whichever side dies meanwhile.

use envlink_crypto::fingerprint;
use envlink_policy::{EnvironmentId, Grant, PeerRef, Secret};
use envlink_store::{Contact, GrantRecord, LinkRecord, OfferedLink, Worker};
use jiff::Timestamp;

use crate::effect::Effect;
use crate::failure::Result;
use crate::grants;
use crate::txn::Txn;

/// How many answers in a row may be lost and yet turn out to have arrived.
const MOST_EARLIER_TOKENS: usize = 8;

/// It is not stored yet.
pub(super) fn new_grant(
    txn: &Txn<'_>,
    peer: PeerRef,
    grant: Grant,
    token: &Secret,
) -> Result<GrantRecord> {
    let earlier = grants::active(txn, &peer.environment_id)?;
    Ok(GrantRecord {
        peer,
        grant,
        token_hash: fingerprint(token.expose()),
        token_used: false,
        earlier_token_hashes: earlier.map(valid_tokens).unwrap_or_default(),
        revoked: false,
        paired_at: txn.now,
        addresses: Vec::new(),
        offered_link: None,
        last_seen_at: None,
        given_up: false,
        expiry_logged: false,
    })
}

fn valid_tokens(record: GrantRecord) -> Vec<String> {
    let mut hashes = record.earlier_token_hashes;
    // The first is the one that was last seen in use.
    if hashes.len() >= MOST_EARLIER_TOKENS {
        hashes.remove(1);
    }
    hashes.push(record.token_hash);
    hashes
}

/// Stores a link, and has it connected. `last_reached_at` is set if it came from calling that machine.
pub(super) fn store_link(
    txn: &mut Txn<'_>,
    peer: PeerRef,
    OfferedLink { token, terms, addresses }: OfferedLink,
    addresses_fixed: bool,
    last_reached_at: Option<Timestamp>,
    worker: Option<Worker>,
) -> Result<()> {
    forget_offer(txn, &peer.environment_id)?;
    let earlier = txn.db.peers.link(&peer.environment_id)?;
    let (cursor, send_ignored, description) =
        earlier.map(|own| (own.cursor, own.send_ignored, own.description)).unwrap_or_default();
    // The old token would revoke the new grant too, until the new token is used.
    txn.db.revocations.remove(&peer.environment_id)?;
    let link = LinkRecord {
        peer,
        addresses,
        addresses_fixed,
        token,
        terms,
        cursor,
        contact: Contact::Unknown,
        last_reached_at,
        send_ignored,
        description,
        worker,
    };
    txn.db.peers.put_link(&link)?;
    txn.after_commit(Effect::Connect(link.into()));
    Ok(())
}

/// Whatever is done about the link to `peer` outdates any link that `peer` offered before.
pub(super) fn forget_offer(txn: &mut Txn<'_>, peer: &EnvironmentId) -> Result<()> {
    let Some(record) = txn.db.peers.grant(peer)? else { return Ok(()) };
    Ok(txn.db.peers.put_grant(&GrantRecord { offered_link: None, ..record })?)
}
