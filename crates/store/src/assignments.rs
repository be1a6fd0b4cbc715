//! The tasks that this machine has taken on, and its answers to the orders that brought them.

use envlink_lifecycle::{Assignment, Receipt};
use envlink_policy::{EnvironmentId, Error, OrderId, TaskId, ThreadId};

use crate::Result;
use crate::sql::{Json, Sql, parsed};

pub struct Assignments<'a>(pub(crate) Sql<'a>);

type Answer = std::result::Result<Receipt, Error>;

impl Assignments<'_> {
    pub fn get(&self, from: &EnvironmentId, task: &TaskId) -> Result<Option<Assignment>> {
        self.0.record(
            "SELECT record FROM assignments WHERE caller = ? AND task = ?",
            [from.as_str(), task.as_str()],
        )
    }

    pub fn put(&self, assignment: &Assignment) -> Result<()> {
        let Assignment { from, task_id, thread_id, state, .. } = assignment;
        self.0.write(
            "INSERT INTO assignments VALUES (NULL, ?1, ?2, ?3, ?4, ?5)
             ON CONFLICT (caller, task) DO UPDATE SET open = ?4, record = ?5",
            (
                from.as_str(),
                task_id.as_str(),
                thread_id.as_str(),
                !state.status.is_final(),
                Json(assignment),
            ),
        )
    }

    pub fn open_of(&self, thread: &ThreadId) -> Result<Vec<Assignment>> {
        self.0.records(
            "SELECT record FROM assignments INDEXED BY assignments_by_thread WHERE thread = ? AND open",
            [thread.as_str()],
        )
    }

    pub fn latest_of(&self, thread: &ThreadId) -> Result<Option<Assignment>> {
        self.0.record(
            "SELECT record FROM assignments WHERE thread = ? ORDER BY seq DESC LIMIT 1",
            [thread.as_str()],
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
