//! Finding and removing what is old.

use envlink_lifecycle::{Task, Thread};
use envlink_policy::{Caller, EnvironmentId, ObjectId, ThreadId};
use jiff::Timestamp;

use crate::sql::{Sql, caller_column, parsed};
use crate::tasks::{Tasks, select_tasks};
use crate::threads::{Threads, select_threads};
use crate::{AuditEntry, Cursor, Result, audit};

/// How many rows one transaction looks at, so that pruning does not block other writes for long.
const BATCH: u32 = 64;

pub struct History<'a>(pub(crate) &'a Sql);

impl History<'_> {
    /// The next threads, oldest first.
    pub fn threads_after(&self, cursor: Cursor) -> Result<Vec<(Cursor, Thread)>> {
        Threads(self.0)
            .page_of(select_threads!("WHERE seq > ? ORDER BY seq LIMIT ?"), (cursor, BATCH))
    }

    /// The next tasks, oldest first.
    pub fn tasks_after(&self, cursor: Cursor) -> Result<Vec<(Cursor, Task)>> {
        Tasks(self.0).page_of(select_tasks!("WHERE seq > ? ORDER BY seq LIMIT ?"), (cursor, BATCH))
    }

    /// Whether a thread has a run, an open task of its own or for it, or a thread here that it started,
    /// which may share its folder.
    pub fn has_open_work(&self, thread: &ThreadId) -> Result<bool> {
        let found = self.0.value(
            "SELECT EXISTS (SELECT 1 FROM threads WHERE seq = ?1 AND activity NOT NULL)
                 OR EXISTS (SELECT 1 FROM assignments WHERE thread = ?1 AND open)
                 OR EXISTS (SELECT 1 FROM tasks JOIN threads ON threads.id = child
                            WHERE caller = ?2 AND +link IS NULL)",
            (Threads(self.0).seq(thread)?, caller_column(&Caller::Thread(thread.clone()))?),
        );
        Ok(found? == Some(true))
    }

    /// The peers that have yet to store the latest state of a task of this thread.
    pub fn peers_awaiting_state(&self, thread: &ThreadId) -> Result<Vec<EnvironmentId>> {
        self.0.rows(
            "SELECT DISTINCT caller FROM assignments WHERE thread = ? AND EXISTS
                 (SELECT 1 FROM events WHERE peer = caller AND task = assignments.task AND report IS NULL)",
            [Threads(self.0).seq(thread)?],
            |row| parsed(row, 0),
        )
    }

    /// Removes a thread, its transcript, its inbox and the tasks that it gave and was given. The
    /// receipts of the commands that brought them stay, so that none is ever carried out again.
    pub fn remove_thread(&self, thread: &ThreadId) -> Result<()> {
        let seq = Threads(self.0).seq(thread)?;
        self.0.caches.clear();
        self.0.write(
            "DELETE FROM tasks WHERE caller = ?",
            [caller_column(&Caller::Thread(thread.clone()))?],
        )?;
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
                 SELECT caller, key FROM requests WHERE made_at < ? AND command_id IS NULL
                 AND NOT EXISTS (SELECT 1 FROM tasks WHERE id = requests.task_id) LIMIT ?)",
            (time.as_second(), BATCH),
        )?;
        Ok(self.0.connection.changes() > 0)
    }

    /// The next audit entries, oldest first.
    pub fn audit_after(&self, cursor: Cursor) -> Result<Vec<(Cursor, AuditEntry)>> {
        let sql = "SELECT seq, record FROM audit WHERE seq > ? ORDER BY seq LIMIT ?";
        self.0.page(sql, (cursor, BATCH), audit::read)
    }

    pub fn remove_audit_entry(&self, cursor: Cursor) -> Result<()> {
        self.0.write("DELETE FROM audit WHERE seq = ?", [cursor])
    }

    /// The date of the newest thread, task or audit entry.
    pub fn latest_time(&self) -> Result<Option<Timestamp>> {
        let thread =
            Threads(self.0).page(None, Cursor::MAX, 1)?.pop().map(|(_, new)| new.created_at);
        let task = Tasks(self.0).page_of(select_tasks!("ORDER BY seq DESC LIMIT 1"), ())?.pop();
        let entry = audit::Audit(self.0).page(Cursor::MAX, 1)?.pop().map(|(_, new)| new.at);
        Ok(thread.max(task.map(|(_, new)| new.created_at)).max(entry))
    }

    /// The threads whose worktrees use the mirror in this folder, each with the commit that it began with.
    pub fn threads_of_mirror(&self, mirror: &std::path::Path) -> Result<Vec<(ThreadId, ObjectId)>> {
        let sql = "SELECT id, facts ->> '$.location.worktree.base' FROM threads WHERE mirror = ?";
        self.0.rows(sql, [mirror.to_string_lossy()], |row| Ok((parsed(row, 0)?, parsed(row, 1)?)))
    }
}
