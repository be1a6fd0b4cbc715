//! The few things that a node remembers about itself.

use jiff::Timestamp;

use crate::Result;
use crate::sql::{Json, Sql};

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

    /// When the node last found that its home is a copy.
    pub fn restored_at(&self) -> Result<Option<Timestamp>> {
        self.0.record("SELECT value FROM settings WHERE name = 'restored_at'", ())
    }

    pub fn set_restored_at(&self, time: Timestamp) -> Result<()> {
        self.0.write("REPLACE INTO settings VALUES ('restored_at', ?)", [Json(time)])
    }
}
