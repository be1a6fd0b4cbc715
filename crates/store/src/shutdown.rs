//! The clean shutdown marker. If the file has not changed since, a start skips the integrity check.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use crate::Result;

/// Moves the journal into the store at `path`, and records the file's size and modification time.
pub fn mark_clean_shutdown(path: &Path) -> Result<()> {
    Connection::open(path)?.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    Ok(fs::write(marker(path), size_and_time(path)?)?)
}

/// Whether nothing has written to the file since a clean shutdown.
pub(crate) fn was_clean(path: &Path) -> bool {
    size_and_time(path)
        .is_ok_and(|now| fs::read_to_string(marker(path)).is_ok_and(|then| then == now))
}

fn marker(path: &Path) -> PathBuf {
    path.with_extension("shutdown")
}

/// The file is not opened: closing it would drop SQLite's locks.
fn size_and_time(path: &Path) -> Result<String> {
    let file = path.metadata()?;
    let written = jiff::Timestamp::try_from(file.modified()?).unwrap_or_default();
    Ok(format!("{} bytes, written at {written}\n", file.len()))
}
