//! Crashing on request, so that tests can put a crash at every step. No released program has this.
//!
//! `ENVLINK_CRASH_FILE` names a file that holds a number. It is counted down just before and just after
//! every commit that writes, and at zero the process ends as if killed.

use std::fs;

use rusqlite::{Connection, TransactionState};

pub(crate) fn around<T>(connection: &Connection, commit: impl FnOnce() -> T) -> T {
    if connection.transaction_state(None::<&str>) != Ok(TransactionState::Write) {
        return commit();
    }
    count_down();
    let outcome = commit();
    count_down();
    outcome
}

fn count_down() {
    let Some(path) = std::env::var_os("ENVLINK_CRASH_FILE") else { return };
    let Ok(Ok(left)) = fs::read_to_string(&path).map(|text| text.parse::<u32>()) else { return };
    if left > 0 {
        return drop(fs::write(&path, (left - 1).to_string()));
    }
    if fs::remove_file(&path).is_ok() {
        std::process::exit(137);
    }
}
