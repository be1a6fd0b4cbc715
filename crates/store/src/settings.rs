//! The few things that a node remembers about itself.

use std::time::Duration;

use jiff::Timestamp;

use crate::Result;
use crate::record::{Json, decode};
use crate::sql::Sql;

const SELECT: &str = "SELECT value FROM settings WHERE name = ?";
const REPLACE: &str = "REPLACE INTO settings (name, value) VALUES (?, ?)";

/// What the node has seen of the system clock.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClockRecord {
    pub read_at: Timestamp,
    /// Oldest first. Each is longer than all that follow it.
    pub gaps: Vec<ClockGap>,
}

/// A stretch in which the system clock moved on while the node was not counting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ClockGap {
    pub ended_at: Timestamp,
    pub length: Duration,
}

pub struct Settings<'a>(pub(crate) &'a Sql);

impl Settings<'_> {
    /// The port that the node last listened on.
    pub fn last_port(&self) -> Result<Option<u16>> {
        self.0.value(SELECT, ["port"])
    }

    pub fn set_last_port(&self, port: u16) -> Result<()> {
        self.0.write(REPLACE, ("port", port))
    }

    /// What identifies the restore marker: the file by which the node tells its own home from a copy.
    pub fn restore_marker(&self) -> Result<Option<String>> {
        self.0.value(SELECT, ["restore_marker"])
    }

    pub fn set_restore_marker(&self, marker: &str) -> Result<()> {
        self.0.write(REPLACE, ("restore_marker", marker))
    }

    pub fn clock(&self) -> Result<Option<ClockRecord>> {
        self.0.row(SELECT, ["clock"], |row| decode(row, 0, ()))
    }

    pub fn set_clock(&self, clock: &ClockRecord) -> Result<()> {
        self.0.write(REPLACE, ("clock", Json(clock)))
    }

    /// When the node last found that its home is a copy.
    pub fn restored_at(&self) -> Result<Option<Timestamp>> {
        self.0.row(SELECT, ["restored_at"], |row| decode(row, 0, ()))
    }

    pub fn set_restored_at(&self, time: Timestamp) -> Result<()> {
        self.0.write(REPLACE, ("restored_at", Json(&time)))
    }
}
