//! Sparing a start the reading of the whole store, when the file is as the last shutdown left it.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use crate::Result;

/// Moves the journal into the store at `path`, and notes what the file then looks like.
pub fn seal(path: &Path) -> Result<()> {
    Connection::open(path)?.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    Ok(fs::write(note(path), look(path)?)?)
}

/// Whether nothing has written to the file since it was sealed.
pub(crate) fn is_intact(path: &Path) -> bool {
    look(path).is_ok_and(|now| fs::read_to_string(note(path)).is_ok_and(|then| then == now))
}

fn note(path: &Path) -> PathBuf {
    path.with_extension("seal")
}

/// The file is not opened: closing it would drop SQLite's locks.
fn look(path: &Path) -> Result<String> {
    let file = path.metadata()?;
    let written = jiff::Timestamp::try_from(file.modified()?).unwrap_or_default();
    Ok(format!("{} bytes, written at {written}\n", file.len()))
}
