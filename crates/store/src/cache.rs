//! The records that were used last, kept parsed. A task's few steps read the same ones again and again.
//!
//! A table that has a cache writes through it, and whatever is undone empties them all.

use std::cell::RefCell;
use std::hash::Hash;
use std::sync::Arc;

use envlink_lifecycle::{Assignment, Task, Thread};
use envlink_policy::{EnvironmentId, TaskId, ThreadId};
use hashlink::LruCache;
use rusqlite::Params;
use serde::de::DeserializeOwned;

use crate::sql::{Sql, json, size};
use crate::{GrantRecord, LinkRecord, Project, Result};

/// Of each table: room for two full batches of steps, in a megabyte at most.
const RECORDS: usize = 256;
const LONGEST_RECORD: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Caches {
    pub(crate) assignments: Cache<(EnvironmentId, TaskId), Assignment>,
    pub(crate) grants: Cache<EnvironmentId, GrantRecord>,
    pub(crate) links: Cache<EnvironmentId, LinkRecord>,
    pub(crate) projects: Cache<String, Project>,
    pub(crate) tasks: Cache<TaskId, Task>,
    pub(crate) threads: Cache<ThreadId, Thread>,
}

pub(crate) struct Cache<K, T>(RefCell<LruCache<K, Arc<Row<T>>>>);

pub(crate) struct Row<T> {
    pub(crate) seq: i64,
    /// The length of its JSON.
    pub(crate) bytes: usize,
    pub(crate) value: T,
}

impl Caches {
    pub(crate) fn clear(&self) {
        let Self { assignments, grants, links, projects, tasks, threads } = self;
        assignments.clear();
        grants.clear();
        links.clear();
        projects.clear();
        tasks.clear();
        threads.clear();
    }
}

impl<K: Hash + Eq + Clone, T: DeserializeOwned> Cache<K, T> {
    /// `select` gives the `rowid, record` of the row that `key` stands for.
    pub(crate) fn get(
        &self,
        key: &K,
        sql: &Sql,
        select: &str,
        params: impl Params,
    ) -> Result<Option<Arc<Row<T>>>> {
        if let Some(row) = self.0.borrow_mut().get(key) {
            return Ok(Some(row.clone()));
        }
        let mut found = sql.rows(select, params, |row| {
            Ok(Row { seq: row.get(0)?, bytes: size(row, 1)?, value: json(row, 1)? })
        })?;
        Ok(found
            .pop()
            .map(|row| if sql.is_writer { self.keep(key.clone(), row) } else { row.into() }))
    }

    /// `row` is in the table as it is.
    pub(crate) fn keep(&self, key: K, row: Row<T>) -> Arc<Row<T>> {
        let (row, mut rows) = (Arc::new(row), self.0.borrow_mut());
        match row.bytes <= LONGEST_RECORD {
            true => rows.insert(key, row.clone()),
            false => rows.remove(&key),
        };
        row
    }

    pub(crate) fn forget(&self, key: &K) {
        self.0.borrow_mut().remove(key);
    }

    fn clear(&self) {
        self.0.borrow_mut().clear();
    }
}

impl<K: Hash + Eq, T> Default for Cache<K, T> {
    fn default() -> Self {
        Self(RefCell::new(LruCache::new(RECORDS)))
    }
}
