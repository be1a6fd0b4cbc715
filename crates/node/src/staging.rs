//! Where attachments and packs wait for their command: one folder for each machine that they came from.
//!
//! It is among the node's secrets, so no agent sees the files there. Everything here blocks.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use envlink_crypto::{measure, random};
use envlink_lifecycle::Attachment;
use envlink_platform::{Home, private};
use envlink_policy::{AttachmentId, EnvironmentId, Result, limits};
use jiff::Timestamp;
use tempfile::TempPath;

use crate::files::{disk_failure, entries, is_older};

/// A staged file whose command never came, or was never stored, goes after this long.
pub(crate) const STALE: Duration = limits::UNSENT_LIFE.saturating_mul(2);

pub(crate) fn folder(home: &Home, machine: &EnvironmentId) -> PathBuf {
    home.staging().join(machine.as_str())
}

pub(crate) fn path(home: &Home, machine: &EnvironmentId, id: &AttachmentId) -> PathBuf {
    folder(home, machine).join(id.as_str())
}

/// Stages a file that `fill` writes. It is removed when its path is dropped.
pub(crate) fn stage(
    folder: &Path,
    name: String,
    fill: impl FnOnce(&mut fs::File) -> Result<()>,
) -> Result<(Attachment, TempPath)> {
    let id = AttachmentId::from(random()?);
    private::folder(folder).map_err(disk_failure)?;
    let path = TempPath::try_from_path(folder.join(id.as_str())).map_err(disk_failure)?;
    let mut file = private::file(&path).map_err(disk_failure)?;
    fill(&mut file)?;
    file.sync_all().and_then(|()| private::sync_folder_of(&path)).map_err(disk_failure)?;
    let (size, sha256) = fs::File::open(&path).and_then(measure).map_err(disk_failure)?;
    Ok((Attachment { id, name, size, sha256 }, path))
}

/// Removes what is stale from every folder, since a machine may never send anything again.
pub(crate) fn sweep(home: &Home, cutoff: Timestamp) {
    let files = entries(&home.staging()).flat_map(|folder| entries(&folder));
    files.filter(|file| is_older(file, cutoff)).for_each(|file| remove(&file));
}

/// Makes a staging folder, and removes all but the newest `count` files, or as many of them as fit in
/// `bytes`.
pub(crate) fn make_room(folder: &Path, count: usize, bytes: u64) -> io::Result<()> {
    private::folder(folder)?;
    let facts = |path: PathBuf| {
        let file = path.symlink_metadata().ok()?;
        Some((file.modified().ok()?.elapsed().unwrap_or_default(), file.len(), path))
    };
    let (mut files, mut total) = (Vec::from_iter(entries(folder).filter_map(facts)), 0);
    files.sort();
    for (rank, (_, size, path)) in files.into_iter().enumerate() {
        total += size;
        if rank >= count || total > bytes {
            remove(&path);
        }
    }
    Ok(())
}

/// One that stays goes when it is stale. A folder is one in which git was interrupted.
pub(crate) fn remove(path: &Path) {
    let _ = envlink_platform::files::remove_all(path);
}
