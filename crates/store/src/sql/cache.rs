//! What a connection keeps in memory: the records that were used last, and counts of open work.
//!
//! A table that has a cache writes through it. A rollback empties them all, and so does the end of a
//! reader's transaction.

use std::borrow::Borrow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use envlink_lifecycle::schedule::Activity;
use envlink_lifecycle::{Assignment, Task, Thread};
use envlink_policy::{EnvironmentId, TaskId, ThreadId};
use hashlink::LruCache;

use super::Sql;
use crate::{GrantRecord, LinkRecord, Project, Result};

/// Of each table: room for two full batches of transactions, or for one with a long summary in each.
const RECORDS: usize = 256;
const BYTES: usize = 2 << 20;

#[derive(Default)]
pub(crate) struct Caches {
    pub(crate) assignments: Cache<TaskId, Assignment>,
    pub(crate) grants: Cache<EnvironmentId, GrantRecord>,
    pub(crate) links: Cache<EnvironmentId, LinkRecord>,
    /// Of all the links, in the order of their labels.
    pub(crate) link_ids: RefCell<Option<Arc<[EnvironmentId]>>>,
    pub(crate) projects: Cache<String, Project>,
    pub(crate) tasks: Cache<TaskId, Task>,
    pub(crate) threads: Cache<ThreadId, (Thread, Option<Activity>)>,
    pub(crate) counts: Counts,
}

pub(crate) struct Cache<K, T> {
    rows: RefCell<LruCache<K, Arc<Row<T>>>>,
    bytes: Cell<usize>,
}

pub(crate) struct Row<T> {
    pub(crate) seq: i64,
    /// The size of its record and its texts.
    pub(crate) bytes: usize,
    pub(crate) value: T,
}

/// A record that is read without being copied out of the cache.
pub struct Shared<T>(pub(crate) Arc<Row<T>>);

impl<T> std::ops::Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

/// The answers of queries that count rows for each machine, by query. A query runs once, and from then on
/// each write updates its answer.
#[derive(Default)]
pub(crate) struct Counts(RefCell<BTreeMap<&'static str, ByMachine>>);

type ByMachine = BTreeMap<String, u32>;

impl Caches {
    pub(crate) fn clear(&self) {
        let Self { assignments, grants, links, link_ids, projects, tasks, threads, counts } = self;
        assignments.clear();
        grants.clear();
        links.clear();
        link_ids.take();
        projects.clear();
        tasks.clear();
        threads.clear();
        counts.0.take();
    }
}

impl<K: Hash + Eq, T> Cache<K, T> {
    pub(crate) fn get<Q: Hash + Eq + ToOwned<Owned = K> + ?Sized>(
        &self,
        sql: &Sql,
        key: &Q,
        load: impl FnOnce() -> Result<Option<Row<T>>>,
    ) -> Result<Option<Arc<Row<T>>>>
    where
        K: Borrow<Q>,
    {
        if let Some(row) = self.rows.borrow_mut().get(key) {
            return Ok(Some(row.clone()));
        }
        Ok(load()?
            .map(|row| if sql.may_cache() { self.keep(key.to_owned(), row) } else { row.into() }))
    }

    /// `row` is in the table as it is.
    pub(crate) fn keep(&self, key: K, row: Row<T>) -> Arc<Row<T>> {
        let (row, mut rows) = (Arc::new(row), self.rows.borrow_mut());
        let replaced = rows.insert(key, row.clone()).map_or(0, |earlier| earlier.bytes);
        let mut bytes = self.bytes.get() + row.bytes - replaced;
        while (rows.len() > RECORDS || bytes > BYTES)
            && let Some((_, oldest)) = rows.remove_lru()
        {
            bytes -= oldest.bytes;
        }
        self.bytes.set(bytes);
        row
    }

    pub(crate) fn forget(&self, key: &K) {
        let removed = self.rows.borrow_mut().remove(key).map_or(0, |row| row.bytes);
        self.bytes.update(|bytes| bytes - removed);
    }

    fn clear(&self) {
        self.rows.borrow_mut().clear();
        self.bytes.set(0);
    }
}

impl<K: Hash + Eq, T> Default for Cache<K, T> {
    fn default() -> Self {
        Self { rows: RefCell::new(LruCache::new_unbounded()), bytes: Cell::new(0) }
    }
}

impl Counts {
    pub(crate) fn read<T>(
        &self,
        sql: &Sql,
        query: &'static str,
        look: impl FnOnce(&ByMachine) -> T,
    ) -> Result<T> {
        let mut answers = self.0.borrow_mut();
        if !sql.is_writer || !answers.contains_key(query) {
            let rows = sql.rows(query, (), |row| Ok((row.get(0)?, row.get(1)?)))?;
            answers.insert(query, rows.into_iter().collect());
        }
        Ok(look(&answers[query]))
    }

    pub(crate) fn of(&self, sql: &Sql, query: &'static str, machine: &str) -> Result<u32> {
        self.read(sql, query, |counts| counts.get(machine).copied().unwrap_or(0))
    }

    /// A row of `machine` was written. `before` and `now` say whether `query` counted and counts it.
    pub(crate) fn update(&self, query: &str, machine: &str, before: bool, now: bool) {
        if before != now
            && let Some(counts) = self.0.borrow_mut().get_mut(query)
        {
            let count = counts.entry(machine.into()).or_default();
            *count = if now { *count + 1 } else { count.saturating_sub(1) };
        }
    }
}
