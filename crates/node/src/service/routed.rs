//! The requests that can be for any machine. Each is answered here or passed over a link, where the
//! same function answers it.

use std::time::Duration;

use async_stream::try_stream;
use envlink_api::*;
use envlink_mesh::crypto::fingerprint;
use envlink_policy::{Result, limits};
use futures::Stream;

use crate::credentials::{Asker, Credentials};
use crate::links::Remote;
use crate::lookup::{self, Route};
use crate::node::Node;
use crate::output::pacing;
use crate::owner;
use crate::step::Step;
use crate::threads::{configure, offer, read};

/// A request after its step on this machine.
enum Routed<C: Call> {
    Answered(C::Reply),
    Forward(Box<Remote>, C),
}

impl<C: Call> Routed<C> {
    async fn reply(self) -> Result<C::Reply> {
        match self {
            Self::Answered(reply) => Ok(reply),
            Self::Forward(remote, request) => remote.call(request, Duration::ZERO).await,
        }
    }
}

type Answer<C> = fn(&Step<'_>, &Asker, C) -> Result<<C as Call>::Reply>;

async fn query<C: Call>(
    node: &Node,
    who: &Credentials,
    environment: Option<String>,
    request: C,
    answer: Answer<C>,
) -> Result<C::Reply> {
    route(node, who, environment, request, answer).await?.reply().await
}

/// Routes a read by the environment that it names.
async fn route<C: Call>(
    node: &Node,
    who: &Credentials,
    environment: Option<String>,
    request: C,
    answer: Answer<C>,
) -> Result<Routed<C>> {
    node.act(who, move |step, asker| {
        Ok(match lookup::route(step, &asker.actor, environment.as_deref())? {
            Route::Here => Routed::Answered(answer(step, asker, request)?),
            Route::Link(link) => {
                Routed::Forward(Remote::to_read(step, &asker.actor, *link)?.into(), request)
            }
        })
    })
    .await
}

/// Finds a thread's machine, and its id as far as this machine knows it.
pub(super) async fn locate(
    node: &Node,
    who: &Credentials,
    environment: Option<String>,
    typed: String,
) -> Result<(Option<Remote>, String)> {
    node.act(who, move |step, asker| {
        let target = lookup::target(step, &asker.actor, environment.as_deref(), &typed)?;
        let thread = target.thread()?;
        match target.route(step)? {
            Route::Here => Ok((None, thread)),
            Route::Link(link) => Ok((Some(Remote::to_read(step, &asker.actor, *link)?), thread)),
        }
    })
    .await
}

pub(super) async fn get_environment(
    node: &Node,
    who: &Credentials,
    mut request: GetEnvironment,
) -> Result<Environment> {
    query(node, who, request.environment.take(), request, |step, _, _| Ok(offer::environment(step)))
        .await
}

pub(super) async fn get_capabilities(
    node: &Node,
    who: &Credentials,
    mut request: GetCapabilities,
) -> Result<Capabilities> {
    let environment = request.environment.take();
    let capabilities =
        query(node, who, environment, request, |step, asker, _| offer::capabilities(step, asker))
            .await?;
    // The far machine hears of a caller's ceilings, and not that it may start nothing at all.
    let may_start = node.ask(who, |_, asker| Ok(!asker.actor.is_read_only())).await?;
    Ok(Capabilities {
        runtime_mode: capabilities.runtime_mode.filter(|_| may_start),
        ..capabilities
    })
}

pub(super) async fn list_projects(
    node: &Node,
    who: &Credentials,
    mut request: ListProjects,
) -> Result<Projects> {
    query(node, who, request.environment.take(), request, |step, asker, _| {
        owner::projects::list(step, &asker.actor)
    })
    .await
}

pub(super) async fn list_threads(
    node: &Node,
    who: &Credentials,
    mut request: ListThreads,
) -> Result<Threads> {
    match route(node, who, request.environment.take(), request, read::list).await? {
        Routed::Answered(threads) => Ok(threads),
        Routed::Forward(remote, request) => {
            let Threads { threads, next_cursor } = remote.call(request, Duration::ZERO).await?;
            let threads = threads.into_iter().map(|thread| remote.thread(thread)).collect();
            Ok(Threads { threads, next_cursor })
        }
    }
}

pub(crate) async fn read_thread(
    node: &Node,
    who: &Credentials,
    request: ReadThread,
) -> Result<Transcript> {
    let (remote, thread) = locate(node, who, request.environment, request.thread).await?;
    let request = ReadThread { environment: None, thread, ..request };
    match remote {
        None => node.ask(who, move |step, asker| read::page(step, &asker.actor, &request)).await,
        Some(remote) => Ok(remote.transcript(remote.call(request, Duration::ZERO).await?)),
    }
}

pub(crate) fn follow_thread(
    node: Node,
    who: Credentials,
    request: FollowThread,
) -> impl Stream<Item = Result<Transcript>> {
    try_stream! {
        let (remote, thread) = locate(&node, &who, request.environment, request.thread).await?;
        let mut request = FollowThread { environment: None, thread, ..request };
        if let Some(task) = request.task_id.clone().filter(|_| request.paced) {
            let thread = request.thread.clone();
            request.paced = node.ask(&who, move |step, asker| {
                pacing::is_own_task(step, &asker.actor, &task, &thread)
            }).await?;
        }
        match remote {
            None => for await transcript in read::follow(node, who, request) {
                yield transcript?;
            },
            Some(remote) => for await transcript in remote.stream(request).await? {
                yield remote.transcript(transcript?);
            },
        }
    }
}

pub(crate) async fn wait_thread(
    node: &Node,
    who: &Credentials,
    request: WaitThread,
) -> Result<Waited> {
    let (remote, thread) = locate(node, who, request.environment, request.thread).await?;
    let timeout = request.timeout.min(limits::LONGEST_TOOL_WAIT);
    let Some(remote) = remote else { return read::wait(node, who, thread, timeout).await };
    let waited = remote.call(WaitThread { environment: None, thread, timeout }, timeout).await?;
    Ok(Waited {
        pending_approval: waited.pending_approval.map(|approval| remote.approval(approval)),
        ..waited
    })
}

pub(super) async fn configure_thread(
    node: &Node,
    who: &Credentials,
    request: ConfigureThread,
) -> Result<Thread> {
    let routed = node.act(who, move |step, Asker { actor, .. }| {
        let target = lookup::target(step, actor, request.environment.as_deref(), &request.thread)?;
        let request = ConfigureThread { environment: None, thread: target.thread()?, ..request };
        let Route::Link(link) = target.route(step)? else { return Ok((None, request)) };
        let task_id =
            target.task.filter(|task| task.is_held_by(&actor.caller())).map(|task| task.id);
        // To the far machine this link is one caller, so each of ours gets keys of its own.
        let key =
            request.key.as_ref().map(|key| fingerprint(format!("{:?} {key}", actor.caller())));
        Ok((
            Some(Remote::to_write(step, actor, *link, None)?),
            ConfigureThread { task_id, key, ..request },
        ))
    });
    match routed.await? {
        (None, request) => configure::configure(node, who, request).await,
        (Some(remote), request) => {
            Ok(remote.thread(remote.call(request, limits::TOOL_WAIT).await?))
        }
    }
}
