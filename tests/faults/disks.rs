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

/// `fail` and `mend` are scripts, which find the node's home in `$home` and its process in `$node`.
fn while_the_disk_fails(fail: &str, mend: &str, complaint: &str) {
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

    sh(&format!("home={home} node={node}; {mend}")).exited(0);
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
