//! Other machines: their labels, this machine's links to them, and its grants to them.

use std::sync::Arc;

use envlink_policy::{EnvironmentId, Error, Grant, Label, LinkRef, PeerRef, Secret, Terms};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::cache::Row;
use crate::sql::{Json, Sql, parsed, to_json};

/// What this machine holds to call another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkRecord {
    pub peer: PeerRef,
    pub addresses: Vec<String>,
    /// The owner chose the addresses, so the peer's word does not change them.
    #[serde(default)]
    pub addresses_fixed: bool,
    pub token: Secret,
    pub terms: Terms,
    /// The last of the peer's events that was taken in.
    pub cursor: u64,
    pub contact: Contact,
    pub last_reached_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Contact {
    /// Not tried since this node started.
    Unknown,
    /// The event stream is open.
    Reached,
    Lost(Error),
    /// Revoked or expired. Only a new invite brings it back.
    Ended(Error),
}

/// What another machine may do here.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GrantRecord {
    pub peer: PeerRef,
    pub grant: Grant,
    /// Kept after a revocation, so that the token's holder, and nobody else, can be told of it.
    pub token_hash: String,
    /// The token has been used, so the answer that carried it was not lost.
    pub token_used: bool,
    /// The tokens that it replaces, which hold until it is used.
    #[serde(default)]
    pub earlier_token_hashes: Vec<String>,
    pub revoked: bool,
    pub paired_at: Timestamp,
    /// Where the owner told the peer to reach this machine. Empty is wherever it is.
    #[serde(default)]
    pub addresses: Vec<String>,
    /// The link back of a mutual pairing, until the token is used.
    #[serde(default)]
    pub offered_link: Option<OfferedLink>,
}

/// What a link is made from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OfferedLink {
    pub token: Secret,
    pub terms: Terms,
    pub addresses: Vec<String>,
}

/// A peer's return from a copy of its home.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    /// The time that it gave, if it knew of one.
    pub restored_at: Option<Timestamp>,
    pub noticed_at: Timestamp,
}

impl LinkRecord {
    pub fn reference(&self) -> LinkRef {
        let PeerRef { environment_id, label } = self.peer.clone();
        LinkRef { environment_id, label, access: self.terms.grant.access }
    }
}

pub struct Peers<'a>(pub(crate) &'a Sql);

impl Peers<'_> {
    pub fn all(&self) -> Result<Vec<PeerRef>> {
        self.0.rows("SELECT id, label FROM peers ORDER BY label", (), |row| {
            Ok(PeerRef { environment_id: parsed(row, 0)?, label: parsed(row, 1)? })
        })
    }

    pub fn label(&self, id: &EnvironmentId) -> Result<Option<Label>> {
        let labels = self
            .0
            .rows("SELECT label FROM peers WHERE id = ?", [id.as_str()], |row| parsed(row, 0));
        Ok(labels?.pop())
    }

    /// Gives a machine its label, or a new one.
    pub fn name(&self, peer: &PeerRef) -> Result<()> {
        let params = [peer.environment_id.as_str(), peer.label.as_str()];
        self.0.caches.clear();
        self.0.write(
            "INSERT INTO peers VALUES (?1, ?2, NULL) ON CONFLICT (id) DO UPDATE SET label = ?2",
            params,
        )?;
        self.0.write(
            "UPDATE links SET record = json_set(record, '$.peer.label', ?2) WHERE peer = ?1",
            params,
        )?;
        self.0.write(
            "UPDATE grants SET record = json_set(record, '$.peer.label', ?2) WHERE peer = ?1",
            params,
        )
    }

    /// The latest restore of a machine that has been noticed.
    pub fn last_restore(&self, id: &EnvironmentId) -> Result<Option<Restore>> {
        self.0.record("SELECT restore FROM peers WHERE id = ?", [id.as_str()])
    }

    pub fn put_restore(&self, id: &EnvironmentId, restore: &Restore) -> Result<()> {
        self.0.write("UPDATE peers SET restore = ? WHERE id = ?", (Json(restore), id.as_str()))
    }

    pub fn link(&self, id: &EnvironmentId) -> Result<Option<LinkRecord>> {
        Ok(self.link_row(id)?.map(|row| row.value.clone()))
    }

    fn link_row(&self, id: &EnvironmentId) -> Result<Option<Arc<Row<LinkRecord>>>> {
        let select = "SELECT rowid, record FROM links WHERE peer = ?";
        self.0.caches.links.get(id, self.0, select, [id.as_str()])
    }

    pub fn links(&self) -> Result<Vec<LinkRecord>> {
        self.0.records("SELECT record FROM links JOIN peers ON id = peer ORDER BY label", ())
    }

    pub fn put_link(&self, link: &LinkRecord) -> Result<()> {
        let (id, record) = (&link.peer.environment_id, to_json(link)?);
        let seq = match self.link_row(id)? {
            Some(row) => {
                let sql = "UPDATE links SET record = ? WHERE rowid = ?";
                self.0.write(sql, (&record, row.seq)).map(|()| row.seq)?
            }
            None => self.0.insert("INSERT INTO links VALUES (?, ?)", (id.as_str(), &record))?,
        };
        self.0.caches.links.keep(id.clone(), Row { seq, bytes: record.len(), value: link.clone() });
        Ok(())
    }

    /// Frees the label too, unless a grant still goes by it.
    pub fn remove_link(&self, id: &EnvironmentId) -> Result<()> {
        self.0.caches.links.forget(id);
        self.0.write("DELETE FROM links WHERE peer = ?", [id.as_str()])?;
        self.0.write(
            "DELETE FROM peers WHERE id = ? AND id NOT IN (SELECT peer FROM grants)",
            [id.as_str()],
        )
    }

    pub fn grant(&self, id: &EnvironmentId) -> Result<Option<GrantRecord>> {
        let select = "SELECT rowid, record FROM grants WHERE peer = ?";
        Ok(self
            .0
            .caches
            .grants
            .get(id, self.0, select, [id.as_str()])?
            .map(|row| row.value.clone()))
    }

    pub fn grants(&self) -> Result<Vec<GrantRecord>> {
        self.0.records("SELECT record FROM grants JOIN peers ON id = peer ORDER BY label", ())
    }

    pub fn put_grant(&self, grant: &GrantRecord) -> Result<()> {
        self.0.caches.grants.forget(&grant.peer.environment_id);
        self.0.write(
            "REPLACE INTO grants VALUES (?, ?)",
            (grant.peer.environment_id.as_str(), Json(grant)),
        )
    }
}
