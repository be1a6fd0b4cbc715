//! Finished work is deleted when the config says so. Open work and undelivered results never are.

use envlink_policy::Code;

use crate::harness::*;
use crate::peer::{Peer, shell_command};
use crate::repository::{self, sh};

const BRIEFLY: &str = "keep_history = '1s'\nworktree_idle = '1s'";

fn forgetful(options: &str) -> (Machine, Machine) {
    let [laptop, target] = ["laptop", "box"].map(|label| Machine::with_config(label, BRIEFLY));
    laptop.link_to(&target, options);
    (laptop, target)
}

#[track_caller]
fn until_only(machine: &Machine, what: &str, titles: &[&str]) {
    eventually(|| machine.json(what)[what].take(), |listed| each(listed, "title") == titles);
}

#[track_caller]
fn until_empty(machine: &Machine, folder: &str) {
    eventually(|| std::fs::read_dir(machine.path(folder)).unwrap().count(), |count| *count == 0);
}

/// Returns once a round of pruning has removed something younger than all else on `machine`.
fn outlive(machine: &Machine) {
    let task = machine.json("run --provider shell --mode full-access true");
    let show = format!("show {}", text(&task["childThreadId"]));
    eventually(|| machine.run(&show).status, |status| *status == Some(3));
}

#[test]
fn what_is_over_goes_with_its_files_and_its_key_and_what_is_open_stays() {
    let (laptop, target) = forgetful("--access full-access");
    let open = laptop.detach(&format!("{ON_BOX} --title open '{UNTIL_GO}'"));
    laptop.write("work/notes", "text");
    laptop.ok("run --on box --provider shell --attach notes --key k 'touch made'");

    until_only(&laptop, "tasks", &["open"]);
    until_only(&target, "threads", &["open"]);
    until_empty(&target, "home/scratch");
    until_empty(&target, "home/attachments");
    outlive(&laptop);
    laptop.ok(&format!("run {ON_BOX} --key k true"));
    assert!(each(&target.json("audit")["entries"], "action").contains(&"paired"));

    let waiting = laptop.spawn(&format!("run {ON_BOX} 'echo waits; {UNTIL_GO}'"));
    waiting.until("waits");
    laptop.task_is(&open, "running");
    target.write("app/go", "");
    waiting.finish().exited(0);
}

#[test]
fn a_result_is_kept_until_its_caller_has_it() {
    let (mut laptop, target) = (Machine::start("laptop"), Machine::with_config("box", BRIEFLY));
    laptop.link_to(&target, "--access full-access");
    let id = laptop.detach(&format!("{ON_BOX} --title unheard '{UNTIL_GO}; echo late'"));
    laptop.kill();
    target.write("app/go", "");
    eventually(|| target.json("threads"), |listed| listed["threads"][0]["status"] == "completed");
    outlive(&target);
    until_only(&target, "threads", &["unheard"]);

    laptop.serve();
    assert_has!(laptop.task_is(&id, "completed"), { "summary": "late\n" });
    until_only(&target, "threads", &[]);
}

#[test]
fn a_command_that_comes_again_after_pruning_is_not_carried_out() {
    let target = Machine::with_config("box", BRIEFLY);
    let (peer, command) = (
        Peer::paired_with(&target, "--access full-access"),
        shell_command("echo ran >> marks", None),
    );
    peer.deliver(&command).unwrap();
    let confirm =
        || peer.call(envlink_api::Deliver { orders: Vec::new(), cursor: u64::MAX }).unwrap();
    eventually(
        || (confirm(), target.json("threads")),
        |(_, listed)| list(&listed["threads"]).is_empty(),
    );

    let error = peer.deliver(&command).unwrap_err();
    assert_eq!((error.code, target.read("app/marks")), (Code::TaskNotFound, "ran\n".into()));
    assert_says!(error.message, "carried out before");
}

#[test]
fn a_worktree_with_changes_that_nobody_has_keeps_its_thread_and_its_mirror() {
    let (laptop, target) = forgetful("--access full-access");
    repository::init(&laptop);
    repository::clone(&laptop, &target);
    let running = laptop
        .json("run --detach --on box --provider shell --title kept 'echo new > made; sleep 100'");
    let made = format!("home/worktrees/{}/made", text(&running["childThreadId"]));
    target.await_file(&made);
    target.ok("revoke laptop");
    outlive(&target);
    outlive(&target);
    until_only(&target, "threads", &["kept"]);
    assert_eq!(sh(&target, made.trim_end_matches("made"), "git status --short"), "?? made\n");

    std::fs::remove_dir_all(target.path(made.trim_end_matches("made"))).unwrap();
    until_only(&target, "threads", &[]);
    until_empty(&target, "home/mirrors");
}

#[test]
fn the_audit_log_has_a_rule_of_its_own() {
    let machine = Machine::with_config("box", "keep_history = 'Forever'\nkeep_audit = '1s'");
    machine.ok("run --provider shell --mode full-access true");
    eventually(|| machine.json("audit"), |audit| list(&audit["entries"]).is_empty());
    until_only(&machine, "threads", &["true"]);
}

#[test]
fn a_stale_upload_goes_though_its_machine_never_calls_again() {
    let machine = Machine::with_config("box", "keep_history = 'forever'\nkeep_audit = '1s'");
    let folder = format!("home/state/staging/{}", "ab".repeat(32));
    machine.write(&format!("{folder}/fresh"), "");
    sh(&machine, &folder, "touch -t 200001010000 stale");
    eventually(|| sh(&machine, &folder, "ls"), |left| left == "fresh\n");
}

/// Moves every date in a stopped node's home four years back, which to the node is a clock that is four
/// years ahead. A record in the store has a date as `[SECONDS,NANOSECONDS]`.
fn set_clock_ahead(machine: &Machine) {
    let (path, now) = (machine.path("home/state/store.db"), jiff::Timestamp::now());
    let (mut store, back) =
        (std::fs::read(&path).unwrap(), jiff::SignedDuration::from_hours(4 * 8_766));
    for start in 0..store.len() - 12 {
        if let [b'[', digits @ .., b','] = &mut store[start..][..12]
            && let Ok(seconds) = String::from_utf8_lossy(digits).parse::<i64>()
        {
            digits.copy_from_slice((seconds - back.as_secs()).to_string().as_bytes());
        }
    }
    std::fs::write(path, store).unwrap();
    let stamp = (now - back).strftime("%Y%m%d%H%M");
    sh(machine, "home", &format!("TZ=UTC find . -exec touch -h -t {stamp} {{}} +"));
}

#[test]
fn a_clock_that_is_years_ahead_at_the_start_prunes_no_history() {
    let (laptop, mut target) = linked("--access full-access");
    repository::init(&laptop);
    repository::clone(&laptop, &target);
    laptop.ok("run --on box --provider shell --title code true");
    target.ok("run --project scratch --provider shell --mode full-access --title own 'touch made'");
    let staged = format!("home/state/staging/{}/upload", "ab".repeat(32));
    target.write(&staged, "waits for its command");
    let listings = |machine: &Machine| {
        let [threads, tasks] =
            ["threads", "tasks"].map(|what| list(&machine.json(what)[what]).len());
        (threads, tasks, sh(machine, "home", "ls -d mirrors/* scratch/*/* state/staging/*/upload"))
    };
    let before = listings(&target);
    target.shut_down();

    set_clock_ahead(&target);
    target.configure("keep_audit = '1s'");
    target.serve();
    // A round prunes the audit log last.
    eventually(|| target.json("audit"), |audit| list(&audit["entries"]).is_empty());
    assert_eq!(listings(&target), before);

    target.shut_down();
    target.configure(BRIEFLY);
    target.serve();
    until_only(&target, "tasks", &[]);
}

#[test]
fn a_clock_that_is_years_ahead_at_the_start_prunes_no_audit_entry() {
    let (_laptop, mut target) = linked("--access full-access");
    target.shut_down();
    set_clock_ahead(&target);
    target.configure(BRIEFLY);
    target.serve();
    outlive(&target);
    outlive(&target);
    assert!(each(&target.json("audit")["entries"], "action").contains(&"paired"));
}
