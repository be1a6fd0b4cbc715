//! Each thread's results and reports that no completed run has received.

use envlink_lifecycle::inbox::{Entry, EntryState, Kind};
use envlink_policy::{TaskId, ThreadId};

use crate::Result;
use crate::sql::{Sql, parsed, size};

pub struct Inbox<'a>(pub(crate) &'a Sql);

impl Inbox<'_> {
    pub fn add(&self, thread: &ThreadId, entry: &Entry, state: EntryState) -> Result<()> {
        self.0.write(
            "INSERT INTO inbox (thread, task, kind, state, text) VALUES (?, ?, ?, ?, ?)",
            [
                thread.as_str(),
                entry.task_id.as_str(),
                entry.kind.as_str(),
                state.as_str(),
                &entry.text,
            ],
        )
    }

    pub fn has_due(&self, thread: &ThreadId) -> Result<bool> {
        let sql = "SELECT count(*) FROM inbox WHERE thread = ? AND state = 'due'";
        Ok(self.0.count(sql, [thread.as_str()])? > 0)
    }

    pub fn count(&self, thread: &ThreadId, task: &TaskId, kind: Kind) -> Result<usize> {
        let sql = "SELECT count(*) FROM inbox WHERE thread = ? AND task = ? AND kind = ?";
        self.0.count(sql, [thread.as_str(), task.as_str(), kind.as_str()])
    }

    /// Hands the oldest entries, up to about `bytes` of them, to the run that is beginning. The rest
    /// follow if that run completes.
    pub fn receive(&self, thread: &ThreadId, bytes: usize) -> Result<Vec<Entry>> {
        let found: Vec<(i64, Entry)> = self.0.rows_within(
            "SELECT seq, task, kind, text FROM inbox WHERE thread = ? ORDER BY seq",
            [thread.as_str()],
            bytes,
            |row| {
                let entry =
                    Entry { task_id: parsed(row, 1)?, kind: parsed(row, 2)?, text: row.get(3)? };
                Ok(((row.get(0)?, entry), size(row, 3..4)?))
            },
        )?;
        if let Some((last, _)) = found.last() {
            self.0.write(
                "UPDATE inbox SET state = iif(seq <= ?, 'received', 'parked') WHERE thread = ?",
                (last, thread.as_str()),
            )?;
        }
        Ok(found.into_iter().map(|(_, entry)| entry).collect())
    }

    /// The run under way has seen the current state of `task`.
    pub fn receive_task(&self, thread: &ThreadId, task: &TaskId) -> Result<()> {
        let sql = "UPDATE inbox SET state = 'received' WHERE thread = ? AND task = ?";
        self.0.write(sql, [thread.as_str(), task.as_str()])
    }

    /// The run that received them has completed. The entries that did not fit into it become due.
    pub fn remove_received(&self, thread: &ThreadId) -> Result<()> {
        // Most threads have no inbox, and even a write that changes nothing costs a savepoint.
        if self.0.count("SELECT 1 FROM inbox WHERE thread = ?", [thread.as_str()])? == 0 {
            return Ok(());
        }
        self.0.write(
            "DELETE FROM inbox WHERE thread = ? AND state = 'received'",
            [thread.as_str()],
        )?;
        self.0.write("UPDATE inbox SET state = 'due' WHERE thread = ?", [thread.as_str()])
    }

    pub fn park(&self, thread: &ThreadId, from: EntryState) -> Result<()> {
        let sql = "UPDATE inbox SET state = 'parked' WHERE thread = ? AND state = ?";
        self.0.write(sql, [thread.as_str(), from.as_str()])
    }
}
