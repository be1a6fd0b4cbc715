//! Whether this machine can be reached, and whether it reaches its links.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use envlink_api::{Finding, GetEnvironment};
use envlink_engine::queries::machine;
use envlink_mesh::Address;
use envlink_policy::text::one_line;
use envlink_policy::{Error, Result, duration, words};
use envlink_store::LinkRecord;
use jiff::Timestamp;

use crate::calls::routing::refresh_links;
use crate::config::{ConsoleTable, cannot_listen};
use crate::node::Node;
use crate::remote::Remote;

/// Long enough to get to the other machine over a weekend.
const ENDS_SOON: Duration = Duration::from_hours(72);

/// Whether a node could start on `address`.
pub(super) fn free_address(address: SocketAddr) -> Finding {
    match TcpListener::bind(address) {
        Ok(_) => Finding::ok("listen", format!("{address} is free")),
        Err(error) => Finding::failed("listen", "listen_failed", cannot_listen(address, &error)),
    }
}

pub(super) fn listener(node: &Node) -> Finding {
    let (bound, addresses) = (node.listening, Address::of_listener(node.listening));
    let widen = format!("set `listen = \"0.0.0.0:{}\"` in the config, and restart", bound.port());
    if TcpListener::bind((bound.ip(), 0)).is_err() {
        let message = format!("the node is on {bound}, which this machine no longer has");
        return Finding::problem("listen", "listen_failed", message, widen);
    }
    if addresses.iter().all(Address::is_loopback) && node.relay.is_none() {
        let message = format!("on {bound}, only this machine can connect");
        let help = if bound.ip().is_loopback() { widen } else { "connect it to a network".into() };
        return Finding::warning("listen", "listen_loopback", message, help);
    }
    Finding::ok("listen", format!("it accepts connections at {}", words::list(addresses, "and")))
}

pub(super) fn relay(node: &Node) -> Option<Finding> {
    let (relay, settings) = node.relay.as_ref().zip(node.config().relay.clone())?;
    Some(match relay.connection_error() {
        Some(error) => Finding::failed("relay", "relay_unreachable", error),
        None => Finding::ok("relay", format!("it is connected to {}", settings.url)),
    })
}

pub(super) fn console(node: &Node) -> Option<Finding> {
    let ConsoleTable { public_url, listen } = node.config().console.clone()?;
    Some(Finding::ok("console", format!("it is served on {listen}, for a proxy at {public_url}")))
}

/// Calls every link, since what was last known of it may be what the owner doubts.
pub(super) async fn links(node: &Node) -> Result<Vec<Finding>> {
    refresh_links(node).await;
    let findings = node.read(machine::callable_links).await?.into_iter().map(|(link, forward)| {
        examine(forward.map_err(Error::from).and_then(|forward| Remote::new(node, forward)), link)
    });
    Ok(futures::future::join_all(findings).await)
}

async fn examine(remote: Result<Remote>, link: LinkRecord) -> Finding {
    let failed = |error: Error| Finding::failed("link", error.code.as_str(), error);
    call(remote, &link).await.unwrap_or_else(failed).about(&link.peer.label)
}

async fn call(remote: Result<Remote>, link: &LinkRecord) -> Result<Finding> {
    let peer = remote?.call(GetEnvironment { environment: None }).await?;
    let (label, terms) = (&link.peer.label, &link.terms);
    let left =
        terms.grant.expires_at.map(|end| Timestamp::now().duration_until(end).unsigned_abs());
    if let Some(left) = left.filter(|left| *left < ENDS_SOON) {
        let message = format!("it answers, and expires in {}", duration::rough(left));
        let help = format!("on {label} run `envlink access {} --expires 30d`", terms.known_as);
        return Ok(Finding::warning("link", "link_expiring", message, help));
    }
    let (version, access) = (one_line(&peer.version, 64), terms.grant.access);
    Ok(Finding::ok("link", format!("it answers, runs envlink {version}, and grants {access}")))
}
