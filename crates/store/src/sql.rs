//! Running statements, and passing typed values in and out of them.

use std::cell::Cell;
use std::str::FromStr;

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSql, ToSqlOutput, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cache::Caches;
use crate::savepoints::Savepoints;
use crate::{Cursor, OutputFolder, Result, StoreError};

/// The connection, and what is kept in memory beside it.
pub(crate) struct Sql {
    pub(crate) connection: Connection,
    pub(crate) output: OutputFolder,
    pub(crate) savepoints: Savepoints,
    pub(crate) caches: Caches,
    /// Only the connection that writes may cache: no other learns of changes.
    pub(crate) is_writer: bool,
    /// The last place in the queue of runs that was given out, once that is known.
    pub(crate) last_ticket: Cell<Option<i64>>,
}

impl Sql {
    pub(crate) fn new(connection: Connection, output: OutputFolder, is_writer: bool) -> Self {
        let (savepoints, caches, last_ticket) = Default::default();
        Self { connection, output, savepoints, caches, is_writer, last_ticket }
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

    /// Whether a transaction is.
    pub(crate) fn is_open(&self) -> bool {
        !self.connection.is_autocommit()
    }

    pub(crate) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self
            .connection
            .prepare_cached(sql)?
            .query_map(params, read)?
            .collect::<rusqlite::Result<_>>()?)
    }

    /// As [`Self::rows`], but no row is fetched after the one at which their `size` reaches `budget`.
    pub(crate) fn rows_within<T>(
        &self,
        sql: &str,
        params: impl Params,
        budget: usize,
        mut read: impl FnMut(&Row<'_>) -> Result<(T, usize)>,
    ) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query(params)?;
        let (mut values, mut spent) = (Vec::new(), 0);
        while spent < budget
            && let Some(row) = rows.next()?
        {
            let (value, size) = read(row)?;
            values.push(value);
            spent += size;
        }
        Ok(values)
    }

    /// The first column of the first row, if there is a row and the column is not null.
    pub(crate) fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self
            .connection
            .prepare_cached(sql)?
            .query_row(params, |row| row.get(0))
            .optional()?
            .flatten())
    }

    pub(crate) fn count(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.value::<u32>(sql, params)?.unwrap_or(0) as usize)
    }

    pub(crate) fn record<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<Option<T>> {
        Ok(self.value(sql, params)?.map(|Json(record)| record))
    }

    pub(crate) fn records<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<Vec<T>> {
        self.rows(sql, params, |row| json(row, 0))
    }

    /// Rows of `seq, record`.
    pub(crate) fn page<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<Vec<(Cursor, T)>> {
        /// A page of long records ends early, to keep a reply in bounded memory.
        const PAGE_BYTES: usize = 1 << 20;
        self.rows_within(sql, params, PAGE_BYTES, |row| {
            Ok(((row.get(0)?, json(row, 1)?), size(row, 1)?))
        })
    }
}

pub(crate) fn json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    row.get(column).map(|Json(value)| value)
}

pub(crate) fn parsed<T>(row: &Row<'_>, column: usize) -> rusqlite::Result<T>
where
    T: FromStr<Err = envlink_policy::Error>,
{
    row.get(column).map(|Parsed(value)| value)
}

/// The length of a column's text or bytes.
pub(crate) fn size(row: &Row<'_>, column: usize) -> rusqlite::Result<usize> {
    Ok(row.get_ref(column)?.as_bytes().map_or(0, <[u8]>::len))
}

/// The bounds between which every id that begins with `prefix` sorts.
pub(crate) fn starting_with(prefix: &str) -> (&str, String) {
    (prefix, format!("{prefix}{}", char::MAX))
}

pub(crate) fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    // Room for nearly every record, which then needs no second allocation.
    let mut text = Vec::with_capacity(2_048);
    serde_json::to_writer(&mut text, value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
    String::from_utf8(text).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

/// A value stored as JSON.
pub(crate) struct Json<T>(pub(crate) T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        to_json(&self.0).map(Into::into)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

/// An id, name or word stored as its text.
pub(crate) struct Parsed<T>(pub(crate) T);

impl<T: FromStr<Err = envlink_policy::Error>> FromSql for Parsed<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map(Self).map_err(FromSqlError::other)
    }
}
