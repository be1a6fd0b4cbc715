//! Emptying a link's outbox.
//!
//! While the link answers promptly, the engine hands each new command straight to the sender, and
//! several batches can be in flight. Whatever else is in the outbox is read from the store, and sent one
//! batch at a time, oldest first.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use envlink_api::{Deliver, Part};
use envlink_engine::Topic;
use envlink_engine::peers::delivery::BATCH;
use envlink_engine::peers::sender::{self, BATCH_BYTES};
use envlink_lifecycle::PeerCommand;
use envlink_policy::{Class, CommandId, Result};
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{mpsc, watch};

use crate::node::Node;
use crate::remote::{Remote, SLOW_LINE};

/// Enough to keep a long line busy. With more, batches would be smaller and cost more.
const IN_FLIGHT: usize = 3;
/// Telling the peer which events are stored costs it a write. So that waits until the link has been
/// quiet for this long, or goes with a batch once the cursor has moved this far.
const CONFIRMATION_PAUSE: Duration = Duration::from_secs(2);
const CONFIRMATION_STRIDE: u64 = 128;

struct Sender<'a> {
    node: &'a Node,
    remote: &'a Remote,
    /// The commands that an earlier connection may have delivered.
    sent_before: Arc<[CommandId]>,
    /// The cursor of the latest event that is stored here, and the latest that the peer has been told.
    stored: watch::Receiver<u64>,
    confirmed: u64,
}

pub(super) async fn run(
    node: &Node,
    remote: &Remote,
    handed: &mut mpsc::UnboundedReceiver<PeerCommand>,
    stored: watch::Receiver<u64>,
) -> Result<Infallible> {
    let peer = remote.peer().clone();
    let backlog = node.signals.subscribe([Topic::Outbox(peer.clone())]);
    let sent_before = node.read(move |txn| sender::sent(txn, &peer)).await?.into();
    let mut sender = Sender { node, remote, sent_before, stored, confirmed: 0 };
    loop {
        let (mut ready, mut in_flight) =
            (sender.send_backlog(handed).await?, FuturesUnordered::new());
        loop {
            ready.extend(std::iter::from_fn(|| handed.try_recv().ok()));
            while in_flight.len() < IN_FLIGHT && !ready.is_empty() {
                in_flight.push(sender.send(next_batch(&mut ready)));
            }
            tokio::select! {
                Some(sent) = in_flight.next() => sent?,
                Some(command) = handed.recv() => ready.push_back(command),
                () = backlog.changed() => break,
                () = sender.confirmation_due(), if in_flight.is_empty() => {
                    in_flight.push(sender.send(Vec::new()));
                }
            }
        }
        in_flight.try_collect::<()>().await?;
    }
}

impl<'a> Sender<'a> {
    /// Sends what is in the outbox. Returns the commands that were handed over meanwhile.
    async fn send_backlog(
        &mut self,
        handed: &mut mpsc::UnboundedReceiver<PeerCommand>,
    ) -> Result<VecDeque<PeerCommand>> {
        loop {
            // These are in the store too.
            while handed.try_recv().is_ok() {}
            let peer = self.remote.peer().clone();
            let (batch, has_more) = self.node.write(move |txn| sender::take(txn, &peer)).await?;
            let newer = std::iter::from_fn(|| handed.try_recv().ok());
            let newer = newer.filter(|new| batch.iter().all(|taken| taken.id != new.id)).collect();
            if !batch.is_empty() {
                self.send(batch).await?;
            }
            if !has_more {
                return Ok(newer);
            }
        }
    }

    async fn confirmation_due(&mut self) {
        // The session outlives its sender, so this does not fail.
        let _ = self.stored.wait_for(|stored| *stored != self.confirmed).await;
        tokio::time::sleep(CONFIRMATION_PAUSE).await;
    }

    /// Resolves once the answers are stored.
    fn send(&mut self, batch: Vec<PeerCommand>) -> impl Future<Output = Result<()>> + use<'a> {
        let (stored, mut cursor) = (*self.stored.borrow(), 0);
        if batch.is_empty() || stored.abs_diff(self.confirmed) >= CONFIRMATION_STRIDE {
            (self.confirmed, cursor) = (stored, stored);
        }
        let (node, remote, sent_before) = (self.node, self.remote, Arc::clone(&self.sent_before));
        async move {
            let orders = batch.iter().cloned().map(Part::Known).collect();
            match remote.call_slow(Deliver { orders, cursor }, SLOW_LINE).await {
                Ok(reply) if reply.answers.len() == batch.len() => {
                    let peer = remote.link().peer.clone();
                    node.write(move |txn| sender::store_answers(txn, &peer, &batch, reply.answers))
                        .await
                }
                Ok(_) => Err(remote.incompatible()),
                Err(error) if error.code.class() == Class::Failed => {
                    let cause = error.clone();
                    let stays = node
                        .write(move |txn| sender::not_stored(txn, &batch, &sent_before, &cause));
                    if stays.await? { Err(error) } else { Ok(()) }
                }
                Err(error) => Err(error),
            }
        }
    }
}

fn next_batch(ready: &mut VecDeque<PeerCommand>) -> Vec<PeerCommand> {
    let mut bytes = 0;
    let fits = |command: &&PeerCommand| {
        let fits = bytes < BATCH_BYTES;
        bytes += command.work.message().len();
        fits
    };
    let count = ready.iter().take(BATCH).take_while(fits).count();
    ready.drain(..count).collect()
}
