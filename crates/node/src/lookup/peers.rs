//! Machines, by label, id or the beginning of an id.

use envlink_policy::text::quoted;
use envlink_policy::{Actor, Code, Error, PeerRef, Result, forward_read, words};
use envlink_store::{GrantRecord, LinkRecord};

use super::{folded, unique};
use crate::step::Step;

/// The machine that a request is for.
#[derive(Debug, Clone)]
pub(crate) enum Route {
    Here,
    Link(Box<LinkRecord>),
}

pub(crate) fn route(step: &Step<'_>, actor: &Actor, environment: Option<&str>) -> Result<Route> {
    let Some(typed) = environment else { return Ok(Route::Here) };
    if matches!(actor, Actor::Link { .. }) {
        return Err(Error::denied("a link can ask only about the machine that it leads to"));
    }
    let host = &step.node.host;
    let own = PeerRef { environment_id: host.environment_id.clone(), label: host.label.clone() };
    match link(step, actor, typed) {
        Err(error)
            if error.code == Code::LinkNotFound && peer_among(vec![own], typed)?.is_some() =>
        {
            Ok(Route::Here)
        }
        // The advice lists this machine's links, which are none of a guest's business.
        Err(error) if actor.guest().is_some() => Err(Error { help: None, ..error }),
        other => other.map(|link| Route::Link(link.into())),
    }
}

pub(crate) fn link(step: &Step<'_>, actor: &Actor, typed: &str) -> Result<LinkRecord> {
    let found = peer_among(candidates(step, actor, typed)?, typed)?;
    if let Some(peer) = &found
        && let Some(link) = step.tx.peers.link(&peer.environment_id)?
    {
        return Ok(link);
    }
    let labels: Vec<_> = step.tx.peers.links()?.into_iter().map(|link| link.peer.label).collect();
    let pair = "run `envlink invite` there, and pass it to `envlink link` here";
    let help = match found {
        Some(peer) => {
            format!("{} may call this machine, but a link goes one way: {pair}", peer.label)
        }
        None if labels.is_empty() => format!("this machine has no links yet; to make one, {pair}"),
        None => format!("this machine is linked to {}", words::list(labels, "and")),
    };
    Err(Error::new(Code::LinkNotFound, format!("there is no link to {}", quoted(typed))).help(help))
}

/// The machines that `actor` may know of. One that it names in full counts too, so that it is told why
/// it cannot go there.
fn candidates(step: &Step<'_>, actor: &Actor, typed: &str) -> Result<Vec<PeerRef>> {
    let mut peers = step.tx.peers.all()?;
    if !matches!(actor, Actor::Owner) {
        let (name, mut usable) = (folded(typed), step.tx.peers.links()?);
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
pub(crate) fn link_of(step: &Step<'_>, peer: &PeerRef) -> Result<LinkRecord> {
    step.tx.peers.link(&peer.environment_id)?.ok_or_else(|| {
        Error::new(Code::LinkNotFound, format!("there is no longer a link to \"{}\"", peer.label))
            .help("link to it again to reach its threads")
    })
}

pub(crate) fn grant(step: &Step<'_>, typed: &str) -> Result<GrantRecord> {
    if let Some(peer) = peer_among(step.tx.peers.all()?, typed)?
        && let Some(grant) = step.tx.peers.grant(&peer.environment_id)?
    {
        return Ok(grant);
    }
    let message = format!("{} has not been granted access to this machine", quoted(typed));
    Err(Error::new(Code::LinkNotFound, message).help("`envlink links` shows who has"))
}

/// A label wins over the beginning of an id.
fn peer_among(mut peers: Vec<PeerRef>, typed: &str) -> Result<Option<PeerRef>> {
    let id = folded(typed);
    if let Some(index) = peers.iter().position(|peer| folded(peer.label.as_str()) == id) {
        return Ok(Some(peers.swap_remove(index)));
    }
    peers.retain(|peer| !id.is_empty() && peer.environment_id.as_str().starts_with(&id));
    unique(peers, typed)
}
