//! Calling a peer. Every error that comes back names the link.

use std::time::Duration;

use envlink_api::status::Failure;
use envlink_api::{Call, Duplex, Headers, Replies};
use envlink_engine::links::Forward;
use envlink_policy::{Class, Code, EnvironmentId, Error, LinkFault, Result};
use envlink_store::LinkRecord;
use futures::StreamExt;
use tonic::transport::Channel;

use crate::connections::{Channels, Connection};
use crate::node::Node;

/// How long a peer gets to answer, besides any wait that it was asked for.
const PATIENCE: Duration = Duration::from_secs(12);
/// How much longer it gets for a request of a megabyte.
pub(crate) const SLOW_LINE: Duration = Duration::from_mins(1);

/// A link, ready to be called for one caller.
#[derive(Clone)]
pub(crate) struct Remote {
    pub(crate) forward: Forward,
    pub(crate) channels: Channels,
}

impl Remote {
    pub(crate) fn new(node: &Node, forward: Forward) -> Result<Self> {
        let link = &forward.link;
        let channels =
            node.connections.with(&link.peer.environment_id, |own| Connection::channels(own));
        let channels = channels.ok_or_else(|| unreachable(link, "it is being set up"))?;
        Ok(Self { forward, channels })
    }

    pub(crate) fn link(&self) -> &LinkRecord {
        &self.forward.link
    }

    pub(crate) fn peer(&self) -> &EnvironmentId {
        &self.link().peer.environment_id
    }

    pub(crate) async fn call<C: Call>(&self, request: C) -> Result<C::Reply> {
        self.call_slow(request, Duration::ZERO).await
    }

    /// For a request that the peer may need `wait` for.
    pub(crate) async fn call_slow<C: Call>(&self, request: C, wait: Duration) -> Result<C::Reply> {
        self.send(&self.channels.control, request, wait).await
    }

    /// For a request that carries a piece of a file.
    pub(crate) async fn call_in_bulk<C: Call>(&self, request: C) -> Result<C::Reply> {
        self.send(&self.channels.bulk, request, SLOW_LINE).await
    }

    pub(crate) async fn stream<T: 'static, C: Call<Reply = Replies<T>>>(
        &self,
        request: C,
    ) -> Result<Replies<T, Error>> {
        Ok(self.naming_the_link(self.send(&self.channels.bulk, request, Duration::ZERO).await?))
    }

    pub(crate) async fn duplex<I, T: 'static, C: Call<Reply = Duplex<I, T>>>(
        &self,
        request: C,
    ) -> Result<Duplex<I, T, Error>> {
        let Duplex { commands, replies } =
            self.send(&self.channels.bulk, request, Duration::ZERO).await?;
        Ok(Duplex { commands, replies: self.naming_the_link(replies) })
    }

    fn naming_the_link<T: 'static>(&self, replies: Replies<T>) -> Replies<T, Error> {
        let remote = self.clone();
        replies.map(move |reply| reply.map_err(|failure| remote.error(failure))).boxed()
    }

    async fn send<C: Call>(
        &self,
        channel: &Channel,
        request: C,
        wait: Duration,
    ) -> Result<C::Reply> {
        let headers = Headers::peer(&self.link().token, self.forward.claims.clone());
        match tokio::time::timeout(PATIENCE + wait, request.send(channel.clone(), headers)).await {
            Ok(reply) => reply.map_err(|failure| self.error(failure)),
            Err(_) => Err(unreachable(self.link(), "it did not answer in time")),
        }
    }

    pub(crate) fn incompatible(&self) -> Error {
        self.link().reference().fault(&LinkFault::Incompatible)
    }

    /// The one place where a failed call to a peer becomes an error that names the link.
    pub(crate) fn error(&self, failure: Failure) -> Error {
        let link = self.link().reference();
        match failure {
            Failure::Transport(status) => link.fault(&envlink_mesh::fault_of(&*status)),
            Failure::Unreadable | Failure::TooLarge => self.incompatible(),
            Failure::Refused(error) if error.code == Code::LinkExpired => {
                link.fault(&LinkFault::Expired)
            }
            Failure::Refused(error) if error.code.class() == Class::Unlinked => {
                link.fault(&LinkFault::Revoked)
            }
            Failure::Refused(error) if self.forward.starts => {
                link.refused_start(&self.link().terms, error)
            }
            Failure::Refused(error) => link.relayed(error),
        }
    }
}

pub(crate) fn unreachable(link: &LinkRecord, cause: &str) -> Error {
    link.reference().fault(&LinkFault::Unreachable { cause: cause.into() })
}
