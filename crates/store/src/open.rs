//! Opening the file and bringing its schema up to date.

use std::path::Path;

use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite_migration::{M, Migrations};

use crate::{Result, StoreError, seal};

/// A store's format is the number of these that it has had. Add to the end; never edit one.
const MIGRATIONS: &[M<'static>] =
    &[M::up(include_str!("../migrations/1.sql")), M::up(include_str!("../migrations/2.sql"))];

/// "envl", in the header field that SQLite keeps for telling programs' files apart.
const APPLICATION_ID: u32 = 0x656e_766c;

pub(crate) fn open(path: &Path) -> Result<Connection> {
    let mut connection = Connection::open(path)?;

    // Closing would move the journal that a crash left into the file, which is not to be touched yet.
    let has_journal = Path::new(&format!("{}-wal", path.display())).exists();
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_journal)?;
    let is_new = inspect(&connection, !seal::is_intact(path))?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;

    // FULL makes a commit survive a power cut, which is what an acknowledgement promises.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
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
    connection.set_prepared_statement_cache_capacity(128);
    // Otherwise a statement whose plan could depend on a parameter is compiled again at every use.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(connection)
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
        open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
        let before = std::fs::read(&path).unwrap();
        assert!(matches!(open(&path), Err(StoreError::TooNew(99))));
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

        let new = open(&path).unwrap();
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
        let error = envlink_policy::Error::from(open(&path).unwrap_err());
        assert_eq!(error.message, "the node's store is damaged, and nothing was changed");
        assert_eq!(std::fs::read(&path).unwrap(), [7; 4096]);
    }
}
