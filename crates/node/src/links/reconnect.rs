//! Keeping every link connected: dial, pause after a failure, and dial again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use envlink_mesh::{Address, ConnectionPath, Dialer, PeerChannel};
use envlink_policy::{Claims, Class, EnvironmentId, Result};
use envlink_store::{Contact, LinkRecord};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;
use tracing::Instrument;

use super::remote::{Channels, Remote};
use super::session::Session;
use crate::node::Node;
use crate::signals::{Subscription, Topic};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// With jitter a pause is up to twice this, which is how late a result can be after an outage.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// An attempt that lasted this long was a connection, and the pauses start short again after it.
const STEADY: Duration = Duration::from_secs(12);

#[derive(Default)]
pub(crate) struct Sessions(Mutex<HashMap<EnvironmentId, Handle>>);

struct Handle {
    dialer: Dialer,
    facts: PeerChannel,
    bulk: Channel,
    hurry: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

/// The waits between attempts. They grow, and differ so that many callers do not return in step.
struct Pauses {
    schedule: ExponentialBuilder,
    next: ExponentialBackoff,
    /// Cuts the present one short, or else the next.
    hurry: Arc<Notify>,
}

/// Starts a session for every stored link that has not ended.
pub(crate) async fn resume(node: &Node) -> Result<()> {
    let links = node.step(|step| {
        let mut links = step.tx.peers.links()?;
        links.retain(|link| !matches!(link.contact, Contact::Ended(_)));
        for link in &mut links {
            link.contact = Contact::Unknown;
            step.tx.peers.put_link(link)?;
        }
        Ok(links)
    });
    links.await?.into_iter().try_for_each(|link| node.sessions.start(node, link))
}

pub(super) fn dialer(node: &Node, peer: &EnvironmentId, addresses: Vec<Address>) -> Result<Dialer> {
    Ok(Dialer::new(&node.identity, peer.clone(), addresses)?.with_relay(node.relay.clone()))
}

impl Sessions {
    /// Replaces any earlier session with that machine.
    pub(crate) fn start(&self, node: &Node, link: LinkRecord) -> Result<()> {
        let _inside = node.runtime.enter();
        let id = link.peer.environment_id.clone();
        let dialer = dialer(node, &id, Address::parse_known(&link.addresses))?;
        let (facts, bulk) = (dialer.peer_channel(), dialer.channel());
        let channels = Channels { facts: facts.channel.clone(), bulk: bulk.clone() };

        let span = tracing::error_span!(parent: None, "link", link = %link.peer.label);
        let remote = Remote { link, channels, claims: Claims::default(), starts: false };
        let pauses = Pauses::new(FIRST_PAUSE, LONGEST_PAUSE);
        let (session, hurry) = (Session { node: node.clone(), remote }, pauses.hurry.clone());
        // The session's first step may already ask for its handle.
        let mut running = self.0.lock();
        let task = tokio::spawn(keep_connected(session, pauses).instrument(span));
        running
            .insert(id, Handle { dialer, facts, bulk, hurry, _task: AbortOnDropHandle::new(task) });
        Ok(())
    }

    /// Returns the connection, for a last word.
    pub(super) fn stop(&self, peer: &EnvironmentId) -> Option<Channel> {
        self.0.lock().remove(peer).map(|handle| handle.facts.channel)
    }

    pub(super) fn channels(&self, peer: &EnvironmentId) -> Option<Channels> {
        self.with(peer, Handle::channels)
    }

    pub(super) fn route(&self, peer: &EnvironmentId) -> Option<ConnectionPath> {
        self.with(peer, |handle| handle.facts.path())?
    }

    pub(super) fn set_addresses(&self, peer: &EnvironmentId, addresses: Vec<Address>) {
        self.with(peer, |handle| handle.dialer.set_addresses(addresses));
    }

    /// If the link is down, has it tried at once, and returns the way to hear how that went.
    pub(crate) fn try_now(&self, node: &Node, link: &LinkRecord) -> Option<Subscription> {
        if matches!(link.contact, Contact::Reached | Contact::Ended(_)) {
            return None;
        }
        let attempt = node.signals.subscribe([Topic::Link(link.peer.environment_id.clone())]);
        self.with(&link.peer.environment_id, |handle| handle.hurry.notify_one())?;
        Some(attempt)
    }

    /// `peer` has connected to this machine, so it is awake.
    pub(crate) fn heard_from(&self, peer: &EnvironmentId) {
        self.with(peer, |handle| handle.hurry.notify_one());
    }

    pub(super) fn hurry_all(&self) {
        self.0.lock().values().for_each(|handle| handle.hurry.notify_one());
    }

    /// What broke one of a link's connections has most likely broken the other, which may take much
    /// longer to find that out. Calls that are under way keep the old one.
    fn renew_bulk(&self, peer: &EnvironmentId) -> Option<Channels> {
        let mut running = self.0.lock();
        let handle = running.get_mut(peer)?;
        handle.bulk = handle.dialer.channel();
        Some(handle.channels())
    }

    fn with<T>(&self, peer: &EnvironmentId, work: impl FnOnce(&Handle) -> T) -> Option<T> {
        self.0.lock().get(peer).map(work)
    }
}

impl Handle {
    fn channels(&self) -> Channels {
        Channels { facts: self.facts.channel.clone(), bulk: self.bulk.clone() }
    }
}

/// Ends when the link does.
async fn keep_connected(mut session: Session, mut pauses: Pauses) {
    loop {
        let began = Instant::now();
        let Err(error) = session.connect().await;
        if error.code.class() == Class::Unlinked && session.end(error.clone()).await.is_ok() {
            return;
        }
        if let Some(channels) = session.node.sessions.renew_bulk(session.remote.peer()) {
            session.remote.channels = channels;
        }
        // If the store fails too, it has logged that, and the next attempt records both.
        let _ = session.lost(error).await;
        if began.elapsed() > STEADY {
            pauses.start_over();
        }
        pauses.wait().await;
    }
}

impl Pauses {
    fn new(first: Duration, longest: Duration) -> Self {
        let schedule = ExponentialBuilder::new()
            .with_min_delay(first)
            .with_max_delay(longest)
            .with_jitter()
            .without_max_times();
        Self { schedule, next: schedule.build(), hurry: Arc::default() }
    }

    fn start_over(&mut self) {
        self.next = self.schedule.build();
    }

    async fn wait(&mut self) {
        let pause = self.next.next().unwrap_or(LONGEST_PAUSE);
        let _ = tokio::time::timeout(pause, self.hurry.notified()).await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn pauses_grow_to_a_bound_and_no_two_callers_share_them() {
        let draw = || Vec::from_iter(Pauses::new(FIRST_PAUSE, LONGEST_PAUSE).next.take(100));
        let (one, other) = (draw(), draw());
        assert!(one[0] <= FIRST_PAUSE * 2);
        assert!(one[10..].iter().all(|pause| (LONGEST_PAUSE..=LONGEST_PAUSE * 2).contains(pause)));
        assert_ne!(one, other);
    }

    #[tokio::test]
    async fn a_reason_to_hurry_ends_one_pause_even_if_it_came_before_it() {
        let mut pauses = Pauses::new(Duration::from_hours(1), Duration::from_hours(1));
        pauses.hurry.notify_one();
        assert_eq!(pauses.wait().now_or_never(), Some(()));
        assert_eq!(pauses.wait().now_or_never(), None);
    }
}
