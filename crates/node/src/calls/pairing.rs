//! Making invites, redeeming them on both sides, and giving a link up.

use envlink_api::{
    CreateInvite, DeleteLink, DeviceToken, Invitation, Linked, PairDevice, RedeemInvite, Unlinked,
};
use envlink_crypto::new_secret;
use envlink_engine::Topic;
use envlink_engine::auth::Credentials;
use envlink_engine::owner::devices;
use envlink_engine::pairing::invites::{self, NewInvite};
use envlink_engine::pairing::links::{self, Paired};
use envlink_mesh::oauth::{
    self, ClientInfo, IssuedToken, Issuer, IssuerInfo, LinkBack, PairingError,
};
use envlink_mesh::{Address, Invite, InviteKind, Relay};
use envlink_policy::{
    Code, EnvironmentId, Error, LinkFault, PeerRef, Rejection, Result, Secret, limits, words,
};
use envlink_store::{Contact, OfferedLink};

use crate::addresses;
use crate::node::Node;
use crate::peers::revoker;

pub(crate) async fn invite(
    node: &Node,
    who: &Credentials,
    request: CreateInvite,
) -> Result<Invitation> {
    let addresses = own_addresses(node, &request.addresses).await?;
    let is_loopback = addresses.iter().all(Address::is_loopback);
    let kind = match (&request.workers, request.mutual) {
        (Some(_), _) => InviteKind::Workers,
        (None, true) => InviteKind::Mutual,
        (None, false) => InviteKind::OneWay,
    };
    let invite = Invite::new(node.id().clone(), addresses, kind)?;
    let (line, addresses) = (invite.to_line()?, Address::to_strings(&invite.addresses));
    let new = NewInvite { code: invite.code, line, addresses };
    let mut made =
        node.write_as(who, move |txn, caller| invites::create(txn, caller, &request, &new)).await?;
    if is_loopback {
        made.caveats
            .push("Its only address is on loopback, so it works on this machine alone.".into());
    }
    let outage = node.relay.as_ref().and_then(Relay::connection_error);
    made.caveats.extend(outage.map(|error| format!("At the moment {}.", error.message)));
    Ok(made)
}

/// The addresses that the owner chose, or else all that this machine has.
async fn own_addresses(node: &Node, chosen: &[String]) -> Result<Vec<Address>> {
    if chosen.is_empty() { addresses::refresh(node).await } else { Address::parse_all(chosen) }
}

impl Issuer for Node {
    async fn redeem(
        &self,
        peer: EnvironmentId,
        code: Secret,
        client: ClientInfo,
    ) -> Result<Result<IssuedToken, Rejection>> {
        let link_back = client.link_back.map(|LinkBack { token, terms, addresses }| OfferedLink {
            token,
            terms,
            addresses: Address::to_strings(&Address::parse_known(addresses)),
        });
        let turn = self.limiter.throttle_unlinked(&peer).await;
        let issued = self.write(move |txn| {
            let _turn = turn;
            invites::redeem(txn, &peer, &code, &client.label, link_back)
        });
        let label = self.host().label.clone();
        Ok(issued
            .await?
            .map(|(token, terms)| IssuedToken { token, issuer_info: IssuerInfo { label, terms } }))
    }

    async fn revoke(&self, peer: EnvironmentId, token: Secret) -> Result<()> {
        let turn = self.limiter.throttle_unlinked(&peer).await;
        self.write(move |txn| {
            let _turn = turn;
            invites::revoke_token(txn, &peer, &token)
        })
        .await
    }
}

pub(crate) async fn link(node: &Node, who: &Credentials, request: RedeemInvite) -> Result<Linked> {
    node.read_as(who, |_, caller| Ok(caller.owner("link to other machines")?)).await?;
    let invite = Invite::find(request.invite.expose())?;
    if invite.kind == InviteKind::Workers {
        let help = "save it in a file, and run `envlink serve --join FILE --grant ACCESS`";
        return Err(Error::invalid("this invite is for workers, and gives no access").help(help));
    }
    let (id, is_mutual, gives_grant) =
        (invite.environment_id.clone(), invite.kind == InviteKind::Mutual, request.grant.is_some());
    if id == *node.id() {
        return Err(Error::invalid("this is this machine's own invite")
            .help("run `envlink link` with it on the other machine"));
    }
    let changes = node.signals.subscribe([Topic::Subscribed(id.clone()), Topic::Link(id)]);
    // Once the code is sent, the link must be stored and started even if the caller hangs up.
    let paired = tokio::spawn(pair(node.clone(), who.clone(), invite, request));
    let peer =
        paired.await.map_err(|_| Error::new(Code::OrchestrationError, "pairing failed"))??;

    // The link stands either way. Its status says whether it has answered.
    let deadline = tokio::time::Instant::now() + limits::LINK_PATIENCE;
    loop {
        let peer = peer.clone();
        let (mut linked, is_final) =
            node.read(move |txn| links::outcome(txn, &peer, is_mutual, gives_grant)).await?;
        if is_final || tokio::time::timeout_at(deadline, changes.changed()).await.is_err() {
            node.connections.add_routes(std::slice::from_mut(&mut linked.link));
            return Ok(linked);
        }
    }
}

async fn pair(
    node: Node,
    who: Credentials,
    invite: Invite,
    request: RedeemInvite,
) -> Result<PeerRef> {
    let (peer, label, addresses_fixed) =
        (invite.environment_id, request.label.clone(), !request.addresses.is_empty());
    let addresses =
        if addresses_fixed { Address::parse_all(&request.addresses)? } else { invite.addresses };
    // One pairing at a time with a machine, so that the token stored last is the one issued last.
    let _turn = node.pairings.wait(peer.clone(), 1).await;
    let (id, chosen) = (peer.clone(), request.own_addresses.clone());
    let link_back = match node
        .read_as(&who, move |txn, _| {
            links::check(txn, &id, invite.kind == InviteKind::Mutual, &request)
        })
        .await?
    {
        Some(terms) => {
            let addresses = Address::to_strings(&own_addresses(&node, &chosen).await?);
            Some(LinkBack { token: new_secret()?, terms, addresses })
        }
        None => None,
    };

    let client = ClientInfo { label: node.host().label.clone(), link_back };
    let channel = node.dialer(&peer, addresses.clone())?.channel();
    let issued = oauth::redeem(channel, node.id(), &client, &invite.code).await;
    let IssuedToken { token, issuer_info: IssuerInfo { label: suggested, terms } } =
        issued.map_err(|error| explain(error, &addresses))?;

    let link = OfferedLink { token, terms, addresses: Address::to_strings(&addresses) };
    let link_back = client.link_back.map(|LinkBack { token, terms, addresses }| OfferedLink {
        token,
        terms,
        addresses: if chosen.is_empty() { Vec::new() } else { addresses },
    });
    let paired = Paired { peer, label, suggested, link, addresses_fixed, link_back };
    node.write_as(&who, move |txn, caller| links::store(txn, caller, &paired)).await
}

/// The link ends here whether or not the far machine can be told.
pub(crate) async fn unlink(
    node: &Node,
    who: &Credentials,
    request: DeleteLink,
) -> Result<Unlinked> {
    let peer =
        node.read_as(who, move |txn, caller| links::find(txn, caller, &request.peer)).await?;
    let turn = node.pairings.wait(peer.environment_id.clone(), 1).await;
    let link = node.write_as(who, move |txn, caller| links::remove(txn, caller, &peer)).await?;
    let PeerRef { environment_id, label } = link.peer.clone();
    let channel = node.connections.0.lock().remove(&environment_id).map(|own| own.control.channel);
    // It goes on trying whether or not this call does.
    node.signals.publish(&Topic::Revocations);
    let is_told = match (channel, &link.contact) {
        (_, Contact::Ended(_)) => true,
        _ if link.worker.is_some() => true,
        (Some(channel), _) => revoker::tell(node, channel, &link).await,
        (None, _) => false,
    };
    drop(turn);
    let note = (!is_told).then(|| {
        let known_as = &link.terms.known_as;
        format!("\"{label}\" could not be notified, so work may keep running there until it is reachable; to stop it sooner, on {label} run `envlink revoke {known_as}`")
    });
    Ok(Unlinked { environment_id, label, note })
}

pub(crate) async fn pair_device(
    node: &Node,
    who: &Credentials,
    request: PairDevice,
) -> Result<DeviceToken> {
    node.write_as(who, move |txn, caller| devices::pair(txn, caller, &request)).await?
}

/// There is no label yet, so these name the machine by its addresses.
pub(crate) fn explain(error: PairingError, addresses: &[Address]) -> Error {
    let machine =
        format!("the machine at {}", words::list(addresses.iter().map(Address::short_form), "or"));
    let again = "run `envlink invite` on that machine for a new one";
    let rejected = |message: &str| Error::new(Code::PairingRejected, message).help(again);
    match error {
        PairingError::Rejected(Rejection::Used) => rejected("this invite has already been used"),
        PairingError::Rejected(Rejection::Expired) => {
            rejected("this invite has expired or was closed")
        }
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
                "the machine at {address} did not make this invite: it has a different key, so nothing was sent to it"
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
