//! What a connection proves and a call says about who is asking.

use std::sync::Arc;

use envlink_api::Headers;
use envlink_engine::auth::{Credentials, Process};
use envlink_mesh::PeerKey;
use envlink_policy::Result;

use super::callers::Caller;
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
    let caller = connection.get::<Arc<Caller>>();
    let (process, mut says) =
        (caller.map_or(Process::Untraceable, |own| own.process.clone()), headers.caller()?);
    if let Some(folder) = says.folder {
        // It may be on a disk that never answers, which then holds up this call alone.
        says.folder = Some(
            blocking(move || Ok(envlink_platform::real_path(&folder).unwrap_or(folder))).await?,
        );
    }
    Ok(Credentials::Local { process, says })
}

pub(super) fn trace(node: &Node, pid: Option<u32>) -> Process {
    // A process that the system does not name is outside this node's view, so not below it.
    let Some(pid) = pid else { return Process::Outside };
    // A walk fails if an ancestor exits just then, and the next finds the new parent.
    let Some(ancestry) = (0..3).find_map(|_| envlink_platform::process::ancestry(pid)) else {
        return Process::Untraceable;
    };
    match node.processes.thread_among(&ancestry) {
        Some(thread) => Process::Below(thread),
        None if ancestry.contains(&std::process::id()) => Process::Untraceable,
        None => Process::Outside,
    }
}
