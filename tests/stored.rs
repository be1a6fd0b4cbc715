//! A store that an earlier version wrote opens whole.
//!
//! `tests/fixtures/store-N` holds a store of format N and what its node answered about it. A fixture is
//! never written again once its format has been released. The ignored test here writes one for a new format.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::fake_agent::*;
use crate::harness::*;
use crate::repository;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");
const COPY: &str = "home/state/store.before-upgrade.db";

fn fixture(format: u32) -> PathBuf {
    Path::new(FIXTURES).join(format!("store-{format}"))
}

/// SQLite keeps it at this place in the file's header.
fn format_of(machine: &Machine) -> u32 {
    u32::from_be_bytes(
        fs::read(machine.path("home/state/store.db")).unwrap()[60..64].try_into().unwrap(),
    )
}

/// Copies the database, and the output files if there are any.
fn copy_store(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    fs::copy(from.join("store.db"), to.join("store.db")).unwrap();
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().map(|e| e.unwrap().path());
    for file in entries(from.join("output")).flat_map(entries) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
}

fn machine_with(fixture: &Path) -> Machine {
    let machine = Machine::new("box");
    copy_store(fixture, &machine.path("home/state"));
    machine.configure("keep_history = 'forever'\nkeep_audit = 'forever'");
    machine
}

fn assert_opens_whole(mut machine: Machine, fixture: &Path) {
    machine.serve();
    let answers = fs::read_to_string(fixture.join("answers.json")).unwrap();
    for (line, expected) in serde_json::from_str::<Map<_, _>>(&answers).unwrap() {
        eventually(|| lasting_part(machine.json(&line)), |answer| has(answer, &expected));
    }
    assert_has!(machine.fails(3, "run --key kept --provider shell false"), { "code": "request_conflict" });
    assert_eq!(machine.ok("run --provider shell --mode full-access 'echo new'"), "new\n");
    assert!(!machine.path(COPY).exists());
}

#[test]
fn a_store_of_every_format_opens_whole_and_takes_new_work() {
    let mut newest = Machine::start("new");
    newest.shut_down();
    for fixture in (1..=format_of(&newest)).map(fixture) {
        assert_opens_whole(machine_with(&fixture), &fixture);
    }
}

#[test]
fn a_crash_before_or_after_the_commit_of_an_upgrade_leaves_a_private_copy_and_loses_nothing() {
    for cue in ["0", "1"] {
        let mut machine = machine_with(&fixture(1));
        machine.write("cue", cue);
        machine.env.push(("ENVLINK_CRASH_FILE".into(), machine.path("cue").display().to_string()));
        machine.run("serve --listen 127.0.0.1:0").exited(137);
        assert_eq!(machine.path(COPY).metadata().unwrap().mode() & 0o777, 0o600);

        let from_copy = machine_with(&fixture(1));
        fs::copy(machine.path(COPY), from_copy.path("home/state/store.db")).unwrap();
        assert_eq!(format_of(&from_copy), 1);
        assert_opens_whole(from_copy, &fixture(1));
        assert_opens_whole(machine, &fixture(1));
    }
}

/// An answer without what depends on the day, or on the home and key of the node that opens the store.
fn lasting_part(answer: Value) -> Value {
    match answer {
        Value::Array(parts) => parts.into_iter().map(lasting_part).collect(),
        Value::Object(parts) => {
            let is = |name: &str, value: &str| parts.get(name).is_some_and(|part| part == value);
            let is_passing = |name: &str| match name {
                "lastActivityAt" | "lastError" | "note" => true,
                "environmentId" => !parts.contains_key("label"),
                "at" => is("action", "restored") || is("type", "note"),
                "path" => is("projectId", "scratch"),
                _ => false,
            };
            let lasting = parts.iter().filter(|(name, _)| !is_passing(name));
            lasting.map(|(name, part)| (name.clone(), lasting_part(part.clone()))).collect()
        }
        other => other,
    }
}

#[test]
#[ignore = "writes the fixture for a new format"]
fn write_the_fixture() {
    let ((mut machine, agent), mut third) = (with_agent("box", ""), Machine::start("third"));
    let (laptop, former) = (Machine::start("laptop"), Machine::start("former"));
    laptop.link_to(
        &machine,
        "--access auto --project app --approvals caller --max-running 3 --onward",
    );
    former.link_to(&machine, "--access read-only");
    machine.ok("revoke former");
    machine.link_to(&third, "--access full-access --new-repos");
    machine.invite("--access approval-required --expires 2w");

    repository::init(&machine);
    machine.ok("run --key kept --on third --provider shell 'echo new > made; echo done'");
    // It prints enough to need an output file.
    let command = "'seq 3600; echo wrong >&2; exit 3'";
    machine.fails(1, &format!("run --project app --provider shell --mode full-access {command}"));
    laptop.fails(3, &format!("run {ON_BOX} --mode auto true"));

    laptop.write("work/notes", "text");
    laptop.detach("--on box --project app --attach notes lead");
    let guest = agent.turn("lead");
    guest.uses_tool("read notes");
    guest.tools().ok("thread_report", json!({ "message": "half way" }));
    let target = json!({ "environmentId": "third", "providerInstanceId": "shell" });
    let child = guest.tools().ok("delegate_task", json!({ "task": "true", "target": target }));
    machine.task_is(text(&child["taskId"]), "waiting");
    third.ok(&format!("deny {}", text(&child["childThreadId"])));
    machine.task_is(text(&child["taskId"]), "failed");
    let _question = guest.asks_to_run("make");
    eventually(|| machine.json("approvals"), |open| open["approvals"][0].is_object());
    third.kill();
    machine.detach("--on third --project app --shared --provider shell 'echo later'");
    machine.shut_down();

    let folder = fixture(format_of(&machine));
    let _ = fs::remove_dir_all(&folder);
    copy_store(&machine.path("home/state"), &folder);
    let mut opened = machine_with(&folder);
    opened.serve();
    let threads = eventually(
        || opened.json("threads"),
        |listed| each(&listed["threads"], "status") == ["interrupted", "failed"],
    );
    let shows = each(&threads["threads"], "threadId").into_iter().map(|id| format!("show {id}"));
    let lines = ["links", "project list", "tasks", "threads", "audit"]
        .map(String::from)
        .into_iter()
        .chain(shows);
    let answers: Map<_, _> =
        lines.map(|line| (line.clone(), lasting_part(opened.json(&line)))).collect();
    fs::write(folder.join("answers.json"), format!("{:#}\n", Value::from(answers))).unwrap();
}
