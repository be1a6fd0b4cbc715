//! How much room each kind of caller gets on the peer port.
//!
//! Anyone can make a key and finish a handshake. So handshakes, strangers and each linked machine
//! have rooms of their own, and a full room loses one of its own. The gate only shares out room:
//! what a request may do is decided from the grant.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::Request;
use axum::{Router, middleware};
use envlink_policy::EnvironmentId;
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

const MOST_HANDSHAKES: usize = 128;
const MOST_STRANGERS: usize = 32;
/// A link holds two, and `ping` one more for each address.
const MOST_PER_GUEST: usize = 64;

/// What one stranger's connection gets: several times what pairing takes, or learning of a revocation.
const STRANGER_LIFE: Duration = Duration::from_secs(30);
const STRANGER_REQUESTS: usize = 64;
const STRANGER_BYTES: usize = 128 << 10;

#[derive(Clone, Default)]
pub struct Gate(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// The keys that hold a grant in force.
    guests: RwLock<HashSet<EnvironmentId>>,
    oldest_first: Mutex<Vec<Arc<Visit>>>,
    strangers_turn: Arc<tokio::sync::Mutex<()>>,
}

/// The key that the other end of a connection proved it holds. Every request that has passed
/// [`Gate::guard`] carries it as an extension.
#[derive(Debug, Clone)]
pub struct PeerKey(pub EnvironmentId);

/// One connection, from when it is accepted.
#[derive(Debug)]
pub struct Visit {
    source: Source,
    key: OnceLock<EnvironmentId>,
    requests: AtomicUsize,
    bytes: AtomicUsize,
    /// Cancelled when the connection is over, or has to be.
    pub(crate) over: CancellationToken,
}

/// Where a connection comes from, as far as its maker cannot choose that freely.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Network(IpAddr),
    Relay,
}

#[derive(PartialEq)]
enum Room<'a> {
    Handshakes,
    Strangers,
    Guest(&'a EnvironmentId),
}

impl Gate {
    /// Takes effect on connections that are open, too.
    pub fn set_guest(&self, key: EnvironmentId, is_guest: bool) {
        let mut guests = self.0.guests.write();
        match is_guest {
            true => guests.insert(key),
            false => guests.remove(&key),
        };
    }

    /// Held around work that guests queue for as well, so that all strangers together take one place
    /// in that queue. A guest does not wait.
    pub async fn turn(&self, key: &EnvironmentId) -> Option<impl Sized + Send + use<>> {
        if self.is_guest(key) {
            None
        } else {
            Some(self.0.strangers_turn.clone().lock_owned().await)
        }
    }

    /// Counts each request against its connection, and gives it its [`PeerKey`].
    pub fn guard(&self, router: Router) -> Router {
        let gate = self.clone();
        router.layer(middleware::map_request(move |mut request: Request| {
            if let Some(visit) = request.extensions_mut().remove::<Arc<Visit>>()
                && let Some(key) = visit.key()
            {
                gate.charge(&visit, &visit.requests, 1, STRANGER_REQUESTS);
                request.extensions_mut().insert(PeerKey(key.clone()));
            }
            std::future::ready(request)
        }))
    }

    pub(crate) fn arrive(&self, source: Source) -> Arc<Visit> {
        let (key, requests, bytes, over) = Default::default();
        let visit = Arc::new(Visit { source, key, requests, bytes, over });
        self.0.oldest_first.lock().push(visit.clone());
        self.make_room(&visit);
        visit
    }

    /// The handshake is done.
    pub(crate) fn identify(&self, visit: &Visit, key: EnvironmentId) {
        visit.key.get_or_init(|| key);
        self.make_room(visit);
    }

    pub(crate) fn received(&self, visit: &Visit, bytes: usize) {
        self.charge(visit, &visit.bytes, bytes, STRANGER_BYTES);
    }

    /// Resolves when the connection has to end.
    pub(crate) async fn closing(self, visit: Arc<Visit>) {
        while tokio::time::timeout(STRANGER_LIFE, visit.over.cancelled()).await.is_err()
            && self.room(&visit) != Room::Strangers
        {}
    }

    fn charge(&self, visit: &Visit, meter: &AtomicUsize, amount: usize, most: usize) {
        if self.room(visit) == Room::Strangers
            && meter.fetch_add(amount, Ordering::Relaxed) + amount > most
        {
            visit.over.cancel();
        }
    }

    /// An overfull room loses the oldest connection of the source that has the most in it. So a flood
    /// pushes out only itself, and silent connections cannot keep a newcomer out.
    fn make_room(&self, newcomer: &Visit) {
        let (room, mut visits) = (self.room(newcomer), self.0.oldest_first.lock());
        let most = match room {
            Room::Handshakes => MOST_HANDSHAKES,
            Room::Strangers => MOST_STRANGERS,
            Room::Guest(_) => MOST_PER_GUEST,
        };
        visits.retain(|visit| !visit.over.is_cancelled());
        let present: Vec<_> = visits.iter().filter(|visit| self.room(visit) == room).collect();
        if present.len() <= most {
            return;
        }
        let mut counts = HashMap::<Source, usize>::new();
        present.iter().for_each(|visit| *counts.entry(visit.source).or_default() += 1);
        if let Some(visit) = present.iter().rev().max_by_key(|visit| counts.get(&visit.source)) {
            visit.over.cancel();
        }
    }

    fn room<'a>(&self, visit: &'a Visit) -> Room<'a> {
        match visit.key() {
            None => Room::Handshakes,
            Some(key) if self.is_guest(key) => Room::Guest(key),
            Some(_) => Room::Strangers,
        }
    }

    fn is_guest(&self, key: &EnvironmentId) -> bool {
        self.0.guests.read().contains(key)
    }
}

impl Visit {
    /// Known once the handshake is done.
    pub fn key(&self) -> Option<&EnvironmentId> {
        self.key.get()
    }
}

/// One IPv6 machine can use every address of its network.
impl From<IpAddr> for Source {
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

    fn from(ip: &str) -> Source {
        ip.parse::<IpAddr>().unwrap().into()
    }

    fn visit(gate: &Gate, source: Source, key: u8) -> Arc<Visit> {
        let visit = gate.arrive(source);
        gate.identify(&visit, [key; 32].into());
        visit
    }

    fn open(visits: &[Arc<Visit>]) -> usize {
        visits.iter().filter(|visit| !visit.over.is_cancelled()).count()
    }

    #[test]
    fn a_flood_from_one_network_pushes_out_only_its_own_oldest() {
        let gate = Gate::default();
        let early = [gate.arrive(from("192.0.2.1")), visit(&gate, from("192.0.2.1"), 0)];
        let source = |number| from(&format!("2001:db8::{number}"));
        let strangers: Vec<_> = (1..=200).map(|n| visit(&gate, source(n), n)).collect();
        let silent: Vec<_> = (1..=200).map(|n| gate.arrive(source(n))).collect();

        assert_eq!(open(&early), 2);
        assert_eq!((open(&strangers), open(&silent)), (MOST_STRANGERS - 1, MOST_HANDSHAKES - 1));
        assert_eq!((open(&silent[..50]), open(&silent[150..])), (0, 50));
    }

    #[test]
    fn a_guest_is_pushed_out_by_nobody_but_itself() {
        let gate = Gate::default();
        gate.set_guest([1; 32].into(), true);
        gate.set_guest([2; 32].into(), true);
        let quiet = [visit(&gate, Source::Relay, 1)];
        let greedy: Vec<_> = (0..200).map(|_| visit(&gate, Source::Relay, 2)).collect();
        (3..200).for_each(|key| drop(visit(&gate, Source::Relay, key)));
        assert_eq!((open(&quiet), open(&greedy)), (1, MOST_PER_GUEST));
    }

    #[test]
    fn a_connection_is_metered_only_while_its_key_holds_no_grant() {
        let gate = Gate::default();
        let visits = [visit(&gate, Source::Relay, 1)];
        gate.set_guest([1; 32].into(), true);
        gate.received(&visits[0], STRANGER_BYTES * 10);
        gate.set_guest([1; 32].into(), false);
        gate.received(&visits[0], STRANGER_BYTES);
        assert_eq!(open(&visits), 1);
        gate.received(&visits[0], 1);
        assert_eq!(open(&visits), 0);
    }

    #[test]
    fn strangers_wait_for_each_other_and_a_guest_for_nobody() {
        let (gate, [guest, one, other]) = (Gate::default(), [1, 2, 3].map(|n| [n; 32].into()));
        gate.set_guest(EnvironmentId::clone(&guest), true);
        let held = gate.turn(&one).now_or_never().unwrap();
        assert!(gate.turn(&other).now_or_never().is_none());
        assert!(gate.turn(&guest).now_or_never().is_some());
        drop(held);
        assert!(gate.turn(&other).now_or_never().is_some());
    }
}
