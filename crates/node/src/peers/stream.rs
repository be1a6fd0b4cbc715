//! The event stream that a peer keeps open to this machine.

use std::pin::pin;
use std::time::Duration;

use async_stream::try_stream;
use envlink_api::{Event, EventBatch, Opening, Part, Subscribe};
use envlink_engine::auth::Credentials;
use envlink_engine::peers::stream::{self, BATCH_BYTES};
use envlink_engine::threads::settle;
use envlink_engine::{Topic, presence};
use envlink_policy::{EnvironmentId, Result};
use futures::{Stream, TryStreamExt};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::TryRecvError;

use super::description::{self, if_new};
use crate::connections::usable_addresses;
use crate::node::Node;
use crate::signals::Subscription;

/// How long after a start a peer's queued work waits for the peer, which may know it to be done. A peer
/// that is up reconnects well within this.
const GRACE: Duration = Duration::from_secs(10);

pub(crate) fn subscribe(
    node: Node,
    who: Credentials,
    request: Subscribe,
) -> impl Stream<Item = Result<EventBatch>> {
    try_stream! {
        let (peer, opening) = open(&node, &who, request).await?;
        let _subscriber = Subscriber::new(&node, &peer);
        let mut events = pin!(events(node.clone(), who.clone(), peer.clone(), opening));
        let mut descriptions = pin!(description::watch(node.clone(), who, peer));
        // Together, so that a link is never up without its tags.
        if let Some((first, described)) = events.try_next().await?.zip(descriptions.try_next().await?) {
            yield EventBatch { description: described.description, load: described.load, ..first };
        }
        for await batch in futures::stream::select(events, descriptions) {
            yield batch?;
        }
    }
}

/// Events are passed on as they are committed. Whenever a grant changes, or the stream falls behind, it
/// authenticates again and reads from the store, so it ends when the grant does.
fn events(
    node: Node,
    who: Credentials,
    peer: EnvironmentId,
    opening: Opening,
) -> impl Stream<Item = Result<EventBatch>> {
    try_stream! {
        let changes = node.signals.subscribe([Topic::Events(peer.clone()), Topic::Grants, Topic::Addresses]);
        let mut live = node.signals.events(peer);
        let (mut cursor, mut opening) = (opening.cursor, Some(opening));
        let (mut told_terms, mut told_addresses) = (None, None);
        loop {
            let EventBatch { terms, addresses, events, .. } =
                node.read_as(&who, move |txn, caller| stream::read(txn, caller, cursor)).await?;
            let terms = if_new(terms, &mut told_terms).flatten();
            let addresses = if_new(addresses, &mut told_addresses).unwrap_or_default();
            let last = events.last().map(|event| event.cursor);
            if terms.is_some() || !addresses.is_empty() || last.is_some() {
                yield EventBatch { opening: opening.take(), terms, addresses, events, ..EventBatch::default() };
            }
            cursor = last.unwrap_or(cursor);
            while last.is_none() && let Some(events) = next_live(&mut live, &changes, cursor).await {
                if let Some(last) = events.last() {
                    cursor = last.cursor;
                    yield EventBatch { events, ..EventBatch::default() };
                }
            }
        }
    }
}

/// A peer counts as connected for as long as this exists.
struct Subscriber(Node, EnvironmentId);

impl Subscriber {
    fn new(node: &Node, peer: &EnvironmentId) -> Self {
        *node.engine.subscribers.lock().entry(peer.clone()).or_default() += 1;
        node.signals.publish(&Topic::Presence);
        Self(node.clone(), peer.clone())
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        let (node, peer) = (&self.0, self.1.clone());
        let mut all = node.engine.subscribers.lock();
        all.entry(peer.clone()).and_modify(|streams| *streams -= 1);
        all.retain(|_, streams| *streams > 0);
        // A node that shuts down has stored the time already.
        if !node.shutdown.is_cancelled() {
            node.spawn(|node| async move {
                node.write(move |txn| presence::caller_left(txn, &peer)).await
            });
        }
    }
}

pub(crate) async fn wait_for_peers(node: Node) {
    tokio::time::sleep(GRACE).await;
    node.retry(stream::stop_waiting_for_peers).await;
}

async fn open(
    node: &Node,
    who: &Credentials,
    mut request: Subscribe,
) -> Result<(EnvironmentId, Opening)> {
    let in_use = who.key().and_then(|peer| node.connections.path(peer));
    request.addresses = usable_addresses(&request.addresses, in_use);
    // A peer that is refused tries again every few seconds, which would fill the audit log.
    let opened = node.write_as(who, move |txn, caller| {
        let peer = caller.peer("has an event stream")?.peer.environment_id.clone();
        let opening = stream::open(txn, caller, &request).map(|opening| (peer, opening));
        caller.unaudited(txn, opening)
    });
    let opened = opened.await??;
    node.write(settle::admit_runs).await.map(|()| opened)
}

/// The next events after `cursor`. `None` if the store has to be read first.
async fn next_live(
    live: &mut Receiver<Box<Event>>,
    changes: &Subscription,
    cursor: u64,
) -> Option<Vec<Event>> {
    let mut next = tokio::select! {
        biased;
        () = changes.changed() => return None,
        event = live.recv() => Some(event.ok()?),
    };
    let (mut events, mut bytes) = (Vec::new(), 0);
    while let Some(event) = next {
        bytes += text_bytes(&event);
        events.extend((event.cursor > cursor).then_some(*event));
        next = match (bytes < BATCH_BYTES).then(|| live.try_recv()) {
            Some(Ok(event)) => Some(event),
            Some(Err(TryRecvError::Empty)) | None => None,
            Some(Err(_)) => return None,
        };
    }
    (!changes.has_changed()).then_some(events)
}

/// The length of the parts that can be long.
fn text_bytes(event: &Event) -> usize {
    let report = event.report.as_ref().map_or(0, |report| report.text.len());
    let Some(Part::Known(state)) = &event.state else { return report };
    let approval = state.pending_approval.as_ref().map(|approval| &approval.detail);
    report + state.summary.iter().chain(approval).map(String::len).sum::<usize>()
}
