//! One connection's worth of a link: opening its event stream, and carrying news and orders.

use std::convert::Infallible;
use std::time::Duration;

use envlink_api::News;
use envlink_policy::{Error, Result};
use envlink_store::LinkRecord;
use futures::StreamExt;
use tokio::sync::watch;

use super::remote::Remote;
use super::{courier, intake, loader};
use crate::node::Node;
use crate::step::Step;

pub(super) struct Session {
    pub(super) node: Node,
    pub(super) remote: Remote,
}

impl Session {
    /// Runs for as long as the connection does.
    pub(super) async fn connect(&mut self) -> Result<Infallible> {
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
        let features = first.opening.as_ref().and_then(|opening| opening.greeting.agree());
        let features = features.ok_or_else(|| self.remote.incompatible())?;
        let heard = watch::Sender::new(self.take_in(first).await?);
        let listen = async {
            loop {
                heard.send_replace(self.take_in(next().await?).await?);
            }
        };
        tokio::select! {
            ended = listen => ended,
            ended = courier::run(&self.node, &self.remote, heard.subscribe()) => ended,
            ended = loader::run(&self.node, &self.remote, &features) => ended,
        }
    }

    /// Returns the cursor that is stored then.
    async fn take_in(&self, news: News) -> Result<u64> {
        self.update(|step, link| intake::take_in(step, link, news).map(|()| link.cursor)).await
    }

    pub(super) async fn lost(&self, error: Error) -> Result<()> {
        self.update(move |step, link| intake::lose(step, link, error)).await
    }

    pub(super) async fn end(&self, error: Error) -> Result<()> {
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
