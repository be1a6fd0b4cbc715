//! Removing old records, a batch at a time. Open work is never touched.

use std::collections::HashSet;

use envlink_lifecycle::Thread;
use envlink_policy::ThreadId;
use envlink_store::Cursor;
use jiff::Timestamp;

use crate::failure::Result;
use crate::grants;
use crate::txn::Txn;

/// Prunes among the threads after `cursor`, and returns where to go on. A thread's folder may be its
/// children's too, so it goes in a later round than they do. One that still has a worktree stays.
pub fn threads(
    txn: &mut Txn<'_>,
    cursor: Cursor,
    cutoff: Timestamp,
    worktrees: &HashSet<ThreadId>,
) -> Result<Option<Cursor>> {
    let rows = txn.db.history.threads_after(cursor)?;
    scan(
        txn,
        rows,
        cutoff,
        |thread| thread.created_at,
        |_, thread| {
            let is_old = thread.last_activity_at < cutoff && !worktrees.contains(thread.id());
            if is_old && !is_needed(txn, &thread)? {
                txn.db.history.remove_thread(thread.id())?;
            }
            Ok(())
        },
    )
}

/// As [`threads`], for the tasks of the owner and of clients. A thread's tasks go with it.
pub fn tasks(txn: &mut Txn<'_>, cursor: Cursor, cutoff: Timestamp) -> Result<Option<Cursor>> {
    let rows = txn.db.history.tasks_after(cursor)?;
    scan(
        txn,
        rows,
        cutoff,
        |task| task.created_at,
        |_, task| {
            if task.caller.thread_id().is_none() && task.ended_at().is_some_and(|at| at < cutoff) {
                txn.db.tasks.remove(&task.id)?;
            }
            Ok(())
        },
    )
}

/// As [`threads`], for the audit log.
pub fn audit_entries(
    txn: &mut Txn<'_>,
    cursor: Cursor,
    cutoff: Timestamp,
) -> Result<Option<Cursor>> {
    let rows = txn.db.history.audit_after(cursor)?;
    scan(
        txn,
        rows,
        cutoff,
        |entry| entry.at,
        |cursor, entry| {
            if entry.at < cutoff {
                txn.db.history.remove_audit_entry(cursor)?;
            }
            Ok(())
        },
    )
}

/// Removes some old request keys whose work is gone. Returns whether there were any.
pub fn request_keys(txn: &mut Txn<'_>, cutoff: Timestamp) -> Result<bool> {
    Ok(txn.db.history.remove_keys_before(cutoff)?)
}

pub fn is_pruned(txn: &Txn<'_>, thread: &ThreadId) -> Result<bool> {
    Ok(txn.db.threads.get(thread)?.is_none())
}

/// Rows are in the order of their dates, so the scan ends at a recent one. A row that was written while
/// the clock was ahead says nothing about the rest.
fn scan<T>(
    txn: &Txn<'_>,
    rows: Vec<(Cursor, T)>,
    cutoff: Timestamp,
    written: fn(&T) -> Timestamp,
    mut prune: impl FnMut(Cursor, T) -> Result<()>,
) -> Result<Option<Cursor>> {
    let mut next = None;
    for (cursor, row) in rows {
        if (cutoff..=txn.now).contains(&written(&row)) {
            return Ok(None);
        }
        next = Some(cursor);
        prune(cursor, row)?;
    }
    Ok(next)
}

/// Whether it has open work or a process, or a peer that may still connect has not stored its last state.
fn is_needed(txn: &Txn<'_>, thread: &Thread) -> Result<bool> {
    Ok(has_undelivered_state(txn, thread.id())?
        || txn.db.history.has_open_work(thread.id())?
        || txn.engine.live_threads.lock().contains(thread.id()))
}

pub(crate) fn has_undelivered_state(txn: &Txn<'_>, thread: &ThreadId) -> Result<bool> {
    for peer in txn.db.history.peers_awaiting_state(thread)? {
        if grants::active(txn, &peer)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
