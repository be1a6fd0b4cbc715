//! Bringing a store to the current format, in one transaction, after making a copy of the old file.

use std::fs::{self, File};
use std::path::Path;

use rusqlite::Connection;

use crate::Result;

#[path = "../migrations/1_to_2.rs"]
mod format_1;

/// What the file's `user_version` says. A released format never changes.
pub(crate) const FORMAT: u32 = 2;

/// "envl", in the header field that SQLite keeps for telling programs' files apart.
pub(crate) const APPLICATION_ID: u32 = 0x656e_766c;

/// `format` is 0 for an empty file.
pub(crate) fn run(connection: &Connection, path: &Path, format: u32) -> Result<()> {
    let copy = path.with_extension("before-upgrade.db");
    if format == 0 {
        let transaction = connection.unchecked_transaction()?;
        connection.pragma_update(None, "application_id", APPLICATION_ID)?;
        connection.pragma_update(None, "user_version", FORMAT)?;
        connection.execute_batch(include_str!("../migrations/2.sql"))?;
        return Ok(transaction.commit()?);
    }
    if format < FORMAT {
        tracing::info!(copy = %copy.display(), "upgrading the store to format {FORMAT}");
        // A failed upgrade changed nothing, and its copy takes the room that the new one needs.
        let _ = fs::remove_file(&copy);
        make_copy(connection, &copy)?;
        let transaction = connection.unchecked_transaction()?;
        format_1::upgrade(connection)?;
        connection.pragma_update(None, "user_version", FORMAT)?;
        #[cfg(feature = "crash-on-cue")]
        crate::crash::around(connection, || transaction.commit())?;
        #[cfg(not(feature = "crash-on-cue"))]
        transaction.commit()?;
        // The journal has grown to the size of the tables. If it cannot be emptied now, it is later.
        let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        // Format 1's clean shutdown marker.
        let _ = fs::remove_file(path.with_extension("seal"));
    }
    // At every start, since a crash may have come between the commit and this.
    let _ = fs::remove_file(copy);
    Ok(())
}

/// SQLite writes it, so it includes the journal. It gets its name only when it is whole.
fn make_copy(connection: &Connection, copy: &Path) -> Result<()> {
    let (partial, mut options) = (copy.with_extension("partial"), File::options());
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut write = || {
        let file = options.write(true).create(true).truncate(true).open(&partial)?;
        connection
            .execute("VACUUM INTO CAST(? AS TEXT)", [partial.as_os_str().as_encoded_bytes()])?;
        file.sync_all()?;
        Ok(fs::rename(&partial, copy)?)
    };
    write().inspect_err(|_| drop(fs::remove_file(&partial)))
}

#[cfg(test)]
mod tests;
