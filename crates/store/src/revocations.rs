//! The links that were removed here, kept until the other machine has been notified.

use envlink_policy::{EnvironmentId, PeerRef};
use jiff::Timestamp;

use crate::record::{Json, decode};
use crate::sql::{Sql, parsed};
use crate::{LinkRecord, Result};

pub struct Revocations<'a>(pub(crate) &'a Sql);

impl Revocations<'_> {
    pub fn all(&self) -> Result<Vec<LinkRecord>> {
        self.0.rows("SELECT peer, label, record FROM revocations ORDER BY label", (), |row| {
            decode(row, 2, (PeerRef { environment_id: parsed(row, 0)?, label: parsed(row, 1)? },))
        })
    }

    pub fn add(&self, link: &LinkRecord, now: Timestamp) -> Result<()> {
        let PeerRef { environment_id, label } = &link.peer;
        self.0.write(
            "REPLACE INTO revocations (peer, label, made_at, record) VALUES (?, ?, ?, ?)",
            (environment_id.as_str(), label.as_str(), now.as_second(), Json(link)),
        )
    }

    pub fn remove(&self, peer: &EnvironmentId) -> Result<()> {
        self.0.write("DELETE FROM revocations WHERE peer = ?", [peer.as_str()])
    }

    pub fn remove_before(&self, time: Timestamp) -> Result<()> {
        self.0.write("DELETE FROM revocations WHERE made_at < ?", [time.as_second()])
    }
}
