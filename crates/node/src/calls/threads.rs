//! Reading, following and configuring threads, on this machine or over a link.

use async_stream::try_stream;
use envlink_api::*;
use envlink_engine::auth::Credentials;
use envlink_engine::notifications::Shown;
use envlink_engine::queries::threads;
use envlink_engine::{Topic, output, received, requests};
use envlink_lifecycle::Status;
use envlink_policy::{Result, ThreadId, limits};
use envlink_proto::v1;
use futures::Stream;
use tokio::time::{Instant, timeout_at};

use super::routing::{answer, locate, locate_unaudited, remote};
use super::submit::key;
use super::waiting::without_slot;
use crate::node::Node;
use crate::output::retention;
use crate::remote::Remote;
use crate::signals::Subscription;

pub(crate) async fn list(
    node: &Node,
    who: &Credentials,
    mut request: ListThreads,
) -> Result<Threads> {
    let remote = remote(node, who, request.environment.take()).await?;
    answer(node, who, remote, request, threads::list, received::threads).await
}

pub(crate) async fn read(
    node: &Node,
    who: &Credentials,
    mut request: ReadThread,
) -> Result<Transcript> {
    let remote = locate(node, who, request.environment.take(), &mut request.thread).await?;
    answer(node, who, remote, request, threads::page, received::transcript).await
}

/// A refusal is not audited, since a page that was left open asks again by itself.
pub(crate) async fn read_end(
    node: &Node,
    who: &Credentials,
    mut request: ReadThreadEnd,
) -> Result<Transcript> {
    match locate_unaudited(node, who, request.environment.take(), &mut request.thread).await?? {
        Some(remote) => Ok(received::transcript(remote.link(), remote.call(request).await?)),
        None => {
            node.read_as(who, move |txn, caller| {
                caller.unaudited(txn, threads::end(txn, caller, &request))
            })
            .await?
        }
    }
}

/// A thread, without any of its transcript.
pub(super) async fn get(
    node: &Node,
    who: &Credentials,
    environment: Option<String>,
    thread: String,
) -> Result<Thread> {
    let request = ReadThread { environment, thread, after_position: u64::MAX, limit: None };
    Ok(read(node, who, request).await?.thread)
}

pub(crate) async fn wait(
    node: &Node,
    who: &Credentials,
    mut request: WaitThread,
) -> Result<Waited> {
    request.timeout = request.timeout.min(limits::LONGEST_TOOL_WAIT);
    let deadline = Some(Instant::now() + request.timeout);
    without_slot(node, who, deadline, until_over(node, who, request)).await
}

async fn until_over(node: &Node, who: &Credentials, mut request: WaitThread) -> Result<Waited> {
    let timeout = request.timeout;
    if let Some(remote) = locate(node, who, request.environment.take(), &mut request.thread).await?
    {
        let waited = remote.call_slow(request, timeout).await?;
        return Ok(received::waited(remote.link(), waited));
    }
    let (deadline, changes) = (Instant::now() + timeout, subscribe(node, request.thread.parse()?));
    loop {
        let id = request.thread.clone();
        let Thread { status, pending_approval, pending_question, .. } =
            node.read_as(who, move |txn, caller| threads::get(txn, caller, &id)).await?;
        let is_over = status.is_final() || status == Status::Waiting;
        if is_over || timeout_at(deadline, changes.changed()).await.is_err() {
            return Ok(Waited { status, timed_out: !is_over, pending_approval, pending_question });
        }
    }
}

pub(crate) fn follow(
    node: Node,
    who: Credentials,
    mut request: FollowThread,
) -> impl Stream<Item = Result<Transcript>> {
    try_stream! {
        let remote = locate(&node, &who, request.environment.take(), &mut request.thread).await?;
        if let Some(task) = request.task_id.clone().filter(|_| request.paced) {
            let thread = request.thread.clone();
            request.paced = node.read_as(&who, move |txn, caller| {
                threads::is_own_task(txn, caller, &task, &thread)
            }).await?;
        }
        match remote {
            None => for await transcript in follow_here(&node, &who, request) {
                yield transcript?;
            },
            Some(remote) => for await transcript in remote.stream(request).await? {
                yield received::transcript(remote.link(), transcript?);
            },
        }
    }
}

/// A slow reader costs nothing but its place in the transcript, unless it is `paced`.
fn follow_here(
    node: &Node,
    who: &Credentials,
    mut request: FollowThread,
) -> impl Stream<Item = Result<Transcript>> {
    try_stream! {
        let id: ThreadId = request.thread.parse()?;
        let (changes, mut told) = (subscribe(node, id.clone()), None);
        let paced_task = request.task_id.clone().filter(|_| request.paced);
        let shown = who.key().cloned().zip(request.task_id.clone()).filter(|_| request.attended);
        let _showing = shown.map(|(peer, task)| node.terminals.show(Shown::PeersTask(peer, task)));
        let pacer = paced_task.map(|task| node.pacers.add(id, task, request.after_position));
        loop {
            let (next, paces) = (request.clone(), pacer.is_some());
            let (transcript, has_end, delivered) = node.read_as(who, move |txn, caller| {
                let (transcript, has_end) = threads::next(txn, caller, &next)?;
                let (thread, sent) = (&transcript.thread.thread_id, transcript.next_position.unwrap_or(next.after_position));
                let delivered = (paces && !transcript.has_more).then(|| output::delivered(txn, thread, sent));
                Ok((transcript, has_end, delivered.transpose()?.unwrap_or_default()))
            }).await?;
            request.after_position = transcript.next_position.unwrap_or(request.after_position);
            pacer.iter().for_each(|pacer| pacer.advance(request.after_position));
            retention::release(node, delivered);
            let (status, has_more) = (transcript.thread.status, transcript.has_more);
            if told.replace(status) != Some(status) || !transcript.items.is_empty() {
                yield transcript;
            }
            match has_more {
                true => {}
                false if status.is_final() || has_end => break,
                false => changes.changed().await,
            }
        }
    }
}

/// A reader also wakes when grants change, so that its stream ends with its access.
fn subscribe(node: &Node, thread: ThreadId) -> Subscription {
    node.signals.subscribe([Topic::Thread(thread), Topic::Grants])
}

pub(crate) async fn configure(
    node: &Node,
    who: &Credentials,
    request: ConfigureThread,
) -> Result<Thread> {
    let typed = request.clone();
    let routed =
        node.read_as(who, move |txn, caller| requests::route_configure(txn, caller, &typed));
    let (forward, request) = routed.await?;
    if let Some(forward) = forward {
        let remote = Remote::new(node, forward)?;
        let has_effort = request.effort.is_some();
        let thread = received::thread(remote.link(), remote.call(request).await?);
        // An older node overlooks it.
        return if has_effort && thread.effort.is_none() {
            Err(remote.incompatible())
        } else {
            Ok(thread)
        };
    }
    let key = key::<v1::ConfigureThreadRequest>("configure", request.key.as_ref(), &request)?;
    node.write_as(who, move |txn, caller| requests::configure(txn, caller, &key, &request)).await
}
