//! Other machines: their labels, this machine's links to them, and its grants to them.

use std::sync::Arc;

use envlink_policy::{
    Description, EnvironmentId, Error, Grant, Label, LinkRef, PeerRef, Secret, Tag, Terms,
};
use jiff::Timestamp;

use crate::Result;
use crate::record::{Json, Record, decode, encode};
use crate::sql::cache::{Row, Shared};
use crate::sql::{Sql, parsed, size};

/// What this machine needs to call another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LinkRecord {
    pub peer: PeerRef,
    pub addresses: Vec<String>,
    /// The owner chose the addresses, so the peer cannot change them.
    pub addresses_fixed: bool,
    pub token: Secret,
    pub terms: Terms,
    /// The last of the peer's events that was stored here.
    pub cursor: u64,
    pub contact: Contact,
    /// `None` if it has never answered.
    pub last_reached_at: Option<Timestamp>,
    /// The owner lets the ignored files that `.worktreeinclude` lists go over it.
    pub send_ignored: bool,
    /// `None` until it has given one.
    pub description: Option<Description>,
    pub worker: Option<Worker>,
}

/// A throwaway node that has joined with an invite. It calls this machine, which cannot call it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Worker {
    /// It gets only the work that names this.
    pub tag: Tag,
    /// It is given up once it has been out of reach for this long.
    pub lost_after: std::time::Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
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
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GrantRecord {
    pub peer: PeerRef,
    pub grant: Grant,
    /// Kept after a revocation, so that the token's holder, and nobody else, can be told of it.
    pub token_hash: String,
    /// The token has been used, so the answer that carried it was not lost.
    pub token_used: bool,
    /// The tokens that it replaces, which stay valid until it is used.
    pub earlier_token_hashes: Vec<String>,
    pub revoked: bool,
    pub paired_at: Timestamp,
    /// Where the owner told the peer to reach this machine. Empty is wherever it is.
    pub addresses: Vec<String>,
    /// The link back of a mutual pairing, until the token is used.
    pub offered_link: Option<OfferedLink>,
    /// When the peer last had its event stream open.
    pub last_seen_at: Option<Timestamp>,
    /// It is revoked because the peer gave up its link.
    pub given_up: bool,
    /// Its expiry is in the audit log.
    pub expiry_logged: bool,
}

/// What a link is made from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OfferedLink {
    pub token: Secret,
    pub terms: Terms,
    pub addresses: Vec<String>,
}

/// A peer was restored from a backup of its home.
#[derive(Debug, Clone, PartialEq, Eq)]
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
        self.0.rows("SELECT id, label FROM peers ORDER BY label", (), peer)
    }

    pub fn label(&self, id: &EnvironmentId) -> Result<Option<Label>> {
        self.0.row("SELECT label FROM peers WHERE id = ?", [id.as_str()], |row| parsed(row, 0))
    }

    /// Gives a machine its label, or a new one. Its link and its grant are read with that label, whichever
    /// they were written with.
    pub fn name(&self, PeerRef { environment_id, label }: &PeerRef) -> Result<()> {
        self.0.caches.links.forget(environment_id);
        self.0.caches.link_ids.take();
        self.0.caches.grants.forget(environment_id);
        self.0.write(
            "INSERT INTO peers (id, label) VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET label = ?2",
            [environment_id.as_str(), label.as_str()],
        )
    }

    /// The latest restore of a machine that has been noticed.
    pub fn last_restore(&self, id: &EnvironmentId) -> Result<Option<Restore>> {
        let sql = "SELECT last_restore FROM peers WHERE id = ? AND last_restore NOT NULL";
        self.0.row(sql, [id.as_str()], |row| decode(row, 0, ()))
    }

    pub fn put_restore(&self, id: &EnvironmentId, restore: &Restore) -> Result<()> {
        self.0.write("UPDATE peers SET last_restore = ? WHERE id = ?", (Json(restore), id.as_str()))
    }

    pub fn link(&self, id: &EnvironmentId) -> Result<Option<LinkRecord>> {
        Ok(self.link_row(id)?.map(|row| row.value.clone()))
    }

    /// As [`Self::link`], without a copy.
    pub fn shared_link(&self, id: &EnvironmentId) -> Result<Option<Shared<LinkRecord>>> {
        Ok(self.link_row(id)?.map(Shared))
    }

    fn link_row(&self, id: &EnvironmentId) -> Result<Option<Arc<Row<LinkRecord>>>> {
        let sql = "SELECT id, label, links.rowid, record FROM links JOIN peers ON id = peer WHERE peer = ?";
        self.0.caches.links.get(self.0, id, || self.0.row(sql, [id.as_str()], read))
    }

    pub fn links(&self) -> Result<Vec<LinkRecord>> {
        Ok(self.shared_links()?.iter().map(|link| LinkRecord::clone(link)).collect())
    }

    /// On the writer this runs no query and copies no record, since choosing a machine for a task reads them all.
    pub fn shared_links(&self) -> Result<Vec<Shared<LinkRecord>>> {
        let sql = "SELECT id FROM links JOIN peers ON id = peer ORDER BY label";
        let ids = match self.0.caches.link_ids.take() {
            Some(ids) => ids,
            None => self.0.rows(sql, (), |row| parsed(row, 0))?.into(),
        };
        self.0.caches.link_ids.replace(self.0.is_writer.then(|| ids.clone()));
        ids.iter().filter_map(|id| self.shared_link(id).transpose()).collect()
    }

    pub fn put_link(&self, link: &LinkRecord) -> Result<()> {
        let (id, record) = (&link.peer.environment_id, encode(link)?);
        let Some(earlier) = self.link_row(id)? else {
            self.0.caches.link_ids.take();
            return self
                .0
                .write("INSERT INTO links (peer, record) VALUES (?, ?)", (id.as_str(), record));
        };
        if earlier.value != *link {
            self.0.write("UPDATE links SET record = ? WHERE rowid = ?", (&record, earlier.seq))?;
            let value = LinkRecord { peer: earlier.value.peer.clone(), ..link.clone() };
            self.0
                .caches
                .links
                .keep(id.clone(), Row { seq: earlier.seq, bytes: record.len(), value });
        }
        Ok(())
    }

    pub fn remove_link(&self, id: &EnvironmentId) -> Result<()> {
        self.0.caches.links.forget(id);
        self.0.caches.link_ids.take();
        self.0.write("DELETE FROM links WHERE peer = ?", [id.as_str()])?;
        self.free_label(id)
    }

    pub fn remove_grant(&self, id: &EnvironmentId) -> Result<()> {
        self.0.caches.grants.forget(id);
        self.0.write("DELETE FROM grants WHERE peer = ?", [id.as_str()])?;
        self.free_label(id)
    }

    /// Unless a link or a grant still uses it.
    fn free_label(&self, id: &EnvironmentId) -> Result<()> {
        self.0.write(
            "DELETE FROM peers WHERE id = ? AND id NOT IN (SELECT peer FROM grants UNION SELECT peer FROM links)",
            [id.as_str()],
        )
    }

    pub fn grant(&self, id: &EnvironmentId) -> Result<Option<GrantRecord>> {
        let sql = "SELECT id, label, grants.rowid, record FROM grants JOIN peers ON id = peer WHERE peer = ?";
        let row = self.0.caches.grants.get(self.0, id, || self.0.row(sql, [id.as_str()], read))?;
        Ok(row.map(|row| row.value.clone()))
    }

    pub fn grants(&self) -> Result<Vec<GrantRecord>> {
        let sql = "SELECT id, label, grants.rowid, record FROM grants JOIN peers ON id = peer ORDER BY label";
        self.0.rows(sql, (), |row| Ok(read(row)?.value))
    }

    pub fn put_grant(&self, grant: &GrantRecord) -> Result<()> {
        self.0.caches.grants.forget(&grant.peer.environment_id);
        self.0.write(
            "REPLACE INTO grants (peer, record) VALUES (?, ?)",
            (grant.peer.environment_id.as_str(), Json(grant)),
        )
    }
}

fn peer(row: &rusqlite::Row<'_>) -> Result<PeerRef> {
    Ok(PeerRef { environment_id: parsed(row, 0)?, label: parsed(row, 1)? })
}

/// A link or a grant.
fn read<T: Record<Rest = (PeerRef,)>>(row: &rusqlite::Row<'_>) -> Result<Row<T>> {
    Ok(Row { seq: row.get(2)?, bytes: size(row, 3..4)?, value: decode(row, 3, (peer(row)?,))? })
}
