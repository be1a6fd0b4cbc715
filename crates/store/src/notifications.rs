//! For each channel: the tasks whose end it has yet to send, and the requests that it has sent.

use std::collections::HashSet;

use envlink_policy::TaskId;
use jiff::Timestamp;

use crate::Result;
use crate::record::Json;
use crate::sql::{Sql, parsed};

pub struct Notifications<'a>(pub(crate) &'a Sql);

impl Notifications<'_> {
    pub fn add_end(&self, channel: &str, task: &TaskId) -> Result<()> {
        let sql = "REPLACE INTO notifications (channel, subject) VALUES (?, ?)";
        self.0.write(sql, [channel, task.as_str()])
    }

    /// Oldest first.
    pub fn ends(&self, channel: &str, limit: u32) -> Result<Vec<TaskId>> {
        let sql = "SELECT subject FROM notifications WHERE channel = ? AND sent_at IS NULL
                   AND EXISTS (SELECT 1 FROM tasks WHERE id = subject) ORDER BY rowid LIMIT ?";
        self.0.rows(sql, (channel, limit), |row| parsed(row, 0))
    }

    pub fn remove_end(&self, channel: &str, task: &TaskId) -> Result<()> {
        let sql = "DELETE FROM notifications WHERE channel = ? AND subject = ?";
        self.0.write(sql, [channel, task.as_str()])
    }

    pub fn sent_requests(&self, channel: &str) -> Result<HashSet<String>> {
        let sql = "SELECT subject FROM notifications WHERE channel = ? AND sent_at NOT NULL";
        Ok(self.0.rows(sql, [channel], |row| Ok(row.get(0)?))?.into_iter().collect())
    }

    pub fn add_sent_request(&self, channel: &str, request: &str, now: Timestamp) -> Result<()> {
        let sql = "REPLACE INTO notifications (channel, subject, sent_at) VALUES (?, ?, ?)";
        self.0.write(sql, (channel, request, now.as_second()))
    }

    /// Forgets the requests that were sent before `time`, except those that are still `open`.
    pub fn forget_requests(&self, time: Timestamp, open: &[String]) -> Result<()> {
        self.0.write(
            "DELETE FROM notifications WHERE sent_at < ? AND subject NOT IN (SELECT value FROM json_each(?))",
            (time.as_second(), Json(&open.to_vec())),
        )
    }

    /// Forgets every other channel, and the ends of tasks that are gone.
    pub fn keep_only(&self, channels: &[String]) -> Result<()> {
        self.0.write(
            "DELETE FROM notifications WHERE channel NOT IN (SELECT value FROM json_each(?))
             OR sent_at IS NULL AND NOT EXISTS (SELECT 1 FROM tasks WHERE id = subject)",
            [Json(&channels.to_vec())],
        )
    }
}
