//! What a connection proves and a call says about who is asking.

use std::sync::Arc;

use envlink_api::Headers;
use envlink_crypto::fingerprint;
use envlink_engine::auth::{Credentials, Process};
use envlink_mesh::PeerKey;
use envlink_policy::{Result, ThreadId};

use futures::FutureExt;
use futures::future::OptionFuture;

use super::callers::{Caller, Trace};
use crate::files::blocking;
use crate::node::Node;

pub(super) async fn of_call(
    node: &Node,
    headers: Headers,
    connection: tonic::Extensions,
) -> Result<Credentials> {
    if let Some(PeerKey(key)) = connection.get() {
        return Ok(Credentials::Peer {
            key: key.clone(),
            token: headers.token(),
            claims: headers.claims()?,
        });
    }
    let trace = connection.get::<Arc<Caller>>().map(|caller| caller.process.clone());
    let mut says = headers.caller()?;
    let shows_token = says
        .owner_token
        .take()
        .is_some_and(|shown| fingerprint(shown.expose()) == node.owner_token_hash);
    let process = match OptionFuture::from(trace).await.unwrap_or(Process::Untraceable) {
        Process::Unnamed if shows_token => Process::Outside,
        process => process,
    };
    if let Some(folder) = says.folder {
        // It may be on a disk that never answers, which then holds up this call alone.
        says.folder = Some(
            blocking(move || Ok(envlink_platform::real_path(&folder).unwrap_or(folder))).await?,
        );
    }
    Ok(Credentials::Local { process, says })
}

pub(super) fn of_thread(thread: ThreadId) -> Trace {
    std::future::ready(Process::Below(thread)).boxed().shared()
}

/// Begins at once, on another thread: a process that is starting a program on a hung mount holds up
/// whoever reads its entry in `/proc`, and a supervisor that is starting holds up the lookup.
pub(super) fn trace(node: &Node, pid: Option<u32>) -> Trace {
    let node = node.clone();
    let found = tokio::task::spawn_blocking(move || identify(&node, pid));
    found.map(|found| found.unwrap_or(Process::Untraceable)).boxed().shared()
}

fn identify(node: &Node, pid: Option<u32>) -> Process {
    let Some(pid) = pid else { return Process::Unnamed };
    // A walk fails if an ancestor exits just then, and the next finds the new parent.
    let Some(ancestry) = (0..3).find_map(|_| envlink_platform::process::ancestry(pid)) else {
        return Process::Untraceable;
    };
    // The node's own process serves the console to devices.
    let is_owners =
        pid == std::process::id() || node.notifiers.lock().iter().any(|own| ancestry.contains(own));
    match node.processes.thread_among(&ancestry) {
        Some(thread) => Process::Below(thread),
        None if is_owners => Process::Outside,
        None if ancestry.contains(&std::process::id()) => Process::Untraceable,
        None => Process::Outside,
    }
}
