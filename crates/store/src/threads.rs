//! Threads, and the queue of their runs.

use std::sync::Arc;

use envlink_lifecycle::Thread;
use envlink_lifecycle::schedule::{Activity, Holder};
use envlink_policy::{EnvironmentId, ThreadFacts, ThreadId, ThreadRef};
use rusqlite::Params;

use crate::record::{Json, decode, encode};
use crate::sql::cache::Row;
use crate::sql::{Sql, optional, parsed, size, starting_with, text, thread_columns};
use crate::{Cursor, Result};

pub struct Threads<'a>(pub(crate) &'a Sql);

/// The origin of threads that came over no link.
const HERE: &str = "";

const QUEUED: &str =
    "SELECT origin, count(*) FROM threads WHERE activity = 'queued' GROUP BY origin";
const RUNNING: &str =
    "SELECT origin, count(*) FROM threads WHERE activity = 'running' GROUP BY origin";
const WAITING: &str =
    "SELECT origin, count(*) FROM threads WHERE activity = 'waiting' GROUP BY origin";

/// A query for what [`read`] takes.
macro_rules! select_threads {
    ($rest:literal) => {
        concat!(
            "SELECT seq, id, nullif(origin, ''), activity, lineage, facts, record FROM threads ",
            $rest
        )
    };
}
pub(crate) use select_threads;

/// The oldest queued run of one origin.
#[derive(Debug)]
pub struct QueueHead {
    pub origin: Option<EnvironmentId>,
    pub position: i64,
    pub thread: ThreadId,
    /// How many runs of that origin are running.
    pub running: u32,
    /// How many wait for a person.
    pub waiting: u32,
}

impl QueueHead {
    pub fn goes_first(&self) -> bool {
        self.position == 0
    }
}

type ThreadRow = Row<(Thread, Option<Activity>)>;

impl Threads<'_> {
    pub fn get(&self, id: &ThreadId) -> Result<Option<Thread>> {
        Ok(self.row(id)?.map(|row| row.value.0.clone()))
    }

    /// What other tables know a thread by.
    pub(crate) fn seq(&self, id: &ThreadId) -> Result<Option<i64>> {
        Ok(self.row(id)?.map(|row| row.seq))
    }

    fn row(&self, id: &ThreadId) -> Result<Option<Arc<ThreadRow>>> {
        let load = || self.0.row(select_threads!("WHERE id = ?"), [id.as_str()], read);
        self.0.caches.threads.get(self.0, id, load)
    }

    /// A thread that joins the queue does so at its end, unless it `goes_first`. One that is queued
    /// already keeps its position. A thread's lineage never changes, and is written once.
    pub fn put(&self, thread: &Thread, activity: Option<Activity>, goes_first: bool) -> Result<()> {
        let (earlier, record) = (self.row(thread.id())?, encode(thread)?);
        let (before, facts) = (earlier.as_ref().and_then(|row| row.value.1), &thread.facts);
        let joins_queue = activity == Some(Activity::Queued) && before != activity;
        let position = joins_queue.then(|| self.queue_position(goes_first)).transpose()?;
        let seq = match earlier {
            None => self.insert(facts, activity, position, &record)?,
            Some(earlier) => {
                let (seq, stored) = (earlier.seq, &earlier.value.0);
                if stored.facts != *facts {
                    self.0
                        .write("UPDATE threads SET facts = ? WHERE seq = ?", (Json(facts), seq))?;
                }
                // SQLite rewrites the index entries of every column that is set, changed or not.
                if before != activity {
                    let sql = "UPDATE threads SET activity = ?, queue_position = ?, record = ? WHERE seq = ?";
                    self.0.write(sql, (activity.map(Activity::as_str), position, &record, seq))?;
                } else if stored != thread {
                    self.0.write("UPDATE threads SET record = ? WHERE seq = ?", (&record, seq))?;
                }
                seq
            }
        };
        for (query, kind) in
            [(QUEUED, Activity::Queued), (RUNNING, Activity::Running), (WAITING, Activity::Waiting)]
        {
            let (before, now) = (before == Some(kind), activity == Some(kind));
            self.0.caches.counts.update(query, origin(facts), before, now);
        }
        let row = Row { seq, bytes: record.len(), value: (thread.clone(), activity) };
        self.0.caches.threads.keep(thread.id().clone(), row);
        Ok(())
    }

    fn insert(
        &self,
        facts: &ThreadFacts,
        activity: Option<Activity>,
        position: Option<i64>,
        record: &str,
    ) -> Result<i64> {
        let ThreadFacts { id, place, lineage, .. } = facts;
        let root = thread_columns(Some(&lineage.root).filter(|root| root.thread_id != *id));
        let starter = thread_columns(lineage.starter());
        let mirror = place.worktree.as_ref().map(|site| site.mirror.to_string_lossy());
        self.0.insert(
            "INSERT INTO threads (id, origin, activity, queue_position, root_machine, root_thread,
                                  starter_machine, starter_thread, mirror, depth, lineage, facts, record)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            rusqlite::params![
                id.as_str(),
                origin(facts),
                activity.map(Activity::as_str),
                position,
                root.0,
                root.1,
                starter.0,
                starter.1,
                mirror, lineage.depth, Json(lineage),
                Json(facts),
                record,
            ],
        )
    }

    /// Gives an unchanged thread another activity, because its tasks have changed. Writes only if it differs.
    pub fn set_activity(&self, thread: &Thread, activity: Option<Activity>) -> Result<()> {
        let differs = self.row(thread.id())?.is_some_and(|row| row.value.1 != activity);
        if differs { self.put(thread, activity, thread.goes_first()) } else { Ok(()) }
    }

    fn queue_position(&self, goes_first: bool) -> Result<i64> {
        if goes_first {
            return Ok(0);
        }
        let stored = || {
            self.0.value("SELECT max(queue_position) FROM threads WHERE activity = 'queued'", ())
        };
        let last = self.0.last_queue_position.get().map_or_else(stored, |last| Ok(Some(last)))?;
        let position = last.unwrap_or(0) + 1;
        self.0.last_queue_position.set(Some(position));
        Ok(position)
    }

    /// How many threads `root` has below it that this machine knows of: its own, and those on its links.
    pub fn count_under(&self, root: &ThreadRef) -> Result<usize> {
        self.0.count(
            "SELECT (SELECT count(*) FROM threads WHERE root_machine = ?1 AND root_thread = ?2)
                  + (SELECT count(*) FROM tasks WHERE root_machine = ?1 AND root_thread = ?2)",
            thread_columns(Some(root)),
        )
    }

    /// How many open tasks came from `starter`, a thread under `root`.
    pub fn count_open_from(&self, starter: &ThreadRef, root: &ThreadRef) -> Result<usize> {
        let (root, starter) = (thread_columns(Some(root)), thread_columns(Some(starter)));
        self.0.count(
            "SELECT count(*) FROM threads CROSS JOIN assignments ON thread = threads.seq AND open
             WHERE root_machine = ? AND root_thread = ? AND starter_machine = ? AND starter_thread = ?",
            (root.0, root.1, starter.0, starter.1),
        )
    }

    pub fn ids_with_prefix(&self, prefix: &str) -> Result<Vec<ThreadId>> {
        let sql = "SELECT id FROM threads WHERE id >= ? AND id < ?";
        self.0.rows(sql, starting_with(prefix), |row| parsed(row, 0))
    }

    /// The threads with a run that has not ended or a task that is open.
    pub fn active(&self) -> Result<Vec<ThreadId>> {
        let sql = "SELECT id FROM threads INDEXED BY threads_by_activity WHERE activity NOT NULL ORDER BY seq";
        self.0.rows(sql, (), |row| parsed(row, 0))
    }

    /// The threads whose run waits for a person.
    pub fn waiting(&self) -> Result<Vec<Thread>> {
        let sql = select_threads!("WHERE activity = 'waiting' ORDER BY +seq");
        self.0.rows(sql, (), |row| Ok(read(row)?.value.0))
    }

    /// How many runs count against `max_running`.
    pub fn running(&self) -> Result<usize> {
        self.0.caches.counts.read(self.0, RUNNING, |counts| counts.values().sum::<u32>() as usize)
    }

    /// How many runs are queued.
    pub fn queued(&self) -> Result<usize> {
        self.0.caches.counts.read(self.0, QUEUED, |counts| counts.values().sum::<u32>() as usize)
    }

    /// How many runs of a link are running or queued.
    pub fn runs_of(&self, origin: &EnvironmentId) -> Result<u32> {
        let count = |query| self.0.caches.counts.of(self.0, query, origin.as_str());
        Ok(count(RUNNING)? + count(QUEUED)?)
    }

    /// The runs that count against `max_running`, each with its origin.
    pub fn holders(&self) -> Result<Vec<(Option<EnvironmentId>, Holder)>> {
        let sql = "SELECT nullif(origin, ''), depth, EXISTS (SELECT 1 FROM tasks WHERE parent = threads.id AND open)
               FROM threads WHERE activity = 'running'";
        self.0.rows(sql, (), |row| {
            Ok((optional(row, 0)?, Holder { depth: row.get(1)?, has_open_tasks: row.get(2)? }))
        })
    }

    /// Of an origin's queued threads that another thread started, the oldest of the deepest.
    pub fn deepest_queued(&self, origin: Option<&EnvironmentId>) -> Result<Option<ThreadId>> {
        let sql = "SELECT id FROM threads INDEXED BY threads_queued_by_depth
               WHERE activity = 'queued' AND depth > 1 AND origin = ? ORDER BY depth DESC LIMIT 1";
        self.0.row(sql, [origin.map_or(HERE, EnvironmentId::as_str)], |row| parsed(row, 0))
    }

    /// The head of each origin's queue. It costs one seek for each origin that has a queue, however long.
    pub fn heads(&self) -> Result<Vec<QueueHead>> {
        let counts = &self.0.caches.counts;
        let origins: Vec<String> = counts.read(self.0, QUEUED, |queued| {
            queued.iter().filter(|(_, runs)| **runs > 0).map(|(origin, _)| origin.clone()).collect()
        })?;
        let sql = "SELECT queue_position, id FROM threads WHERE activity = 'queued' AND origin = ?
                   ORDER BY queue_position LIMIT 1";
        let head = |origin: &String| {
            self.0.row(sql, [origin], |row| {
                let (position, thread) = (row.get(0)?, parsed(row, 1)?);
                let running = counts.of(self.0, RUNNING, origin)?;
                let waiting = counts.of(self.0, WAITING, origin)?;
                Ok(QueueHead { origin: origin.parse().ok(), position, thread, running, waiting })
            })
        };
        origins.iter().filter_map(|origin| head(origin).transpose()).collect()
    }

    /// Threads, newest first: those that came from one link, or all.
    pub fn page(
        &self,
        origin: Option<&EnvironmentId>,
        before: Cursor,
        limit: u32,
    ) -> Result<Vec<(Cursor, Thread)>> {
        match origin {
            Some(origin) => self.page_of(
                select_threads!("WHERE origin = ? AND seq < ? ORDER BY seq DESC LIMIT ?"),
                (origin.as_str(), before, limit),
            ),
            None => self.page_of(
                select_threads!("WHERE seq < ? ORDER BY seq DESC LIMIT ?"),
                (before, limit),
            ),
        }
    }

    /// As [`Self::page`], but a row comes with its thread only if `is_wanted` takes its id and its title.
    /// The others are not decoded, which would be most of a search's time.
    pub fn page_by_title(
        &self,
        origin: Option<&EnvironmentId>,
        before: Cursor,
        limit: u32,
        is_wanted: impl Fn(&str, &str) -> bool,
    ) -> Result<Vec<(Cursor, Option<Thread>)>> {
        let read = |row: &rusqlite::Row<'_>| {
            if !is_wanted(text(row, 1)?, text(row, 2)?) {
                return Ok((None, 0));
            }
            let found = self.row(&parsed(row, 1)?)?;
            Ok(found.map_or((None, 0), |row| (Some(row.value.0.clone()), row.bytes)))
        };
        match origin {
            Some(origin) => self.0.page(
                "SELECT seq, id, record ->> 'title' FROM threads WHERE origin = ? AND seq < ? ORDER BY seq DESC LIMIT ?",
                (origin.as_str(), before, limit),
                read,
            ),
            None => self.0.page(
                "SELECT seq, id, record ->> 'title' FROM threads WHERE seq < ? ORDER BY seq DESC LIMIT ?",
                (before, limit),
                read,
            ),
        }
    }

    /// As [`Self::page`], of the threads that are [active](Self::active).
    pub fn page_active(&self, before: Cursor, limit: u32) -> Result<Vec<(Cursor, Thread)>> {
        self.page_of(
            select_threads!("INDEXED BY threads_by_activity WHERE activity NOT NULL AND seq < ? ORDER BY seq DESC LIMIT ?"),
            (before, limit),
        )
    }

    pub(crate) fn page_of(&self, sql: &str, params: impl Params) -> Result<Vec<(Cursor, Thread)>> {
        self.0.page(sql, params, |row| read(row).map(|row| (row.value.0, row.bytes)))
    }
}

fn read(row: &rusqlite::Row<'_>) -> Result<ThreadRow> {
    let lineage = decode(row, 4, (optional(row, 2)?,))?;
    let thread = decode(row, 6, (decode(row, 5, (parsed(row, 1)?, lineage))?,))?;
    let activity = optional(row, 3)?;
    Ok(Row { seq: row.get(0)?, bytes: size(row, 4..7)?, value: (thread, activity) })
}

fn origin(facts: &ThreadFacts) -> &str {
    facts.lineage.link_origin.as_ref().map_or(HERE, EnvironmentId::as_str)
}
