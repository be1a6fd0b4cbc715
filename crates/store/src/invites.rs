//! Invites, by the hash of their code.

use std::time::Duration;

use envlink_policy::{EnvironmentId, Grant};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::sql::{Json, Sql};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InviteRecord {
    pub code_hash: String,
    pub grant: Grant,
    /// How long the grant lasts from the moment of pairing.
    pub grant_life: Option<Duration>,
    pub expires_at: Timestamp,
    /// The addresses, if the owner chose them.
    #[serde(default)]
    pub addresses: Vec<String>,
    /// Whoever redeems it may give this machine a link back.
    #[serde(default)]
    pub mutual: bool,
    pub redemption: Option<Redemption>,
    /// A refusal of it is in the audit log. Later ones stay out, or anyone could fill the log.
    pub refusal_logged: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Redemption {
    pub by: EnvironmentId,
    pub token_hash: String,
}

pub struct Invites<'a>(pub(crate) &'a Sql);

impl Invites<'_> {
    pub fn get(&self, code_hash: &str) -> Result<Option<InviteRecord>> {
        self.0.record("SELECT record FROM invites WHERE code_hash = ?", [code_hash])
    }

    pub fn put(&self, invite: &InviteRecord) -> Result<()> {
        let params = (&invite.code_hash, invite.expires_at.as_second(), Json(invite));
        self.0.write("REPLACE INTO invites VALUES (?, ?, ?)", params)
    }

    /// Those that were last made or changed.
    pub fn latest(&self, limit: u32) -> Result<Vec<InviteRecord>> {
        self.0.records("SELECT record FROM invites ORDER BY rowid DESC LIMIT ?", [limit])
    }

    pub fn forget_expired_before(&self, time: Timestamp) -> Result<()> {
        self.0.write("DELETE FROM invites WHERE expires_at < ?", [time.as_second()])
    }
}
