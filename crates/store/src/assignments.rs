//! The tasks that this machine has taken on, and its answers to the commands that brought them.

use std::sync::Arc;

use envlink_lifecycle::{Assignment, Receipt, Usage};
use envlink_policy::{CommandId, EnvironmentId, Error, TaskId, ThreadId};

use crate::Result;
use crate::record::{Json, decode, encode};
use crate::sql::cache::Row;
use crate::sql::{Sql, parsed, size};
use crate::threads::Threads;

pub struct Assignments<'a>(pub(crate) &'a Sql);

const OPEN: &str = "SELECT caller, count(*) FROM assignments INDEXED BY assignments_open WHERE open GROUP BY caller";

pub(crate) type Answer = std::result::Result<Receipt, Error>;

impl Assignments<'_> {
    pub fn get(&self, from: &EnvironmentId, task: &TaskId) -> Result<Option<Assignment>> {
        Ok(self.row(from, task)?.map(|row| row.value.clone()))
    }

    pub(crate) fn row(
        &self,
        from: &EnvironmentId,
        task: &TaskId,
    ) -> Result<Option<Arc<Row<Assignment>>>> {
        let sql = "SELECT seq, (SELECT id FROM threads WHERE threads.seq = thread), record, text
                   FROM assignments LEFT JOIN assignment_summaries ON assignment = seq WHERE caller = ? AND task = ?";
        let load = || {
            self.0.row(sql, [from.as_str(), task.as_str()], |row| {
                let mut value: Assignment =
                    decode(row, 2, (from.clone(), task.clone(), parsed(row, 1)?))?;
                value.state.summary = row.get(3)?;
                Ok(Row { seq: row.get(0)?, bytes: size(row, 2..4)?, value })
            })
        };
        match self.0.caches.assignments.get(self.0, task, load)? {
            // Peers choose these ids, so two may choose the same. The cache has only one of them.
            Some(row) if row.value.from != *from => Ok(load()?.map(Arc::new)),
            found => Ok(found),
        }
    }

    pub fn put(&self, assignment: &Assignment) -> Result<()> {
        let Assignment { from, task_id, thread_id, state, .. } = assignment;
        let earlier = self.row(from, task_id)?;
        let before = earlier.as_ref().map(|row| &row.value);
        if before == Some(assignment) {
            return Ok(());
        }
        let (record, open) = (encode(assignment)?, assignment.is_open());
        let was_open = before.is_some_and(Assignment::is_open);
        let seq = match earlier.as_ref().map(|row| row.seq) {
            // Setting a column rewrites its index entries, even if it is the same.
            Some(seq) if was_open == open => {
                let sql = "UPDATE assignments SET record = ? WHERE seq = ?";
                self.0.write(sql, (&record, seq)).map(|()| seq)?
            }
            Some(seq) => {
                let sql = "UPDATE assignments SET open = ?, record = ? WHERE seq = ?";
                self.0.write(sql, (open, &record, seq)).map(|()| seq)?
            }
            None => self.0.insert(
                "INSERT INTO assignments (caller, task, thread, open, record) VALUES (?, ?, ?, ?, ?)",
                (from.as_str(), task_id.as_str(), Threads(self.0).seq(thread_id)?, open, &record),
            )?,
        };
        match &state.summary {
            same if same.as_ref() == before.and_then(|before| before.state.summary.as_ref()) => {}
            Some(text) => self.0.write(
                "REPLACE INTO assignment_summaries (assignment, text) VALUES (?, ?)",
                (seq, text),
            )?,
            None => self.0.write("DELETE FROM assignment_summaries WHERE assignment = ?", [seq])?,
        }
        self.0.caches.counts.update(OPEN, from.as_str(), was_open, open);
        let bytes = record.len() + state.summary.as_ref().map_or(0, String::len);
        self.0
            .caches
            .assignments
            .keep(task_id.clone(), Row { seq, bytes, value: assignment.clone() });
        Ok(())
    }

    pub fn open_of(&self, thread: &ThreadId) -> Result<Vec<Assignment>> {
        self.of_thread("SELECT caller, task FROM assignments INDEXED BY assignments_open WHERE thread = ? AND open", thread)
    }

    pub fn latest_of(&self, thread: &ThreadId) -> Result<Option<Assignment>> {
        let sql = "SELECT caller, task FROM assignments WHERE thread = ? ORDER BY seq DESC LIMIT 1";
        Ok(self.of_thread(sql, thread)?.pop())
    }

    /// What each of a thread's tasks has spent.
    pub fn usage_of(&self, thread: &ThreadId) -> Result<Vec<Usage>> {
        let sql = "SELECT record ->> '$.state.usage' AS usage FROM assignments WHERE thread = ? AND usage NOT NULL";
        self.0.rows(sql, [Threads(self.0).seq(thread)?], |row| decode(row, 0, ()))
    }

    fn of_thread(&self, sql: &str, thread: &ThreadId) -> Result<Vec<Assignment>> {
        let found = self.0.rows(sql, [Threads(self.0).seq(thread)?], |row| {
            self.get(&parsed(row, 0)?, &parsed(row, 1)?)
        });
        Ok(found?.into_iter().flatten().collect())
    }

    pub fn count_open_from(&self, from: &EnvironmentId) -> Result<usize> {
        Ok(self.0.caches.counts.of(self.0, OPEN, from.as_str())? as usize)
    }

    /// The open tasks of every machine but `here`.
    pub fn open_from_peers(&self, here: &EnvironmentId) -> Result<Vec<(EnvironmentId, TaskId)>> {
        self.0.rows(
            "SELECT caller, task FROM assignments INDEXED BY assignments_open
             WHERE open AND caller != ?",
            [here.as_str()],
            |row| Ok((parsed(row, 0)?, parsed(row, 1)?)),
        )
    }

    /// How this command was answered before, if it has come before.
    pub fn answer(&self, peer: &EnvironmentId, command: &CommandId) -> Result<Option<Answer>> {
        self.0.row(
            "SELECT record FROM receipts WHERE peer = ? AND command_id = ?",
            [peer.as_str(), command.as_str()],
            |row| decode(row, 0, ()),
        )
    }

    pub fn put_answer(
        &self,
        peer: &EnvironmentId,
        command: &CommandId,
        answer: &Answer,
    ) -> Result<()> {
        self.0.write(
            "INSERT INTO receipts (peer, command_id, record) VALUES (?, ?, ?)",
            (peer.as_str(), command.as_str(), Json(answer)),
        )
    }
}
