//! What is left of a link that was given up or a grant that has ended.

use std::time::Duration;

use envlink_api::{ForgetPeer, GrantStatus};
use envlink_policy::text::quoted;
use envlink_policy::{Action, Actor, Code, EnvironmentId, Error, PeerRef};
use envlink_store::LinkRecord;

use crate::audit::{self, About};
use crate::effect::Topic;
use crate::failure::{Result, refuse};
use crate::txn::Txn;
use crate::{grants, lookup};

/// How long the node keeps trying to notify a machine of an unlink.
const PATIENCE: Duration = Duration::from_hours(30 * 24);

/// The removed links whose machines have not been notified yet.
pub fn pending(txn: &mut Txn<'_>) -> Result<Vec<LinkRecord>> {
    txn.db.revocations.remove_before(txn.engine.clock.cutoff(txn.now, PATIENCE))?;
    Ok(txn.db.revocations.all()?)
}

pub fn is_pending(txn: &Txn<'_>, link: &LinkRecord) -> Result<bool> {
    Ok(txn.db.revocations.all()?.iter().any(|own| own.token == link.token))
}

pub(crate) fn peers(txn: &Txn<'_>) -> Result<Vec<PeerRef>> {
    Ok(txn.db.revocations.all()?.into_iter().map(|link| link.peer).collect())
}

pub fn delivered(txn: &mut Txn<'_>, peer: &EnvironmentId) -> Result<()> {
    txn.publish(Topic::Presence);
    Ok(txn.db.revocations.remove(peer)?)
}

/// Its threads, and its entries in the audit log, stay.
pub fn forget(txn: &mut Txn<'_>, actor: &Actor, request: &ForgetPeer) -> Result<PeerRef> {
    actor.owner("forget a machine")?;
    let (mut ended, unlinking) = (txn.db.peers.grants()?, peers(txn)?);
    ended.retain(|record| grants::status(record, txn.now) != GrantStatus::Active);
    let mut known = Vec::from_iter(ended.iter().map(|record| record.peer.clone()).chain(unlinking));
    known.sort_by(|one, other| one.environment_id.cmp(&other.environment_id));
    known.dedup_by(|one, other| one.environment_id == other.environment_id);

    let Some(peer) = lookup::peer_among(known, &request.peer)? else {
        let message =
            format!("{} is not a revoked, expired or unlinked machine", quoted(&request.peer));
        return refuse(
            Error::new(Code::LinkNotFound, message).help("revoke its access or unlink it first"),
        );
    };
    let untold = txn
        .db
        .revocations
        .all()?
        .into_iter()
        .find(|link| link.peer.environment_id == peer.environment_id);
    if let Some(link) = untold.filter(|_| !request.force) {
        let (label, known_as) = (&peer.label, &link.terms.known_as);
        let message = format!(
            "\"{label}\" has not been notified of the unlink yet, so this machine's grant there is still active"
        );
        let help = format!(
            "add --force to stop trying to notify it, and on {label} run `envlink revoke {known_as}`"
        );
        return refuse(Error::new(Code::RequestConflict, message).help(help));
    }
    if ended.iter().any(|record| record.peer.environment_id == peer.environment_id) {
        txn.db.peers.remove_grant(&peer.environment_id)?;
    }
    txn.db.revocations.remove(&peer.environment_id)?;
    let what = format!("forgot \"{}\"", peer.label);
    audit::record(txn, actor, Action::Unlinked, About::peer(&peer), what).map(|()| peer)
}
