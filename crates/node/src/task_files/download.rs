//! Downloading files into the staging folder. After an outage, or in a later call, it goes on where it
//! stopped.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use envlink_api::{FilePiece, FilePosition, ReadFiles, TaskFile};
use envlink_crypto::{Hasher, fingerprint};
use envlink_engine::Topic;
use envlink_engine::auth::Credentials;
use envlink_platform::files::{free_space, remove_all};
use envlink_platform::private;
use envlink_policy::text::quoted;
use envlink_policy::{Class, Code, Error, Result, TaskId};
use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::source;
use crate::code::progress::Progress;
use crate::files::{blocking, disk_failure};
use crate::node::Node;
use crate::remote::Remote;

/// How long an outage is waited out, and how often the link is tried meanwhile.
const PATIENCE: Duration = Duration::from_secs(40);
const PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Download<'a> {
    node: &'a Node,
    who: &'a Credentials,
    remote: Option<&'a Remote>,
    task: &'a TaskId,
    files: &'a [TaskFile],
    pub(super) folder: PathBuf,
}

/// A file that has arrived whole.
pub(super) struct Staged {
    pub(super) file: TaskFile,
    pub(super) path: PathBuf,
    pub(super) sha256: String,
}

impl<'a> Download<'a> {
    pub(super) fn new(
        node: &'a Node,
        who: &'a Credentials,
        remote: Option<&'a Remote>,
        task: &'a TaskId,
        files: &'a [TaskFile],
    ) -> Self {
        Self {
            node,
            who,
            remote,
            task,
            files,
            folder: node.staging().join(format!("files-{task}")),
        }
    }

    pub(super) async fn run(&self) -> Result<Vec<Staged>> {
        let link =
            self.node.signals.subscribe(self.remote.map(|own| Topic::Link(own.peer().clone())));
        let (mut heard, mut may_start_over) = (Instant::now(), true);
        loop {
            match self.attempt(&mut heard).await {
                Ok(Some(staged)) => return Ok(staged),
                // What an earlier try left may be of another version of the file.
                Ok(None) if std::mem::take(&mut may_start_over) => {}
                Ok(None) => {
                    return Err(Error::new(
                        Code::OrchestrationError,
                        "a file arrived damaged, and nothing was written",
                    ));
                }
                Err(error)
                    if error.code.class() == Class::Unreachable && heard.elapsed() < PATIENCE =>
                {
                    let _ = timeout(PAUSE, link.changed()).await;
                }
                Err(error) if error.code.class() == Class::Unreachable => {
                    return Err(error
                        .help("fetch again once the link is back, and the download will resume"));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// `None` if a file did not have its hash. That one starts from nothing the next time.
    async fn attempt(&self, heard: &mut Instant) -> Result<Option<Vec<Staged>>> {
        let files = Vec::from_iter(
            self.files.iter().map(|file| (file.clone(), self.folder.join(fingerprint(&file.path)))),
        );
        let (folder, own) = (self.folder.clone(), files.clone());
        let positions = blocking(move || positions(&folder, &own)).await?;
        let mut done = sum(positions.iter().map(|own| own.offset));
        let total = sum(self.files.iter().map(|file| file.size));
        let request = ReadFiles { task_id: self.task.clone(), files: positions };
        let mut pieces = match self.remote {
            Some(remote) => remote.stream(request).await?,
            None => source::read(self.node.clone(), self.who.clone(), request).boxed(),
        };

        let (sender, received) = mpsc::channel(4);
        let progress = Progress::new(self.node, Some(self.task));
        let pass_on = async move {
            while let Some(piece) = pieces.next().await.transpose()? {
                (done, *heard) = (done.saturating_add(piece.bytes.len() as u64), Instant::now());
                progress.set(done, total);
                if sender.send(piece).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        let (passed, written): (Result<()>, _) =
            tokio::join!(pass_on, blocking(move || write(files, received)));
        passed.and(written)
    }
}

/// How much of each file is there. Refuses if the rest does not fit on the disk.
fn positions(folder: &std::path::Path, files: &[(TaskFile, PathBuf)]) -> Result<Vec<FilePosition>> {
    private::folder(folder).map_err(disk_failure)?;
    let (mut positions, mut needed) = (Vec::new(), 0_u64);
    for (TaskFile { path, size, .. }, staged) in files {
        let mut offset = staged.metadata().map_or(0, |facts| facts.len());
        if offset > *size {
            offset = remove_all(staged).map(|()| 0).map_err(disk_failure)?;
        }
        needed = needed.saturating_add(size - offset);
        positions.push(FilePosition { path: path.clone(), offset });
    }
    match free_space(folder) {
        Some(free) if free < needed => Err(disk_failure(io::ErrorKind::StorageFull.into())),
        _ => Ok(positions),
    }
}

fn write(
    files: Vec<(TaskFile, PathBuf)>,
    mut pieces: mpsc::Receiver<FilePiece>,
) -> Result<Option<Vec<Staged>>> {
    let (mut staged, mut is_whole) = (Vec::new(), true);
    for (file, path) in files {
        let mut output = File::options()
            .create(true)
            .read(true)
            .append(true)
            .open(&path)
            .map_err(disk_failure)?;
        let mut hash = Hasher::default();
        let mut size = io::copy(&mut output, &mut hash).map_err(disk_failure)?;
        let changed = || {
            Error::new(
                Code::RequestConflict,
                format!("{} changed while it was being fetched", quoted(&file.path)),
            )
        };
        let sha256 = loop {
            let FilePiece { bytes, sha256 } = pieces.blocking_recv().ok_or_else(changed)?;
            size += bytes.len() as u64;
            if size > file.size {
                return Err(changed());
            }
            output.write_all(&bytes).map_err(disk_failure)?;
            hash.update(&bytes);
            if let Some(sha256) = sha256 {
                break sha256;
            }
        };
        if hash.finish() != sha256 {
            is_whole = remove_all(&path).map(|()| false).map_err(disk_failure)?;
        }
        staged.push(Staged { file: TaskFile { size, ..file }, path, sha256 });
    }
    Ok(is_whole.then_some(staged))
}

fn sum(sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.fold(0, u64::saturating_add)
}
