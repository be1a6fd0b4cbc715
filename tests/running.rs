//! A command runs where it was sent, and its output and result come back.

use crate::harness::*;

#[test]
fn a_command_runs_in_the_project_and_its_result_comes_back() {
    let (laptop, target) = linked("--access full-access");
    let task = laptop.json(&format!("run {ON_BOX} pwd"));
    assert_has!(task, {
        "status": "completed", "exitCode": 0, "summary": format!("{}\n", target.path("app").display()),
        "remoteChild": { "environmentId": target.id(), "label": "box", "threadId": task["childThreadId"] },
        "runtimeMode": "full-access", "interactionMode": "default", "providerInstanceId": "shell",
        "limitedBy": [{ "source": "link_access", "mode": "full-access" }], "error": null, "pendingApproval": null,
    });
    assert_has!(laptop.json("tasks"), { "tasks": [task] });

    let threads = target.json("threads");
    assert_has!(threads["threads"], [{
        "threadId": task["childThreadId"], "projectId": "app", "status": "completed", "title": "pwd",
        "delegatedFrom": null, "launchedBy": null, "linkOrigin": { "environmentId": laptop.id(), "label": "laptop" },
    }]);
    assert_eq!(laptop.json("threads --on box"), threads);
    let transcript = laptop.json(&format!("show {}", &text(&task["childThreadId"])[..8]));
    assert_has!(transcript["items"], [{ "type": "message", "text": "pwd" }, { "type": "reply", "text": task["summary"] }]);
}

#[test]
fn output_streams_while_the_command_still_runs() {
    let (laptop, target) = linked("--access full-access");
    let mut run = laptop.spawn(&format!("run {ON_BOX} 'echo first; {UNTIL_GO}; echo second'"));
    run.until("first");
    assert!(!run.has_exited());
    assert_has!(laptop.json("tasks")["tasks"], [{ "status": "running" }]);
    target.write("app/go", "");
    assert_eq!(run.finish().exited(0).stdout, "first\nsecond\n");
}

#[test]
fn a_failure_keeps_its_streams_apart_and_its_exit_code() {
    let (laptop, _target) = linked("--access full-access");
    let line = format!("run {ON_BOX} 'echo out; echo err >&2; exit 7'");
    let run = laptop.run(&line).exited(1);
    assert_eq!(run.stdout, "out\n");
    assert_eq!(run.stderr, "err\nerror: on \"box\", the command exited with status 7\n");
    assert_has!(laptop.fails(1, &line), {
        "status": "failed", "exitCode": 7,
        "error": { "code": "command_failed", "stderr": "err\n", "link": { "label": "box" } },
    });
}

#[test]
fn output_arrives_byte_for_byte_and_the_summary_marks_what_it_leaves_out() {
    let (laptop, target) = linked("--access full-access");
    let bytes: Vec<u8> =
        (0..3_000_000_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    std::fs::write(target.path("app/data"), &bytes).unwrap();
    assert!(laptop.run(&format!("run {ON_BOX} 'cat data'")).exited(0).bytes == bytes);

    let task = laptop.json(&format!("run {ON_BOX} 'seq 100000'"));
    let summary = text(&task["summary"]);
    assert!(summary.starts_with("1\n2\n") && summary.ends_with("99999\n100000\n"));
    assert_says!(summary, "truncated");
    assert_eq!(summary.chars().count(), 20_000);
    let transcript = laptop.json(&format!("show {}", text(&task["childThreadId"])));
    assert_eq!(text(&transcript["items"][1]["text"]).lines().count(), 100_000);
}

#[test]
fn with_no_project_a_remote_task_gets_an_empty_folder() {
    let (laptop, _target) = linked("--access full-access");
    for _ in 0..2 {
        assert_has!(laptop.json("run --on box --provider shell 'ls; touch mark'"), { "projectId": "scratch", "summary": "" });
    }
}

#[test]
fn a_local_task_runs_in_the_callers_folder() {
    let machine = Machine::with_config("box", "providers.shell.env = { CACHE = '~/cache' }");
    let task = machine.json("run --provider shell --mode full-access 'echo $PWD $CACHE'");
    let summary =
        format!("{} {}\n", machine.path("work").display(), machine.path("cache").display());
    assert_has!(task, { "summary": summary, "remoteChild": null, "projectId": null, "limitedBy": [] });
}

#[test]
fn a_task_can_come_from_standard_input_up_to_the_limit() {
    let (laptop, _target) = linked("--access full-access");
    let longest = format!("echo fits # {}", "é".repeat(120_000 - 12));
    assert_eq!(
        laptop.pipe(&format!("run {ON_BOX} -"), longest.as_bytes()).exited(0).stdout,
        "fits\n"
    );
    let error = laptop
        .pipe(&format!("run {ON_BOX} - --json"), format!("{longest}é").as_bytes())
        .exited(3)
        .json();
    assert_has!(error, { "code": "limit_exceeded" });
    assert_says!(error["message"], "120000");
}

#[test]
fn a_follow_up_to_a_finished_child_is_a_task_of_its_own() {
    let (laptop, _target) = linked("--access full-access");
    for place in [ON_BOX, "--provider shell --mode full-access"] {
        let first = laptop.fails(1, &format!("run {place} 'echo one; false'"));
        let sent = laptop.json(&format!("send {} 'echo two'", text(&first["taskId"])));
        assert_has!(sent, { "delivery": "started" });
        assert_eq!(laptop.ok(&format!("show {} --follow", text(&sent["taskId"]))), "two\n");
        assert_has!(laptop.task_is(text(&sent["taskId"]), "completed"), { "childThreadId": first["childThreadId"], "summary": "two\n" });
        assert_eq!(laptop.json(&format!("show {}", text(&first["taskId"]))), first);
    }
}

#[test]
fn work_beyond_max_running_waits_in_a_visible_queue() {
    let (laptop, target) = linked("--access full-access --max-running 1");
    let first = laptop.detach(&format!("{ON_BOX} '{UNTIL_GO}; echo first >> order'"));
    let rest =
        ["second", "third"].map(|name| laptop.detach(&format!("{ON_BOX} 'echo {name} >> order'")));
    assert_eq!(each(&laptop.json("tasks")["tasks"], "status"), ["queued", "queued", "running"]);

    target.write("app/go", "");
    laptop.ok(&format!("wait {first} {}", rest.join(" ")));
    assert_eq!(target.read("app/order"), "first\nsecond\nthird\n");
}

#[test]
fn threads_that_wait_for_their_own_children_hold_nobody_back() {
    let machine = Machine::with_config("box", "max_running = 1");
    let nested = "envlink run --provider shell \"envlink run --provider shell 'echo deep'\"";
    let run = machine.pipe("run --provider shell --mode full-access -", nested.as_bytes());
    assert_eq!(run.exited(0).stdout, "deep\n");
    assert_eq!(machine.ok("threads").matches('└').count(), 2);
}

#[test]
fn wait_any_returns_with_the_first_task_to_end() {
    let (laptop, _target) = linked("--access full-access");
    let (slow, quick) = (
        laptop.detach(&format!("{ON_BOX} '{UNTIL_GO}'")),
        laptop.detach(&format!("{ON_BOX} true")),
    );
    assert_eq!(
        each(&laptop.json(&format!("wait --any {slow} {quick}"))["tasks"], "status"),
        ["running", "completed"]
    );
    assert_has!(laptop.fails(1, &format!("wait {slow} --timeout 10ms"))["tasks"], [{ "waitTimedOut": true }]);
}

#[test]
fn a_command_that_is_queued_behind_another_takes_nothing_from_its_result() {
    let (laptop, target) = linked("--access full-access");
    let first = laptop.detach(&format!("{ON_BOX} '{UNTIL_GO}; echo first; exit 7'"));
    let second = laptop.json(&format!("send {first} 'echo second'"))["taskId"].take();
    let thread = laptop.task_is(text(&second), "queued")["childThreadId"].take();
    target.ok(&format!("send {} 'echo of the owner'", text(&thread)));
    target.write("app/go", "");

    assert_eq!(laptop.ok(&format!("show {} --follow", text(&second))), "second\n");
    assert_has!(laptop.task_is(&first, "failed"), { "summary": "first\n", "exitCode": 7 });
    assert_has!(laptop.task_is(text(&second), "completed"), { "summary": "second\n" });
}
