//! Machines, by label, id or the beginning of an id.

use envlink_policy::text::quoted;
use envlink_policy::{Actor, Code, Error, PeerRef, forward_read, words};
use envlink_store::{GrantRecord, LinkRecord};

use super::ids::{folded, unique};
use crate::failure::{Result, refuse};
use crate::links::Forward;
use crate::txn::Txn;

/// The link that a request goes over. `None` is this machine.
pub(crate) type Route = Option<LinkRecord>;

pub(crate) fn route(txn: &Txn<'_>, actor: &Actor, environment: Option<&str>) -> Result<Route> {
    let Some(typed) = environment else { return Ok(None) };
    if matches!(actor, Actor::Link { .. }) {
        return refuse(Error::denied("a link can ask only about the machine that it leads to"));
    }
    let own = PeerRef { environment_id: txn.here().clone(), label: txn.host().label.clone() };
    match find_link(txn, actor, typed)? {
        Ok(link) => Ok(Some(link)),
        Err(_) if peer_among(vec![own], typed)?.is_some() => Ok(None),
        // The advice lists this machine's links, which a guest may not see.
        Err(missing) if actor.guest().is_some() => refuse(Error { help: None, ..missing }),
        Err(missing) => refuse(missing),
    }
}

/// Permission to pass a read on, unless it is for this machine.
pub fn forward_to_read(
    txn: &Txn<'_>,
    actor: &Actor,
    environment: Option<&str>,
) -> Result<Option<Forward>> {
    route(txn, actor, environment)?.map(|link| Forward::to_read(actor, link)).transpose()
}

/// Permission to read over the link of this name.
pub fn forward_to_link(txn: &Txn<'_>, actor: &Actor, typed: &str) -> Result<Forward> {
    Forward::to_read(actor, link(txn, actor, typed)?)
}

pub(crate) fn link(txn: &Txn<'_>, actor: &Actor, typed: &str) -> Result<LinkRecord> {
    Ok(find_link(txn, actor, typed)??)
}

/// The inner error says that there is no such link.
fn find_link(txn: &Txn<'_>, actor: &Actor, typed: &str) -> Result<Result<LinkRecord, Error>> {
    let found = peer_among(candidates(txn, actor, typed)?, typed)?;
    if let Some(peer) = &found
        && let Some(link) = txn.db.peers.link(&peer.environment_id)?
    {
        return Ok(Ok(link));
    }
    let labels: Vec<_> = txn.db.peers.links()?.into_iter().map(|link| link.peer.label).collect();
    let pair = "run `envlink invite` there, and pass it to `envlink link` here";
    let help = match found {
        Some(peer) => {
            format!("{} may call this machine, but a link goes one way: {pair}", peer.label)
        }
        None if labels.is_empty() => format!("this machine has no links yet; to make one, {pair}"),
        None => format!("this machine is linked to {}", words::list(labels, "and")),
    };
    let message = format!("there is no link to {}", quoted(typed));
    Ok(Err(Error::new(Code::LinkNotFound, message).help(help)))
}

/// The machines that `actor` may know of. One that it names in full counts too, so that it is told why
/// it cannot go there.
fn candidates(txn: &Txn<'_>, actor: &Actor, typed: &str) -> Result<Vec<PeerRef>> {
    let mut peers = txn.db.peers.all()?;
    if !matches!(actor, Actor::Owner) {
        let (name, mut usable) = (folded(typed), txn.db.peers.links()?);
        usable.retain(|link| forward_read(actor, &link.reference()).is_ok());
        peers.retain(|peer| {
            folded(peer.label.as_str()) == name
                || peer.environment_id.as_str() == name
                || usable.iter().any(|link| link.peer.environment_id == peer.environment_id)
        });
    }
    Ok(peers)
}

/// The link that an earlier task went over.
pub(crate) fn link_of(txn: &Txn<'_>, peer: &PeerRef) -> Result<LinkRecord> {
    Ok(txn.db.peers.link(&peer.environment_id)?.ok_or_else(|| {
        Error::new(Code::LinkNotFound, format!("there is no longer a link to \"{}\"", peer.label))
            .help("link to it again to reach its threads")
    })?)
}

pub(crate) fn grant(txn: &Txn<'_>, typed: &str) -> Result<GrantRecord> {
    if let Some(peer) = peer_among(txn.db.peers.all()?, typed)?
        && let Some(grant) = txn.db.peers.grant(&peer.environment_id)?
    {
        return Ok(grant);
    }
    let message = format!("{} has not been granted access to this machine", quoted(typed));
    refuse(
        Error::new(Code::LinkNotFound, message)
            .help("`envlink links` lists the machines that have access"),
    )
}

/// A label wins over the beginning of an id.
pub(crate) fn peer_among(mut peers: Vec<PeerRef>, typed: &str) -> Result<Option<PeerRef>> {
    let id = folded(typed);
    if let Some(index) = peers.iter().position(|peer| folded(peer.label.as_str()) == id) {
        return Ok(Some(peers.swap_remove(index)));
    }
    peers.retain(|peer| !id.is_empty() && peer.environment_id.as_str().starts_with(&id));
    Ok(unique(peers, typed)?)
}
