//! Threads, and the queue of their runs.

use envlink_lifecycle::{Phase, Thread};
use envlink_policy::{Caller, EnvironmentId, ThreadFacts, ThreadId, ThreadRef};

use crate::sql::{Json, Sql, parsed, starting_with};
use crate::tasks::Tasks;
use crate::{Cursor, Result};

pub struct Threads<'a>(pub(crate) Sql<'a>);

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
        self.0.record("SELECT record FROM threads WHERE id = ?", [id.as_str()])
    }

    /// Also files the thread for the scheduler, by its run and by its open tasks as they are now.
    pub fn put(&self, thread: &Thread) -> Result<()> {
        let room = self.room(thread)?;
        let origin =
            thread.facts().lineage.link_origin.as_ref().map_or(HERE, EnvironmentId::as_str);
        let ThreadFacts { id, place, lineage, .. } = thread.facts();
        let root = Some(&lineage.root).filter(|root| root.thread_id != *id);
        let mirror = place.worksite.as_ref().map(|site| site.mirror.to_string_lossy());
        self.0.write(
            "INSERT INTO threads VALUES (NULL, ?1, ?2, ?3, CASE WHEN ?3 = 'wants' THEN CASE WHEN ?5 THEN 0 ELSE
                 (SELECT coalesce(max(ticket), 0) + 1 FROM threads WHERE ticket NOT NULL) END END, ?6, ?7, ?4)
             ON CONFLICT (id) DO UPDATE SET room = ?3, record = ?4,
                 ticket = CASE WHEN ?3 = 'wants' THEN coalesce(ticket, excluded.ticket) END",
            (id.as_str(), origin, room, Json(thread), thread.goes_first(), root.map(Json), mirror),
        )
    }

    /// Files an unchanged thread again, because its tasks may have changed.
    pub fn refile(&self, thread: &Thread) -> Result<()> {
        let sql = "UPDATE threads SET room = ?2 WHERE id = ?1 AND room IS NOT ?2";
        self.0.write(sql, (thread.id().as_str(), self.room(thread)?))
    }

    fn room(&self, thread: &Thread) -> Result<Option<&'static str>> {
        let caller = Caller::Thread(thread.id().clone());
        Ok(match thread.run().phase {
            Phase::Queued | Phase::Approved => Some("wants"),
            Phase::Waiting(_) => Some("asks"),
            _ if Tasks(self.0).count_open_of(&caller)? > 0 => Some("yields"),
            Phase::Running | Phase::Stopping(_) => Some("takes"),
            Phase::Ended(_) => None,
        })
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
            "SELECT count(*) FROM threads JOIN assignments ON thread = threads.id
             WHERE root = ?1 AND +open AND ?2 IN (threads.record -> '$.facts.lineage.delegatedFrom',
                                                  threads.record -> '$.facts.lineage.launchedBy')",
            (Json(root), Json(starter)),
        )
    }

    /// A few of the threads whose id begins so: enough to tell one from several.
    pub fn with_prefix(&self, prefix: &str) -> Result<Vec<Thread>> {
        self.0.records(
            "SELECT record FROM threads WHERE id >= ? AND id < ? LIMIT 16",
            starting_with(prefix),
        )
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
