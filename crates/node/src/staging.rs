//! Where attachments and packs wait for their order: one folder for each machine that they came from.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use envlink_lifecycle::Attachment;
use envlink_mesh::crypto::{measure, random};
use envlink_platform::private;
use envlink_policy::{AttachmentId, EnvironmentId, Result, limits};
use jiff::Timestamp;
use tempfile::TempPath;

use crate::disk::{blocking, disk_failure};
use crate::node::Node;
use crate::pruning::is_older;
use crate::step::{Effect, Step};

/// A staged file whose order never came, or was never written, goes after this long.
const STALE: Duration = limits::UNSENT_LIFE.saturating_mul(2);

/// It is among the node's secrets, so no agent sees the files there.
pub(crate) fn folder_of(node: &Node, machine: &EnvironmentId) -> PathBuf {
    node.home.staging().join(machine.as_str())
}

pub(crate) fn own_folder(node: &Node) -> PathBuf {
    folder_of(node, &node.host.environment_id)
}

pub(crate) fn staged(node: &Node, machine: &EnvironmentId, attachment: &Attachment) -> PathBuf {
    folder_of(node, machine).join(attachment.id.as_str())
}

/// Stages a file of this machine's own, which `fill` writes. It is removed when its path is dropped.
pub(crate) fn stage(
    node: &Node,
    name: String,
    fill: impl FnOnce(&mut fs::File) -> Result<()>,
) -> Result<(Attachment, TempPath)> {
    let (folder, id) = (own_folder(node), AttachmentId::from(random()?));
    private::folder(&folder).map_err(disk_failure)?;
    let path = TempPath::try_from_path(folder.join(id.as_str())).map_err(disk_failure)?;
    let mut file = private::file(&path).map_err(disk_failure)?;
    fill(&mut file)?;
    file.sync_all().and_then(|()| private::sync_folder_of(&path)).map_err(disk_failure)?;
    let (size, sha256) = fs::File::open(&path).and_then(measure).map_err(disk_failure)?;
    Ok((Attachment { id, name, size, sha256 }, path))
}

/// Removes staged files, once the step is committed.
pub(crate) fn discard(step: &mut Step<'_>, from: &EnvironmentId, attachments: &[Attachment]) {
    for attachment in attachments {
        step.after_commit(Effect::Remove(staged(step.node, from, attachment)));
    }
}

/// Clears out what is stale from every folder, since a machine may never send anything again.
pub(crate) async fn sweep(node: &Node) -> Result<()> {
    let (all, cutoff) = (node.home.staging(), node.clock.cutoff(Timestamp::now(), STALE));
    blocking(move || {
        let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
        let files = entries(all).flat_map(|folder| entries(folder.path())).map(|file| file.path());
        files.filter(|file| is_older(file, cutoff)).for_each(|file| remove(&file));
        Ok(())
    })
    .await
}

/// Makes a staging folder, and clears out all but the newest `count` files, or as many of them as fit in
/// `bytes`.
pub(crate) fn make_room(folder: &Path, count: usize, bytes: u64) -> io::Result<()> {
    private::folder(folder)?;
    let facts = |entry: fs::DirEntry| {
        let file = entry.metadata().ok()?;
        Some((file.modified().ok()?.elapsed().unwrap_or_default(), file.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(facts).collect();
    files.sort();
    let mut total = 0;
    for (rank, (_, size, path)) in files.into_iter().enumerate() {
        total += size;
        if rank >= count || total > bytes {
            remove(&path);
        }
    }
    Ok(())
}

fn remove(path: &Path) {
    // Another call may have removed it first. A folder is one that git was cut off in.
    let _ = envlink_platform::files::remove_all(path);
}
