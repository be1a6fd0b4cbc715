//! Keeping a link's event stream open.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use envlink_api::News;
use envlink_mesh::{Address, Dialer};
use envlink_policy::{Claims, Class, EnvironmentId, Error, Result};
use envlink_store::{Contact, LinkRecord};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;
use tracing::Instrument;

use super::remote::{Channels, Remote};
use super::{courier, intake, loader};
use crate::node::Node;
use crate::signals::{Subscription, Topic};
use crate::step::Step;

/// With jitter a pause is up to twice this, which is how late a result can be after an outage.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Sessions {
    running: Mutex<HashMap<EnvironmentId, Handle>>,
    /// Held while a link is made or given up. Linking again kills the old token before the new one
    /// is stored, and a session must not take that for a revocation.
    pub(super) pairing: tokio::sync::Mutex<()>,
}

struct Handle {
    channels: Channels,
    /// Cuts a pause between attempts short.
    hurry: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

struct Session {
    node: Node,
    remote: Remote,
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
    links.await?.iter().try_for_each(|link| node.sessions.start(node, link))
}

impl Sessions {
    /// Replaces any earlier session with that machine.
    pub(super) fn start(&self, node: &Node, link: &LinkRecord) -> Result<()> {
        let id = link.peer.environment_id.clone();
        let dialer = Dialer::new(&node.identity, id.clone(), Address::parse_all(&link.addresses)?)?;
        let (channels, hurry) =
            (Channels { facts: dialer.channel(), bulk: dialer.channel() }, Arc::default());
        let remote = Remote {
            link: link.clone(),
            channels: channels.clone(),
            claims: Claims::default(),
            starts: false,
        };
        let span = tracing::info_span!("link", label = %link.peer.label);
        let task = tokio::spawn(
            Session { node: node.clone(), remote }.run(Arc::clone(&hurry)).instrument(span),
        );
        self.running
            .lock()
            .insert(id, Handle { channels, hurry, _task: AbortOnDropHandle::new(task) });
        Ok(())
    }

    /// Returns the connection, for a last word.
    pub(super) fn stop(&self, peer: &EnvironmentId) -> Option<Channel> {
        self.running.lock().remove(peer).map(|handle| handle.channels.facts)
    }

    pub(super) fn channels(&self, peer: &EnvironmentId) -> Option<Channels> {
        self.running.lock().get(peer).map(|handle| handle.channels.clone())
    }

    /// If the link is down, has it tried at once, and returns the way to hear how that went.
    pub(crate) fn try_now(&self, node: &Node, link: &LinkRecord) -> Option<Subscription> {
        if matches!(link.contact, Contact::Reached | Contact::Ended(_)) {
            return None;
        }
        let attempt = node.signals.subscribe([Topic::Link(link.peer.environment_id.clone())]);
        self.running.lock().get(&link.peer.environment_id)?.hurry.notify_one();
        Some(attempt)
    }
}

impl Session {
    async fn run(mut self, hurry: Arc<Notify>) {
        let schedule = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(LONGEST_PAUSE)
            .with_jitter()
            .without_max_times();
        let mut pauses = schedule.build();
        loop {
            let began = Instant::now();
            let Err(error) = self.connect().await;
            if error.code.class() == Class::Unlinked && self.end(error.clone()).await.is_ok() {
                return;
            }
            // If the store fails too, it has logged that, and the next attempt records both.
            let _ = self.update(move |step, link| intake::lose(step, link, error)).await;
            if began.elapsed() > LONGEST_PAUSE * 4 {
                pauses = schedule.build();
            }
            let _ = tokio::time::timeout(pauses.next().unwrap_or(LONGEST_PAUSE), hurry.notified())
                .await;
        }
    }

    /// Runs for as long as the connection does.
    async fn connect(&mut self) -> Result<Infallible> {
        let ask = |step: &mut Step<'_>, link: &mut LinkRecord| {
            Ok((link.clone(), intake::request(step, link)?))
        };
        let (link, subscribe) = self.update(ask).await?;
        self.remote.link = link;
        let mut stream = self.remote.call(subscribe, Duration::ZERO).await?;
        let mut next = async || match stream.next().await {
            Some(news) => news.map_err(|failure| self.remote.error(failure)),
            None => Err(self.remote.unreachable("it closed the connection")),
        };
        // Nothing counts as sent before the peer has answered, so that it can still be taken back.
        let first = next().await?;
        let agreement = first.opening.as_ref().and_then(|opening| opening.greeting.agree());
        let agreement = agreement.ok_or_else(|| self.remote.incompatible())?;
        let heard = watch::Sender::new(self.take_in(first).await?);
        let listen = async {
            loop {
                heard.send_replace(self.take_in(next().await?).await?);
            }
        };
        tokio::select! {
            ended = listen => ended,
            ended = courier::run(&self.node, &self.remote, heard.subscribe()) => ended,
            ended = loader::run(&self.node, &self.remote, &agreement) => ended,
        }
    }

    /// Returns the cursor that is stored then.
    async fn take_in(&self, news: News) -> Result<u64> {
        self.update(|step, link| intake::take_in(step, link, news).map(|()| link.cursor)).await
    }

    async fn end(&self, error: Error) -> Result<()> {
        let _turn = self.node.sessions.pairing.lock().await;
        tracing::info!(reason = %error.code, "the link has ended");
        self.update(move |step, link| intake::end(step, link, error)).await
    }

    /// A step on this session's link, which is written back if it was changed.
    async fn update<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Step<'_>, &mut LinkRecord) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let session = self.remote.link.clone();
        self.node
            .step(move |step| {
                let stored = step.tx.peers.link(&session.peer.environment_id)?;
                let stored = stored.filter(|link| link.token == session.token);
                let stored = stored.ok_or_else(|| Error::invalid("the link has been replaced"))?;
                let mut link = stored.clone();
                let value = work(step, &mut link)?;
                if link != stored {
                    step.tx.peers.put_link(&link)?;
                }
                Ok(value)
            })
            .await
    }
}
