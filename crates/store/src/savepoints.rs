//! Parts of a transaction that can be undone alone.
//!
//! Each gets its savepoint at its first write, so one that only reads costs nothing.

use std::cell::Cell;

use crate::sql::Sql;
use crate::{Result, StoreError};

#[derive(Default)]
pub(crate) struct Savepoints {
    /// How many are under way, one within another.
    depth: Cell<u32>,
    /// How many of those, from the outermost, have their savepoint.
    saved: Cell<u32>,
}

impl Savepoints {
    pub(crate) fn run<T, E: From<StoreError>>(
        &self,
        sql: &Sql,
        work: impl FnOnce() -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let outer = self.depth.replace(self.depth.get() + 1);
        let outcome = work();
        self.depth.set(outer);
        if self.saved.get() <= outer {
            return outcome;
        }
        self.saved.set(outer);
        if outcome.is_err() {
            sql.caches.clear();
            if !sql.is_open() {
                return outcome;
            }
            sql.execute("ROLLBACK TO attempt", ())?;
        }
        sql.execute("RELEASE attempt", ())?;
        outcome
    }

    pub(crate) fn before_write(&self, sql: &Sql) -> Result<()> {
        while self.saved.get() < self.depth.get() {
            sql.execute("SAVEPOINT attempt", ())?;
            self.saved.update(|saved| saved + 1);
        }
        Ok(())
    }

    /// The transaction is gone, and its savepoints with it.
    pub(crate) fn forget(&self) {
        self.depth.set(0);
        self.saved.set(0);
    }
}
