//! A node that cannot write refuses new work, acknowledges nothing, and goes on when it can write again.

use std::process::Command;

use crate::harness::*;

const LOCALLY: &str = "--project app --provider shell --mode full-access";

fn sh(script: &str) -> Finished {
    Started::new(Command::new("sh").args(["-c", script]), b"").finish()
}

/// A box whose home is a small disk of its own, and a laptop that is linked to it.
fn on_small_disk() -> (Machine, Machine, String) {
    sh("ip link set lo up").exited(0);
    let mut target = Machine::new("box");
    let home = target.path("home").display().to_string();
    sh(&format!("mkdir {home} && mount -t tmpfs -o size=8m none {home}")).exited(0);
    // Passing the limit on a file's size then fails the write, as a broken disk would, and ends nothing.
    target.launcher = ["sh", "-c", "trap '' XFSZ; exec \"$@\"", "sh"].map(String::from).into();
    target.serve();
    target.ok("project add ../app");
    let laptop = Machine::start("laptop");
    laptop.link_to(&target, "--access full-access");
    (laptop, target, home)
}

/// `fail` and `fix` are scripts, which find the node's home in `$home` and its process in `$node`.
fn while_the_disk_fails(fail: &str, fix: &str, complaint: &str) {
    let (laptop, mut target, home) = on_small_disk();
    let node = target.node().pid();
    let under_way = laptop.detach(&format!("{ON_BOX} '{UNTIL_GO}; echo > ended'"));
    laptop.task_is(&under_way, "running");
    sh(&format!("home={home} node={node}; {fail}"));

    let refusal = target.fails(1, &format!("run {LOCALLY} 'touch ran'"));
    assert_has!(refusal, { "code": "orchestration_error", "retryable": true });
    assert_says!(
        refusal["message"],
        format!("the node's store {complaint}, and nothing was changed")
    );
    laptop.link_has("status", "reachable");
    let refusal = laptop.fails(1, &format!("run {ON_BOX} 'touch ran'"));
    assert_has!(refusal, { "code": "orchestration_error", "link": { "label": "box" } });
    assert_says!(refusal["message"], format!("on \"box\", the node's store {complaint}"));

    // An end that cannot be stored is not told.
    target.write("app/go", "");
    target.await_file("app/ended");
    laptop.task_is(&under_way, "running");

    sh(&format!("home={home} node={node}; {fix}")).exited(0);
    laptop.task_is(&under_way, "completed");
    assert_eq!(laptop.ok(&format!("run {ON_BOX} 'echo again'")), "again\n");
    target.kill();
    target.serve();
    assert_eq!(each(&target.json("threads")["threads"], "status"), ["completed"; 2]);
    assert_eq!(list(&laptop.json("tasks")["tasks"]).len(), 2);
    assert!(!target.path("app/ran").exists());
}

#[test]
fn a_full_disk_refuses_new_work_and_loses_none() {
    while_the_disk_fails("cat /dev/zero > $home/filler", "rm $home/filler", "is on a full disk");
}

#[test]
fn a_disk_that_takes_no_writes_refuses_new_work_and_loses_none() {
    let limit = |size| format!("prlimit --pid $node --fsize={size}:");
    while_the_disk_fails(&limit("0"), &limit("unlimited"), "cannot be written");
}

/// The failure of a command that has left its mark, as the box and as the laptop that sent it tell it.
#[track_caller]
fn assert_ran_and_failed(laptop: &Machine, target: &Machine, id: &str, cause: &str) {
    let task = laptop.task_is(id, "failed");
    for error in [&task["error"], &target.json("threads")["threads"][0]["error"]] {
        assert_has!(error, { "code": "orchestration_error", "retryable": false });
        assert_says!(error["message"], "the command ran");
        assert_says!(error["message"], cause);
        assert!(!error.to_string().contains("nothing was changed"), "{error}");
    }
    assert_eq!(target.read("app/marks"), "ran\n");
}

#[test]
fn a_disk_that_fails_after_a_side_effect_says_that_the_command_ran() {
    let limit = |size| format!("prlimit --pid $node --fsize={size}:");
    let faults = [
        ("cat /dev/zero > $home/filler".into(), "rm $home/filler".into(), "is on a full disk"),
        (limit("0"), limit("unlimited"), "cannot be written"),
    ];
    // The first is stored in the database, and the second in a file.
    for print in ["echo done", "head -c 60000 block"] {
        for (fail, fix, cause) in &faults {
            let (laptop, target, home) = on_small_disk();
            let script =
                |script| sh(&format!("home={home} node={}; {script}", target.node().pid()));
            target.write("app/block", &"x".repeat(60_000));
            let command =
                format!("echo ran >> marks; echo $$ > pid; {UNTIL_GO}; {print}; sleep 600");
            let id = laptop.detach(&format!("{ON_BOX} '{command}'"));
            let pid = target.await_file("app/pid");
            script(fail);
            target.write("app/go", "");
            eventually(|| is_alive(pid.trim()), |is_alive| !is_alive);
            script(fix).exited(0);
            assert_ran_and_failed(&laptop, &target, &id, cause);
        }
    }
}

#[test]
fn output_that_would_fill_the_disk_fails_its_task_and_leaves_the_node_working() {
    let (laptop, target, _) = on_small_disk();
    let run = laptop.run(&format!("run {ON_BOX} 'echo ran >> marks; head -c 20000000 /dev/zero'"));
    assert_says!(run.exited(1).stderr, "could not store all of its output");
    let id = laptop.json("tasks")["tasks"][0]["taskId"].take();
    assert_ran_and_failed(&laptop, &target, text(&id), "is on a full disk");
    assert_eq!(laptop.ok(&format!("run {ON_BOX} 'echo again'")), "again\n");
}

#[test]
fn a_queued_task_waits_for_a_full_disk_and_says_so() {
    let (laptop, target, home) = on_small_disk();
    laptop.link_has("status", "reachable");
    target.node().signal(rustix::process::Signal::STOP);
    let id = laptop.detach(&format!("{ON_BOX} 'echo ran >> marks'"));
    sh(&format!("cat /dev/zero > {home}/filler"));
    target.node().signal(rustix::process::Signal::CONT);
    eventually(
        || laptop.task_is(&id, "queued"),
        |task| text(&task["note"]).contains("is on a full disk"),
    );

    sh(&format!("rm {home}/filler")).exited(0);
    laptop.task_is(&id, "completed");
    assert_eq!(target.read("app/marks"), "ran\n");
}

#[test]
fn a_node_does_not_start_on_a_read_only_disk() {
    let (laptop, mut target, home) = on_small_disk();
    target.shut_down();
    sh(&format!("mount -o remount,ro,bind {home}")).exited(0);
    assert_says!(target.fails(2, "serve --listen 127.0.0.1:0")["message"], "Read-only file system");

    sh(&format!("mount -o remount,rw,bind {home}")).exited(0);
    target.serve();
    assert_eq!(laptop.ok(&format!("run {ON_BOX} 'echo again'")), "again\n");
}
