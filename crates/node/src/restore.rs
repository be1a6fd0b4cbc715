//! Knowing the node's home from a copy of it, and not repeating what may have been done since the copy.
//!
//! At every start and shutdown, and every few minutes of work, the node makes a new, empty file, the *witness*, and the store notes what
//! the file system alone knows of it. A copy of that file is another file. A snapshot of the whole disk
//! passes for the original, and is left to the peers to notice: see `links::resync`.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use envlink_api::Warning;
use envlink_mesh::crypto::random;
use envlink_platform::{Home, private};
use envlink_policy::{Result, ThreadId};
use envlink_store::Action;
use jiff::Timestamp;

use crate::disk::disk_failure;
use crate::node::Node;
use crate::step::{About, Effect, Step};
use crate::threads;

const RENEWAL: Duration = Duration::from_mins(5);
/// How long `status` warns after a restore.
const WARNING: Duration = Duration::from_hours(24);
const UNDONE: &str = "whatever was changed after the copy was made is undone, revocations too";

/// Whether a node has run in this home, so that a store with nothing in it is a damaged one.
pub(crate) fn has_been_used(home: &Home) -> bool {
    !witnesses(home).is_empty()
}

/// At start, before any run begins.
pub(crate) fn notice(step: &mut Step<'_>) -> Result<()> {
    let present = witnesses(&step.node.home);
    let is_copy = step.tx.settings.witness()?.is_some_and(|noted| {
        !present.iter().any(|path| identify(path).is_ok_and(|found| found == noted))
    });
    if is_copy {
        tracing::warn!("this home is a copy of the one that the node last ran in");
        step.tx.settings.set_restored_at(step.now)?;
        // Any of them may have been used, and any order may have been sent.
        step.tx.invites.forget_expired_before(Timestamp::MAX)?;
        step.tx.outbox.mark_all_sent()?;
        threads::stop::distrust_all(step)?;
        let message = format!("started from a copy of its home: {UNDONE}");
        step.record("this node".into(), Action::Restored, About::default(), message, None)?;
    }
    renew(step)
}

/// Makes every earlier copy of the home, or of the store alone, known for one.
fn renew(step: &mut Step<'_>) -> Result<()> {
    let (earlier, name) = (witnesses(&step.node.home), ThreadId::from(random()?));
    let witness = make(&folder(&step.node.home).join(name.as_str())).map_err(disk_failure)?;
    earlier.into_iter().for_each(|path| step.after_commit(Effect::Remove(path)));
    Ok(step.tx.settings.set_witness(&witness)?)
}

/// Keeps the witness new while the store changes, so that a copy of a running node is known too.
pub(crate) async fn keep_fresh(node: Node) {
    let mut witnessed = 0;
    loop {
        tokio::time::sleep(RENEWAL).await;
        let renewed = node.step(move |step| {
            if step.tx.changes() != witnessed {
                renew(step)?;
            }
            Ok(step.tx.changes())
        });
        witnessed = renewed.await.unwrap_or(witnessed);
    }
}

/// At shutdown. What fails here only makes the next start slower, or less sure.
pub(crate) async fn leave(node: &Node) {
    // On the store's own thread, so that it meets no link's last step.
    let path = node.home.store();
    let sealed =
        node.store.transact(|_| Ok(()), move |()| envlink_store::mark_clean_shutdown(&path));
    if node.step(renew).await.is_ok()
        && let Ok(Err(cause)) = sealed.await
    {
        tracing::warn!(%cause, "the store could not be sealed");
    }
}

pub(crate) fn warning(step: &Step<'_>) -> Result<Option<Warning>> {
    let recent = step.tx.settings.restored_at()?.filter(|time| step.now < *time + WARNING);
    Ok(recent.map(|time| Warning {
        code: "restored".into(),
        message: format!("this node started from a copy of its home at {time:.0}: {UNDONE}"),
        help: Some("check who has access with `envlink links`".into()),
    }))
}

fn folder(home: &Home) -> PathBuf {
    home.state().join("witness")
}

fn witnesses(home: &Home) -> Vec<PathBuf> {
    fs::read_dir(folder(home)).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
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
