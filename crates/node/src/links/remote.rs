//! Calling a peer, and putting whatever comes back into this machine's words.

use std::time::Duration;

use envlink_api::status::Failure;
use envlink_api::{Call, Headers, Replies, Thread, Threads, Transcript};
use envlink_lifecycle::Approval;
use envlink_policy::{
    Actor, Asked, Claims, Class, Code, EnvironmentId, Error, ForwardPermit, LinkFault, Result,
    forward, forward_read,
};
use envlink_store::{Contact, LinkRecord};
use futures::StreamExt;
use tonic::transport::Channel;

use super::received;
use crate::step::Step;

/// How long a peer gets to answer, besides any wait that it was asked for.
const PATIENCE: Duration = Duration::from_secs(12);
/// How much longer it gets for a request of a megabyte.
pub(super) const SLOW_LINE: Duration = Duration::from_mins(1);

/// A link, ready to be called for one caller.
#[derive(Clone)]
pub(crate) struct Remote {
    pub(super) link: LinkRecord,
    pub(super) channels: Channels,
    pub(super) claims: Claims,
    /// The call would start a thread.
    pub(super) starts: bool,
}

/// Two connections, so that no amount of output or files can delay a state, an approval or a stop.
#[derive(Clone)]
pub(super) struct Channels {
    pub(super) facts: Channel,
    pub(super) bulk: Channel,
}

impl Remote {
    pub(crate) fn to_read(step: &Step<'_>, actor: &Actor, link: LinkRecord) -> Result<Self> {
        let permit = forward_read(actor, &link.reference())?;
        Self::new(step, permit, link, false)
    }

    pub(crate) fn to_write(
        step: &Step<'_>,
        actor: &Actor,
        link: LinkRecord,
        starts: Option<Asked>,
    ) -> Result<Self> {
        let permit = permit_write(step, actor, &link, starts)?;
        Self::new(step, permit, link, starts.is_some())
    }

    pub(crate) fn for_own_task(step: &Step<'_>, link: LinkRecord) -> Result<Self> {
        Self::with_permit(step, ForwardPermit::for_own_task(), link)
    }

    pub(crate) fn with_permit(
        step: &Step<'_>,
        permit: ForwardPermit,
        link: LinkRecord,
    ) -> Result<Self> {
        Self::new(step, permit, link, false)
    }

    /// The same link, for the calls that go ahead of an order to start a thread.
    pub(super) fn starting(&self, claims: Claims) -> Self {
        Self { claims, starts: true, ..self.clone() }
    }

    fn new(step: &Step<'_>, permit: ForwardPermit, link: LinkRecord, starts: bool) -> Result<Self> {
        check_not_ended(&link)?;
        let channels = step.node.sessions.channels(&link.peer.environment_id).ok_or_else(|| {
            link.reference().fault(&LinkFault::Unreachable { cause: "it is being set up".into() })
        })?;
        Ok(Self { link, channels, claims: permit.into_claims(), starts })
    }

    /// `wait` is how long the request asks the peer to take.
    pub(crate) async fn call<C: Call>(&self, request: C, wait: Duration) -> Result<C::Reply> {
        self.send(&self.channels.facts, request, wait).await
    }

    /// A call that carries a piece of a file.
    pub(crate) async fn call_in_bulk<C: Call>(&self, request: C) -> Result<C::Reply> {
        self.send(&self.channels.bulk, request, SLOW_LINE).await
    }

    /// Opens a stream of output.
    pub(crate) async fn stream<T: 'static, C: Call<Reply = Replies<T>>>(
        &self,
        request: C,
    ) -> Result<Replies<T, Error>> {
        let (replies, remote) =
            (self.send(&self.channels.bulk, request, Duration::ZERO).await?, self.clone());
        Ok(replies.map(move |reply| reply.map_err(|failure| remote.error(failure))).boxed())
    }

    async fn send<C: Call>(
        &self,
        channel: &Channel,
        request: C,
        wait: Duration,
    ) -> Result<C::Reply> {
        let headers = Headers::peer(&self.link.token, self.claims.clone());
        match tokio::time::timeout(PATIENCE + wait, request.send(channel.clone(), headers)).await {
            Ok(reply) => reply.map_err(|failure| self.error(failure)),
            Err(_) => Err(self.unreachable("it did not answer in time")),
        }
    }

    pub(crate) fn peer(&self) -> &EnvironmentId {
        &self.link.peer.environment_id
    }

    pub(crate) fn incompatible(&self) -> Error {
        self.link.reference().fault(&LinkFault::Incompatible)
    }

    pub(super) fn unreachable(&self, cause: &str) -> Error {
        self.link.reference().fault(&LinkFault::Unreachable { cause: cause.into() })
    }

    /// The one place where a failed call to a peer becomes an error that names the link.
    pub(super) fn error(&self, failure: Failure) -> Error {
        let link = self.link.reference();
        match failure {
            Failure::Transport(status) => link.fault(&envlink_mesh::fault_of(&*status)),
            Failure::Unreadable | Failure::TooLarge => link.fault(&LinkFault::Incompatible),
            Failure::Refused(error) if error.code == Code::LinkExpired => {
                link.fault(&LinkFault::Expired)
            }
            Failure::Refused(error) if error.code.class() == Class::Unlinked => {
                link.fault(&LinkFault::Revoked)
            }
            Failure::Refused(error) if self.starts => link.refused_start(&self.link.terms, error),
            Failure::Refused(error) => link.relayed(error),
        }
    }

    pub(crate) fn transcript(&self, transcript: Transcript) -> Transcript {
        Transcript { thread: self.thread(transcript.thread), ..transcript }
    }

    pub(crate) fn threads(&self, list: Threads) -> Threads {
        Threads { threads: list.threads.into_iter().map(|one| self.thread(one)).collect(), ..list }
    }

    pub(crate) fn thread(&self, thread: Thread) -> Thread {
        received::thread(&self.link, thread)
    }

    pub(crate) fn approval(&self, approval: Approval) -> Approval {
        received::approval(&self.link, approval)
    }
}

/// Holds a request that writes against what the far machine last said that it allows.
pub(crate) fn permit_write(
    step: &Step<'_>,
    actor: &Actor,
    link: &LinkRecord,
    starts: Option<Asked>,
) -> Result<ForwardPermit> {
    check_not_ended(link)?;
    let verdict = forward(actor, &link.reference(), &link.terms, starts);
    match super::trouble(link, step.now) {
        Some(expired) if expired.code == Code::LinkExpired => Err(expired),
        Some(_) => verdict.map_err(|error| {
            let message = format!(
                "{} (the link is down, so this rests on what was last known)",
                error.message
            );
            Error { message, ..error }
        }),
        None => verdict,
    }
}

fn check_not_ended(link: &LinkRecord) -> Result<()> {
    match &link.contact {
        Contact::Ended(error) => Err(error.clone()),
        _ => Ok(()),
    }
}
