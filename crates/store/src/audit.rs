//! The audit log: who did, or was refused, what.

pub use envlink_policy::Action;
use envlink_policy::{Code, PeerRef, ThreadId};
use jiff::Timestamp;

use crate::record::{Json, decode};
use crate::sql::{Sql, size};
use crate::{Cursor, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AuditEntry {
    pub at: Timestamp,
    pub action: Action,
    pub actor: String,
    pub message: String,
    /// The other machine that was involved.
    pub peer: Option<PeerRef>,
    pub thread_id: Option<ThreadId>,
    /// Of a refusal.
    pub code: Option<Code>,
}

pub struct Audit<'a>(pub(crate) &'a Sql);

impl Audit<'_> {
    pub fn add(&self, entry: &AuditEntry) -> Result<()> {
        self.0.write("INSERT INTO audit (record) VALUES (?)", [Json(entry)])
    }

    /// Newest first.
    pub fn page(&self, before: Cursor, limit: u32) -> Result<Vec<(Cursor, AuditEntry)>> {
        self.0.page(
            "SELECT seq, record FROM audit WHERE seq < ? ORDER BY seq DESC LIMIT ?",
            (before, limit),
            read,
        )
    }
}

pub(crate) fn read(row: &rusqlite::Row<'_>) -> Result<(AuditEntry, usize)> {
    Ok((decode(row, 1, ())?, size(row, 1..2)?))
}
