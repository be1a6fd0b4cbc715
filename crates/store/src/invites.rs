//! Invites, by the hash of their code.

use std::time::Duration;

use envlink_policy::{EnvironmentId, Grant};
use jiff::Timestamp;

use crate::Result;
use crate::record::{Json, decode};
use crate::sql::Sql;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InviteRecord {
    pub code_hash: String,
    pub grant: Grant,
    /// How long the grant lasts from the moment of pairing.
    pub grant_life: Option<Duration>,
    pub expires_at: Timestamp,
    /// The addresses, if the owner chose them.
    pub addresses: Vec<String>,
    /// Whoever redeems it may give this machine a link back.
    pub mutual: bool,
    pub redemption: Option<Redemption>,
    /// A refusal of it is in the audit log. Later ones stay out, or anyone could fill the log.
    pub refusal_logged: bool,
    /// Whoever redeems it gives this machine a link, and gets no grant.
    pub workers: Option<WorkerInvite>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorkerInvite {
    pub worker: crate::Worker,
    /// How many more may join.
    pub places: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Redemption {
    pub by: EnvironmentId,
    pub token_hash: String,
}

pub struct Invites<'a>(pub(crate) &'a Sql);

impl Invites<'_> {
    pub fn get(&self, code_hash: &str) -> Result<Option<InviteRecord>> {
        self.0.row("SELECT code_hash, record FROM invites WHERE code_hash = ?", [code_hash], read)
    }

    pub fn put(&self, invite: &InviteRecord) -> Result<()> {
        let params = (&invite.code_hash, invite.expires_at.as_second(), Json(invite));
        self.0
            .write("REPLACE INTO invites (code_hash, expires_at, record) VALUES (?, ?, ?)", params)
    }

    /// Those that were last made or changed.
    pub fn latest(&self, limit: u32) -> Result<Vec<InviteRecord>> {
        self.0.rows(
            "SELECT code_hash, record FROM invites ORDER BY rowid DESC LIMIT ?",
            [limit],
            read,
        )
    }

    pub fn valid_at(&self, time: Timestamp) -> Result<Vec<InviteRecord>> {
        let sql = "SELECT code_hash, record FROM invites WHERE expires_at >= ?";
        let all = self.0.rows(sql, [time.as_second()], read)?;
        Ok(all.into_iter().filter(|invite| invite.expires_at > time).collect())
    }

    pub fn forget_expired_before(&self, time: Timestamp) -> Result<()> {
        self.0.write("DELETE FROM invites WHERE expires_at < ?", [time.as_second()])
    }
}

fn read(row: &rusqlite::Row<'_>) -> Result<InviteRecord> {
    decode(row, 1, (row.get(0)?,))
}
