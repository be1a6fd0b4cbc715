//! The events about each peer's tasks that the peer has not stored yet.

use envlink_lifecycle::{Report, TaskState};
use envlink_policy::{EnvironmentId, TaskId};

use crate::Result;
use crate::assignments::Assignments;
use crate::record::{Json, decode};
use crate::sql::{Sql, is_null, parsed, signed, size};

pub struct Events<'a>(pub(crate) &'a Sql);

#[derive(Debug)]
pub struct Event {
    pub cursor: u64,
    pub task_id: TaskId,
    /// The task's current state, or one of its reports.
    pub state: Option<TaskState>,
    pub report: Option<Report>,
}

impl Events<'_> {
    /// Notes that a task's state has changed, or, with a report, that it has reported. Returns the
    /// event's cursor.
    pub fn add(&self, peer: &EnvironmentId, task: &TaskId, report: Option<&Report>) -> Result<u64> {
        let params = (peer.as_str(), task.as_str(), report.map(Json));
        self.0
            .insert("REPLACE INTO events (peer, task, report) VALUES (?, ?, ?)", params)
            .map(i64::unsigned_abs)
    }

    /// The oldest events after `cursor`, up to about `bytes` of them.
    pub fn after(&self, peer: &EnvironmentId, cursor: u64, bytes: usize) -> Result<Vec<Event>> {
        self.0.rows_within(
            "SELECT seq, task, report FROM events WHERE peer = ? AND seq > ? ORDER BY seq",
            (peer.as_str(), signed(cursor)),
            bytes,
            |row| {
                let (cursor, task_id) = (row.get::<_, i64>(0)?.unsigned_abs(), parsed(row, 1)?);
                if !is_null(row, 2)? {
                    let event =
                        Event { cursor, task_id, state: None, report: Some(decode(row, 2, ())?) };
                    return Ok((event, size(row, 2..3)?));
                }
                let found = Assignments(self.0).row(peer, &task_id)?;
                let state = found.as_ref().map(|found| found.value.state.clone());
                Ok((
                    Event { cursor, task_id, state, report: None },
                    found.map_or(0, |found| found.bytes),
                ))
            },
        )
    }

    /// Queues a task's state again, unless it is already queued after `cursor`.
    pub fn repeat_after(&self, cursor: u64, peer: &EnvironmentId, task: &TaskId) -> Result<()> {
        let sql = "SELECT seq FROM events WHERE peer = ? AND task = ? AND report IS NULL";
        let place: Option<i64> = self.0.value(sql, [peer.as_str(), task.as_str()])?;
        if place > Some(signed(cursor)) { Ok(()) } else { self.add(peer, task, None).map(drop) }
    }

    /// The peer has stored the events up to `cursor`.
    pub fn forget_through(&self, peer: &EnvironmentId, cursor: u64) -> Result<()> {
        let sql = "DELETE FROM events WHERE peer = ? AND seq <= ?";
        self.0.write(sql, (peer.as_str(), signed(cursor)))
    }

    /// The highest cursor that was ever given out, to any peer.
    pub fn latest(&self) -> Result<u64> {
        let latest = self.0.value("SELECT seq FROM sqlite_sequence WHERE name = 'events'", ());
        Ok(latest?.map_or(0, i64::unsigned_abs))
    }
}
