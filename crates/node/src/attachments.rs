//! Files that go with a task or a message.
//!
//! `collect` copies a caller's files into this machine's staging folder. For a link, `transfer` copies
//! them on into the staging folder over there. Either way, `hand_to` then gives them to their thread.

mod collect;
pub(crate) mod transfer;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use collect::{Collected, Sources};
use envlink_lifecycle::{Attachment, Position};
use envlink_mesh::crypto::{measure, random};
use envlink_platform::private;
use envlink_policy::{AttachmentId, Code, EnvironmentId, Error, Result, ThreadId, limits};
use tempfile::TempPath;

use crate::node::Node;
use crate::step::{Effect, Step};

/// A staged file whose order never came, or was never written, goes after this long.
const STALE: Duration = limits::UNSENT_LIFE.saturating_mul(2);

/// Where the files that came from `machine` wait for their order. It is among the node's secrets, so
/// no agent sees them there.
fn staging(node: &Node, machine: &EnvironmentId) -> PathBuf {
    node.home.state().join("staging").join(machine.as_str())
}

pub(crate) fn staged(node: &Node, machine: &EnvironmentId, attachment: &Attachment) -> PathBuf {
    staging(node, machine).join(attachment.id.as_str())
}

/// Stages a file of this machine's own, which `fill` writes. It is removed when its path is dropped.
pub(crate) fn stage(
    node: &Node,
    name: String,
    fill: impl FnOnce(&mut fs::File) -> Result<()>,
) -> Result<(Attachment, TempPath)> {
    let (folder, id) = (staging(node, &node.host.environment_id), AttachmentId::from(random()?));
    make_room(&folder, usize::MAX, u64::MAX).map_err(disk_failure)?;
    let path = TempPath::try_from_path(folder.join(id.as_str())).map_err(disk_failure)?;
    let mut file = private::file(&path).map_err(disk_failure)?;
    fill(&mut file)?;
    file.sync_all().and_then(|()| private::sync_folder_of(&path)).map_err(disk_failure)?;
    let (size, sha256) = fs::File::open(&path).and_then(measure).map_err(disk_failure)?;
    Ok((Attachment { id, name, size, sha256 }, path))
}

/// A file with no name, on the home's disk: the system's temporary folder may be in memory.
pub(crate) fn temporary_file(node: &Node) -> Result<fs::File> {
    tempfile::tempfile_in(node.home.state()).map_err(disk_failure)
}

/// Puts the files of the message at `position` where the thread may read them, and returns their paths.
pub(crate) fn hand_to(
    step: &mut Step<'_>,
    from: &EnvironmentId,
    attachments: &[Attachment],
    thread: &ThreadId,
    position: Position,
) -> Result<Vec<PathBuf>> {
    let (folder, mut paths) = (step.node.home.attachments(thread.as_str()), Vec::new());
    for (index, attachment) in attachments.iter().enumerate() {
        let source = staged(step.node, from, attachment);
        if !source.metadata().is_ok_and(|file| file.len() == attachment.size) {
            return Err(Error::invalid("an attachment has not arrived whole").help("send it again"));
        }
        let path = folder.join(attachment.file_name(position, index));
        // This refuses one order. As a failure of the node it would hold up every order behind it.
        let refusal = |cause| Error {
            code: Code::ThreadNotSendable,
            retryable: false,
            ..disk_failure(cause)
        };
        private::folder(&folder).and_then(|()| private::link(&source, &path)).map_err(refusal)?;
        paths.push(path);
    }
    Ok(paths)
}

/// Removes staged files, once the step is committed.
pub(crate) fn discard(step: &mut Step<'_>, from: &EnvironmentId, attachments: &[Attachment]) {
    for attachment in attachments {
        step.after_commit(Effect::Remove(staged(step.node, from, attachment)));
    }
}

/// Makes a staging folder, and clears out what is stale and all but the newest `count` files, or as many
/// of them as fit in `bytes`.
fn make_room(folder: &Path, count: usize, bytes: u64) -> io::Result<()> {
    private::folder(folder)?;
    let facts = |entry: fs::DirEntry| {
        let file = entry.metadata().ok()?;
        Some((file.modified().ok()?.elapsed().unwrap_or_default(), file.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(facts).collect();
    files.sort();
    let mut total = 0;
    for (rank, (age, size, path)) in files.into_iter().enumerate() {
        total += size;
        if rank >= count || total > bytes || age > STALE {
            // Another call may have removed it first.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

/// Disk work, off the runtime's threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| disk_failure(cause.into()))?
}

pub(crate) fn disk_failure(cause: io::Error) -> Error {
    Error::new(Code::OrchestrationError, format!("a file could not be stored: {}", cause.kind()))
        .help("check the disk of the node's home")
}
