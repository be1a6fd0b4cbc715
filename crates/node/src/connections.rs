//! The connections of this machine's links.

use std::collections::HashMap;
use std::sync::Arc;

use envlink_api::{Link, LinkRoute, LinkStatus, RouteKind};
use envlink_lifecycle::PeerCommand;
use envlink_mesh::{Address, ConnectionPath, Dialer, PeerChannel};
use envlink_policy::EnvironmentId;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;

#[derive(Default)]
pub(crate) struct Connections(pub(crate) Mutex<HashMap<EnvironmentId, Connection>>);

pub(crate) struct Connection {
    pub(crate) dialer: Dialer,
    pub(crate) control: PeerChannel,
    pub(crate) bulk: Channel,
    /// For the outbox sender. The limit on a link's open tasks bounds it.
    pub(crate) commands: mpsc::UnboundedSender<PeerCommand>,
    /// Cuts the wait before the next attempt short.
    pub(crate) redial: Arc<Notify>,
    /// It changes after every attempt, once the result of that is stored.
    pub(crate) is_up: watch::Receiver<bool>,
    pub(crate) _session: AbortOnDropHandle<()>,
}

/// Two connections, so that no amount of output or files can delay a state, an approval or a stop.
#[derive(Clone)]
pub(crate) struct Channels {
    pub(crate) control: Channel,
    pub(crate) bulk: Channel,
}

impl Connections {
    pub(crate) fn with<T>(
        &self,
        peer: &EnvironmentId,
        work: impl FnOnce(&mut Connection) -> T,
    ) -> Option<T> {
        self.0.lock().get_mut(peer).map(work)
    }

    /// Has the link dialled at once, if it is down.
    pub(crate) fn redial(&self, peer: &EnvironmentId) {
        self.with(peer, |connection| connection.redial.notify_one());
    }

    /// As [`Self::redial`], and resolves when that attempt is over.
    pub(crate) async fn reconnect(&self, peer: &EnvironmentId) {
        let Some(mut is_up) = self.with(peer, |connection| connection.is_up.clone()) else {
            return;
        };
        if !*is_up.borrow_and_update() {
            self.redial(peer);
            // It fails if the link has ended, and then there is nothing to wait for.
            let _ = is_up.changed().await;
        }
    }

    pub(crate) fn peers(&self) -> Vec<EnvironmentId> {
        self.0.lock().keys().cloned().collect()
    }

    /// The path that the link takes, if it is up.
    pub(crate) fn path(&self, peer: &EnvironmentId) -> Option<ConnectionPath> {
        self.with(peer, |own| own.control.path().filter(|_| *own.is_up.borrow()))?
    }

    pub(crate) fn add_routes(&self, links: &mut [Link]) {
        for link in links.iter_mut().filter(|link| link.status == LinkStatus::Reachable) {
            link.route =
                self.with(&link.environment_id, |own| own.control.path()).flatten().map(route);
        }
    }
}

impl Connection {
    pub(crate) fn channels(&self) -> Channels {
        Channels { control: self.control.channel.clone(), bulk: self.bulk.clone() }
    }
}

/// The usable addresses among those that a peer gives for itself. If there are any, the one `in_use` is
/// added, since the peer may not know of it.
pub(crate) fn usable_addresses(told: &[String], in_use: Option<ConnectionPath>) -> Vec<String> {
    let mut addresses = Address::parse_known(told);
    let in_use = in_use.map(|path| path.address).filter(|_| !addresses.is_empty());
    addresses.extend(in_use.filter(|address| !addresses.contains(address)));
    Address::to_strings(&addresses)
}

pub(crate) fn route(path: ConnectionPath) -> LinkRoute {
    let (kind, via) = match (path.address, path.hole_punched) {
        (_, Some(socket)) => (RouteKind::Punched, socket.to_string()),
        (Address::Relay { url, .. }, None) => (RouteKind::Relayed, url.to_string()),
        (direct, None) => (RouteKind::Direct, direct.to_string()),
    };
    LinkRoute { kind, via }
}
