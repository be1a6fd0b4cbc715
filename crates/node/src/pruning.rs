//! Removing what has been over for longer than the config says to keep it. Open work is never touched.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use envlink_lifecycle::{Task, Thread};
use envlink_policy::{Error, Result, ThreadId, duration};
use envlink_store::Cursor;
use jiff::Timestamp;
use serde::Deserialize;

use crate::disk::blocking;
use crate::node::Node;
use crate::step::Step;
use crate::{clock, code, staging};

const LONGEST_PAUSE: Duration = Duration::from_hours(1);
/// A laptop that is restarted every hour is still pruned, and no start has to wait for it.
const FIRST_PAUSE: Duration = Duration::from_mins(1);

/// How long something is kept: a length of time, or `forever`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Retention(Option<Duration>);

impl Retention {
    pub(crate) const fn days(days: u64) -> Self {
        Self(Some(Duration::from_hours(days * 24)))
    }

    fn cutoff(self, node: &Node) -> Option<Timestamp> {
        Some(node.clock.cutoff(Timestamp::now(), self.0?))
    }
}

impl TryFrom<String> for Retention {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("forever") {
            return Ok(Self(None));
        }
        let length = duration::parse(&text);
        length.map(Some).map(Self).map_err(|error| error.help("write 30d, 12w or forever"))
    }
}

pub(crate) async fn run(node: Node) {
    let (history, audit) = (node.config.keep_history, node.config.keep_audit);
    let shortest = history.0.into_iter().chain(audit.0).min().unwrap_or(LONGEST_PAUSE);
    let mut pause = shortest.min(FIRST_PAUSE);
    loop {
        tokio::time::sleep(pause).await;
        pause = shortest.min(LONGEST_PAUSE);
        // A failure has been logged, and what is left waits for the next round.
        let _ = node.step(|step| clock::save(step)).await;
        let _ = staging::sweep(&node).await;
        if let Some(cutoff) = history.cutoff(&node) {
            let _ = prune_history(&node, cutoff).await;
        }
        let _ = crate::output::retention::prune(&node).await;
        if let Some(cutoff) = audit.cutoff(&node) {
            let _ = in_batches(&node, audit_entries, cutoff).await;
        }
    }
}

async fn in_batches(
    node: &Node,
    prune_some: fn(&mut Step<'_>, Cursor, Timestamp) -> Result<Option<Cursor>>,
    cutoff: Timestamp,
) -> Result<()> {
    let mut place = Some(0);
    while let Some(cursor) = place {
        place = node.step(move |step| prune_some(step, cursor, cutoff)).await?;
    }
    Ok(())
}

async fn prune_history(node: &Node, cutoff: Timestamp) -> Result<()> {
    code::retention::prune(node, cutoff).await?;
    in_batches(node, threads, cutoff).await?;
    in_batches(node, tasks, cutoff).await?;
    while node.step(move |step| Ok(step.tx.history.remove_keys_before(cutoff)?)).await? {}

    // Folders go by what the store holds, so one that a crash left behind goes too.
    for parent in [node.home.scratch(), node.home.all_attachments()] {
        for folder in older(parent, cutoff).await? {
            let thread = folder.file_name().and_then(|name| name.to_str()?.parse().ok());
            if let Some(thread) = thread
                && node.step(move |step| is_gone(step, &thread)).await?
            {
                remove(folder).await?;
            }
        }
    }
    for mirror in older(node.home.mirrors(), cutoff).await? {
        code::inbound::remove_unused_mirror(node, mirror, cutoff).await?;
    }
    Ok(())
}

/// Prunes among the threads after `cursor`, and says where to go on. A thread's folder may be its
/// children's too, so it goes in a later round than they do.
fn threads(step: &mut Step<'_>, cursor: Cursor, cutoff: Timestamp) -> Result<Option<Cursor>> {
    let mut next = None;
    for (cursor, thread) in step.tx.history.threads_after(cursor)? {
        if ends_search(step, thread.created_at, cutoff) {
            return Ok(None);
        }
        next = Some(cursor);
        if thread.last_activity_at < cutoff && !is_needed(step, &thread)? {
            step.tx.history.remove_thread(thread.id())?;
        }
    }
    Ok(next)
}

/// A worktree stays for as long as it holds work that its caller has not stored.
fn is_needed(step: &Step<'_>, thread: &Thread) -> Result<bool> {
    for peer in step.tx.history.untold_peers(thread.id())? {
        let record = step.tx.peers.grant(&peer)?;
        if record.is_some_and(|record| !record.revoked && !record.grant.has_expired(step.now)) {
            return Ok(true);
        }
    }
    Ok(step.tx.history.has_open_work(thread.id())?
        || step.node.workers.threads().contains(thread.id())
        || step.node.home.worktrees().join(thread.id().as_str()).exists())
}

/// As [`threads`], for the tasks of the owner and of clients. A thread's tasks go with it.
fn tasks(step: &mut Step<'_>, cursor: Cursor, cutoff: Timestamp) -> Result<Option<Cursor>> {
    let is_over = |task: &Task| {
        task.caller.thread_id().is_none() && task.ended_at().is_some_and(|ended| ended < cutoff)
    };
    let mut next = None;
    for (cursor, task) in step.tx.history.tasks_after(cursor)? {
        if ends_search(step, task.created_at, cutoff) {
            return Ok(None);
        }
        next = Some(cursor);
        if is_over(&task) {
            step.tx.tasks.remove(&task.id)?;
        }
    }
    Ok(next)
}

/// As [`threads`], for the audit log.
fn audit_entries(step: &mut Step<'_>, cursor: Cursor, cutoff: Timestamp) -> Result<Option<Cursor>> {
    let mut next = None;
    for (cursor, entry) in step.tx.history.audit_after(cursor)? {
        if ends_search(step, entry.at, cutoff) {
            return Ok(None);
        }
        next = Some(cursor);
        if entry.at < cutoff {
            step.tx.history.remove_audit_entry(cursor)?;
        }
    }
    Ok(next)
}

/// Rows are in the order of their dates, so none after a recent one is old. A row that was written while
/// the clock was ahead says nothing about the rest.
fn ends_search(step: &Step<'_>, written: Timestamp, cutoff: Timestamp) -> bool {
    (cutoff..=step.now).contains(&written)
}

fn is_gone(step: &Step<'_>, thread: &ThreadId) -> Result<bool> {
    Ok(step.tx.threads.get(thread)?.is_none())
}

/// The entries of `parent` that have not changed since `cutoff`.
async fn older(parent: PathBuf, cutoff: Timestamp) -> Result<Vec<PathBuf>> {
    blocking(move || {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        let paths = entries.map(|entry| entry.path());
        Ok(paths.filter(|path| is_older(path, cutoff)).collect())
    })
    .await
}

pub(crate) fn is_older(path: &Path, time: Timestamp) -> bool {
    let changed = path.symlink_metadata().and_then(|entry| entry.modified()).ok();
    changed
        .and_then(|changed| Timestamp::try_from(changed).ok())
        .is_some_and(|changed| changed < time)
}

pub(crate) async fn remove(folder: PathBuf) -> Result<()> {
    blocking(move || {
        if let Err(cause) = envlink_platform::files::remove_all(&folder) {
            tracing::warn!(%cause, folder = %folder.display(), "an old folder could not be removed");
        }
        Ok(())
    })
    .await
}
