//! What a connection proves and a call says about who is asking.

use std::sync::Arc;

use envlink_api::Headers;
use envlink_engine::auth::{Credentials, Process};
use envlink_mesh::PeerKey;
use envlink_policy::Result;
use envlink_providers::Processes;
use futures::FutureExt;
use futures::future::OptionFuture;

use super::callers::{Caller, Trace};
use crate::files::blocking;
use crate::node::Node;

pub(super) async fn of_call(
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
    if let Some(folder) = says.folder {
        // It may be on a disk that never answers, which then holds up this call alone.
        says.folder = Some(
            blocking(move || Ok(envlink_platform::real_path(&folder).unwrap_or(folder))).await?,
        );
    }
    let process = OptionFuture::from(trace).await.unwrap_or(Process::Untraceable);
    Ok(Credentials::Local { process, says })
}

/// Begins at once, on another thread: a process that is starting a program on a hung mount holds up
/// whoever reads its entry in `/proc`, and a supervisor that is starting holds up the lookup.
pub(super) fn trace(node: &Node, pid: Option<u32>) -> Trace {
    let processes = node.processes.clone();
    let found = tokio::task::spawn_blocking(move || identify(&processes, pid));
    found.map(|found| found.unwrap_or(Process::Untraceable)).boxed().shared()
}

fn identify(processes: &Processes, pid: Option<u32>) -> Process {
    // A process that the system does not name is outside this node's view, so not below it.
    let Some(pid) = pid else { return Process::Outside };
    // A walk fails if an ancestor exits just then, and the next finds the new parent.
    let Some(ancestry) = (0..3).find_map(|_| envlink_platform::process::ancestry(pid)) else {
        return Process::Untraceable;
    };
    match processes.thread_among(&ancestry) {
        Some(thread) => Process::Below(thread),
        None if ancestry.contains(&std::process::id()) => Process::Untraceable,
        None => Process::Outside,
    }
}
