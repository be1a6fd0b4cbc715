//! Carrying staged files over a link, piece by piece and by position, so that an outage costs one piece.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use envlink_api::{Upload, Uploaded};
use envlink_crypto::measure;
use envlink_engine::auth::Credentials;
use envlink_lifecycle::Attachment;
use envlink_platform::private;
use envlink_policy::{Error, Result, limits};

use crate::files::{blocking, disk_failure};
use crate::node::Node;
use crate::remote::Remote;
use crate::staging::{self, make_room};

const PIECE: u64 = 1 << 20;
/// The files that one peer may have waiting here. A command follows its files at once, so only those of
/// commands that were taken back pile up, and the oldest make way.
const WAITING: usize = limits::ATTACHMENTS.max * 8;
const WAITING_BYTES: u64 = limits::CODE_BYTES.max as u64 * 2;

/// The first piece is empty, and only asks how much is there from before.
pub(crate) async fn send_file(
    remote: &Remote,
    attachment: &Attachment,
    path: &Path,
    is_code: bool,
    on_progress: impl Fn(u64),
) -> Result<()> {
    let (mut offset, mut bytes) = (0, Vec::new());
    // A peer that never lets the position move must not keep this going for ever.
    for _ in 0..attachment.size / PIECE + 3 {
        let Uploaded { stored } = remote
            .call_in_bulk(Upload { attachment: attachment.clone(), offset, bytes, is_code })
            .await?;
        if stored >= attachment.size {
            return Ok(());
        }
        on_progress(stored);
        let path = path.to_owned();
        (offset, bytes) =
            (stored, blocking(move || read_piece(&path, stored).map_err(disk_failure)).await?);
    }
    Err(remote.incompatible())
}

fn read_piece(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let (mut file, mut piece) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(offset))?;
    file.take(PIECE).read_to_end(&mut piece)?;
    Ok(piece)
}

pub(crate) async fn receive(node: &Node, who: &Credentials, request: Upload) -> Result<Uploaded> {
    let bound = if request.is_code { limits::CODE_BYTES } else { limits::ATTACHMENT_BYTES };
    let size = request.attachment.size.try_into().unwrap_or(usize::MAX);
    let peer = node.read_as(who, move |_, caller| {
        caller.may_write()?;
        bound.check(size)?;
        Ok(caller.peer("uploads")?.peer.environment_id.clone())
    });
    let folder = staging::folder(&node.home, &peer.await?);
    let _receiving = node.receiving();
    let path = folder.join(request.attachment.id.as_str());
    blocking(move || match store_piece(&folder, &path, &request).map_err(disk_failure)? {
        Some(stored) => Ok(Uploaded { stored }),
        None => {
            Err(Error::invalid("an attachment arrived damaged, and was dropped")
                .help("send it again"))
        }
    })
    .await
}

/// How much of the file is stored, or `None` if it is not what its sender described. It gets its name
/// only once it is whole, checked and on the disk.
fn store_piece(
    folder: &Path,
    path: &Path,
    Upload { attachment, offset, bytes, .. }: &Upload,
) -> io::Result<Option<u64>> {
    let part = path.with_extension("part");
    if path.exists() {
        return Ok(Some(attachment.size));
    }
    make_room(folder, WAITING - usize::from(!part.exists()), WAITING_BYTES)?;
    let mut file = private::file(&part)?;
    // A call that its sender gave up on may still be writing.
    file.lock()?;
    let mut stored = file.seek(SeekFrom::End(0))?;
    if stored == *offset {
        file.write_all(bytes)?;
        stored += bytes.len() as u64;
    }
    if stored < attachment.size {
        return Ok(Some(stored));
    }
    file.sync_all()?;
    drop(file);
    if measure(File::open(&part)?)? != (attachment.size, attachment.sha256.clone()) {
        return fs::remove_file(&part).map(|()| None);
    }
    fs::rename(&part, path)?;
    private::sync_folder_of(path).map(|()| Some(stored))
}
