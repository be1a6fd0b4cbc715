//! What each of a caller's request keys has made.

use envlink_lifecycle::Delivery;
use envlink_policy::{Caller, CommandId, TaskId, ThreadId};
use jiff::Timestamp;

use crate::Result;
use crate::sql::{Sql, caller, caller_column, optional};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Request {
    /// Of the arguments, to tell a repeat from another use of the key.
    pub digest: String,
    /// The command that carries it over a link, until that is answered.
    pub command_id: Option<CommandId>,
    pub task_id: Option<TaskId>,
    pub thread_id: Option<ThreadId>,
    pub delivery: Option<Delivery>,
}

pub struct Requests<'a>(pub(crate) &'a Sql);

impl Requests<'_> {
    pub fn get(&self, caller: &Caller, key: &str) -> Result<Option<Request>> {
        let sql = "SELECT digest, command_id, task_id, thread_id, delivery FROM requests WHERE caller = ? AND key = ?";
        self.0.row(sql, (caller_column(caller)?, key), read)
    }

    pub fn put(&self, caller: &Caller, key: &str, request: &Request, now: Timestamp) -> Result<()> {
        let Request { digest, command_id, task_id, thread_id, delivery } = request;
        let (command, task) =
            (command_id.as_ref().map(CommandId::as_str), task_id.as_ref().map(TaskId::as_str));
        let (thread, delivery) =
            (thread_id.as_ref().map(ThreadId::as_str), delivery.map(Delivery::as_str));
        self.0.write(
            "REPLACE INTO requests (caller, key, made_at, digest, command_id, task_id, thread_id, delivery)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (caller_column(caller)?, key, now.as_second(), digest, command, task, thread, delivery),
        )
    }

    /// The request that a command carries.
    pub fn of_command(&self, command: &CommandId) -> Result<Option<(Caller, String, Request)>> {
        self.0.row(
            "SELECT digest, command_id, task_id, thread_id, delivery, caller, key FROM requests WHERE command_id = ?",
            [command.as_str()],
            |row| Ok((caller(row, 5)?, row.get(6)?, read(row)?)),
        )
    }

    pub fn remove(&self, caller: &Caller, key: &str) -> Result<()> {
        self.0.write(
            "DELETE FROM requests WHERE caller = ? AND key = ?",
            (caller_column(caller)?, key),
        )
    }
}

fn read(row: &rusqlite::Row<'_>) -> Result<Request> {
    let (digest, command_id, task_id) = (row.get(0)?, optional(row, 1)?, optional(row, 2)?);
    Ok(Request {
        digest,
        command_id,
        task_id,
        thread_id: optional(row, 3)?,
        delivery: optional(row, 4)?,
    })
}
