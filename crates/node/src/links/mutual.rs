//! Both directions from one invite.
//!
//! The machine that redeems the invite sends a token of its own along, and stores its link and its
//! grant in one commit when the answer comes. The machine that made the invite keeps that token aside
//! until the caller uses its own, which proves that commit. So a lost answer leaves no link back, and
//! no crash leaves a link back whose token is unknown.

use envlink_api::RedeemInvite;
use envlink_mesh::crypto::new_secret;
use envlink_mesh::oauth::LinkBack;
use envlink_mesh::{Address, Invite};
use envlink_policy::{Actor, EnvironmentId, Error, Grant, Label, PeerRef, Result};
use envlink_store::{Action, GrantRecord, OfferedLink};

use super::{addresses, grants, pairing, tokens};
use crate::signals::Topic;
use crate::step::{About, Step};

/// What `link --grant` offers, before anything is stored.
pub(super) struct Offer {
    pub(super) link_back: LinkBack,
    /// The addresses, if the owner chose them.
    chosen: Vec<String>,
}

/// Checks the grant that `request` asks for, if any, before the invite is spent on it.
pub(super) fn prepare(
    step: &Step<'_>,
    invite: &Invite,
    request: &RedeemInvite,
) -> Result<Option<Offer>> {
    let Some(change) = &request.grant else { return Ok(None) };
    if !invite.mutual {
        return Err(Error::invalid("this invite is not mutual, so its machine will take no link back").help(
            "leave --grant out, or on that machine run `envlink invite --mutual`; this invite has not been used",
        ));
    }
    let access = change.access.ok_or_else(|| Error::invalid("a grant needs an access level"))?;
    grants::check_names(step, change, None)?;
    let grant = Grant::new(access).changed(change.clone(), step.now)?;

    let chosen = Address::to_strings(&Address::parse_all(&request.own_addresses)?);
    let addresses = match chosen.is_empty() {
        true => Address::to_strings(&addresses::look(step.node)),
        false => chosen.clone(),
    };
    // It has no label here yet. Its id will do until its event stream brings the terms.
    let terms = grants::terms(step, Label::suggest(invite.environment_id.short()), grant);
    Ok(Some(Offer { link_back: LinkBack { token: new_secret()?, terms, addresses }, chosen }))
}

/// On the side that redeemed the invite, in the commit that stores its link.
pub(super) fn grant(step: &mut Step<'_>, owner: &Actor, peer: PeerRef, offer: Offer) -> Result<()> {
    let LinkBack { token, terms, .. } = offer.link_back;
    let message = format!("let \"{}\" in with {}", peer.label, terms.grant);
    step.audit(owner, Action::Paired, About::peer(&peer), message)?;
    let record = tokens::new_grant(step, peer, terms.grant, &token)?;
    grants::save(step, &GrantRecord { addresses: offer.chosen, ..record })
}

/// On the side that made the invite.
pub(super) fn keep_aside(LinkBack { token, terms, addresses }: LinkBack) -> OfferedLink {
    OfferedLink { token, terms, addresses: Address::to_strings(&Address::parse_known(addresses)) }
}

/// A guest has opened its event stream, and says where it is. Any link that it offered now stands.
pub(super) fn subscribed(step: &mut Step<'_>, peer: &EnvironmentId, told: &[String]) -> Result<()> {
    step.publish(Topic::Subscribed(peer.clone()));
    if let Some(record) = step.tx.peers.grant(peer)?.filter(|record| record.token_used)
        && let Some(offered) = record.offered_link
    {
        let (label, grant) = (&record.peer.label, &offered.terms.grant);
        let what = format!("gave this machine a link back with {grant}");
        step.record(format!("\"{label}\""), Action::Linked, About::peer(&record.peer), what, None)?;
        pairing::store_link(step, record.peer, offered, false)?;
    } else if let Some(mut link) = step.tx.peers.link(peer)? {
        addresses::learn(step, &mut link, told);
        step.tx.peers.put_link(&link)?;
        step.node.sessions.heard_from(peer);
    }
    Ok(())
}

/// What the owner does about the link to `peer` outdates any that `peer` offered before.
pub(super) fn forget_offer(step: &Step<'_>, peer: &EnvironmentId) -> Result<()> {
    let Some(record) = step.tx.peers.grant(peer)? else { return Ok(()) };
    Ok(step.tx.peers.put_grant(&GrantRecord { offered_link: None, ..record })?)
}
