//! Limits on inbound connections to the peer port.
//!
//! Anyone can make a key and finish a handshake. So handshakes, unlinked peers and each linked machine
//! have separate pools, and a full pool evicts one of its own connections. This only limits resources:
//! the grant decides what a request may do.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::Request;
use axum::{Router, middleware};
use envlink_policy::EnvironmentId;
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

const MAX_HANDSHAKES: usize = 128;
const MAX_UNLINKED: usize = 32;
/// A link uses two, and `ping` one more for each address.
const MAX_PER_GUEST: usize = 64;

/// Limits on one unlinked peer's connection: several times what it takes to pair, or to learn of a
/// revocation.
const UNLINKED_LIFETIME: Duration = Duration::from_secs(30);
const UNLINKED_REQUESTS: usize = 64;
const UNLINKED_BYTES: usize = 128 << 10;

#[derive(Clone, Default)]
pub struct ConnectionLimiter(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// The keys that have an active grant.
    guests: RwLock<HashSet<EnvironmentId>>,
    oldest_first: Mutex<Vec<Arc<InboundConnection>>>,
    unlinked_queue: Arc<tokio::sync::Mutex<()>>,
}

/// The key that the other end of a connection proved it holds. Every request that has passed
/// [`ConnectionLimiter::guard`] carries it as an extension.
#[derive(Debug, Clone)]
pub struct PeerKey(pub EnvironmentId);

/// One connection, from when it is accepted.
#[derive(Debug)]
pub struct InboundConnection {
    network: RemoteNetwork,
    key: OnceLock<EnvironmentId>,
    requests: AtomicUsize,
    bytes: AtomicUsize,
    /// Cancelled when the connection has closed, or to make it close.
    pub(crate) closed: CancellationToken,
    has_received: AtomicBool,
    pub(crate) first_bytes: tokio::sync::Notify,
}

/// Where a connection comes from, at a granularity that a peer cannot cheaply vary.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum RemoteNetwork {
    Network(IpAddr),
    Relay,
}

#[derive(PartialEq)]
enum Pool<'a> {
    Handshakes,
    Unlinked,
    Guest(&'a EnvironmentId),
}

impl ConnectionLimiter {
    /// Takes effect on connections that are open, too.
    pub fn set_guest(&self, key: EnvironmentId, is_guest: bool) {
        let mut guests = self.0.guests.write();
        match is_guest {
            true => guests.insert(key),
            false => guests.remove(&key),
        };
    }

    /// A lock that unlinked peers hold during work that guests also queue for, so that all unlinked
    /// peers together take one slot in that queue. A guest does not wait.
    pub async fn throttle_unlinked(
        &self,
        key: &EnvironmentId,
    ) -> Option<impl Sized + Send + use<>> {
        if self.is_guest(key) {
            None
        } else {
            Some(self.0.unlinked_queue.clone().lock_owned().await)
        }
    }

    /// Counts each request against its connection, and gives it its [`PeerKey`].
    pub fn guard(&self, router: Router) -> Router {
        let limiter = self.clone();
        router.layer(middleware::map_request(move |mut request: Request| {
            if let Some(connection) = request.extensions_mut().remove::<Arc<InboundConnection>>()
                && let Some(key) = connection.key()
            {
                limiter.charge(&connection, &connection.requests, 1, UNLINKED_REQUESTS);
                request.extensions_mut().insert(PeerKey(key.clone()));
            }
            std::future::ready(request)
        }))
    }

    pub(crate) fn register(&self, network: RemoteNetwork) -> Arc<InboundConnection> {
        let (key, requests, bytes, closed, has_received, first_bytes) = Default::default();
        let connection = Arc::new(InboundConnection {
            network,
            key,
            requests,
            bytes,
            closed,
            has_received,
            first_bytes,
        });
        self.0.oldest_first.lock().push(connection.clone());
        self.evict_if_full(&connection);
        connection
    }

    /// Moves a connection to its key's pool, once the handshake is done.
    pub(crate) fn identify(&self, connection: &InboundConnection, key: EnvironmentId) {
        connection.key.get_or_init(|| key);
        self.evict_if_full(connection);
    }

    pub(crate) fn received(&self, connection: &InboundConnection, bytes: usize) {
        if bytes > 0 && !connection.has_received.swap(true, Ordering::Relaxed) {
            connection.first_bytes.notify_one();
        }
        self.charge(connection, &connection.bytes, bytes, UNLINKED_BYTES);
    }

    /// Resolves when the connection has to end.
    pub(crate) async fn closing(self, connection: Arc<InboundConnection>) {
        while tokio::time::timeout(UNLINKED_LIFETIME, connection.closed.cancelled()).await.is_err()
            && self.pool(&connection) != Pool::Unlinked
        {}
    }

    fn charge(
        &self,
        connection: &InboundConnection,
        meter: &AtomicUsize,
        amount: usize,
        max: usize,
    ) {
        if self.pool(connection) == Pool::Unlinked
            && meter.fetch_add(amount, Ordering::Relaxed) + amount > max
        {
            connection.closed.cancel();
        }
    }

    /// A full pool evicts the oldest connection of the network that has the most in it. So a flood
    /// evicts only its own connections, and idle connections cannot keep a new peer out.
    fn evict_if_full(&self, newcomer: &InboundConnection) {
        let (pool, mut connections) = (self.pool(newcomer), self.0.oldest_first.lock());
        let max = match pool {
            Pool::Handshakes => MAX_HANDSHAKES,
            Pool::Unlinked => MAX_UNLINKED,
            Pool::Guest(_) => MAX_PER_GUEST,
        };
        connections.retain(|connection| !connection.closed.is_cancelled());
        let present: Vec<_> =
            connections.iter().filter(|connection| self.pool(connection) == pool).collect();
        if present.len() <= max {
            return;
        }
        let mut counts = HashMap::<RemoteNetwork, usize>::new();
        present.iter().for_each(|connection| *counts.entry(connection.network).or_default() += 1);
        if let Some(connection) =
            present.iter().rev().max_by_key(|connection| counts.get(&connection.network))
        {
            connection.closed.cancel();
        }
    }

    fn pool<'a>(&self, connection: &'a InboundConnection) -> Pool<'a> {
        match connection.key() {
            None => Pool::Handshakes,
            Some(key) if self.is_guest(key) => Pool::Guest(key),
            Some(_) => Pool::Unlinked,
        }
    }

    fn is_guest(&self, key: &EnvironmentId) -> bool {
        self.0.guests.read().contains(key)
    }
}

impl InboundConnection {
    /// Known once the handshake is done.
    pub fn key(&self) -> Option<&EnvironmentId> {
        self.key.get()
    }

    pub(crate) fn has_received(&self) -> bool {
        self.has_received.load(Ordering::Relaxed)
    }
}

/// One IPv6 machine can use every address of its network.
impl From<IpAddr> for RemoteNetwork {
    fn from(ip: IpAddr) -> Self {
        Self::Network(match ip.to_canonical() {
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            ip => ip,
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn from(ip: &str) -> RemoteNetwork {
        ip.parse::<IpAddr>().unwrap().into()
    }

    fn connection(
        limiter: &ConnectionLimiter,
        network: RemoteNetwork,
        key: u8,
    ) -> Arc<InboundConnection> {
        let connection = limiter.register(network);
        limiter.identify(&connection, [key; 32].into());
        connection
    }

    fn open(connections: &[Arc<InboundConnection>]) -> usize {
        connections.iter().filter(|connection| !connection.closed.is_cancelled()).count()
    }

    #[test]
    fn a_flood_from_one_network_evicts_only_its_own_oldest() {
        let limiter = ConnectionLimiter::default();
        let early =
            [limiter.register(from("192.0.2.1")), connection(&limiter, from("192.0.2.1"), 0)];
        let network = |number| from(&format!("2001:db8::{number}"));
        let unlinked: Vec<_> = (1..=200).map(|n| connection(&limiter, network(n), n)).collect();
        let silent: Vec<_> = (1..=200).map(|n| limiter.register(network(n))).collect();

        assert_eq!(open(&early), 2);
        assert_eq!((open(&unlinked), open(&silent)), (MAX_UNLINKED - 1, MAX_HANDSHAKES - 1));
        assert_eq!((open(&silent[..50]), open(&silent[150..])), (0, 50));
    }

    #[test]
    fn a_guest_is_evicted_by_nobody_but_itself() {
        let limiter = ConnectionLimiter::default();
        limiter.set_guest([1; 32].into(), true);
        limiter.set_guest([2; 32].into(), true);
        let quiet = [connection(&limiter, RemoteNetwork::Relay, 1)];
        let greedy: Vec<_> =
            (0..200).map(|_| connection(&limiter, RemoteNetwork::Relay, 2)).collect();
        (3..200).for_each(|key| drop(connection(&limiter, RemoteNetwork::Relay, key)));
        assert_eq!((open(&quiet), open(&greedy)), (1, MAX_PER_GUEST));
    }

    #[test]
    fn a_connection_is_metered_only_while_its_key_holds_no_grant() {
        let limiter = ConnectionLimiter::default();
        let connections = [connection(&limiter, RemoteNetwork::Relay, 1)];
        limiter.set_guest([1; 32].into(), true);
        limiter.received(&connections[0], UNLINKED_BYTES * 10);
        limiter.set_guest([1; 32].into(), false);
        limiter.received(&connections[0], UNLINKED_BYTES);
        assert_eq!(open(&connections), 1);
        limiter.received(&connections[0], 1);
        assert_eq!(open(&connections), 0);
    }

    #[test]
    fn unlinked_peers_wait_for_each_other_and_a_guest_for_nobody() {
        let (limiter, [guest, one, other]) =
            (ConnectionLimiter::default(), [1, 2, 3].map(|n| [n; 32].into()));
        limiter.set_guest(EnvironmentId::clone(&guest), true);
        let held = limiter.throttle_unlinked(&one).now_or_never().unwrap();
        assert!(limiter.throttle_unlinked(&other).now_or_never().is_none());
        assert!(limiter.throttle_unlinked(&guest).now_or_never().is_some());
        drop(held);
        assert!(limiter.throttle_unlinked(&other).now_or_never().is_some());
    }
}
