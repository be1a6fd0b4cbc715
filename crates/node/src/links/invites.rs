//! Making invites, and turning a redeemed one into a grant.

use std::time::Duration;

use envlink_api::{CreateInvite, Invitation, InviteState};
use envlink_mesh::crypto::{fingerprint, new_secret};
use envlink_mesh::oauth::{ClientInfo, IssuedToken, Issuer, IssuerInfo, Rejection};
use envlink_mesh::{Address, Invite, Relay};
use envlink_policy::{
    Code, EnvironmentId, Error, Grant, GrantChange, Result, Secret, duration, limits,
};
use envlink_store::{Action, GrantRecord, InviteRecord, Redemption};

use super::{addresses, grants, labels, mutual, tokens};
use crate::credentials::Credentials;
use crate::node::Node;
use crate::step::{About, Step};

/// How long an expired invite is remembered, so that it can be told from one that never was.
const REMEMBERED: Duration = Duration::from_hours(30 * 24);
/// How many invites the overview lists.
const LISTED: u32 = 256;

pub(crate) async fn create(
    node: &Node,
    who: &Credentials,
    request: CreateInvite,
) -> Result<Invitation> {
    let chosen = Address::parse_all(&request.addresses)?;
    let addresses = if chosen.is_empty() { addresses::look(node) } else { chosen.clone() };
    let invite = Invite::new(node.host.environment_id.clone(), addresses, request.mutual)?;
    node.act(who, move |step, asker| {
        asker.actor.owner("invite other machines")?;
        let life = request.valid_for.unwrap_or(limits::INVITE_LIFE);
        if life > limits::LONGEST_INVITE_LIFE {
            let message = format!(
                "the limit on the life of an invite is {}",
                duration::rough(limits::LONGEST_INVITE_LIFE)
            );
            return Err(Error::new(Code::LimitExceeded, message).help("give a shorter --valid-for"));
        }
        let access = request
            .grant
            .access
            .ok_or_else(|| Error::invalid("an invite needs an access level"))?;
        grants::check_names(step, &request.grant, None)?;
        let grant_life = request.grant.expires_in.flatten();
        let grant = Grant::new(access).changed(request.grant, step.now)?;

        let (code_hash, expires_at) = (fingerprint(invite.code.expose()), step.now + life);
        let record = InviteRecord {
            code_hash,
            grant: grant.clone(),
            grant_life,
            expires_at,
            addresses: Address::to_strings(&chosen),
            mutual: invite.mutual,
            redemption: None,
            refusal_logged: false,
        };
        step.tx.invites.forget_expired_before(step.node.clock.cutoff(step.now, REMEMBERED))?;
        step.tx.invites.put(&record)?;
        step.audit(
            &asker.actor,
            Action::Invited,
            About::default(),
            format!("made {} invite for {grant}", if invite.mutual { "a mutual" } else { "an" }),
        )?;

        let mut caveats = caveats(step, &grant);
        if invite.addresses.iter().all(Address::is_loopback) {
            caveats
                .push("Its only address is on loopback, so it works on this machine alone.".into());
        }
        if let Some(trouble) = step.node.relay.as_ref().and_then(Relay::connection_error) {
            caveats.push(format!("At the moment {}.", trouble.message));
        }
        let (addresses, mutual) = (Address::to_strings(&invite.addresses), invite.mutual);
        Ok(Invitation {
            invite: invite.to_line()?,
            invite_id: id_of(&record),
            expires_at,
            addresses,
            mutual,
            grant,
            caveats,
        })
    })
    .await
}

pub(crate) fn states(step: &Step<'_>) -> Result<Vec<InviteState>> {
    let state = |record: InviteRecord| InviteState {
        invite_id: id_of(&record),
        used_by: record.redemption.map(|redemption| redemption.by),
    };
    Ok(step.tx.invites.latest(LISTED)?.into_iter().map(state).collect())
}

fn id_of(invite: &InviteRecord) -> String {
    invite.code_hash.chars().take(20).collect()
}

fn caveats(step: &Step<'_>, grant: &Grant) -> Vec<String> {
    let providers = step.node.catalog.iter().filter(|_| grant.access.mode().is_some());
    let open = providers.filter(|provider| {
        grant.covers_provider(provider.id()) && provider.check_available().is_ok()
    });
    open.flat_map(|provider| provider.caveats()).collect()
}

impl Issuer for Node {
    async fn redeem(
        &self,
        peer: EnvironmentId,
        code: Secret,
        introduction: ClientInfo,
    ) -> Result<Result<IssuedToken, Rejection>> {
        self.step_in_turn(Some(&peer.clone()), move |step| {
            let Some(invite) = step.tx.invites.get(&fingerprint(code.expose()))? else {
                return Ok(Err(Rejection::Unknown));
            };
            let unanswered = unanswered(step, &invite, &peer)?;
            let rejection = match &invite.redemption {
                Some(_) if unanswered.is_none() => Rejection::Used,
                _ if invite.expires_at <= step.now => Rejection::Expired,
                _ if peer == step.node.host.environment_id => Rejection::Unknown,
                _ => return issue(step, invite, &peer, introduction, unanswered).map(Ok),
            };
            if !invite.refusal_logged {
                step.tx.invites.put(&InviteRecord { refusal_logged: true, ..invite })?;
                let (who, what) = (
                    format!("the key {}", peer.short()),
                    format!("tried an invite that is {rejection}"),
                );
                step.record(
                    who,
                    Action::Refused,
                    About::default(),
                    what,
                    Some(Code::PairingRejected),
                )?;
            }
            Ok(Err(rejection))
        })
        .await
    }

    async fn revoke(&self, peer: EnvironmentId, token: Secret) -> Result<()> {
        self.step_in_turn(Some(&peer.clone()), move |step| {
            let record = tokens::holder(step, &peer, &token)?;
            let Some(record) = record.filter(|record| !record.revoked) else { return Ok(()) };
            let (who, about) = (format!("\"{}\"", record.peer.label), About::peer(&record.peer));
            step.record(
                who,
                Action::Revoked,
                about,
                "gave up its link to this machine".into(),
                None,
            )?;
            grants::save(step, &GrantRecord { revoked: true, ..record })
        })
        .await
    }
}

/// The grant that `peer` got from this invite, if the answer may never have reached it.
fn unanswered(
    step: &Step<'_>,
    invite: &InviteRecord,
    peer: &EnvironmentId,
) -> Result<Option<GrantRecord>> {
    let Some(redemption) = invite.redemption.as_ref().filter(|redemption| redemption.by == *peer)
    else {
        return Ok(None);
    };
    let grant = step.tx.peers.grant(peer)?;
    Ok(grant.filter(|grant| {
        grant.token_hash == redemption.token_hash && !grant.token_used && !grant.revoked
    }))
}

/// A repeat gets a new token for the grant as it stands, since only the first one's hash was kept.
fn issue(
    step: &mut Step<'_>,
    invite: InviteRecord,
    id: &EnvironmentId,
    introduction: ClientInfo,
    unanswered: Option<GrantRecord>,
) -> Result<IssuedToken> {
    let (peer, grant) = match unanswered {
        Some(record) => (record.peer, record.grant),
        None => {
            let life = GrantChange { expires_in: Some(invite.grant_life), ..Default::default() };
            let peer = labels::adopt(step, id, &introduction.label)?;
            let grant = invite.grant.clone().changed(life, step.now)?;
            let (who, what) =
                (format!("\"{}\"", peer.label), format!("redeemed an invite for {grant}"));
            step.record(who, Action::Paired, About::peer(&peer), what, None)?;
            (peer, grant)
        }
    };
    let token = new_secret()?;
    let record = GrantRecord {
        addresses: invite.addresses.clone(),
        offered_link: introduction.link_back.filter(|_| invite.mutual).map(mutual::keep_aside),
        ..tokens::new_grant(step, peer, grant, &token)?
    };
    let redemption = Some(Redemption { by: id.clone(), token_hash: record.token_hash.clone() });
    step.tx.invites.put(&InviteRecord { redemption, ..invite })?;
    grants::save(step, &record)?;
    let terms = grants::terms(step, record.peer.label, record.grant);
    Ok(IssuedToken {
        token,
        issuer_info: IssuerInfo { label: step.node.host.label.clone(), terms },
    })
}
