//! Running statements, and passing typed values in and out of them.

pub(crate) mod cache;
mod savepoints;

use std::cell::Cell;
use std::ops::Range;
use std::str::FromStr;

use envlink_policy::{Caller, ClientId, Error, ThreadRef};
use rusqlite::types::FromSql;
use rusqlite::{Connection, Params, Row};

use self::cache::Caches;
use self::savepoints::Savepoints;
use crate::{Cursor, OutputFolder, Result, StoreError};

/// The connection, and what is kept in memory beside it.
pub(crate) struct Sql {
    pub(crate) connection: Connection,
    pub(crate) output: OutputFolder,
    pub(crate) savepoints: Savepoints,
    pub(crate) caches: Caches,
    pub(crate) is_writer: bool,
    /// The last position in the queue of runs that was given out, once that is known.
    pub(crate) last_queue_position: Cell<Option<i64>>,
}

impl Sql {
    pub(crate) fn new(connection: Connection, output: OutputFolder, is_writer: bool) -> Self {
        let (savepoints, caches, last_queue_position) = Default::default();
        Self { connection, output, savepoints, caches, is_writer, last_queue_position }
    }

    /// A reader does not learn of changes, so it caches only within one snapshot.
    pub(crate) fn may_cache(&self) -> bool {
        self.is_writer || self.is_open()
    }

    pub(crate) fn write(&self, sql: &str, params: impl Params) -> Result<()> {
        self.savepoints.before_write(self)?;
        self.execute(sql, params)
    }

    /// Returns the new row's `rowid`.
    pub(crate) fn insert(&self, sql: &str, params: impl Params) -> Result<i64> {
        self.write(sql, params).map(|()| self.connection.last_insert_rowid())
    }

    pub(crate) fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        // If SQLite gave the transaction up, a write would now commit on its own.
        if !self.is_open() {
            return Err(StoreError::Closed);
        }
        self.connection.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }

    /// Whether a transaction is under way.
    pub(crate) fn is_open(&self) -> bool {
        !self.connection.is_autocommit()
    }

    /// Gives `visit` each row, until it returns false.
    pub(crate) fn scan(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query(params)?;
        while let Some(row) = rows.next()?
            && visit(row)?
        {}
        Ok(())
    }

    /// The first row.
    pub(crate) fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.connection.prepare_cached(sql)?.query(params)?.next()?.map(read).transpose()
    }

    pub(crate) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.rows_within(sql, params, 1, |row| Ok((read(row)?, 0)))
    }

    /// As [`Self::rows`], but no row is fetched after the one at which their size reaches `budget`.
    pub(crate) fn rows_within<T>(
        &self,
        sql: &str,
        params: impl Params,
        budget: usize,
        mut read: impl FnMut(&Row<'_>) -> Result<(T, usize)>,
    ) -> Result<Vec<T>> {
        let (mut values, mut spent) = (Vec::new(), 0);
        if budget > 0 {
            self.scan(sql, params, |row| {
                let (value, size) = read(row)?;
                values.push(value);
                spent += size;
                Ok(spent < budget)
            })?;
        }
        Ok(values)
    }

    /// The first column of the first row, if there is a row and the column is not null.
    pub(crate) fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.row(sql, params, |row| Ok(row.get(0)?))?.flatten())
    }

    pub(crate) fn count(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.value::<u32>(sql, params)?.unwrap_or(0) as usize)
    }

    /// Rows whose first column is their `seq`. `read` gives each with its size.
    pub(crate) fn page<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl Fn(&Row<'_>) -> Result<(T, usize)>,
    ) -> Result<Vec<(Cursor, T)>> {
        /// A page of long records ends early, to keep a reply in bounded memory.
        const PAGE_BYTES: usize = 1 << 20;
        self.rows_within(sql, params, PAGE_BYTES, |row| {
            let (value, size) = read(row)?;
            Ok(((row.get(0)?, value), size))
        })
    }
}

/// An id, name or word that is stored as its text.
pub(crate) fn parsed<T: FromStr<Err = Error>>(row: &Row<'_>, column: usize) -> Result<T> {
    text(row, column)?.parse().map_err(unreadable)
}

pub(crate) fn optional<T: FromStr<Err = Error>>(row: &Row<'_>, column: usize) -> Result<Option<T>> {
    (!is_null(row, column)?).then(|| parsed(row, column)).transpose()
}

pub(crate) fn is_null(row: &Row<'_>, column: usize) -> Result<bool> {
    Ok(row.get_ref(column)? == rusqlite::types::ValueRef::Null)
}

pub(crate) fn text<'a>(row: &'a Row<'_>, column: usize) -> Result<&'a str> {
    row.get_ref(column)?.as_str().map_err(unreadable)
}

/// A position, a size or a count. Null is 0.
pub(crate) fn unsigned(row: &Row<'_>, column: usize) -> Result<u64> {
    Ok(row.get::<_, Option<i64>>(column)?.map_or(0, i64::unsigned_abs))
}

/// SQLite has no unsigned integers.
pub(crate) fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// The length of the text or bytes in these columns.
pub(crate) fn size(row: &Row<'_>, columns: Range<usize>) -> Result<usize> {
    columns.map(|column| Ok(row.get_ref(column)?.as_bytes().map_or(0, <[u8]>::len))).sum()
}

pub(crate) fn unreadable(cause: impl ToString) -> StoreError {
    StoreError::Damaged(format!("a row cannot be read: {}", cause.to_string()))
}

/// The bounds between which every id that begins with `prefix` sorts.
pub(crate) fn starting_with(prefix: &str) -> (&str, String) {
    (prefix, format!("{prefix}{}", char::MAX))
}

/// A thread's machine and its id.
pub(crate) fn thread_columns(thread: Option<&ThreadRef>) -> (Option<&str>, Option<&str>) {
    thread
        .map(|ThreadRef { environment_id, thread_id }| {
            (environment_id.as_str(), thread_id.as_str())
        })
        .unzip()
}

pub(crate) fn caller_column(caller: &Caller) -> Result<String> {
    Ok(match caller {
        Caller::Owner => "owner".into(),
        // A name has no colon.
        Caller::Client(ClientId { name, folder }) => {
            let folder =
                folder.to_str().ok_or_else(|| rusqlite::Error::InvalidPath(folder.clone()))?;
            format!("client:{name}:{folder}")
        }
        Caller::Thread(id) => format!("thread:{id}"),
        Caller::Link(id) => format!("link:{id}"),
    })
}

pub(crate) fn caller(row: &Row<'_>, column: usize) -> Result<Caller> {
    let mut parts = text(row, column)?.splitn(3, ':');
    let caller = match (parts.next(), parts.next(), parts.next()) {
        (Some("owner"), None, None) => Ok(Caller::Owner),
        (Some("client"), Some(name), Some(folder)) => {
            name.parse().map(|name| Caller::Client(ClientId { name, folder: folder.into() }))
        }
        (Some("thread"), Some(id), None) => id.parse().map(Caller::Thread),
        (Some("link"), Some(id), None) => id.parse().map(Caller::Link),
        _ => Err(Error::invalid("unknown kind of caller")),
    };
    caller.map_err(unreadable)
}
