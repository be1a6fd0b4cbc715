//! The tasks that this machine has taken on, and its answers to the orders that brought them.

use std::sync::Arc;

use envlink_lifecycle::{Assignment, Receipt};
use envlink_policy::{EnvironmentId, Error, OrderId, TaskId, ThreadId};

use crate::Result;
use crate::cache::Row;
use crate::sql::{Json, Sql, parsed, to_json};
use crate::threads::Threads;

pub struct Assignments<'a>(pub(crate) &'a Sql);

type Answer = std::result::Result<Receipt, Error>;

impl Assignments<'_> {
    pub fn get(&self, from: &EnvironmentId, task: &TaskId) -> Result<Option<Assignment>> {
        Ok(self.row(from, task)?.map(|row| row.value.clone()))
    }

    pub(crate) fn row(
        &self,
        from: &EnvironmentId,
        task: &TaskId,
    ) -> Result<Option<Arc<Row<Assignment>>>> {
        let select = "SELECT seq, record FROM assignments WHERE caller = ? AND task = ?";
        let key = (from.clone(), task.clone());
        self.0.caches.assignments.get(&key, self.0, select, [from.as_str(), task.as_str()])
    }

    pub fn put(&self, assignment: &Assignment) -> Result<()> {
        let Assignment { from, task_id, thread_id, .. } = assignment;
        let (record, open) = (to_json(assignment)?, assignment.is_open());
        let seq = match self.row(from, task_id)? {
            // Setting a column rewrites its index entries, even if it is the same.
            Some(row) if row.value.is_open() == open => {
                let sql = "UPDATE assignments SET record = ? WHERE seq = ?";
                self.0.write(sql, (&record, row.seq)).map(|()| row.seq)?
            }
            Some(row) => {
                let sql = "UPDATE assignments SET open = ?, record = ? WHERE seq = ?";
                self.0.write(sql, (open, &record, row.seq)).map(|()| row.seq)?
            }
            None => self.0.insert(
                "INSERT INTO assignments VALUES (NULL, ?, ?, ?, ?, ?)",
                (from.as_str(), task_id.as_str(), Threads(self.0).seq(thread_id)?, open, &record),
            )?,
        };
        let row = Row { seq, bytes: record.len(), value: assignment.clone() };
        self.0.caches.assignments.keep((from.clone(), task_id.clone()), row);
        Ok(())
    }

    pub fn open_of(&self, thread: &ThreadId) -> Result<Vec<Assignment>> {
        let keys = self.0.rows(
            "SELECT caller, task FROM assignments INDEXED BY assignments_by_thread WHERE thread = ? AND open",
            [Threads(self.0).seq(thread)?],
            |row| Ok((parsed(row, 0)?, parsed(row, 1)?)),
        )?;
        keys.iter().filter_map(|(from, task)| self.get(from, task).transpose()).collect()
    }

    pub fn latest_of(&self, thread: &ThreadId) -> Result<Option<Assignment>> {
        self.0.record(
            "SELECT record FROM assignments WHERE thread = ? ORDER BY seq DESC LIMIT 1",
            [Threads(self.0).seq(thread)?],
        )
    }

    pub fn count_open_from(&self, from: &EnvironmentId) -> Result<usize> {
        self.0.count("SELECT count(*) FROM assignments WHERE caller = ? AND open", [from.as_str()])
    }

    /// The open tasks of every machine but `here`.
    pub fn open_from_peers(&self, here: &EnvironmentId) -> Result<Vec<(EnvironmentId, TaskId)>> {
        self.0.rows(
            "SELECT caller, task FROM assignments INDEXED BY assignments_open_by_caller
             WHERE open AND caller != ?",
            [here.as_str()],
            |row| Ok((parsed(row, 0)?, parsed(row, 1)?)),
        )
    }

    /// How this order was answered before, if it has come before.
    pub fn answer(&self, peer: &EnvironmentId, order: &OrderId) -> Result<Option<Answer>> {
        self.0.record(
            "SELECT record FROM receipts WHERE peer = ? AND order_id = ?",
            [peer.as_str(), order.as_str()],
        )
    }

    pub fn put_answer(&self, peer: &EnvironmentId, order: &OrderId, answer: &Answer) -> Result<()> {
        self.0.write(
            "INSERT INTO receipts VALUES (?, ?, ?)",
            (peer.as_str(), order.as_str(), Json(answer)),
        )
    }
}
