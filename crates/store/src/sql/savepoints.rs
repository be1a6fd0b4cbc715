//! Parts of a transaction that can be undone alone.
//!
//! Each gets its savepoint at its first write, so one that only reads costs nothing. A savepoint costs a
//! copy of every page that is written, so the parts that make a transaction's first write get none: they
//! are undone by beginning it again.

use std::cell::Cell;

use rusqlite::TransactionState;

use super::Sql;
use crate::{Result, StoreError};

#[derive(Default)]
pub(crate) struct Savepoints {
    /// How many are under way, one within another.
    depth: Cell<u32>,
    /// How many of those, from the outermost, have written.
    written: Cell<u32>,
    /// How many of those, from the outermost, have no savepoint.
    unsaved: Cell<u32>,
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
        if self.written.get() <= outer {
            return outcome;
        }
        let has_savepoint = self.unsaved.get() <= outer;
        self.written.set(outer);
        self.unsaved.update(|unsaved| unsaved.min(outer));
        if outcome.is_err() {
            sql.caches.clear();
            match (sql.is_open(), has_savepoint) {
                (false, _) => return outcome,
                (true, true) => sql.execute("ROLLBACK TO attempt", ())?,
                (true, false) => {
                    sql.connection.execute_batch("ROLLBACK; BEGIN").map_err(StoreError::from)?
                }
            }
        }
        if has_savepoint {
            sql.execute("RELEASE attempt", ())?;
        }
        outcome
    }

    pub(crate) fn before_write(&self, sql: &Sql) -> Result<()> {
        if sql.connection.transaction_state(None::<&str>)? != TransactionState::Write {
            self.written.set(self.depth.get());
            self.unsaved.set(self.depth.get());
        }
        while self.written.get() < self.depth.get() {
            sql.execute("SAVEPOINT attempt", ())?;
            self.written.update(|written| written + 1);
        }
        Ok(())
    }

    /// The transaction is gone, and its savepoints with it.
    pub(crate) fn forget(&self) {
        for count in [&self.depth, &self.written, &self.unsaved] {
            count.set(0);
        }
    }
}
