//! Opening the file.

use std::path::Path;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::sql::Sql;
use crate::upgrade::{self, APPLICATION_ID, FORMAT};
use crate::{OutputFolder, Result, StoreError, Tx, shutdown};

/// One connection to the store. It can move to another thread, but not be shared.
pub struct Store(Sql);

impl Store {
    /// The one connection that writes. Creates or upgrades the file as needed.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self::new(open(path, true)?, path, true))
    }

    /// As [`Self::open`], but a commit does not survive a power cut, and opening checks no pages.
    #[cfg(feature = "unsynced")]
    pub fn open_unsynced(path: &Path) -> Result<Self> {
        Ok(Self::new(open(path, false)?, path, true))
    }

    /// A connection that only reads, and waits for no commit. Between `begin` and `commit` it sees one
    /// snapshot. The writer has to be opened first.
    pub fn open_reader(path: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags)?;
        // 256 KiB. SQLite empties it after every commit of the writer, so more would be wasted.
        connection.execute_batch("PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY;")?;
        keep_statements(&connection)?;
        Ok(Self::new(connection, path, false))
    }

    pub fn tx(&self) -> Tx<'_> {
        Tx::new(&self.0)
    }

    fn new(connection: Connection, path: &Path, is_writer: bool) -> Self {
        Self(Sql::new(connection, OutputFolder::beside(path), is_writer))
    }
}

fn open(path: &Path, is_durable: bool) -> Result<Connection> {
    let connection = Connection::open(path)?;

    // Closing would move the journal that a crash left into the file, which is not to be touched yet.
    let has_journal = Path::new(&format!("{}-wal", path.display())).exists();
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_journal)?;
    let format = inspect(&connection, is_durable && !shutdown::was_clean(path))?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;

    // FULL makes a commit survive a power cut, which is what an acknowledgement promises.
    connection.pragma_update(None, "synchronous", if is_durable { "FULL" } else { "OFF" })?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA fullfsync = ON;
         PRAGMA foreign_keys = ON;
         PRAGMA wal_autocheckpoint = 4000;
         PRAGMA journal_size_limit = 20000000;",
    )?;
    upgrade::run(&connection, path, format)?;
    // Not before the upgrade, whose temporary data can be as large as the store.
    connection.pragma_update(None, "temp_store", "MEMORY")?;
    keep_statements(&connection)?;
    Ok(connection)
}

fn keep_statements(connection: &Connection) -> Result<()> {
    connection.set_prepared_statement_cache_capacity(128);
    // Otherwise a statement whose plan could depend on a parameter is compiled again at every use.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(())
}

/// Only reads. Refuses a file that is not ours, from the future, or damaged; gives its format, or 0 if it is empty.
pub(crate) fn inspect(connection: &Connection, every_page: bool) -> Result<u32> {
    let header = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    let (owner, format) = (header("application_id")?, header("user_version")?);
    let is_new = (owner, format, header("schema_version")?) == (0, 0, 0);
    if owner != APPLICATION_ID && !is_new {
        return Err(StoreError::Damaged("it is another program's file".into()));
    }
    if format > FORMAT {
        return Err(StoreError::TooNew(format));
    }
    if every_page {
        let verdict: String =
            connection.query_row("PRAGMA quick_check(1)", (), |row| row.get(0))?;
        if verdict != "ok" {
            return Err(StoreError::Damaged(verdict));
        }
    }
    Ok(format)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_from_a_newer_version_is_refused_and_left_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        open(&path, true).unwrap().pragma_update(None, "user_version", 99).unwrap();
        let before = std::fs::read(&path).unwrap();
        assert!(matches!(open(&path, true), Err(StoreError::TooNew(99))));
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }

    #[test]
    fn a_file_that_is_no_database_is_refused_and_left_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        std::fs::write(&path, [7; 4096]).unwrap();
        let error = envlink_policy::Error::from(open(&path, true).unwrap_err());
        assert_eq!(error.message, "the node's store is damaged, and nothing was changed");
        assert_eq!(std::fs::read(&path).unwrap(), [7; 4096]);
    }
}
