//! Making invites, and turning a redeemed one into a grant.

use std::time::Duration;

use envlink_api::{CreateInvite, Invitation, InviteState, WorkerOptions};
use envlink_crypto::{fingerprint, new_secret};
use envlink_policy::{
    Action, Actor, Code, EnvironmentId, Error, GrantChange, Label, Rejection, Secret, Terms,
    duration, limits,
};
use envlink_store::{GrantRecord, InviteRecord, OfferedLink, Redemption};

use super::{labels, records, workers};
use crate::audit::{self, About};
use crate::failure::{Result, refuse};
use crate::txn::Txn;
use crate::{auth, grants, owner, providers};

/// How long an expired invite is remembered, so that it can be told from one that never existed.
const REMEMBERED: Duration = Duration::from_hours(30 * 24);
/// How many invites the overview lists.
const LISTED: u32 = 256;

/// An invite as the mesh has made it.
pub struct NewInvite {
    pub code: Secret,
    /// The text that is passed to the other machine.
    pub line: Secret,
    pub addresses: Vec<String>,
}

pub fn create(
    txn: &mut Txn<'_>,
    actor: &Actor,
    request: &CreateInvite,
    new: &NewInvite,
) -> Result<Invitation> {
    actor.owner("invite other machines")?;
    let usual =
        if request.workers.is_some() { limits::WORKER_INVITE_LIFE } else { limits::INVITE_LIFE };
    let life = request.valid_for.unwrap_or(usual);
    if life > limits::LONGEST_INVITE_LIFE {
        let longest = duration::rough(limits::LONGEST_INVITE_LIFE);
        let message = format!("the limit on the life of an invite is {longest}");
        return refuse(Error::new(Code::LimitExceeded, message).help("give a shorter --valid-for"));
    }
    let workers =
        request.workers.as_ref().map(|options| workers::invite(options, request)).transpose()?;
    let grant = match workers {
        Some(_) => workers::no_grant(),
        None => owner::grants::new(txn, &request.grant, "an invite")?,
    };
    let mut caveats = Vec::new();
    for provider in providers::installed(txn, actor)? {
        if grant.access.mode().is_some() && grant.covers_provider(&provider.id) {
            let status = txn.disk.provider(&provider.id)?;
            caveats.extend_from_slice(if grant.sandbox.is_some() {
                &status.caveats_in_sandbox
            } else {
                &status.caveats
            });
        }
    }

    let (expires_at, mutual, addresses) = (txn.now + life, request.mutual, new.addresses.clone());
    let record = InviteRecord {
        code_hash: fingerprint(new.code.expose()),
        grant: grant.clone(),
        grant_life: request.grant.expires_in.flatten(),
        expires_at,
        addresses: if request.addresses.is_empty() { Vec::new() } else { addresses.clone() },
        mutual,
        redemption: None,
        refusal_logged: false,
        workers,
    };
    txn.db.invites.forget_expired_before(txn.engine.clock.cutoff(txn.now, REMEMBERED))?;
    txn.db.invites.put(&record)?;
    let what = match &request.workers {
        Some(WorkerOptions { count, tag, .. }) => {
            format!("made an invite for {count} workers with the tag {tag}")
        }
        None => format!("made {} invite for {grant}", if mutual { "a mutual" } else { "an" }),
    };
    audit::record(txn, actor, Action::Invited, About::default(), what)?;
    let (invite, invite_id) = (new.line.clone(), id_of(&record));
    let grant = record.workers.is_none().then_some(grant);
    Ok(Invitation { invite, invite_id, expires_at, addresses, mutual, grant, caveats })
}

pub(crate) fn states(txn: &Txn<'_>) -> Result<Vec<InviteState>> {
    let state = |record: InviteRecord| InviteState {
        invite_id: id_of(&record),
        used_by: record.redemption.map(|redemption| redemption.by),
    };
    Ok(txn.db.invites.latest(LISTED)?.into_iter().map(state).collect())
}

fn id_of(invite: &InviteRecord) -> String {
    invite.code_hash.chars().take(20).collect()
}

/// Gives the machine with the key `peer` a token for the invite's grant.
pub fn redeem(
    txn: &mut Txn<'_>,
    peer: &EnvironmentId,
    code: &Secret,
    suggested: &Label,
    link_back: Option<OfferedLink>,
) -> Result<Result<(Secret, Terms), Rejection>> {
    let Some(invite) = txn.db.invites.get(&fingerprint(code.expose()))? else {
        return Ok(Err(Rejection::Unknown));
    };
    if invite.workers.is_some() {
        return match workers::admit(txn, invite.clone(), peer, suggested, link_back)? {
            Ok(terms) => Ok(Ok((new_secret()?, terms))),
            Err(rejection) => reject(txn, invite, peer, rejection).map(|()| Err(rejection)),
        };
    }
    let unanswered = unanswered(txn, &invite, peer)?;
    let rejection = match &invite.redemption {
        Some(_) if unanswered.is_none() => Some(Rejection::Used),
        _ if invite.expires_at <= txn.now => Some(Rejection::Expired),
        _ => (peer == txn.here()).then_some(Rejection::Unknown),
    };
    if let Some(rejection) = rejection {
        return reject(txn, invite, peer, rejection).map(|()| Err(rejection));
    }

    // A repeat gets a new token for the grant as it is now, since only the first one's hash was kept.
    let (peer, grant) = match unanswered {
        Some(record) => (record.peer, record.grant),
        None => {
            let life = GrantChange { expires_in: Some(invite.grant_life), ..Default::default() };
            let grant = invite.grant.clone().changed(life, txn.now)?;
            let peer = labels::adopt(txn, peer, suggested)?;
            audit::by_peer(txn, &peer, Action::Paired, format!("redeemed an invite for {grant}"))?;
            (peer, grant)
        }
    };
    let (token, by) = (new_secret()?, peer.environment_id.clone());
    let record = GrantRecord {
        addresses: invite.addresses.clone(),
        offered_link: link_back.filter(|_| invite.mutual),
        ..records::new_grant(txn, peer, grant, &token)?
    };
    let redemption = Some(Redemption { by, token_hash: record.token_hash.clone() });
    txn.db.invites.put(&InviteRecord { redemption, ..invite })?;
    owner::grants::save(txn, &record)?;
    Ok(Ok((token, grants::terms(txn, record.peer.label, record.grant))))
}

/// A peer gives up its link to this machine.
pub fn revoke_token(txn: &mut Txn<'_>, peer: &EnvironmentId, token: &Secret) -> Result<()> {
    let record = auth::grant_of(txn, peer, token)?;
    let Some(record) = record.filter(|record| !record.revoked) else { return Ok(()) };
    audit::by_peer(txn, &record.peer, Action::Revoked, "removed its link to this machine".into())?;
    owner::grants::save(txn, &GrantRecord { revoked: true, given_up: true, ..record })
}

/// The grant that `peer` got from this invite, if the answer may never have reached it.
fn unanswered(
    txn: &Txn<'_>,
    invite: &InviteRecord,
    peer: &EnvironmentId,
) -> Result<Option<GrantRecord>> {
    let Some(redemption) = invite.redemption.as_ref().filter(|used| used.by == *peer) else {
        return Ok(None);
    };
    Ok(txn.db.peers.grant(peer)?.filter(|grant| {
        grant.token_hash == redemption.token_hash && !grant.token_used && !grant.revoked
    }))
}

fn reject(
    txn: &mut Txn<'_>,
    invite: InviteRecord,
    peer: &EnvironmentId,
    why: Rejection,
) -> Result<()> {
    if invite.refusal_logged {
        return Ok(());
    }
    txn.db.invites.put(&InviteRecord { refusal_logged: true, ..invite })?;
    let (who, what) =
        (format!("the key {}", peer.short()), format!("tried an invite that is {why}"));
    let about = About { code: Some(Code::PairingRejected), ..About::default() };
    audit::record_as(txn, who, Action::Refused, about, what)
}
