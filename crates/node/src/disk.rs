//! Work on disks, outside the store.

use std::time::Duration;
use std::{fs, io};

use envlink_policy::{Code, Error, Result};

use crate::node::Node;

/// Disk work, off the thread that serves the sockets.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| disk_failure(cause.into()))?
}

/// Keeps a thread for [`blocking`] in each runtime, since the system may have none to give when one is
/// needed. A runtime lets a thread go after ten idle seconds.
pub(crate) async fn keep_threads(node: Node) {
    loop {
        for runtime in [&node.runtime, &node.workers.pool] {
            drop(runtime.spawn_blocking(|| ()));
        }
        tokio::time::sleep(Duration::from_secs(6)).await;
    }
}

/// A file with no name, on the home's disk: the system's temporary folder may be in memory.
pub(crate) fn temporary_file(node: &Node) -> Result<fs::File> {
    tempfile::tempfile_in(node.home.state()).map_err(disk_failure)
}

pub(crate) fn disk_failure(cause: io::Error) -> Error {
    Error::new(Code::OrchestrationError, format!("a file could not be stored: {}", cause.kind()))
        .help("check the disk of the node's home")
}
