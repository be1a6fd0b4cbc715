//! A task is accepted once and its result arrives, whatever goes down in between.

use rustix::process::Signal;

use crate::harness::*;
use crate::peer::{Peer, shell_command};

#[test]
fn both_nodes_restart_and_are_still_linked() {
    let (mut laptop, mut target) = linked("--access full-access");
    let before = laptop.json(&format!("run {ON_BOX} 'echo before'"));
    laptop.shut_down();
    target.kill();
    laptop.serve();
    target.serve();
    assert_eq!(laptop.ok(&format!("run {ON_BOX} 'echo after'")), "after\n");
    assert_eq!(laptop.json(&format!("show {}", text(&before["taskId"]))), before);
}

#[test]
fn a_task_for_a_machine_that_is_down_waits_through_a_crash_and_runs_once() {
    let (mut laptop, mut target) = linked("--access full-access");
    target.kill();
    laptop.link_has("status", "unreachable");
    let task = laptop.json(&format!("run --detach {ON_BOX} 'echo ran >> marks'"));
    assert_has!(task, { "status": "queued", "childThreadId": null, "remoteChild": { "label": "box" } });
    assert_says!(task["note"], "the link to \"box\" is unreachable");

    laptop.kill();
    laptop.serve();
    target.serve();
    laptop.task_is(text(&task["taskId"]), "completed");
    assert_eq!(target.read("app/marks"), "ran\n");
}

#[test]
fn what_cannot_wait_for_a_link_is_refused_in_words_that_name_it() {
    let (laptop, mut target) = linked("--access full-access");
    target.kill();
    laptop.link_has("status", "unreachable");
    for line in [format!("run --no-queue {ON_BOX} true"), "threads --on box".into()] {
        assert_has!(laptop.fails(4, &line), {
            "code": "link_unreachable", "retryable": true, "link": { "label": "box" },
            "message": format!("the link to \"box\" is unreachable: {} refused the connection", target.address),
        });
    }
    assert_has!(laptop.json("tasks"), { "tasks": [] });
    assert_has!(laptop.json("status")["warnings"], [{ "code": "link_unreachable" }]);
}

#[test]
fn a_caller_that_dies_before_it_hears_the_answer_finds_its_one_child() {
    let (mut laptop, target) = linked("--access full-access");
    // The command reaches the socket of a node that is stopped, and its answer reaches nobody.
    target.node().signal(Signal::STOP);
    let task = laptop.json(&format!("run --detach {ON_BOX} 'echo ran >> marks'"));
    assert_says!(task["note"], "\"box\" has not answered yet");
    laptop.kill();
    target.node().signal(Signal::CONT);

    laptop.serve();
    let task = laptop.task_is(text(&task["taskId"]), "completed");
    assert_has!(target.json("threads")["threads"], [{ "threadId": task["childThreadId"] }]);
    assert_eq!(target.read("app/marks"), "ran\n");
}

#[test]
fn a_command_that_comes_again_gets_its_first_answer_also_after_a_restart() {
    let mut target = Machine::start("box");
    let (peer, command) = (
        Peer::paired_with(&target, "--access full-access"),
        shell_command("echo ran >> marks", None),
    );
    let first = peer.deliver(&command).unwrap().thread_id;
    target.await_file("app/marks");
    assert_eq!(peer.deliver(&command).unwrap().thread_id, first);

    target.shut_down();
    target.serve();
    assert_eq!(peer.deliver(&command).unwrap().thread_id, first);
    assert_eq!(list(&target.json("threads")["threads"]).len(), 1);
    assert_eq!(target.read("app/marks"), "ran\n");
}

#[test]
fn run_streams_on_across_an_outage_and_repeats_nothing() {
    let (mut laptop, target) = linked("--access full-access");
    let run =
        laptop.spawn(&format!("run {ON_BOX} 'echo before; {UNTIL_GO}; echo during; echo > done'"));
    run.until("before");
    laptop.kill();
    target.write("app/go", "");
    target.await_file("app/done");
    laptop.serve();
    assert_eq!(run.finish().exited(0).stdout, "before\nduring\n");
}

#[test]
fn a_run_cut_off_by_a_restart_is_interrupted_and_queued_work_goes_on() {
    for go_down in [Machine::kill, |machine: &mut Machine| drop(machine.shut_down())] {
        let (laptop, mut target) = linked("--access full-access --max-running 1");
        let cut_off = laptop.spawn(&format!("--json run {ON_BOX} 'echo partial; {UNTIL_GO}'"));
        let thread = eventually(
            || target.json("threads")["threads"][0]["threadId"].clone(),
            |id| id.is_string(),
        );
        eventually(
            || target.json(&format!("show {}", text(&thread))),
            |shown| shown["items"][1].is_object(),
        );
        let queued = laptop.detach(&format!("{ON_BOX} true"));

        go_down(&mut target);
        target.serve();
        assert_has!(cut_off.finish().exited(1).json(), { "status": "interrupted", "summary": "partial\n", "exitCode": null });
        laptop.task_is(&queued, "completed");
    }
}

#[test]
fn a_machine_that_falls_silent_is_shown_unreachable_and_its_tasks_say_since_when() {
    let (laptop, target) = linked("--access full-access");
    let id = laptop.detach(&format!("{ON_BOX} '{UNTIL_GO}'"));
    target.node().signal(Signal::STOP);
    laptop.link_has("status", "unreachable");
    assert_says!(laptop.task_is(&id, "running")["note"], "it was last reached at");

    target.write("app/go", "");
    target.node().signal(Signal::CONT);
    laptop.task_is(&id, "completed");
}

#[test]
fn a_key_gives_the_same_task_again_and_a_refusal_uses_none_up() {
    let (mut laptop, target) = linked("--access full-access");
    laptop.fails(3, "run --key k --on box --project absent --provider shell true");
    let line = format!("run --key k {ON_BOX} 'echo ran >> marks'");
    let task = laptop.json(&line);
    laptop.kill();
    laptop.serve();
    assert_eq!(laptop.json(&line), task);
    assert_has!(laptop.fails(3, &format!("run --key k {ON_BOX} false")), { "code": "request_conflict" });
    assert_eq!(target.read("app/marks"), "ran\n");
}

#[test]
fn calls_that_share_a_key_at_once_share_one_task() {
    let (laptop, target) = linked("--access full-access");
    let runs =
        [(); 6].map(|()| laptop.spawn(&format!("run --key k {ON_BOX} 'echo ran | tee -a marks'")));
    assert_eq!(runs.map(|run| run.finish().exited(0).stdout), ["ran\n"; 6]);
    assert_eq!(target.read("app/marks"), "ran\n");
}
