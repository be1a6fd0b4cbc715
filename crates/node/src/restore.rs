//! Telling the node's home from a copy of it.
//!
//! At every start and shutdown, and every few minutes of work, the node makes a new, empty *marker* file,
//! and the store records what only the file system knows of it. A copy of that file is another file. A
//! snapshot of the whole disk passes for the original, and is left to the peers to notice.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use envlink_crypto::random;
use envlink_engine::recovery::{self, Markers};
use envlink_engine::{self as engine, Txn};
use envlink_platform::{Home, private};
use envlink_policy::{Result, ThreadId};
use jiff::Timestamp;

use crate::files::{blocking, disk_failure, entries};
use crate::node::Node;

const RENEWAL: Duration = Duration::from_mins(5);

/// Whether a node has run in this home, so that a store with nothing in it is a damaged one.
pub(crate) fn has_been_used(home: &Home) -> bool {
    entries(&folder(home)).next().is_some()
}

/// Makes a new marker, has `record` store it, and removes the earlier ones.
pub(crate) async fn renew<T: Send + 'static>(
    node: &Node,
    record: impl FnOnce(&mut Txn<'_>, &Markers) -> engine::Result<T> + Send + 'static,
) -> Result<T> {
    let (folder, name) = (folder(&node.home), ThreadId::from(random()?));
    let made = blocking(move || {
        let earlier = Vec::from_iter(entries(&folder));
        let found = earlier.iter().filter_map(|path| identify(path).ok()).collect();
        Ok((
            Markers { found, new: make(&folder.join(name.as_str())).map_err(disk_failure)? },
            earlier,
        ))
    });
    let (markers, earlier) = made.await?;
    let recorded = node.write(move |txn| record(txn, &markers)).await?;
    // One that stays goes with the next renewal.
    blocking(move || Ok(earlier.iter().all(|path| std::fs::remove_file(path).is_ok()))).await?;
    Ok(recorded)
}

/// Keeps the marker new while the store changes, so that a copy of a running node is known too.
pub(crate) async fn keep_fresh(node: Node) {
    let mut marked = Ok(0);
    loop {
        tokio::time::sleep(RENEWAL).await;
        if node.write(|txn| Ok(recovery::change_count(txn))).await != marked {
            marked = renew(&node, recovery::set_marker).await;
        }
    }
}

/// At shutdown. What fails here only makes the next start slower, or less sure.
pub(crate) async fn leave(node: &Node) {
    // On the store's own thread, so that it meets no link's last transaction.
    let path = node.home.store();
    let noted =
        node.database.write(|_| Ok(()), move |()| envlink_store::mark_clean_shutdown(&path));
    if renew(node, recovery::set_marker).await.is_ok()
        && let Ok(Err(cause)) = noted.await
    {
        tracing::warn!(%cause, "the clean shutdown could not be recorded");
    }
}

/// The name is part of the stored format.
fn folder(home: &Home) -> PathBuf {
    home.state().join("witness")
}

fn make(path: &Path) -> io::Result<String> {
    path.parent().into_iter().try_for_each(private::folder)?;
    private::file(path)?.sync_all()?;
    private::sync_folder_of(path)?;
    identify(path)
}

/// Neither would do alone: an inode's number is used again, and some copies keep the time of birth.
fn identify(path: &Path) -> io::Result<String> {
    let file = path.metadata()?;
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&file);
    #[cfg(not(unix))]
    let inode = 0;
    let born = file.created().ok().and_then(|time| Timestamp::try_from(time).ok());
    let name = path.file_name().unwrap_or_default().display();
    Ok(format!("{name} {inode} {}", born.unwrap_or_default()))
}
