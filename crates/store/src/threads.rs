//! Threads, and the queue of their runs.

use std::sync::Arc;

use envlink_lifecycle::Thread;
use envlink_lifecycle::schedule::Room;
use envlink_policy::{EnvironmentId, ThreadFacts, ThreadId, ThreadRef};

use crate::cache::Row;
use crate::sql::{Json, Sql, parsed, starting_with, to_json};
use crate::{Cursor, Result};

pub struct Threads<'a>(pub(crate) &'a Sql);

/// The origin of threads that came over no link.
const HERE: &str = "";

/// The oldest run of one origin that wants room.
#[derive(Debug)]
pub struct Head {
    pub origin: Option<EnvironmentId>,
    pub ticket: i64,
    pub thread: ThreadId,
    /// How many runs of that origin take room.
    pub running: u32,
    /// How many wait for a person.
    pub asking: u32,
}

impl Threads<'_> {
    pub fn get(&self, id: &ThreadId) -> Result<Option<Thread>> {
        Ok(self.row(id)?.map(|row| row.value.clone()))
    }

    /// What other tables know a thread by.
    pub(crate) fn seq(&self, id: &ThreadId) -> Result<Option<i64>> {
        Ok(self.row(id)?.map(|row| row.seq))
    }

    fn row(&self, id: &ThreadId) -> Result<Option<Arc<Row<Thread>>>> {
        let select = "SELECT seq, record FROM threads WHERE id = ?";
        self.0.caches.threads.get(id, self.0, select, [id.as_str()])
    }

    /// Also files the thread for the scheduler, by its run and by its open tasks as they are now.
    pub fn put(&self, thread: &Thread, room: Option<Room>, goes_first: bool) -> Result<()> {
        let record = to_json(thread)?;
        let ticket = (room == Some(Room::Wants)).then(|| self.ticket(goes_first)).transpose()?;
        let room = room.map(Room::as_str);
        let seq = match self.seq(thread.id())? {
            Some(seq) => {
                let sql = "UPDATE threads SET room = ?1, record = ?3,
                           ticket = iif(?2 IS NULL, NULL, coalesce(ticket, ?2)) WHERE seq = ?4";
                self.0.write(sql, (room, ticket, &record, seq)).map(|()| seq)?
            }
            None => {
                let ThreadFacts { id, place, lineage, .. } = thread.facts();
                let origin = lineage.link_origin.as_ref().map_or(HERE, EnvironmentId::as_str);
                let root = Some(&lineage.root).filter(|root| root.thread_id != *id);
                let mirror = place.worksite.as_ref().map(|site| site.mirror.to_string_lossy());
                self.0.insert(
                    "INSERT INTO threads VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                    (id.as_str(), origin, room, ticket, root.map(Json), mirror, &record),
                )?
            }
        };
        let row = Row { seq, bytes: record.len(), value: thread.clone() };
        self.0.caches.threads.keep(thread.id().clone(), row);
        Ok(())
    }

    /// Files an unchanged thread again, because its tasks may have changed.
    pub fn refile(&self, thread: &Thread, room: Option<Room>) -> Result<()> {
        let sql = "UPDATE threads SET room = ?2 WHERE seq = ?1 AND room IS NOT ?2";
        self.0.write(sql, (self.seq(thread.id())?, room.map(Room::as_str)))
    }

    /// A place in the queue: at its end, unless the thread goes first.
    fn ticket(&self, goes_first: bool) -> Result<i64> {
        if goes_first {
            return Ok(0);
        }
        let stored = || self.0.value("SELECT max(ticket) FROM threads WHERE room = 'wants'", ());
        let last = self.0.last_ticket.get().map_or_else(stored, |last| Ok(Some(last)))?;
        let ticket = last.unwrap_or(0) + 1;
        self.0.last_ticket.set(Some(ticket));
        Ok(ticket)
    }

    /// How many threads `root` has below it that this machine knows of: its own, and those on its links.
    pub fn count_under(&self, root: &ThreadRef) -> Result<usize> {
        self.0.count(
            "SELECT (SELECT count(*) FROM threads WHERE root = ?1) + (SELECT count(*) FROM tasks WHERE root = ?1)",
            [Json(root)],
        )
    }

    /// How many open tasks came from `starter`, a thread under `root`.
    pub fn count_open_from(&self, starter: &ThreadRef, root: &ThreadRef) -> Result<usize> {
        self.0.count(
            "SELECT count(*) FROM threads JOIN assignments ON thread = threads.seq
             WHERE root = ?1 AND +open AND ?2 IN (threads.record -> '$.facts.lineage.delegatedFrom',
                                                  threads.record -> '$.facts.lineage.launchedBy')",
            (Json(root), Json(starter)),
        )
    }

    pub fn ids_with_prefix(&self, prefix: &str) -> Result<Vec<ThreadId>> {
        let sql = "SELECT id FROM threads WHERE id >= ? AND id < ?";
        self.0.rows(sql, starting_with(prefix), |row| parsed(row, 0))
    }

    /// The threads with a run that has not ended or a task that is open.
    pub fn unsettled(&self) -> Result<Vec<ThreadId>> {
        let sql =
            "SELECT id FROM threads INDEXED BY threads_by_room WHERE room NOT NULL ORDER BY seq";
        self.0.rows(sql, (), |row| parsed(row, 0))
    }

    /// The threads whose run waits for a person.
    pub fn waiting(&self) -> Result<Vec<Thread>> {
        self.0.records("SELECT record FROM threads WHERE room = 'asks' ORDER BY +seq", ())
    }

    /// How many runs take room.
    pub fn running(&self) -> Result<usize> {
        self.0.count("SELECT count(*) FROM threads WHERE room = 'takes'", ())
    }

    /// The head of each origin's queue. It costs one seek an origin, however long the queues are.
    pub fn heads(&self) -> Result<Vec<Head>> {
        let sql = "SELECT origin, ticket, id,
                       (SELECT count(*) FROM threads WHERE room = 'takes' AND origin = head.origin),
                       (SELECT count(*) FROM threads WHERE room = 'asks' AND origin = head.origin)
                   FROM threads AS head WHERE room = 'wants' AND origin >= ? ORDER BY origin, ticket LIMIT 1";
        let (mut heads, mut from) = (Vec::new(), String::new());
        loop {
            let found = self.0.rows(sql, [&from], |row| {
                let origin: String = row.get(0)?;
                let (ticket, thread, running, asking) =
                    (row.get(1)?, parsed(row, 2)?, row.get(3)?, row.get(4)?);
                Ok((Head { origin: origin.parse().ok(), ticket, thread, running, asking }, origin))
            });
            let Some((head, origin)) = found?.pop() else { return Ok(heads) };
            heads.push(head);
            from = origin + " ";
        }
    }

    /// Threads, newest first: those that came from one link, or all.
    pub fn page(
        &self,
        origin: Option<&EnvironmentId>,
        before: Cursor,
        limit: u32,
    ) -> Result<Vec<(Cursor, Thread)>> {
        match origin {
            Some(origin) => self.0.page(
                "SELECT seq, record FROM threads WHERE origin = ? AND seq < ? ORDER BY seq DESC LIMIT ?",
                (origin.as_str(), before, limit),
            ),
            None => self.0.page(
                "SELECT seq, record FROM threads WHERE seq < ? ORDER BY seq DESC LIMIT ?",
                (before, limit),
            ),
        }
    }
}
