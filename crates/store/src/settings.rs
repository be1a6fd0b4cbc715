//! The few things that a node remembers about itself.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::sql::{Json, Sql};

/// What the node has seen of the system clock.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClockRecord {
    pub read_at: Timestamp,
    /// Oldest first. Each is longer than all that follow it.
    pub gaps: Vec<ClockGap>,
}

/// A stretch in which the system clock moved on while the node was not counting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClockGap {
    pub ended_at: Timestamp,
    pub length: Duration,
}

pub struct Settings<'a>(pub(crate) &'a Sql);

impl Settings<'_> {
    /// The port that the node last listened on.
    pub fn last_port(&self) -> Result<Option<u16>> {
        self.0.value("SELECT value FROM settings WHERE name = 'port'", ())
    }

    pub fn set_last_port(&self, port: u16) -> Result<()> {
        self.0.write("REPLACE INTO settings VALUES ('port', ?)", [port])
    }

    /// What identifies the file by which the node knows its own home from a copy.
    pub fn witness(&self) -> Result<Option<String>> {
        self.0.value("SELECT value FROM settings WHERE name = 'witness'", ())
    }

    pub fn set_witness(&self, witness: &str) -> Result<()> {
        self.0.write("REPLACE INTO settings VALUES ('witness', ?)", [witness])
    }

    pub fn clock(&self) -> Result<Option<ClockRecord>> {
        self.0.record("SELECT value FROM settings WHERE name = 'clock'", ())
    }

    pub fn set_clock(&self, clock: &ClockRecord) -> Result<()> {
        self.0.write("REPLACE INTO settings VALUES ('clock', ?)", [Json(clock)])
    }

    /// When the node last found that its home is a copy.
    pub fn restored_at(&self) -> Result<Option<Timestamp>> {
        self.0.record("SELECT value FROM settings WHERE name = 'restored_at'", ())
    }

    pub fn set_restored_at(&self, time: Timestamp) -> Result<()> {
        self.0.write("REPLACE INTO settings VALUES ('restored_at', ?)", [Json(time)])
    }
}
