//! What a node does by the clock: pruning, expiring grants, and keeping threads at hand.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use envlink_engine::threads::settle;
use envlink_engine::{self as engine, Topic, Txn, owner, presence, pruning, recovery};
use envlink_policy::{Result, ThreadId};
use envlink_store::Cursor;
use jiff::Timestamp;

use crate::files::{blocking, entries, is_older, remove_folder};
use crate::node::Node;
use crate::{code, output, staging};

const LONGEST_PAUSE: Duration = Duration::from_hours(1);
/// A laptop that is restarted every hour is still pruned, and no start has to wait for it.
const FIRST_PAUSE: Duration = Duration::from_mins(1);
/// A timer stands still while the machine sleeps, so a long one is set again this often.
const LONGEST_TIMER: Duration = Duration::from_mins(1);

/// Removes what has been over for longer than the config says to keep it.
pub(crate) async fn prune(node: Node) {
    let (changes, mut longest) = (node.signals.subscribe([Topic::Settings]), FIRST_PAUSE);
    loop {
        let (history, audit) = (node.config().keep_history.0, node.config().keep_audit.0);
        let pause = history.into_iter().chain(audit).fold(longest, Duration::min);
        if tokio::time::timeout(pause, changes.changed()).await.is_ok() {
            longest = FIRST_PAUSE;
            continue;
        }
        longest = LONGEST_PAUSE;
        // A failure has been logged, and what is left waits for the next round.
        let _ = node.write(recovery::save_clock).await;
        let (home, stale) = (node.home.clone(), node.cutoff(staging::STALE));
        let _ = tokio::task::spawn_blocking(move || staging::sweep(&home, stale)).await;
        if let Some(age) = history {
            let _ = prune_history(&node, node.cutoff(age)).await;
        }
        let _ = output::retention::prune(&node).await;
        if let Some(age) = audit {
            let _ = in_batches(&node, node.cutoff(age), pruning::audit_entries).await;
        }
    }
}

pub(crate) async fn expire_grants(node: Node) {
    let (changes, mut checked) = (node.signals.subscribe([Topic::Grants]), Timestamp::MIN);
    loop {
        let pause = match node.write(move |txn| owner::grants::expire(txn, checked)).await {
            Ok((now, next)) => {
                checked = now;
                next.map(|next| now.duration_until(next).unsigned_abs().min(LONGEST_TIMER))
            }
            Err(_) => Some(LONGEST_TIMER),
        };
        match pause {
            Some(pause) => drop(tokio::time::timeout(pause, changes.changed()).await),
            None => changes.changed().await,
        }
    }
}

/// A child may share a slot once it has waited for a while, and nothing else may happen by then.
pub(crate) async fn watch_queue(node: Node) {
    let queued = node.signals.subscribe([Topic::Queue]);
    loop {
        while node.has_queue.load(Ordering::SeqCst) {
            tokio::time::sleep(Duration::from_secs(1)).await;
            // The store has logged its own failure.
            let _ = node.write(settle::admit_runs).await;
        }
        queued.changed().await;
    }
}

pub(crate) async fn save_presence(node: Node) {
    loop {
        tokio::time::sleep(presence::INTERVAL).await;
        // The store has logged its own failure.
        let _ = node.write(presence::save).await;
    }
}

/// Keeps a thread for blocking work in each runtime, since the system may have none to give when one is
/// needed. A runtime lets a thread go after ten idle seconds.
pub(crate) async fn keep_threads(node: Node) {
    loop {
        for runtime in [&node.runtime, &node.pool] {
            drop(runtime.spawn_blocking(|| ()));
        }
        tokio::time::sleep(Duration::from_secs(6)).await;
    }
}

async fn prune_history(node: &Node, cutoff: Timestamp) -> Result<()> {
    // A worktree stays for as long as it has work that its caller has not stored, and so does its thread.
    let worktrees = HashSet::from_iter(code::retention::prune(node, cutoff).await?);
    let worktrees = std::sync::Arc::new(worktrees);
    in_batches(node, cutoff, move |txn, cursor, cutoff| {
        pruning::threads(txn, cursor, cutoff, &worktrees)
    })
    .await?;
    in_batches(node, cutoff, pruning::tasks).await?;
    while node.write(move |txn| pruning::request_keys(txn, cutoff)).await? {}

    // Folders go by what the store has, so one that a crash left behind goes too.
    for parent in thread_folders(node) {
        for folder in older(parent, cutoff).await? {
            if let Some(thread) = folder.file_name().and_then(|name| name.to_str()?.parse().ok())
                && node.read(move |txn| pruning::is_pruned(txn, &thread)).await?
            {
                remove_thread_folder(folder).await?;
            }
        }
    }
    for cache in older(node.home.sandbox_caches(), cutoff).await? {
        remove_folder(cache).await?;
    }
    for record in older(node.home.fetched(), cutoff).await? {
        remove_folder(record).await?;
    }
    prune_mirrors(node, cutoff).await
}

/// Removes the files of a thread whose records are gone.
pub(crate) async fn remove_files_of(node: &Node, thread: &ThreadId) -> Result<()> {
    for parent in thread_folders(node) {
        remove_thread_folder(parent.join(thread.as_str())).await?;
    }
    remove_folder(node.output.of_thread(thread)).await
}

/// Each has a folder for each thread that needs one.
fn thread_folders(node: &Node) -> [PathBuf; 3] {
    [node.home.scratch(), node.home.all_attachments(), node.home.sandbox_homes()]
}

async fn remove_thread_folder(folder: PathBuf) -> Result<()> {
    // What marks it as a sandbox's goes last.
    let records = folder.with_added_extension("git");
    remove_folder(folder).await?;
    remove_folder(records).await
}

pub(crate) async fn prune_mirrors(node: &Node, cutoff: Timestamp) -> Result<()> {
    let mirrors = node.home.mirrors();
    for mirror in blocking(move || Ok(Vec::from_iter(entries(&mirrors)))).await? {
        code::inbound::prune_mirror(node, mirror, cutoff).await?;
    }
    Ok(())
}

async fn in_batches<F>(node: &Node, cutoff: Timestamp, prune_some: F) -> Result<()>
where
    F: Fn(&mut Txn<'_>, Cursor, Timestamp) -> engine::Result<Option<Cursor>>
        + Clone
        + Send
        + 'static,
{
    let mut next = Some(0);
    while let Some(cursor) = next {
        let prune_some = prune_some.clone();
        next = node.write(move |txn| prune_some(txn, cursor, cutoff)).await?;
    }
    Ok(())
}

/// The entries of `parent` that have not changed since `cutoff`.
async fn older(parent: PathBuf, cutoff: Timestamp) -> Result<Vec<PathBuf>> {
    blocking(move || Ok(entries(&parent).filter(|path| is_older(path, cutoff)).collect())).await
}
