//! The commands that a link has yet to answer.

use std::collections::BTreeSet;

use envlink_lifecycle::PeerCommand;
use envlink_policy::{CommandId, EnvironmentId, TaskId, ThreadId};
use jiff::Timestamp;

use crate::Result;
use crate::record::{Json, decode};
use crate::sql::{Sql, parsed, size};

pub struct Outbox<'a>(pub(crate) &'a Sql);

const QUEUED: &str = "SELECT link, count(*) FROM outbox GROUP BY link";

/// The two ends of a link's outbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backlog {
    /// In whole seconds.
    pub oldest_queued_at: Timestamp,
    pub newest_is_sent: bool,
}

impl Outbox<'_> {
    /// With `sent`, it counts as sent from the start.
    pub fn add(
        &self,
        link: &EnvironmentId,
        command: &PeerCommand,
        sent: bool,
        now: Timestamp,
    ) -> Result<()> {
        let PeerCommand { id, work, .. } = command;
        let (opens, target, uploading) =
            (work.opens().map(TaskId::as_str), work.target(), work.has_payload());
        self.0.write(
            "INSERT INTO outbox (id, link, opens_task, target, uploading, sent, queued_at, record)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                id.as_str(),
                link.as_str(),
                opens,
                target,
                uploading,
                sent,
                now.as_second(),
                Json(command),
            ),
        )?;
        self.0.caches.counts.update(QUEUED, link.as_str(), false, true);
        Ok(())
    }

    /// The oldest commands, up to `count` and about `bytes` of them. They count as sent from now on.
    /// One whose files are still uploading stays, and so do later ones for its thread or task.
    pub fn take(&self, link: &EnvironmentId, count: u32, bytes: usize) -> Result<Vec<PeerCommand>> {
        let (mut taken, mut unsent, mut blocked, mut spent) =
            (Vec::new(), Vec::new(), BTreeSet::new(), 0);
        let sql = "SELECT id, record, sent, uploading, target, opens_task FROM outbox WHERE link = ? ORDER BY seq";
        self.0.scan(sql, [link.as_str()], |row| {
            let target: Option<String> = row.get(4)?;
            if row.get(3)? {
                blocked.extend(target.into_iter().chain(row.get::<_, Option<String>>(5)?));
            } else if !target.is_some_and(|target| blocked.contains(&target)) {
                if !row.get::<_, bool>(2)? {
                    unsent.push(taken.len());
                }
                taken.push(read(row)?);
                spent += size(row, 1..2)?;
            }
            Ok(taken.len() < count as usize && spent < bytes)
        })?;
        for index in unsent {
            self.set_sent(&taken[index].id, true)?;
        }
        Ok(taken)
    }

    pub fn set_sent(&self, id: &CommandId, sent: bool) -> Result<()> {
        self.0.write("UPDATE outbox SET sent = ? WHERE id = ?", (sent, id.as_str()))
    }

    /// The commands that may have reached the peer.
    pub fn sent(&self, link: &EnvironmentId) -> Result<Vec<CommandId>> {
        self.0.rows("SELECT id FROM outbox WHERE link = ? AND sent", [link.as_str()], |row| {
            parsed(row, 0)
        })
    }

    /// `None` if the link's outbox is empty.
    pub fn backlog(&self, link: &EnvironmentId) -> Result<Option<Backlog>> {
        self.0.row(
            "SELECT queued_at, (SELECT sent FROM outbox WHERE link = ?1 ORDER BY seq DESC LIMIT 1)
             FROM outbox WHERE link = ?1 ORDER BY seq LIMIT 1",
            [link.as_str()],
            |row| {
                let oldest_queued_at = Timestamp::from_second(row.get(0)?).unwrap_or_default();
                Ok(Backlog { oldest_queued_at, newest_is_sent: row.get(1)? })
            },
        )
    }

    pub fn mark_all_sent(&self) -> Result<()> {
        self.0.write("UPDATE outbox SET sent = TRUE", ())
    }

    /// The oldest command whose files or code have yet to be uploaded, and whether it may have reached the peer.
    pub fn first_uploading(&self, link: &EnvironmentId) -> Result<Option<(PeerCommand, bool)>> {
        let sql =
            "SELECT id, record, sent FROM outbox WHERE link = ? AND uploading ORDER BY seq LIMIT 1";
        self.0.row(sql, [link.as_str()], |row| Ok((read(row)?, row.get(2)?)))
    }

    /// Lets a command be sent, in the form that it has after its upload.
    pub fn uploaded(&self, command: &PeerCommand) -> Result<()> {
        let sql = "UPDATE outbox SET uploading = FALSE, record = ? WHERE id = ?";
        self.0.write(sql, (Json(command), command.id.as_str()))
    }

    /// The command, and whether it may have reached the peer.
    pub fn get(&self, id: &CommandId) -> Result<Option<(PeerCommand, bool)>> {
        let sql = "SELECT id, record, sent FROM outbox WHERE id = ?";
        self.0.row(sql, [id.as_str()], |row| Ok((read(row)?, row.get(2)?)))
    }

    pub fn contains(&self, id: &CommandId) -> Result<bool> {
        Ok(self.0.value::<i64>("SELECT seq FROM outbox WHERE id = ?", [id.as_str()])?.is_some())
    }

    /// The link in whose outbox the command is.
    pub fn link_of(&self, id: &CommandId) -> Result<Option<EnvironmentId>> {
        self.0.row("SELECT link FROM outbox WHERE id = ?", [id.as_str()], |row| parsed(row, 0))
    }

    pub fn count(&self, link: &EnvironmentId) -> Result<usize> {
        Ok(self.0.caches.counts.of(self.0, QUEUED, link.as_str())? as usize)
    }

    pub fn remove(&self, id: &CommandId) -> Result<()> {
        let Some(link) = self.link_of(id)? else { return Ok(()) };
        self.0.write("DELETE FROM outbox WHERE id = ?", [id.as_str()])?;
        self.0.caches.counts.update(QUEUED, link.as_str(), true, false);
        Ok(())
    }

    /// The message on `link` that may open `task`.
    pub fn opening(&self, link: &EnvironmentId, task: &TaskId) -> Result<Option<PeerCommand>> {
        let sql =
            "SELECT id, record FROM outbox WHERE opens_task = ? AND target NOT NULL AND +link = ?";
        self.0.row(sql, [task.as_str(), link.as_str()], read)
    }

    pub fn has_any_for(&self, link: &EnvironmentId, child: &ThreadId) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM outbox WHERE link = ? AND target = ?)";
        Ok(self.0.count(sql, [link.as_str(), child.as_str()])? > 0)
    }

    /// The commands that would open `task` or are for its `child`, and that the peer cannot have seen.
    pub fn unsent_for(
        &self,
        link: &EnvironmentId,
        task: &TaskId,
        child: Option<&ThreadId>,
    ) -> Result<Vec<PeerCommand>> {
        let sql = "SELECT id, record FROM outbox WHERE link = ? AND NOT sent AND (opens_task = ? OR target = ?) ORDER BY seq";
        self.0.rows(sql, (link.as_str(), task.as_str(), child.map(ThreadId::as_str)), read)
    }

    /// Some of the commands for new tasks that were queued before `time` and never sent.
    pub fn unsent_before(&self, link: &EnvironmentId, time: Timestamp) -> Result<Vec<PeerCommand>> {
        let sql = "SELECT id, record FROM outbox
                   WHERE link = ? AND NOT sent AND opens_task NOT NULL AND queued_at < ? LIMIT 256";
        self.0.rows(sql, (link.as_str(), time.as_second()), read)
    }

    /// The oldest command, sent or not.
    pub fn first(&self, link: &EnvironmentId) -> Result<Option<PeerCommand>> {
        self.0.row(
            "SELECT id, record FROM outbox WHERE link = ? ORDER BY seq LIMIT 1",
            [link.as_str()],
            read,
        )
    }
}

fn read(row: &rusqlite::Row<'_>) -> Result<PeerCommand> {
    decode(row, 1, (parsed(row, 0)?,))
}
