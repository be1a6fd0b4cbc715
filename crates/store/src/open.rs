//! Opening the file and bringing its schema up to date.

use std::path::Path;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use rusqlite_migration::{M, Migrations};

use crate::sql::Sql;
use crate::{OutputFolder, Result, StoreError, Tx, shutdown};

/// A store's format is the number of these that it has had. Add to the end; never edit one.
const MIGRATIONS: &[M<'static>] =
    &[M::up(include_str!("../migrations/1.sql")), M::up(include_str!("../migrations/2.sql"))];

/// "envl", in the header field that SQLite keeps for telling programs' files apart.
const APPLICATION_ID: u32 = 0x656e_766c;

/// One connection to the store. It can move to another thread, but not be shared.
pub struct Store(Sql);

impl Store {
    /// The one connection that writes. Creates or upgrades the file as needed.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self::new(open(path, "FULL")?, path, true))
    }

    /// As [`Self::open`], but a commit does not survive a power cut.
    #[cfg(feature = "unsynced")]
    pub fn open_unsynced(path: &Path) -> Result<Self> {
        Ok(Self::new(open(path, "OFF")?, path, true))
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

fn open(path: &Path, synchronous: &str) -> Result<Connection> {
    let mut connection = Connection::open(path)?;

    // Closing would move the journal that a crash left into the file, which is not to be touched yet.
    let has_journal = Path::new(&format!("{}-wal", path.display())).exists();
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_journal)?;
    let is_new = inspect(&connection, !shutdown::was_clean(path))?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;

    // FULL makes a commit survive a power cut, which is what an acknowledgement promises.
    connection.pragma_update(None, "synchronous", synchronous)?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA fullfsync = ON;
         PRAGMA foreign_keys = ON;
         PRAGMA temp_store = MEMORY;
         PRAGMA wal_autocheckpoint = 4000;
         PRAGMA journal_size_limit = 20000000;",
    )?;
    if is_new {
        connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    }
    Migrations::from_slice(MIGRATIONS).to_latest(&mut connection)?;
    keep_statements(&connection)?;
    Ok(connection)
}

fn keep_statements(connection: &Connection) -> Result<()> {
    connection.set_prepared_statement_cache_capacity(128);
    // Otherwise a statement whose plan could depend on a parameter is compiled again at every use.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(())
}

/// Only reads. Refuses a file that is not ours, from the future, or damaged; says whether it is empty.
pub(crate) fn inspect(connection: &Connection, every_page: bool) -> Result<bool> {
    let header = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    let (owner, format) = (header("application_id")?, header("user_version")?);
    let is_new = (owner, format, header("schema_version")?) == (0, 0, 0);
    if owner != APPLICATION_ID && !is_new {
        return Err(StoreError::Damaged("it is another program's file".into()));
    }
    if format as usize > MIGRATIONS.len() {
        return Err(StoreError::TooNew(format));
    }
    if every_page {
        let verdict: String =
            connection.query_row("PRAGMA quick_check(1)", (), |row| row.get(0))?;
        if verdict != "ok" {
            return Err(StoreError::Damaged(verdict));
        }
    }
    Ok(is_new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_from_a_newer_version_is_refused_and_left_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        open(&path, "FULL").unwrap().pragma_update(None, "user_version", 99).unwrap();
        let before = std::fs::read(&path).unwrap();
        assert!(matches!(open(&path, "FULL"), Err(StoreError::TooNew(99))));
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }

    #[test]
    fn a_gap_that_format_1_told_in_words_is_still_a_gap() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        let mut old = Connection::open(&path).unwrap();
        old.pragma_update(None, "application_id", APPLICATION_ID).unwrap();
        Migrations::from_slice(MIGRATIONS).to_version(&mut old, 1).unwrap();
        let gap = "655360 bytes of output are left out here: a run keeps 64 MiB";
        for (position, kind, text) in [(1, "reply", gap), (2, "note", gap), (3, "note", "2 more")] {
            let sql = "INSERT INTO items VALUES (1, ?, 1, ?, 0, NULL, ?)";
            old.execute(sql, (position, kind, text.as_bytes())).unwrap();
        }
        drop(old);

        let new = open(&path, "FULL").unwrap();
        let mut select = new.prepare("SELECT missing FROM items ORDER BY position").unwrap();
        let missing: rusqlite::Result<Vec<Option<u32>>> =
            select.query_map((), |row| row.get(0)).unwrap().collect();
        assert_eq!(missing.unwrap(), [None, Some(655_360), None]);
    }

    #[test]
    fn a_file_that_is_no_database_is_refused_and_left_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        std::fs::write(&path, [7; 4096]).unwrap();
        let error = envlink_policy::Error::from(open(&path, "FULL").unwrap_err());
        assert_eq!(error.message, "the node's store is damaged, and nothing was changed");
        assert_eq!(std::fs::read(&path).unwrap(), [7; 4096]);
    }
}
