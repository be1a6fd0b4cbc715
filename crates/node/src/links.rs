//! Links and grants.
//!
//! The granting side is `invites`, `tokens`, `grants`, `news` and `resync`. The calling side is
//! `pairing`, and for each link a `session`, whose `intake` takes in news while its `courier` and
//! `loader` empty the outbox. `reconnect` keeps the sessions going. `mutual` and `addresses` belong to
//! both sides.

pub(crate) mod addresses;
pub(crate) mod courier;
pub(crate) mod grants;
pub(crate) mod intake;
pub(crate) mod invites;
mod labels;
mod loader;
mod mutual;
pub(crate) mod news;
pub(crate) mod pairing;
pub(crate) mod ping;
pub(crate) mod received;
mod reconnect;
mod remote;
mod resync;
mod session;
pub(crate) mod tokens;

use std::time::Duration;

use envlink_api::{Link, LinkRoute, LinkStatus, Links, ListLinks, RouteKind};
use envlink_mesh::{Address, ConnectionPath};
use envlink_policy::{Actor, Code, Error, LinkFault, Result, forward_read};
use envlink_store::{Contact, LinkRecord};
use jiff::Timestamp;
pub(crate) use reconnect::{Sessions, resume};
pub(crate) use remote::{Remote, permit_write};
pub(crate) use resync::Unconfirmed;

use crate::credentials::Credentials;
use crate::node::Node;
use crate::step::Step;

/// How long a listing waits for a link that is down to be tried again.
const GLANCE: Duration = Duration::from_secs(1);

pub(crate) async fn list(node: &Node, who: &Credentials, _: ListLinks) -> Result<Links> {
    retry_lost(node).await?;
    node.ask(who, |step, asker| {
        let grants = match asker.actor {
            Actor::Owner => step.tx.peers.grants()?,
            _ => Vec::new(),
        };
        Ok(Links {
            environment_id: step.node.host.environment_id.clone(),
            links: views(step, &asker.actor)?,
            grants: grants.into_iter().map(|grant| grants::view(grant, step.now)).collect(),
        })
    })
    .await
}

/// Tries the links that are down, so that a listing tells how they are now and not at their last try.
pub(crate) async fn retry_lost(node: &Node) -> Result<()> {
    let attempts = node.step(|step| {
        let links = step.tx.peers.links()?;
        Ok(links
            .iter()
            .filter_map(|link| step.node.sessions.try_now(step.node, link))
            .collect::<Vec<_>>())
    });
    let attempts = attempts.await?;
    let all = futures::future::join_all(attempts.iter().map(|attempt| attempt.changed()));
    // A link that takes longer is listed as it was last known.
    let _ = tokio::time::timeout(GLANCE, all).await;
    Ok(())
}

/// The links that `actor` may use.
pub(crate) fn views(step: &Step<'_>, actor: &Actor) -> Result<Vec<Link>> {
    let links = step.tx.peers.links()?.into_iter();
    let usable = links.filter(|link| forward_read(actor, &link.reference()).is_ok());
    Ok(usable.map(|link| view(step, link)).collect())
}

pub(crate) fn view(step: &Step<'_>, link: LinkRecord) -> Link {
    let (last_error, route) = (trouble(&link, step.now), route(step, &link));
    let status = match last_error.as_ref().map(|error| error.code) {
        None => LinkStatus::Reachable,
        Some(Code::LinkRevoked) => LinkStatus::Revoked,
        Some(Code::LinkExpired) => LinkStatus::Expired,
        Some(_) => LinkStatus::Unreachable,
    };
    Link {
        environment_id: link.peer.environment_id,
        label: link.peer.label,
        access: link.terms.grant.access,
        status,
        addresses: link.addresses,
        route: route.map(route_view),
        approvals: link.terms.grant.approvals,
        max_runtime_mode: link.terms.max_runtime_mode,
        expires_at: link.terms.grant.expires_at,
        last_reached_at: if last_error.is_none() { step.now } else { link.last_reached_at },
        last_error,
    }
}

/// The way that the link takes, if it is up.
fn route(step: &Step<'_>, link: &LinkRecord) -> Option<ConnectionPath> {
    step.node.sessions.route(&link.peer.environment_id).filter(|_| link.contact == Contact::Reached)
}

fn route_view(route: ConnectionPath) -> LinkRoute {
    let (kind, via) = match (route.address, route.hole_punched) {
        (_, Some(socket)) => (RouteKind::Punched, socket.to_string()),
        (Address::Relay { url, .. }, None) => (RouteKind::Relayed, url.to_string()),
        (direct, None) => (RouteKind::Direct, direct.to_string()),
    };
    LinkRoute { kind, via }
}

/// Why the link cannot be used at this moment, if it cannot.
pub(crate) fn trouble(link: &LinkRecord, now: Timestamp) -> Option<Error> {
    let fault = match &link.contact {
        Contact::Reached => return None,
        Contact::Ended(error) => return Some(error.clone()),
        // Only the far side ends a link, since its owner may have put the date off meanwhile.
        _ if link.terms.grant.has_expired(now) => LinkFault::Expired,
        Contact::Lost(error) => return Some(error.clone()),
        Contact::Unknown => LinkFault::Unreachable { cause: "it has not answered yet".into() },
    };
    Some(link.reference().fault(&fault))
}
