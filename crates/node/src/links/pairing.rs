//! Making a link from an invite, and giving one up.

use envlink_api::{DeleteLink, Linked, RedeemInvite, Unlinked};
use envlink_mesh::oauth::{self, ClientInfo, IssuedToken, PairingError, Rejection};
use envlink_mesh::{Address, Invite};
use envlink_policy::{Code, EnvironmentId, Error, LinkFault, PeerRef, Result, limits, words};
use envlink_store::{Action, Contact, LinkRecord, OfferedLink};

use super::{grants, intake, labels, mutual, reconnect};
use crate::credentials::Credentials;
use crate::lookup;
use crate::node::Node;
use crate::queues::Held;
use crate::signals::Topic;
use crate::step::{About, Effect, Step};

pub(crate) async fn link(node: &Node, who: &Credentials, request: RedeemInvite) -> Result<Linked> {
    node.act(who, |_, asker| asker.actor.owner("link to other machines").map(drop)).await?;
    let invite = Invite::find(request.invite.expose())?;
    if invite.environment_id == node.host.environment_id {
        return Err(Error::invalid("this is this machine's own invite")
            .help("run `envlink link` with it on the other machine"));
    }
    let (id, is_mutual, grants) =
        (invite.environment_id.clone(), invite.mutual, request.grant.is_some());
    let call_back = node.signals.subscribe([Topic::Subscribed(id.clone())]);

    // Once the code is sent, the link must be stored and started even if the caller hangs up.
    let paired = tokio::spawn(pair(node.clone(), who.clone(), invite, request));
    let peer =
        paired.await.map_err(|_| Error::new(Code::OrchestrationError, "pairing failed"))??;

    // The link stands either way. Its status says whether it has answered.
    let attempt = node.signals.subscribe([Topic::Link(id)]);
    let deadline = tokio::time::Instant::now() + limits::LINK_PATIENCE;
    loop {
        let peer = peer.clone();
        let (linked, is_settled) =
            node.step(move |step| outcome(step, &peer, is_mutual, grants)).await?;
        tokio::select! {
            biased;
            () = async {}, if is_settled => return Ok(linked),
            () = tokio::time::sleep_until(deadline) => return Ok(linked),
            () = attempt.changed() => {}
            () = call_back.changed() => {}
        }
    }
}

async fn pair(
    node: Node,
    who: Credentials,
    invite: Invite,
    request: RedeemInvite,
) -> Result<PeerRef> {
    let chosen = Address::parse_all(&request.addresses)?;
    let is_fixed = !chosen.is_empty();
    let addresses = if is_fixed { chosen } else { invite.addresses.clone() };
    let (id, code, label) =
        (invite.environment_id.clone(), invite.code.clone(), request.label.clone());

    let _turn = take_turn(&node, &id).await;
    let offer = node.step(move |step| {
        if let Some(label) = &request.label {
            labels::check_free(step, &invite.environment_id, label)?;
        }
        mutual::prepare(step, &invite, &request)
    });
    let offer = offer.await?;

    let channel = reconnect::dialer(&node, &id, addresses.clone())?.channel();
    let link_back = offer.as_ref().map(|offer| offer.link_back.clone());
    let introduction = ClientInfo { label: node.host.label.clone(), link_back };
    let IssuedToken { token, issuer_info } =
        oauth::redeem(channel, &node.host.environment_id, &introduction, &code)
            .await
            .map_err(|error| explain(error, &addresses))?;

    node.ask(&who, move |step, asker| {
        let peer = match label {
            Some(label) => labels::assign(step, &id, label)?,
            None => labels::adopt(step, &id, &issuer_info.label)?,
        };
        let message = format!("linked to \"{}\" with {}", peer.label, issuer_info.terms.grant);
        step.audit(&asker.actor, Action::Linked, About::peer(&peer), message)?;
        let link = OfferedLink {
            token,
            terms: issuer_info.terms,
            addresses: Address::to_strings(&addresses),
        };
        store_link(step, peer.clone(), link, is_fixed)?;
        if let Some(offer) = offer {
            mutual::grant(step, &asker.actor, peer.clone(), offer)?;
        }
        Ok(peer)
    })
    .await
}

/// Stores a link in place of any to that machine, and has it connected.
pub(super) fn store_link(
    step: &mut Step<'_>,
    peer: PeerRef,
    OfferedLink { token, terms, addresses }: OfferedLink,
    addresses_fixed: bool,
) -> Result<()> {
    mutual::forget_offer(step, &peer.environment_id)?;
    let record = LinkRecord {
        cursor: step.tx.peers.link(&peer.environment_id)?.map_or(0, |earlier| earlier.cursor),
        peer,
        addresses,
        addresses_fixed,
        token,
        terms,
        contact: Contact::Unknown,
        last_reached_at: step.now,
    };
    step.tx.peers.put_link(&record)?;
    step.after_commit(Effect::Connect(record.into()));
    Ok(())
}

/// How a new link stands, and whether waiting could change that.
fn outcome(
    step: &Step<'_>,
    peer: &PeerRef,
    is_mutual: bool,
    grants: bool,
) -> Result<(Linked, bool)> {
    let (link, label) = (lookup::link_of(step, peer)?, &peer.label);
    let record = step.tx.peers.grant(&peer.environment_id)?;
    let has_access =
        record.as_ref().is_some_and(|record| grants::in_force(record.clone(), step.now).is_ok());
    let grant = record.filter(|_| grants).map(|record| grants::view(record, step.now));
    let is_unreached = grant.as_ref().is_some_and(|grant| !grant.used);
    let note = if is_unreached {
        Some(format!(
            "\"{label}\" has not reached this machine yet, and keeps trying; on {label}, `envlink ping {}` shows why",
            link.terms.known_as
        ))
    } else {
        (is_mutual && !has_access).then(|| format!(
            "the invite was mutual, but without --grant \"{label}\" has no access here; to let it in, run `envlink invite`"
        ))
    };
    let is_settled = link.contact != Contact::Unknown && !is_unreached;
    Ok((Linked { link: super::view(step, link), grant, note }, is_settled))
}

/// The link ends here whether or not the far machine can be told.
pub(crate) async fn unlink(
    node: &Node,
    who: &Credentials,
    request: DeleteLink,
) -> Result<Unlinked> {
    let peer = node.act(who, move |step, asker| {
        asker.actor.owner("give up links")?;
        Ok(lookup::link(step, &asker.actor, &request.peer)?.peer)
    });
    let peer = peer.await?;
    let turn = take_turn(node, &peer.environment_id).await;
    let link = node.act(who, move |step, asker| {
        let link = lookup::link_of(step, &peer)?;
        mutual::forget_offer(step, &peer.environment_id)?;
        intake::abandon_work(step, &link, &link.reference().fault(&LinkFault::Unlinked))?;
        step.tx.peers.remove_link(&link.peer.environment_id)?;
        let message = format!("gave up the link to \"{}\"", link.peer.label);
        step.audit(&asker.actor, Action::Unlinked, About::peer(&link.peer), message)?;
        Ok(link)
    });
    let link = link.await?;
    let channel = node.sessions.stop(&link.peer.environment_id);
    drop(turn);

    let told = match (channel, &link.contact) {
        (_, Contact::Ended(_)) => true,
        (Some(channel), _) => {
            oauth::revoke(channel, &node.host.environment_id, &link.token).await.is_ok()
        }
        (None, _) => false,
    };
    let (label, known_as) = (link.peer.label, link.terms.known_as);
    let note = (!told).then(|| {
        format!("\"{label}\" could not be told, so work may still run there; on {label} run `envlink revoke {known_as}`")
    });
    Ok(Unlinked { environment_id: link.peer.environment_id, label, note })
}

/// Lets one thing at a time happen to the link to a machine, so that the token that is stored last is
/// the one that was issued last.
async fn take_turn(node: &Node, peer: &EnvironmentId) -> Held {
    node.pairing_turns.wait(peer.clone(), 1).await
}

/// There is no label yet, so these name the machine by its addresses.
fn explain(error: PairingError, addresses: &[Address]) -> Error {
    let machine =
        format!("the machine at {}", words::list(addresses.iter().map(Address::short_form), "or"));
    let again = "run `envlink invite` on that machine for a new one";
    let rejected = |message: &str| Error::new(Code::PairingRejected, message).help(again);
    match error {
        PairingError::Rejected(Rejection::Used) => rejected("this invite has already been used"),
        PairingError::Rejected(Rejection::Expired) => rejected("this invite has expired"),
        PairingError::Rejected(Rejection::Unknown) => {
            rejected(&format!("{machine} does not know this invite"))
        }
        PairingError::Fault(LinkFault::Unreachable { cause }) => {
            let check = match addresses.iter().any(Address::is_relay) {
                true => {
                    "check that it runs `envlink serve`, and that the config here has a [relay] too"
                }
                false => {
                    "check that it runs `envlink serve` and that no firewall is in the way, or give its address with --address"
                }
            };
            Error::new(
                Code::LinkUnreachable,
                format!("the machine that made this invite is unreachable: {cause}"),
            )
            .help(format!("{check}; then try the same invite again"))
        }
        PairingError::Fault(LinkFault::IdentityMismatch { address }) => {
            let message = format!(
                "the machine at {address} did not make this invite: it holds another key, so nothing was sent to it"
            );
            Error::new(Code::LinkIdentityMismatch, message)
                .help("give the right address with --address")
        }
        PairingError::Fault(_) => {
            let message =
                format!("{machine} runs a version of envlink that this one does not understand");
            Error::new(Code::LinkIncompatible, message).help("upgrade envlink on both machines")
        }
    }
}
