//! The store as its callers see it, starting from the store that 0.1.0 wrote.

use std::path::PathBuf;

use envlink_lifecycle::schedule::Activity;
use envlink_lifecycle::{Report, Status};
use envlink_policy::Error;
use rusqlite::Connection;
use tempfile::TempDir;

use crate::{Cursor, Store, Tx};

/// A copy of the format 1 fixture, after `sql`.
pub(crate) fn format_1(sql: &str) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/store-1/store.db");
    std::fs::copy(fixture, &path).unwrap();
    Connection::open(&path).unwrap().execute_batch(sql).unwrap();
    (folder, path)
}

#[test]
fn a_grant_with_an_unknown_or_a_missing_field_is_not_read() {
    for change in [
        "json_set(record, '$.grant.office_hours_only', json('true'))",
        "json_remove(record, '$.grant.projects')",
        "json_remove(record, '$.offered_link')",
    ] {
        let (_folder, path) = format_1("");
        let peer = Store::open(&path).unwrap().tx().peers.grants().unwrap().remove(0).peer;
        let sql = format!("UPDATE grants SET record = {change}");
        Connection::open(&path).unwrap().execute_batch(&sql).unwrap();
        let read = Store::open(&path).unwrap().tx().peers.grant(&peer.environment_id);
        assert!(Error::from(read.unwrap_err()).message.contains("is damaged"), "{change}");
    }
}

#[test]
fn what_the_writer_remembers_is_what_a_reader_finds_in_the_file() {
    let (_folder, path) = format_1("");
    let (writer, reader) = (Store::open(&path).unwrap(), Store::open_reader(&path).unwrap());
    let tx = writer.tx();
    let mut task = tx.tasks.page(None, Cursor::MAX, 1).unwrap().remove(0).1;
    let thread = tx.threads.page(None, Cursor::MAX, 1).unwrap().remove(0).1;
    let mut assignment = tx.assignments.latest_of(thread.id()).unwrap().unwrap();
    let (link, from) = (task.link.clone().unwrap().environment_id, assignment.from.clone());
    let (id, command) = (task.id.clone(), tx.outbox.first(&link).unwrap().unwrap());
    let look = |tx: &Tx<'_>| {
        let tasks = (tx.tasks.get(&id), tx.tasks.count_open_on(&link), tx.outbox.count(&link));
        let taken = (tx.assignments.latest_of(thread.id()), tx.assignments.count_open_from(&from));
        format!("{tasks:?} {taken:?} {:?} {:?}", tx.threads.running(), tx.threads.heads())
    };
    for number in 0..30 {
        tx.begin().unwrap();
        let _ = tx.attempt(|| {
            task.add_report(&Report { number, text: "text".into(), at: task.created_at });
            task.state.status = Status::ALL[number as usize % Status::ALL.len()];
            task.state.summary = (number % 4 > 0).then(|| "long\0".repeat(number as usize * 100));
            assignment.state = task.state.clone();
            tx.tasks.put(&task)?;
            tx.assignments.put(&assignment)?;
            tx.threads.set_activity(&thread, Activity::ALL.get(number as usize % 5).copied())?;
            tx.outbox.remove(&command.id)?;
            if number % 3 > 0 {
                tx.outbox.add(&link, &command, false, task.created_at)?;
            }
            if number % 7 == 6 { Err(Error::invalid("undone")) } else { Ok(()) }
        });
        tx.commit().unwrap();
        assert_eq!(look(&tx), look(&reader.tx()));
    }
    assert_eq!(reader.tx().tasks.get(&id).unwrap(), Some(task));
}

#[test]
fn putting_what_is_already_stored_leaves_the_journal_alone() {
    let (_folder, path) = format_1("");
    let store = Store::open(&path).unwrap();
    let (tx, before) = (store.tx(), store.tx().changes());
    tx.begin().unwrap();
    let thread = tx.threads.page(None, Cursor::MAX, 2).unwrap().remove(1).1;
    tx.threads.put(&thread, None, false).unwrap();
    tx.inbox.remove_received(thread.id()).unwrap();
    tx.tasks.put(&tx.tasks.page(None, Cursor::MAX, 1).unwrap()[0].1).unwrap();
    tx.commit().unwrap();
    let journal = path.with_extension("db-wal").metadata().unwrap().len();
    assert_eq!((journal, tx.changes()), (0, before));
}
