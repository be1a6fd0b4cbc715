//! Reads that can be for any machine. Each is answered here, or passed over a link to the same code.

use std::time::Duration;

use envlink_api::Call;
use envlink_engine::auth::{Authenticated, Credentials};
use envlink_engine::{self as engine, Topic, Txn, lookup};
use envlink_policy::{Result, limits};
use envlink_store::LinkRecord;

use crate::node::Node;
use crate::remote::Remote;

/// The link to `environment`, unless that is this machine.
pub(crate) async fn remote(
    node: &Node,
    who: &Credentials,
    environment: Option<String>,
) -> Result<Option<Remote>> {
    let Some(environment) = environment else { return Ok(None) };
    let forward = node
        .read_as(who, move |txn, caller| lookup::forward_to_read(txn, caller, Some(&environment)));
    forward.await?.map(|forward| Remote::new(node, forward)).transpose()
}

/// The link to a thread's machine, unless that is this one. `thread` becomes its id, as far as this
/// machine knows it.
pub(super) async fn locate(
    node: &Node,
    who: &Credentials,
    environment: Option<String>,
    thread: &mut String,
) -> Result<Option<Remote>> {
    match locate_unaudited(node, who, environment, thread).await? {
        Ok(remote) => Ok(remote),
        Err(refusal) => Err(node.audited(who, refusal).await),
    }
}

/// The inner error is a refusal.
pub(super) async fn locate_unaudited(
    node: &Node,
    who: &Credentials,
    environment: Option<String>,
    thread: &mut String,
) -> Result<Result<Option<Remote>>> {
    let typed = std::mem::take(thread);
    let found = node.read_as(who, move |txn, caller| {
        caller.unaudited(txn, lookup::locate_thread(txn, caller, environment.as_deref(), &typed))
    });
    let forward;
    (forward, *thread) = match found.await? {
        Ok(found) => found,
        Err(refusal) => return Ok(Err(refusal)),
    };
    forward.map(|forward| Remote::new(node, forward)).transpose().map(Ok)
}

/// Answers with `read`, or calls `remote` and passes its reply through `received`.
pub(super) async fn answer<C: Call + Sync>(
    node: &Node,
    who: &Credentials,
    remote: Option<Remote>,
    request: C,
    read: fn(&Txn<'_>, &Authenticated, &C) -> engine::Result<C::Reply>,
    received: fn(&LinkRecord, C::Reply) -> C::Reply,
) -> Result<C::Reply> {
    match remote {
        None => node.read_as(who, move |txn, caller| read(txn, caller, &request)).await,
        Some(remote) => Ok(received(remote.link(), remote.call(request).await?)),
    }
}

/// After a peer has taken an answer: waits a little until this machine no longer shows the request either.
pub(super) async fn until_closed(
    node: &Node,
    is_open: impl FnOnce(&Txn<'_>) -> engine::Result<bool> + Clone + Send + 'static,
) -> Result<()> {
    let changes = node.signals.subscribe([Topic::Work]);
    let closed = async move {
        while node.read(is_open.clone()).await? {
            changes.changed().await;
        }
        Ok(())
    };
    tokio::time::timeout(limits::LINK_PATIENCE, closed).await.unwrap_or(Ok(()))
}

/// Tries the links that are down, so that a listing tells how they are now and not at their last try.
/// One that takes longer than a second is listed as it was last known.
pub(crate) async fn refresh_links(node: &Node) {
    let peers = node.connections.peers();
    let all = futures::future::join_all(peers.iter().map(|peer| node.connections.reconnect(peer)));
    let _ = tokio::time::timeout(Duration::from_secs(1), all).await;
}
