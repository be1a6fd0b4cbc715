//! A write is judged by the facts at its commit, and a refused one leaves no run behind.
//!
//! Each race is held open at a known point: a call waits while a link that is down is tried again, or
//! a command waits in the outbox.

use std::net::TcpListener;

use serde_json::json;

use crate::fake_agent::*;
use crate::harness::*;

/// A `full-access` parent on "laptop", with a link to a "box" that has agents too.
fn parent_and_box() -> (Machine, Turn, Machine, FakeAgent) {
    let ((laptop, agent), (target, worker)) = (with_agent("laptop", ""), with_agent("box", ""));
    laptop.link_to(&target, "--access full-access");
    laptop.detach("--mode full-access lead");
    let parent = agent.turn("lead");
    (laptop, parent, target, worker)
}

#[test]
fn a_parent_that_is_narrowed_during_its_call_starts_nothing_broader() {
    let (laptop, parent, mut target, _) = parent_and_box();
    target.kill();
    laptop.link_has("status", "unreachable");
    // It takes connections and says nothing, so the call waits for the link until this closes.
    let silent = TcpListener::bind(&target.address).unwrap();

    let arguments = json!({ "task": "work", "target": { "environmentId": "box" }, "runtimeMode": "full-access", "ifUnreachable": "fail" });
    let error = std::thread::scope(|scope| {
        let call = scope.spawn(|| parent.tools().refused("delegate_task", arguments));
        let attempt = silent.accept().unwrap();
        laptop.ok(&format!("mode {} auto", parent.thread()));
        drop((attempt, silent));
        call.join().unwrap()
    });
    assert_has!(error, { "limits": [{ "source": "parent_thread", "mode": "auto" }] });
    target.serve();
    laptop.link_has("status", "reachable");
    assert_has!(parent.tools().ok("task_list", json!({})), { "tasks": [] });
    assert_has!(target.json("threads"), { "threads": [] });
}

/// Queues `send` while the box is down, and lets `change` happen there before it arrives.
fn in_flight(laptop: &Machine, target: &mut Machine, send: impl FnOnce(&Machine), change: &str) {
    target.kill();
    laptop.link_has("status", "unreachable");
    send(laptop);
    laptop.node().signal(rustix::process::Signal::STOP);
    target.serve();
    target.ok(change);
    laptop.node().signal(rustix::process::Signal::CONT);
}

#[test]
fn a_grant_that_is_lowered_while_a_task_is_on_its_way_decides_it() {
    let (laptop, parent, mut target, worker) = parent_and_box();
    let delegate = |mode| {
        parent.tools().ok(
            "delegate_task",
            json!({ "task": mode, "target": { "environmentId": "box" }, "runtimeMode": mode }),
        )
    };
    let mut tasks = Vec::new();
    in_flight(
        &laptop,
        &mut target,
        |_| tasks.extend(["full-access", "inherit"].map(delegate)),
        "access laptop auto",
    );

    assert_has!(laptop.task_is(text(&tasks[0]["taskId"]), "failed"), { "childThreadId": null, "error": { "code": "runtime_mode_escalation_denied" } });
    worker.turn("inherit");
    assert_has!(target.json("threads")["threads"], [{ "title": "inherit", "runtimeMode": "auto" }]);
}

#[test]
fn a_thread_that_is_raised_while_a_message_is_on_its_way_does_not_get_it() {
    let (laptop, sender, mut target, worker) = parent_and_box();
    laptop.ok(&format!("mode {} auto", sender.thread()));
    let id = laptop.detach("--on box --mode auto unrelated");
    let unrelated = worker.turn("unrelated");
    unrelated.reply("done");
    laptop.task_is(&id, "completed");

    let message =
        json!({ "threadId": unrelated.thread(), "environmentId": "box", "message": "too late" });
    let send = |_: &Machine| assert_has!(sender.tools().ok("thread_send", message), { "delivery": "queued" });
    in_flight(&laptop, &mut target, send, &format!("mode {} full-access", unrelated.thread()));

    let shown = eventually(
        || target.ok(&format!("show {}", unrelated.thread())),
        |shown| shown.contains("[refused_send]"),
    );
    assert!(!shown.contains("too late"));
    assert_has!(target.json("threads")["threads"], [{ "status": "completed" }]);
}

#[test]
fn a_message_for_a_task_that_ends_while_it_is_on_its_way_gets_a_task_of_its_own() {
    for (change, status) in [("status", "running"), ("access laptop read-only", "failed")] {
        let (laptop, _parent, mut target, worker) = parent_and_box();
        let first = laptop.detach("--on box first");
        let _turn = worker.turn("first");
        let send = |laptop: &Machine| assert_has!(laptop.json(&format!("send {first} second")), { "taskId": first });
        in_flight(&laptop, &mut target, send, change);

        laptop.task_is(&first, "interrupted");
        let latest = || laptop.json("tasks")["tasks"][0].take();
        eventually(latest, |task| task["title"] == "second" && task["status"] == status);
    }
}
