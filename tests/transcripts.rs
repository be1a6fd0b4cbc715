//! A transcript has all that an agent did, on its machine and on its caller's.

use serde_json::{Value, json};

use crate::fake_agent::*;
use crate::harness::*;

fn with_remote_agent() -> (Machine, Machine, FakeAgent) {
    let (laptop, (target, agent)) = (Machine::start("laptop"), with_agent("box", ""));
    laptop.link_to(&target, "--access full-access");
    (laptop, target, agent)
}

fn call(turn: &Turn, id: &str, mut begun: Value, mut ended: Value) {
    for (update, kind) in [(&mut begun, "tool_call"), (&mut ended, "tool_call_update")] {
        (update["sessionUpdate"], update["toolCallId"]) = (kind.into(), id.into());
        turn.update(update.clone());
    }
}

fn content(text: &str) -> Value {
    json!([{ "type": "content", "content": { "type": "text", "text": text } }])
}

#[test]
fn a_command_that_failed_shows_although_the_agent_says_that_all_is_well() {
    let (laptop, _target, agent) = with_remote_agent();
    let run = laptop.spawn("run --on box --project app test");
    let turn = agent.turn("test");
    for word in ["Let me ", "see."] {
        turn.update(json!({ "sessionUpdate": "agent_thought_chunk", "content": { "type": "text", "text": word } }));
    }
    let steps = json!([{ "content": "Read", "status": "completed" }, { "content": "Test", "status": "pending" }]);
    turn.update(json!({ "sessionUpdate": "plan", "entries": steps }));
    let begun = json!({ "kind": "execute", "title": "Test", "rawInput": { "command": "make test" }, "content": content("Runs it") });
    call(
        &turn,
        "1",
        begun,
        json!({ "status": "completed", "rawOutput": { "exit_code": 2, "output": "1 failed\n" } }),
    );
    let diff = json!([{ "type": "diff", "path": "a.txt", "oldText": "one\n", "newText": "two\n" }]);
    call(
        &turn,
        "2",
        json!({ "kind": "edit", "title": "Edit a.txt", "content": diff }),
        json!({ "status": "completed" }),
    );
    turn.reply("All tests pass");

    let done = run.finish().exited(0);
    assert_eq!(done.stdout, "All tests pass");
    assert_says!(
        done.stderr,
        "[tool] make test\n[tool_result] failed with status 2\n    1 failed\n"
    );
    let items = laptop.json(&format!("show {}", turn.thread()))["items"].take();
    assert_has!(items, [
        { "type": "message", "run": 1 },
        { "type": "thought", "text": "Let me see." },
        { "type": "plan", "text": "[x] Read\n[ ] Test\n" },
        { "type": "tool", "text": "make test", "callId": 1 },
        { "type": "tool_result", "text": "failed with status 2\n1 failed", "callId": 1, "status": "failed" },
        { "type": "tool", "callId": 2 },
        { "type": "tool_result", "text": "completed", "status": "completed" },
        { "type": "diff", "text": "--- a.txt\n+++ a.txt\n@@ -1 +1 @@\n-one\n+two", "callId": 2 },
        { "type": "reply", "text": "All tests pass" },
    ]);
    let times = Vec::from_iter(
        each(&items, "at").into_iter().map(|at| at.parse::<jiff::Timestamp>().unwrap()),
    );
    assert!(times.is_sorted(), "{times:?}");
}

#[test]
fn a_caller_sees_no_file_outside_the_folder_and_no_endless_output() {
    let (laptop, _target, agent) = with_remote_agent();
    let id = laptop.detach("--on box --project app look");
    let turn = agent.turn("look");
    let outside = json!([{ "path": "/outside/file" }]);
    for (id, kind, status) in
        [("1", "read", "completed"), ("2", "edit", "failed"), ("3", "other", "completed")]
    {
        let begun = json!({ "kind": kind, "title": kind, "locations": outside });
        call(&turn, id, begun, json!({ "status": status, "content": content("walrus") }));
    }
    let diff = json!([{ "type": "diff", "path": "/outside/file", "oldText": "walrus\n", "newText": "walrus\nseal\n" }]);
    call(
        &turn,
        "4",
        json!({ "kind": "edit", "title": "Edit", "content": diff }),
        json!({ "status": "completed" }),
    );
    let long = json!({ "status": "completed", "content": content(&format!("{}verdict", "line\n".repeat(100_000))) });
    call(&turn, "5", json!({ "kind": "execute", "title": "make" }), long);
    turn.reply("done");
    laptop.task_is(&id, "completed");
    let shown = laptop.json(&format!("show {}", turn.thread())).to_string();
    assert!(
        !shown.contains("walrus") && shown.contains("verdict") && shown.len() < 20_000,
        "{shown}"
    );
}

#[test]
fn each_task_has_its_own_usage_and_a_message_is_marked_while_it_is_queued() {
    let (laptop, _target, agent) = with_remote_agent();
    let spend = |turn: &Turn, total: f64| {
        turn.say("done");
        turn.update(json!({ "sessionUpdate": "usage_update", "used": 1, "size": 2, "cost": { "amount": total, "currency": "USD" } }));
        let usage = json!({ "inputTokens": 100, "outputTokens": 10, "totalTokens": 115, "cachedReadTokens": 5 });
        turn.print(turn.response(json!({ "stopReason": "end_turn", "usage": usage })).as_bytes());
    };
    let id = laptop.detach("--on box --project app first");
    let first = agent.turn("first");
    laptop.ok(&format!("send {id} second"));
    let shown = || laptop.ok(&format!("show {}", first.thread()));
    assert_says!(shown(), "[message, queued] second");
    spend(&first, 0.25);
    spend(&agent.turn("second"), 0.75);
    let both =
        json!({ "inputTokens": 200, "outputTokens": 20, "cachedTokens": 10, "costUsd": 0.75 });
    assert_eq!(laptop.task_is(&id, "completed")["usage"], both);
    assert_says!(shown(), "[message] second");

    let next = laptop.json(&format!("send {id} third"));
    spend(&agent.turn("third"), 1.0);
    assert_has!(laptop.task_is(text(&next["taskId"]), "completed")["usage"], { "inputTokens": 100, "costUsd": 0.25 });
}
