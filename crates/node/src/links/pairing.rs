//! Making a link from an invite, and giving one up.

use envlink_api::{DeleteLink, Link, RedeemInvite, Unlinked};
use envlink_mesh::oauth::{self, Issued, PairingError, Rejection};
use envlink_mesh::{Address, Dialer, Invite};
use envlink_policy::{Code, Error, LinkFault, Result, limits, words};
use envlink_store::{Action, Contact, LinkRecord};

use super::{intake, labels};
use crate::credentials::Credentials;
use crate::lookup;
use crate::node::Node;
use crate::signals::Topic;
use crate::step::About;

pub(crate) async fn link(node: &Node, who: &Credentials, request: RedeemInvite) -> Result<Link> {
    node.act(who, |_, asker| asker.actor.owner("link to other machines").map(drop)).await?;
    let invite = Invite::find(request.invite.expose())?;
    if invite.environment_id == node.host.environment_id {
        return Err(Error::invalid("this is this machine's own invite")
            .help("run `envlink link` with it on the other machine"));
    }
    let addresses = match Address::parse_all(&request.addresses)? {
        none if none.is_empty() => invite.addresses.clone(),
        given => given,
    };
    // Once the code is sent, the link must be stored and started even if the caller hangs up.
    let (node, who) = (node.clone(), who.clone());
    let paired = tokio::spawn(async move { pair(&node, &who, invite, addresses, request).await });
    paired.await.map_err(|_| Error::new(Code::OrchestrationError, "pairing failed"))?
}

async fn pair(
    node: &Node,
    who: &Credentials,
    invite: Invite,
    addresses: Vec<Address>,
    request: RedeemInvite,
) -> Result<Link> {
    let (id, label) = (invite.environment_id, request.label);
    let turn = node.sessions.pairing.lock().await;
    if let Some(label) = label.clone() {
        let id = id.clone();
        node.step(move |step| labels::check_free(step, &id, &label)).await?;
    }

    let channel = Dialer::new(&node.identity, id.clone(), addresses.clone())?.channel();
    let Issued { token, welcome } =
        oauth::redeem(channel, &node.host.environment_id, &node.host.label, &invite.code)
            .await
            .map_err(|error| explain(error, &addresses))?;

    let peer_id = id.clone();
    let record = node.ask(who, move |step, asker| {
        let peer = match label {
            Some(label) => labels::assign(step, &peer_id, label)?,
            None => labels::adopt(step, &peer_id, &welcome.label)?,
        };
        let message = format!("linked to \"{}\" with {}", peer.label, welcome.terms.grant);
        step.audit(&asker.actor, Action::Linked, About::peer(&peer), message)?;
        let record = LinkRecord {
            cursor: step.tx.peers.link(&peer_id)?.map_or(0, |earlier| earlier.cursor),
            peer,
            addresses: addresses.iter().map(Address::to_string).collect(),
            token,
            terms: welcome.terms,
            contact: Contact::Unknown,
            last_reached_at: step.now,
        };
        step.tx.peers.put_link(&record)?;
        Ok(record)
    });
    let record = record.await?;

    let attempt = node.signals.subscribe([Topic::Link(id)]);
    node.sessions.start(node, &record)?;
    drop(turn);
    // The link stands either way. Its status says whether it has answered.
    let _ = tokio::time::timeout(limits::LINK_PATIENCE, attempt.changed()).await;
    node.step(move |step| Ok(super::view(lookup::link_of(step, &record.peer)?, step.now))).await
}

/// The link ends here whether or not the far machine can be told.
pub(crate) async fn unlink(
    node: &Node,
    who: &Credentials,
    request: DeleteLink,
) -> Result<Unlinked> {
    let turn = node.sessions.pairing.lock().await;
    let link = node.act(who, move |step, asker| {
        asker.actor.owner("give up links")?;
        let link = lookup::link(step, &request.peer)?;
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

/// There is no label yet, so these name the machine by its addresses.
fn explain(error: PairingError, addresses: &[Address]) -> Error {
    let machine = format!("the machine at {}", words::list(addresses, "or"));
    let again = "run `envlink invite` on that machine for a new one";
    let rejected = |message: &str| Error::new(Code::PairingRejected, message).help(again);
    match error {
        PairingError::Rejected(Rejection::Used) => rejected("this invite has already been used"),
        PairingError::Rejected(Rejection::Expired) => rejected("this invite has expired"),
        PairingError::Rejected(Rejection::Unknown) => rejected(&format!("{machine} does not know this invite")),
        PairingError::Fault(LinkFault::Unreachable { cause }) => {
            Error::new(Code::LinkUnreachable, format!("the machine that made this invite is unreachable: {cause}"))
                .help("check that it runs `envlink serve` and that no firewall is in the way, or give its address with --address; then try the same invite again")
        }
        PairingError::Fault(LinkFault::IdentityMismatch { address }) => {
            let message = format!("the machine at {address} did not make this invite: it holds another key, so nothing was sent to it");
            Error::new(Code::LinkIdentityMismatch, message).help("give the right address with --address")
        }
        PairingError::Fault(_) => {
            let message = format!("{machine} runs a version of envlink that this one does not understand");
            Error::new(Code::LinkIncompatible, message).help("upgrade envlink on both machines")
        }
    }
}
