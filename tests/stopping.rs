//! A stop ends every process, and `cancelled` is said only once that is so.

use std::sync::Arc;

use rustix::process::Signal;

use crate::harness::*;

/// Starts processes that try to get away, and writes their ids to `pids`.
fn unruly(target: &Machine) {
    let detach = if cfg!(target_os = "linux") { "setsid" } else { "" };
    let script = format!(
        "sleep 120 & plain=$!
         (trap '' TERM; exec sleep 120) & deaf=$!
         orphan=$({detach} sleep 120 >/dev/null 2>&1 & echo $!)
         echo $$ $plain $deaf $orphan > pids
         wait"
    );
    target.write("app/unruly", &script);
}

fn survivors(target: &Machine) -> Vec<String> {
    target
        .await_file("app/pids")
        .split_whitespace()
        .filter(|pid| is_alive(pid))
        .map(String::from)
        .collect()
}

#[test]
fn stop_ends_the_whole_process_tree() {
    let (laptop, target) = linked("--access full-access");
    unruly(&target);
    let id = laptop.detach(&format!("{ON_BOX} 'sh unruly'"));
    assert_eq!(survivors(&target).len(), 4);
    laptop.ok(&format!("stop {id}"));
    assert_has!(laptop.task_is(&id, "cancelled"), { "note": "on \"box\", it was stopped by \"laptop\"" });
    assert_eq!(survivors(&target), [""; 0]);
}

#[test]
fn nothing_outlives_a_command_that_ends_by_itself() {
    let machine = Machine::start("box");
    machine
        .ok("run --project app --provider shell --mode full-access 'sleep 120 & echo $! > pids'");
    assert_eq!(survivors(&machine), [""; 0]);
}

#[test]
fn nothing_outlives_a_node_that_is_killed() {
    let mut machine = Machine::start("box");
    unruly(&machine);
    machine.detach("--project app --provider shell --mode full-access 'sh unruly'");
    assert_eq!(survivors(&machine).len(), 4);
    machine.kill();
    eventually(|| survivors(&machine), Vec::is_empty);
}

#[test]
fn ctrl_c_stops_the_task_and_a_closed_terminal_leaves_it_running() {
    // Under nohup a child would inherit that SIGHUP is ignored. A handler is not inherited.
    signal_hook::flag::register(Signal::HUP.as_raw(), Arc::default()).unwrap();
    let (laptop, target) = linked("--access full-access");
    let after = |signal| {
        let run = laptop.spawn(&format!("run {ON_BOX} 'echo begun; {UNTIL_GO}'"));
        run.until("begun");
        run.signal(signal);
        (run.finish().status, text(&laptop.json("tasks")["tasks"][0]["taskId"]).to_owned())
    };
    let (status, stopped) = after(Signal::INT);
    assert_eq!(status, Some(1));
    laptop.task_is(&stopped, "cancelled");

    let (_, left) = after(Signal::HUP);
    target.write("app/go", "");
    laptop.task_is(&left, "completed");
}

#[test]
fn a_stop_in_the_instant_of_the_start_ends_in_one_state() {
    let (laptop, target) = linked("--access full-access");
    for place in [ON_BOX, "--provider shell --mode full-access"].repeat(4) {
        let id = laptop.detach(&format!("{place} 'sleep 120'"));
        laptop.ok(&format!("stop {id}"));
        laptop.task_is(&id, "cancelled");
    }
    assert_eq!(each(&target.json("threads")["threads"], "status"), ["cancelled"; 4]);
}

#[test]
fn a_stop_outlasts_an_outage_and_a_restart_of_its_own_node() {
    let (mut laptop, target) = linked("--access full-access");
    let id = laptop.detach(&format!("{ON_BOX} 'echo $$ > pids; sleep 120'"));
    assert_eq!(survivors(&target).len(), 1);

    target.node().signal(Signal::STOP);
    laptop.kill();
    laptop.serve();
    assert_has!(laptop.json(&format!("stop {id}")), { "status": "cancel_requested" });
    laptop.kill();
    laptop.serve();
    assert_has!(laptop.json(&format!("show {id}")), { "status": "cancel_requested" });
    assert_eq!(survivors(&target).len(), 1);

    target.node().signal(Signal::CONT);
    laptop.task_is(&id, "cancelled");
    assert_eq!(survivors(&target), [""; 0]);
}

#[test]
fn a_task_that_was_never_sent_is_taken_back() {
    let (laptop, mut target) = linked("--access full-access");
    target.kill();
    laptop.link_has("status", "unreachable");
    let id = laptop.detach(&format!("{ON_BOX} 'touch ran'"));
    assert_has!(laptop.json(&format!("stop {id}")), { "status": "cancelled", "childThreadId": null });

    target.serve();
    laptop.ok(&format!("run {ON_BOX} true"));
    assert_eq!(each(&target.json("threads")["threads"], "title"), ["true"]);
}

#[test]
fn stopping_a_parent_stops_its_children_on_other_machines() {
    let (laptop, target) = linked("--access full-access");
    unruly(&target);
    let parent = laptop.detach(&format!(
        "--provider shell --mode full-access \"envlink run --detach {ON_BOX} 'sh unruly'\""
    ));
    assert_eq!(survivors(&target).len(), 4);
    laptop.ok(&format!("stop {parent}"));
    laptop.task_is(&parent, "cancelled");
    assert_eq!(survivors(&target), [""; 0]);
}

#[test]
fn a_command_does_not_outlive_its_supervisor() {
    let machine = Machine::start("box");
    machine.fails(1, "run --project app --provider shell --mode full-access 'echo $$ > pids; kill -9 $PPID; sleep 120'");
    eventually(|| survivors(&machine), Vec::is_empty);
}
