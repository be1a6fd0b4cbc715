//! Finding and removing what is old.

use envlink_lifecycle::{Task, Thread};
use envlink_policy::{Caller, EnvironmentId, ThreadId};
use jiff::Timestamp;

use crate::sql::{Json, Sql, parsed};
use crate::threads::Threads;
use crate::{AuditEntry, Cursor, Result};

/// How many rows one transaction looks at, so that pruning holds nothing else up for long.
const BATCH: u32 = 64;

pub struct History<'a>(pub(crate) &'a Sql);

impl History<'_> {
    /// The next threads, oldest first.
    pub fn threads_after(&self, cursor: Cursor) -> Result<Vec<(Cursor, Thread)>> {
        let sql = "SELECT seq, record FROM threads WHERE seq > ? ORDER BY seq LIMIT ?";
        self.0.page(sql, (cursor, BATCH))
    }

    /// The next tasks, oldest first.
    pub fn tasks_after(&self, cursor: Cursor) -> Result<Vec<(Cursor, Task)>> {
        let sql = "SELECT seq, record FROM tasks WHERE seq > ? ORDER BY seq LIMIT ?";
        self.0.page(sql, (cursor, BATCH))
    }

    /// Whether a thread has a run, an open task of its own or for it, or a thread here that it started,
    /// which may share its folder.
    pub fn has_open_work(&self, thread: &ThreadId) -> Result<bool> {
        let found = self.0.value(
            "SELECT EXISTS (SELECT 1 FROM threads WHERE seq = ?1 AND room NOT NULL)
                 OR EXISTS (SELECT 1 FROM assignments WHERE thread = ?1 AND +open)
                 OR EXISTS (SELECT 1 FROM tasks JOIN threads ON threads.id = child
                            WHERE caller = ?2 AND +link IS NULL)",
            (Threads(self.0).seq(thread)?, Json(Caller::Thread(thread.clone()))),
        );
        Ok(found? == Some(true))
    }

    /// The peers that have yet to store the latest state of a task of this thread.
    pub fn untold_peers(&self, thread: &ThreadId) -> Result<Vec<EnvironmentId>> {
        self.0.rows(
            "SELECT DISTINCT caller FROM assignments WHERE thread = ? AND EXISTS
                 (SELECT 1 FROM events WHERE peer = caller AND task = assignments.task AND report IS NULL)",
            [Threads(self.0).seq(thread)?],
            |row| parsed(row, 0),
        )
    }

    /// Removes a thread, its transcript, its inbox and the tasks that it gave and was given. The
    /// receipts of the orders that brought them stay, so that none is ever carried out again.
    pub fn remove_thread(&self, thread: &ThreadId) -> Result<()> {
        let seq = Threads(self.0).seq(thread)?;
        self.0.caches.clear();
        self.0
            .write("DELETE FROM tasks WHERE caller = ?", [Json(Caller::Thread(thread.clone()))])?;
        self.0.write("DELETE FROM inbox WHERE thread = ?", [thread.as_str()])?;
        let statements = [
            "DELETE FROM events WHERE (peer, task) IN (SELECT caller, task FROM assignments WHERE thread = ?)",
            "DELETE FROM assignments WHERE thread = ?",
            "DELETE FROM items WHERE thread = ?",
            "DELETE FROM output_files WHERE thread = ?",
            "DELETE FROM threads WHERE seq = ?",
        ];
        statements.into_iter().try_for_each(|sql| self.0.write(sql, [seq]))
    }

    /// Forgets some of the request keys from before `time` whose work is gone. Returns whether it did.
    pub fn remove_keys_before(&self, time: Timestamp) -> Result<bool> {
        self.0.write(
            "DELETE FROM requests WHERE (caller, key) IN (
                 SELECT caller, key FROM requests WHERE made_at < ? AND order_id IS NULL
                 AND NOT EXISTS (SELECT 1 FROM tasks WHERE id = requests.record ->> 'taskId') LIMIT ?)",
            (time.as_second(), BATCH),
        )?;
        Ok(self.0.connection.changes() > 0)
    }

    /// The next audit entries, oldest first.
    pub fn audit_after(&self, cursor: Cursor) -> Result<Vec<(Cursor, AuditEntry)>> {
        let sql = "SELECT seq, record FROM audit WHERE seq > ? ORDER BY seq LIMIT ?";
        self.0.page(sql, (cursor, BATCH))
    }

    pub fn remove_audit_entry(&self, cursor: Cursor) -> Result<()> {
        self.0.write("DELETE FROM audit WHERE seq = ?", [cursor])
    }

    /// The date of the newest thread, task or audit entry.
    pub fn latest_time(&self) -> Result<Option<Timestamp>> {
        let newest = |table| format!("SELECT record FROM {table} ORDER BY seq DESC LIMIT 1");
        let thread = self.0.record(&newest("threads"), ())?.map(|new: Thread| new.created_at);
        let task = self.0.record(&newest("tasks"), ())?.map(|new: Task| new.created_at);
        let entry = self.0.record(&newest("audit"), ())?.map(|new: AuditEntry| new.at);
        Ok(thread.max(task).max(entry))
    }

    /// Whether any thread's worktree rests on the mirror in this folder.
    pub fn uses_mirror(&self, mirror: &std::path::Path) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM threads WHERE mirror = ?)";
        Ok(self.0.value(sql, [mirror.to_string_lossy()])? == Some(true))
    }
}
