//! Trying each of a link's addresses on a connection of its own.

use std::time::{Duration, Instant};

use envlink_api::{GetEnvironment, Ping, Pinged, Probe};
use envlink_mesh::{Address, ConnectionPath, DialError, Dialer};
use envlink_policy::{Error, Result};

use super::remote::{Channels, Remote};
use super::{reconnect, route_view};
use crate::credentials::Credentials;
use crate::lookup;
use crate::node::Node;

/// The best of these counts, since the first also sets the connection up.
const CALLS: usize = 3;

enum Failure {
    Missed(DialError),
    /// The peer was reached, and the call failed.
    Call(Box<Error>),
}

pub(crate) async fn ping(node: &Node, who: &Credentials, request: Ping) -> Result<Pinged> {
    let found = node.act(who, move |step, asker| {
        let remote =
            Remote::to_read(step, &asker.actor, lookup::link(step, &asker.actor, &request.peer)?)?;
        step.node.sessions.try_now(step.node, &remote.link);
        Ok((super::route(step, &remote.link).map(|route| route.address), remote))
    });
    let (in_use, remote) = found.await?;
    let addresses = Address::parse_known(&remote.link.addresses);
    let dialer = reconnect::dialer(node, remote.peer(), addresses.clone())?;
    let attempts = addresses.iter().map(|address| measure(&dialer, &remote, address));
    let outcomes: Vec<_> =
        addresses.iter().zip(futures::future::join_all(attempts).await).collect();

    let probes = outcomes.iter().map(|(address, outcome)| {
        let reached = outcome.as_ref().ok();
        Probe {
            address: address.to_string(),
            in_use: in_use.as_ref() == Some(address),
            route: reached.and_then(|(route, _)| route.clone()).map(route_view),
            round_trip_ms: reached.map(|(_, time)| (time.as_secs_f64() * 1e6).round() / 1e3),
            failure: outcome.as_ref().err().map(|failure| match failure {
                Failure::Missed(miss) => miss.to_string(),
                Failure::Call(error) => format!("connected, but {}", error.message),
            }),
        }
    });
    Ok(Pinged {
        environment_id: remote.peer().clone(),
        label: remote.link.peer.label.clone(),
        probes: probes.collect(),
        error: verdict(&remote, &outcomes),
    })
}

type Outcome = Result<(Option<ConnectionPath>, Duration), Failure>;

async fn measure(dialer: &Dialer, remote: &Remote, address: &Address) -> Outcome {
    let line = dialer.probe(address).await.map_err(Failure::Missed)?;
    let channels = Channels { facts: line.channel.clone(), bulk: line.channel.clone() };
    let (remote, mut best) = (Remote { channels, ..remote.clone() }, Duration::MAX);
    for _ in 0..CALLS {
        let began = Instant::now();
        let answer = remote.call(GetEnvironment { environment: None }, Duration::ZERO).await;
        answer.map_err(|error| Failure::Call(error.into()))?;
        best = best.min(began.elapsed());
    }
    Ok((line.path(), best))
}

/// Why the link cannot be used, unless some address answered.
fn verdict(remote: &Remote, outcomes: &[(&Address, Outcome)]) -> Option<Error> {
    let (mut misses, mut said) = (Vec::new(), None);
    for (address, outcome) in outcomes {
        match outcome.as_ref().err()? {
            Failure::Missed(miss) => misses.push((*address, *miss)),
            Failure::Call(error) => said = Some(Error::clone(error)),
        }
    }
    said.or_else(|| Some(remote.link.reference().fault(&DialError::link_fault(misses))))
}
