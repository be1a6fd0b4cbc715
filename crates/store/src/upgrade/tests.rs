use envlink_lifecycle::{Phase, StopTarget, Work};
use envlink_policy::{Caller, ClientId, Error};
use rusqlite::config::DbConfig;

use super::*;
use crate::tests::format_1;
use crate::{Cursor, Store, Window};

const TIME: &str = "2026-01-02T03:04:05.000000006Z";

#[test]
fn records_of_the_kinds_that_the_fixture_lacks_are_upgraded() {
    let stop = r#"json('{"status":"interrupted","note":"gone","error":{"code":"link_revoked",
        "message":"m","help":null,"retryable":false,"limits":[{"source":"link_access","mode":"auto"}]}}')"#;
    let (_folder, path) = format_1(&format!(
        r#"UPDATE tasks SET caller = '{{"client":{{"name":"claude","folder":"C:\\a"}}}}', open = 1,
               record = json_set(record, '$.landing', json_set(record -> 'state', '$.summary', json('"a\u0000b"')),
                                 '$.state.summary', NULL) WHERE seq = 1;
           UPDATE threads SET record = json_set(record, '$.run.phase', json_object('stopping', {stop}),
               '$.allowedCommands', json('{{"madeAt":true}}'), '$.facts.place.worksite',
               json_object('top', 't', 'mirror', 'm', 'base', printf('%040d', 0), 'standsFor', 's'));
           UPDATE assignments SET record = json_set(record, '$.halted', json_array({stop}, 1));
           UPDATE outbox SET record = json_set(record, '$.work', json('{{"stop":{{"target":{{"task":"a"}},"reason":null}}}}'));
           UPDATE peers SET restore = '{{"restoredAt":null,"noticedAt":"{TIME}"}}';
           UPDATE invites SET record = json_set(record, '$.grantLife', json('{{"secs":7,"nanos":0}}'));
           INSERT INTO settings VALUES ('restored_at', '"{TIME}"');
           DELETE FROM events;"#
    ));
    let store = Store::open(&path).unwrap();
    let (tx, time) = (store.tx(), TIME.parse().unwrap());

    let task = tx.tasks.get(&tx.tasks.fetching().unwrap()[0]).unwrap().unwrap();
    let client =
        Caller::Client(ClientId { name: "claude".parse().unwrap(), folder: r"C:\a".into() });
    assert_eq!(tx.tasks.children_of(&client).unwrap(), std::slice::from_ref(&task));
    assert_eq!((task.caller, task.final_state.unwrap().summary), (client, Some("a\0b".into())));

    let thread = tx.threads.page(None, Cursor::MAX, 1).unwrap().remove(0).1;
    let (stop, _) = tx.assignments.latest_of(thread.id()).unwrap().unwrap().stopping.unwrap();
    assert_eq!(stop.error.as_ref().unwrap().limits.len(), 1);
    assert_eq!(thread.run.phase, Phase::Stopping(stop));
    assert_eq!(thread.facts.place.original_folder(), Path::new("s"));
    assert!(thread.allowed["madeAt"]);

    let link = task.link.unwrap().environment_id;
    let stop = Work::Stop { target: StopTarget::Task("a".parse().unwrap()), reason: None };
    assert_eq!(tx.outbox.first(&link).unwrap().unwrap().work, stop);
    assert_eq!(tx.peers.last_restore(&link).unwrap().unwrap().noticed_at, time);
    assert_eq!(tx.settings.restored_at().unwrap(), Some(time));
    assert_eq!(tx.invites.latest(1).unwrap()[0].grant_life.unwrap().as_secs(), 7);
    tx.begin().unwrap();
    assert_eq!(tx.events.add(&link, &task.id, None).unwrap(), 9, "no cursor is used twice");
}

#[test]
fn a_grant_that_lacks_its_projects_does_not_get_all_by_the_upgrade() {
    let (_folder, path) =
        format_1("UPDATE grants SET record = json_remove(record, '$.grant.projects')");
    assert!(Store::open(&path).unwrap().tx().peers.grants().is_err());
}

#[test]
fn a_gap_that_format_1_told_in_words_is_still_a_gap() {
    let gap = "CAST('655360 bytes of output are left out here: a run keeps 64 MiB' AS BLOB)";
    let (_folder, path) = format_1(&format!(
        "INSERT INTO items VALUES (1, 3, 1, 'reply', 0, NULL, {gap}), (1, 4, 1, 'note', 0, NULL, {gap}),
                                  (1, 5, 1, 'note', 0, NULL, CAST('2 more' AS BLOB))"
    ));
    let store = Store::open(&path).unwrap();
    let thread = store.tx().history.threads_after(0).unwrap().remove(0).1;
    let items =
        store.tx().items.read(thread.id(), Window { after: 2, through: None, bytes: 1_000 });
    let missing: Vec<_> = items.unwrap().iter().map(|item| item.missing_bytes).collect();
    assert_eq!(missing, [0, 655_360, 0]);
}

#[test]
fn a_full_disk_stops_the_upgrade_and_loses_nothing_not_even_from_the_journal() {
    let (_folder, path) = format_1("");
    let connection = Connection::open(&path).unwrap();
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    // SQLite raises the limit to the file's present size, and reports it as it does a full disk.
    let sql = "UPDATE settings SET value = 7 WHERE name = 'port'; PRAGMA max_page_count = 1";
    connection.execute_batch(sql).unwrap();
    let error = Error::from(run(&connection, &path, 1).unwrap_err());
    assert_eq!(error.message, "the node's store is on a full disk, and nothing was changed");
    drop(connection);

    let copy = path.with_file_name("store.before-upgrade.db");
    for path in [&copy, &path] {
        let store = Store::open(path).unwrap();
        assert_eq!(store.tx().settings.last_port().unwrap(), Some(7));
        assert_eq!(store.tx().peers.grants().unwrap().len(), 2);
    }
    assert!(!copy.exists());
}

#[test]
fn the_copy_from_a_failed_upgrade_is_removed_before_another_is_made() {
    let (_folder, path) = format_1("");
    let copy = path.with_file_name("store.before-upgrade.db");
    fs::copy(&path, &copy).unwrap();
    // This stops the upgrade as it begins the new copy.
    fs::create_dir(copy.with_extension("partial")).unwrap();
    assert!(Store::open(&path).is_err());
    assert!(!copy.exists());
}
