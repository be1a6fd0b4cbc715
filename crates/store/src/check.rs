//! Examining a store without changing it, whether or not a node has it open.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use crate::{Result, open};

/// Reads every page, on a connection of its own, so that the node's work goes on meanwhile.
pub fn check(path: &Path) -> Result<()> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    open::inspect(&connection, true).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_is_found_on_a_page_that_opening_does_not_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        drop(crate::Store::open(&path).unwrap());
        check(&path).unwrap();

        let mut bytes = std::fs::read(&path).unwrap();
        bytes[4096..8192].fill(7);
        std::fs::write(&path, bytes).unwrap();
        let error = envlink_policy::Error::from(check(&path).unwrap_err());
        assert!(error.message.contains("is damaged"), "{error}");
    }
}
