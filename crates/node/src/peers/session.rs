//! Keeping a link connected: dial, carry events and commands, pause after a failure, and dial again.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use envlink_api::EventBatch;
use envlink_engine::Topic;
use envlink_engine::links::Forward;
use envlink_engine::peers::receiver;
use envlink_lifecycle::PeerCommand;
use envlink_mesh::Address;
use envlink_policy::{Claims, Class, Load, Result};
use envlink_store::LinkRecord;
use futures::{FutureExt, StreamExt};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{sender, uploader, workers};
use crate::connections::{Channels, Connection, usable_addresses};
use crate::node::Node;
use crate::remote::{Remote, unreachable};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// With jitter a pause is up to twice this, which is how late a result can be after an outage.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// An attempt that lasted this long was a connection, and the pauses start short again after it.
const STEADY: Duration = Duration::from_secs(12);
/// How many batches of events that have arrived together share a transaction.
const BATCHES: usize = 16;

struct Session {
    node: Node,
    remote: Remote,
    commands: mpsc::UnboundedReceiver<PeerCommand>,
    is_up: watch::Sender<bool>,
}

/// Replaces any earlier session with that machine.
pub(crate) fn start(node: &Node, link: LinkRecord) -> Result<()> {
    let (_inside, id) = (node.runtime.enter(), link.peer.environment_id.clone());
    let mut dialer = node.dialer(&id, Address::parse_known(&link.addresses))?;
    if link.worker.is_some() {
        dialer = dialer.called_back(&node.callbacks, id.clone());
    }
    let (control, bulk, redial) =
        (dialer.peer_channel(), dialer.channel(), Arc::new(Notify::new()));
    let ((commands, handed), (up, is_up)) = (mpsc::unbounded_channel(), watch::channel(false));
    let span = tracing::error_span!(parent: None, "link", link = %link.peer.label);
    let remote = Remote {
        forward: Forward { link, claims: Claims::default(), starts: false },
        channels: Channels { control: control.channel.clone(), bulk: bulk.clone() },
    };
    let session = Session { node: node.clone(), remote, commands: handed, is_up: up };
    // The session may ask for its connection at once.
    let mut connections = node.connections.0.lock();
    let task = tokio::spawn(session.run(Arc::clone(&redial)).instrument(span));
    let _session = AbortOnDropHandle::new(task);
    connections.insert(id, Connection { dialer, control, bulk, commands, redial, is_up, _session });
    Ok(())
}

/// The waits between attempts. They grow, and differ so that many callers do not return in step.
fn pauses() -> ExponentialBackoff {
    let growing =
        ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
    growing.with_jitter().without_max_times().build()
}

impl Session {
    /// A worker never comes back, so its link is removed at the end.
    async fn run(self, redial: Arc<Notify>) {
        let Some(worker) = self.remote.link().worker.clone() else {
            return self.keep_connected(redial).await;
        };
        let (node, id, is_up) =
            (self.node.clone(), self.remote.peer().clone(), self.is_up.subscribe());
        tokio::select! {
            () = self.keep_connected(redial) => {}
            () = workers::until_lost(is_up, worker.lost_after) => {}
            () = workers::until_left(&node, &id) => {}
        }
        node.retry(move |txn| envlink_engine::workers::remove(txn, &id)).await;
    }

    /// Ends when the link does.
    async fn keep_connected(mut self, redial: Arc<Notify>) {
        let mut next_pauses = pauses();
        loop {
            let began = Instant::now();
            let Err(error) = self.connect().await;
            // Those who wait for a link that was down already are woken below, once its error is stored.
            self.is_up.send_if_modified(std::mem::take);
            let (link, cause) = (self.remote.link().clone(), error.clone());
            if error.code.class() == Class::Unlinked {
                tracing::info!(reason = %error.code, "the link has ended");
                if self.node.write(move |txn| receiver::ended(txn, &link, cause)).await.is_ok() {
                    return;
                }
            }
            self.renew_bulk();
            // If the store fails too, it has logged that, and the next attempt records both.
            let link = self.remote.link().clone();
            let _ = self.node.write(move |txn| receiver::lost(txn, &link, error)).await;
            self.is_up.send_replace(false);

            if began.elapsed() > STEADY {
                next_pauses = pauses();
            }
            let pause = next_pauses.next().unwrap_or(LONGEST_PAUSE);
            let _ = tokio::time::timeout(pause, redial.notified()).await;
        }
    }

    /// Runs for as long as the connection does.
    async fn connect(&mut self) -> Result<Infallible> {
        // On the writing connection, so that it comes after what the last connection is still storing.
        let link = self.remote.link().clone();
        let (link, subscribe) =
            self.node.write(move |txn| receiver::subscription(txn, &link)).await?;
        self.remote.forward.link = link;

        let Self { node, remote, commands, is_up } = self;
        let closed = || unreachable(remote.link(), "it closed the connection");
        let stream =
            remote.call(subscribe).await?.map(|news| news.map_err(|failure| remote.error(failure)));
        let mut stream = stream.chain(futures::stream::repeat_with(|| Err(closed()))).peekable();
        let mut stream = std::pin::Pin::new(&mut stream);

        // Nothing counts as sent before the peer has answered, so that it can still be taken back.
        let first = stream.next().await.ok_or_else(closed)??;
        let features = first.opening.as_ref().and_then(|opening| opening.greeting.agree());
        let features = features.ok_or_else(|| remote.incompatible())?;
        let stored = watch::Sender::new(store(node, remote, vec![first]).await?);
        is_up.send_replace(true);
        let receive = async {
            loop {
                let mut batches = vec![stream.next().await.ok_or_else(closed)??];
                while batches.len() < BATCHES
                    && let Some(Some(Ok(ready))) =
                        stream.as_mut().next_if(Result::is_ok).now_or_never()
                {
                    batches.push(ready);
                }
                batches
                    .iter_mut()
                    .filter_map(|batch| batch.load.take())
                    .for_each(|load| note_load(node, remote, load));
                batches.retain(|batch| *batch != EventBatch::default());
                if !batches.is_empty() {
                    stored.send_replace(store(node, remote, batches).await?);
                }
            }
        };
        tokio::select! {
            ended = receive => ended,
            ended = sender::run(node, remote, commands, stored.subscribe()) => ended,
            ended = uploader::run(node, remote, &features) => ended,
        }
    }

    /// What broke one of a link's connections has most likely broken the other, which may take much
    /// longer to find that out. Calls that are under way keep the old one.
    fn renew_bulk(&mut self) {
        let peer = self.remote.peer().clone();
        self.node.connections.with(&peer, |connection| {
            connection.bulk = connection.dialer.channel();
            self.remote.channels = connection.channels();
        });
    }
}

/// It changes often and is soon out of date, so it is not stored.
fn note_load(node: &Node, remote: &Remote, load: Load) {
    node.engine.loads.lock().insert(remote.peer().clone(), load);
    node.signals.publish(&Topic::Loads);
    if load.leaving {
        node.signals.publish(&Topic::Link(remote.peer().clone()));
    }
}

/// Returns the cursor that is stored then.
async fn store(node: &Node, remote: &Remote, mut batches: Vec<EventBatch>) -> Result<u64> {
    for news in batches.iter_mut().filter(|news| !news.addresses.is_empty()) {
        let in_use = node.connections.with(remote.peer(), |own| own.control.path()).flatten();
        news.addresses = usable_addresses(&news.addresses, in_use);
    }
    let link = remote.link().clone();
    node.write(move |txn| receiver::store(txn, &link, batches)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_a_bound_and_no_two_callers_share_them() {
        let (one, other) = (Vec::from_iter(pauses().take(100)), Vec::from_iter(pauses().take(100)));
        assert!(one[0] <= FIRST_PAUSE * 2);
        assert!(one[10..].iter().all(|pause| (LONGEST_PAUSE..=LONGEST_PAUSE * 2).contains(pause)));
        assert_ne!(one, other);
    }
}
