//! Downloading a child's changes. After an outage or a restart it goes on where it stopped.

use std::fs::File;
use std::path::Path;

use envlink_api::{ChangesPiece, FetchChanges};
use envlink_crypto::measure;
use envlink_platform::files::remove_all;
use envlink_platform::private;
use envlink_policy::{Code, Error, ObjectId, Result, TaskId, limits};
use envlink_worktree::Bundle;
use futures::StreamExt;
use tokio::io::AsyncWriteExt;

use super::changes;
use super::progress::Progress;
use crate::files::{blocking, disk_failure, entries};
use crate::node::Node;
use crate::remote::Remote;

pub(super) struct Downloaded {
    /// The first piece, which describes the changes.
    pub(super) heading: ChangesPiece,
    pub(super) base: ObjectId,
    pub(super) bundle: Bundle,
}

/// `folder` keeps what has arrived, in a file that is named by the hash of the whole. `latest` includes what the
/// task's thread has changed since the task ended.
pub(super) async fn download(
    node: &Node,
    remote: Option<&Remote>,
    id: &TaskId,
    folder: &Path,
    latest: bool,
) -> Result<Downloaded> {
    let own = folder.to_owned();
    let (partial, offset) =
        blocking(move || private::folder(&own).map(|()| partial_in(&own)).map_err(disk_failure))
            .await?
            .unzip();
    let request =
        FetchChanges { task_id: id.clone(), sha256: partial, offset: offset.unwrap_or(0), latest };
    let mut pieces = match remote {
        Some(remote) => remote.stream(request).await?,
        None => changes::pieces(node.clone(), None, request).boxed(),
    };
    let heading =
        pieces.next().await.transpose()?.ok_or_else(|| Error::invalid("no changes were sent"))?;
    let Some((base, sha256)) = heading.base.clone().zip(heading.sha256.clone()) else {
        return Err(remote.map_or_else(Error::incompatible, Remote::incompatible));
    };
    limits::CODE_BYTES.check(heading.size.try_into().unwrap_or(usize::MAX))?;

    let (path, mut done) = (folder.join(sha256.as_str()), heading.offset);
    let (own, start) = (path.clone(), heading.offset);
    let mut file = tokio::fs::File::from_std(
        blocking(move || open_at(&own, start).map_err(disk_failure)).await?,
    );
    let progress = Progress::new(node, Some(id));
    while let Some(ChangesPiece { bytes, .. }) = pieces.next().await.transpose()? {
        done = done.saturating_add(bytes.len() as u64);
        limits::CODE_BYTES.check(done.try_into().unwrap_or(usize::MAX))?;
        file.write_all(&bytes).await.map_err(disk_failure)?;
        file.flush().await.map_err(disk_failure)?;
        progress.set(done, heading.size);
    }
    tracing::info!(bytes = done - start, from = start, "fetched the changes of a task");

    let scratch = node.staging();
    let bundle = blocking(move || {
        let is_whole =
            File::open(&path).and_then(measure).map_err(disk_failure)?.1 == sha256.as_str();
        let bundle = is_whole
            .then(|| Bundle::open(File::open(&path).map_err(disk_failure)?, &scratch))
            .transpose();
        remove_all(&path).map_err(disk_failure).and(bundle)
    });
    match bundle.await? {
        Some(bundle) => Ok(Downloaded { heading, base, bundle }),
        // A power cut can damage the part that was there.
        None if start > 0 && offset.is_some() => {
            Box::pin(download(node, remote, id, folder, latest)).await
        }
        None => Err(Error::new(Code::OrchestrationError, "the changes arrived damaged")),
    }
}

fn partial_in(folder: &Path) -> Option<(ObjectId, u64)> {
    entries(folder).find_map(|file| {
        Some((file.file_name()?.to_str()?.parse().ok()?, file.metadata().ok()?.len()))
    })
}

/// Opens `path` to append to it, alone in its folder. Nothing is kept unless it is to go on at `offset`.
fn open_at(path: &Path, offset: u64) -> std::io::Result<File> {
    let others = entries(path.parent().unwrap_or(path));
    others.filter(|other| other != path || offset == 0).try_for_each(|other| remove_all(&other))?;
    File::options().create(true).append(true).open(path)
}
