//! A node whose home is an older copy runs nothing twice and hangs nobody, and a bad store is left alone.

use rustix::process::Signal;

use crate::harness::*;
use crate::repository::sh;

/// Copies the home of a running node, as it would be after a power cut.
fn back_up(machine: &Machine) {
    machine.node().signal(Signal::STOP);
    sh(machine, "", "mkdir backup; cp -pR home/state backup/");
    machine.node().signal(Signal::CONT);
}

/// From a backup: every file is a new one.
fn from_copy(machine: &mut Machine) {
    machine.kill();
    sh(machine, "", "rm -r home/state; cp -pR backup/state home/");
    machine.serve();
}

/// As a snapshot of the disk does it: nothing on the machine shows that time was turned back.
fn from_snapshot(machine: &mut Machine) {
    machine.kill();
    sh(machine, "", "rm home/state/store.db*; cp -p backup/state/store.db* home/state/");
    machine.serve();
}

fn restores(machine: &Machine) -> Vec<String> {
    let audit = machine.json("audit");
    let restores = list(&audit["entries"]).iter().filter(|entry| entry["action"] == "restored");
    restores.map(|entry| text(&entry["message"]).into()).collect()
}

#[test]
fn a_restored_host_runs_no_old_task_again_and_its_callers_tasks_all_end() {
    for restore in [from_copy, from_snapshot] {
        let (laptop, mut target) = linked("--access full-access --max-running 1");
        let start = |command: &str| laptop.detach(&format!("{ON_BOX} '{command}'"));
        let lasting = "echo lasting >> marks; sleep 100";
        let tasks = [start(UNTIL_GO), start("echo short >> marks"), start(lasting)];
        back_up(&target);
        target.write("app/go", "");
        laptop.task_is(&tasks[2], "running");
        eventually(|| target.read("app/marks"), |marks| marks == "short\nlasting\n");
        let forgotten = start("echo forgotten >> marks");

        restore(&mut target);
        assert_says!(laptop.task_is(&tasks[2], "interrupted")["note"], "it may have run already");
        assert_says!(
            laptop.task_is(&forgotten, "interrupted")["note"],
            "\"box\" has no record of it"
        );
        laptop.task_is(&tasks[1], "completed");
        assert_eq!(laptop.ok(&format!("run {ON_BOX} 'echo again'")), "again\n");
        assert_eq!(target.read("app/marks"), "short\nlasting\n");
        assert_says!(restores(&laptop).concat(), "from a copy");
    }
}

#[test]
fn a_restored_caller_gets_its_old_result_and_starts_nothing_again() {
    for restore in [from_copy, from_snapshot] {
        let (mut laptop, mut target) = linked("--access full-access");
        target.kill();
        let id = laptop.detach(&format!("{ON_BOX} 'echo ran | tee -a marks'"));
        back_up(&laptop);
        target.serve();
        laptop.task_is(&id, "completed");
        laptop.ok(&format!("run {ON_BOX} true"));

        restore(&mut laptop);
        assert_has!(laptop.task_is(&id, "completed"), { "summary": "ran\n" });
        assert_eq!(target.read("app/marks"), "ran\n");
    }
}

#[test]
fn a_restored_caller_hears_again_what_it_had_confirmed() {
    let (mut laptop, target) = linked("--access full-access");
    let id = laptop.detach(&format!("{ON_BOX} '{UNTIL_GO}; echo done'"));
    back_up(&laptop);
    target.write("app/go", "");
    laptop.task_is(&id, "completed");
    // This command confirms the events before it, and the box forgets them.
    laptop.ok(&format!("run {ON_BOX} true"));

    from_copy(&mut laptop);
    assert_has!(laptop.task_is(&id, "completed"), { "summary": "done\n" });
    assert_says!(restores(&target).concat(), "\"laptop\" says that it was restored from a copy");
}

#[test]
fn a_node_knows_a_copy_of_its_home_with_no_peer_to_tell_it() {
    let mut machine = Machine::with_config("box", "max_running = 1");
    let start = |command: &str| {
        machine.detach(&format!("--project app --provider shell --mode full-access '{command}'"))
    };
    let (_first, queued) = (start(UNTIL_GO), start("echo ran >> marks"));
    let invite = machine.invite("--access full-access");
    back_up(&machine);
    machine.write("app/go", "");
    machine.task_is(&queued, "completed");

    from_copy(&mut machine);
    machine.task_is(&queued, "interrupted");
    assert_eq!(machine.read("app/marks"), "ran\n");
    assert_has!(machine.json("status")["warnings"], [{ "code": "restored" }]);
    assert_has!(Machine::start("laptop").fails(3, &format!("link {invite}")), { "code": "pairing_rejected" });
}

#[test]
fn a_restart_a_crash_or_a_move_is_no_restore() {
    let (mut laptop, mut target) = linked("--access full-access");
    for machine in [&mut laptop, &mut target] {
        machine.kill();
        machine.serve();
        machine.shut_down();
        sh(machine, "", "mv home moved; mv moved home");
        machine.serve();
    }
    laptop.ok(&format!("run {ON_BOX} true"));
    assert_eq!([restores(&laptop), restores(&target)].concat(), [""; 0]);
}

#[test]
fn queued_work_goes_on_after_a_restart_though_its_caller_is_away() {
    let (mut laptop, mut target) = linked("--access full-access --max-running 1");
    laptop.detach(&format!("{ON_BOX} '{UNTIL_GO}'"));
    laptop.detach(&format!("{ON_BOX} 'echo ran >> marks'"));
    laptop.kill();
    target.kill();
    target.serve();
    assert_eq!(target.await_file("app/marks"), "ran\n");
}

#[test]
fn a_damaged_or_newer_store_is_refused_and_left_untouched() {
    let overwrite = |offset: u32, bytes: &str| {
        format!("printf '{bytes}' | dd of=store.db bs=1 seek={offset} conv=notrunc 2>/dev/null")
    };
    for (harm, complaint) in [
        (": > store.db".to_owned(), "is damaged"),
        ("head -c 20000 store.db > part; mv part store.db".into(), "is damaged"),
        (overwrite(0, "not a database"), "is damaged"),
        (overwrite(4096 * 12, "nonsense in the middle"), "is damaged"),
        // The format is a number at this place in the header.
        (overwrite(60, r"\0\0\0\77"), "was written by a newer version"),
    ] {
        let mut machine = Machine::start("box");
        machine.ok("run --provider shell --mode full-access true");
        machine.shut_down();
        sh(&machine, "home/state", &harm);
        let before = std::fs::read(machine.path("home/state/store.db")).unwrap();

        let error = machine.fails(1, "serve --listen 127.0.0.1:0");
        assert_says!(error["message"], complaint);
        assert!(std::fs::read(machine.path("home/state/store.db")).unwrap() == before, "{harm}");
    }
}

#[test]
fn a_stop_does_not_overtake_a_task_whose_files_a_restored_caller_has_yet_to_send() {
    let (mut laptop, mut target) = linked("--access full-access");
    target.kill();
    laptop.write("work/notes", &"text".repeat(1 << 20));
    let id = laptop.detach(&format!("{ON_BOX} --attach notes 'sleep 100'"));
    back_up(&laptop);
    from_copy(&mut laptop);
    laptop.run(&format!("stop {id}"));

    target.serve();
    laptop.task_is(&id, "cancelled");
    assert_has!(target.json("threads")["threads"], [{ "status": "cancelled" }]);
}

#[test]
fn a_restored_caller_does_not_send_a_task_that_may_have_moved_to_another_machine() {
    let (mut laptop, mut target) = linked("--access full-access");
    laptop.link_has("status", "reachable");
    target.node().signal(Signal::STOP);
    let id = laptop.detach("--any --project app --provider shell 'echo ran >> marks'");
    back_up(&laptop);
    target.kill();
    from_copy(&mut laptop);
    target.serve();
    assert_says!(laptop.task_is(&id, "interrupted")["note"], "may have run already");
    assert_eq!(laptop.ok(&format!("run {ON_BOX} 'touch marks; cat marks'")), "");
}
