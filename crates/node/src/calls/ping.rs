//! Trying each of a link's addresses on a connection of its own.

use std::time::{Duration, Instant};

use envlink_api::{GetEnvironment, Ping, Pinged, Probe};
use envlink_engine::auth::Credentials;
use envlink_engine::lookup;
use envlink_mesh::{Address, ConnectionPath, DialError, Dialer};
use envlink_policy::{Error, Result};

use crate::connections::{Channels, route};
use crate::node::Node;
use crate::remote::Remote;

/// The best of these counts, since the first also sets the connection up.
const CALLS: usize = 3;

enum Failure {
    Dial(DialError),
    /// The peer was reached, and the call failed.
    Call(Box<Error>),
}

pub(crate) async fn ping(node: &Node, who: &Credentials, request: Ping) -> Result<Pinged> {
    let forward =
        node.read_as(who, move |txn, caller| lookup::forward_to_link(txn, caller, &request.peer));
    let remote = Remote::new(node, forward.await?)?;
    if remote.link().worker.is_some() {
        return Ok(ping_worker(&remote).await);
    }
    let in_use = node.connections.path(remote.peer()).map(|path| path.address);
    node.connections.redial(remote.peer());
    let addresses = Address::parse_known(&remote.link().addresses);
    let dialer = node.dialer(remote.peer(), addresses.clone())?;
    let attempts = addresses.iter().map(|address| measure(&dialer, &remote, address));
    let outcomes: Vec<_> =
        addresses.iter().zip(futures::future::join_all(attempts).await).collect();

    let probes = outcomes.iter().map(|(address, outcome)| {
        let reached = outcome.as_ref().ok();
        Probe {
            address: address.to_string(),
            in_use: in_use.as_ref() == Some(address),
            route: reached.and_then(|(path, _)| path.clone()).map(route),
            round_trip_ms: reached.map(|(_, time)| milliseconds(time)),
            failure: outcome.as_ref().err().map(|failure| match failure {
                Failure::Dial(error) => error.to_string(),
                Failure::Call(error) => format!("connected, but {}", error.message),
            }),
        }
    });
    Ok(Pinged {
        environment_id: remote.peer().clone(),
        label: remote.link().peer.label.clone(),
        probes: probes.collect(),
        error: verdict(&remote, &outcomes),
    })
}

/// It has no address to try, so its link's own connection is timed.
async fn ping_worker(remote: &Remote) -> Pinged {
    let (time, peer) = (round_trip(remote).await, remote.link().peer.clone());
    let probe = Probe {
        address: "its own connection".into(),
        in_use: true,
        route: None,
        round_trip_ms: time.as_ref().ok().map(milliseconds),
        failure: time.as_ref().err().map(|error| error.message.clone()),
    };
    Pinged {
        environment_id: peer.environment_id,
        label: peer.label,
        probes: vec![probe],
        error: time.err(),
    }
}

fn milliseconds(time: &Duration) -> f64 {
    (time.as_secs_f64() * 1e6).round() / 1e3
}

type Outcome = Result<(Option<ConnectionPath>, Duration), Failure>;

async fn measure(dialer: &Dialer, remote: &Remote, address: &Address) -> Outcome {
    let probe = dialer.probe(address).await.map_err(Failure::Dial)?;
    let channels = Channels { control: probe.channel.clone(), bulk: probe.channel.clone() };
    let best = round_trip(&Remote { channels, ..remote.clone() }).await;
    Ok((probe.path(), best.map_err(|error| Failure::Call(error.into()))?))
}

async fn round_trip(remote: &Remote) -> Result<Duration> {
    let mut best = Duration::MAX;
    for _ in 0..CALLS {
        let began = Instant::now();
        remote.call(GetEnvironment { environment: None }).await?;
        best = best.min(began.elapsed());
    }
    Ok(best)
}

/// Why the link cannot be used, unless some address answered.
fn verdict(remote: &Remote, outcomes: &[(&Address, Outcome)]) -> Option<Error> {
    let (mut failed_dials, mut said) = (Vec::new(), None);
    for (address, outcome) in outcomes {
        match outcome.as_ref().err()? {
            Failure::Dial(error) => failed_dials.push((*address, *error)),
            Failure::Call(error) => said = Some(Error::clone(error)),
        }
    }
    said.or_else(|| Some(remote.link().reference().fault(&DialError::link_fault(failed_dials))))
}
