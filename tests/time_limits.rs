//! The machine that does a task stops it at its time limit, whether or not its caller is there.

use serde_json::json;

use crate::fake_agent::*;
use crate::harness::*;

#[test]
fn a_command_is_stopped_while_its_caller_is_away_and_a_follow_up_has_no_limit() {
    let (mut laptop, target) = linked("--access full-access");
    let task = laptop.json(&format!("{EXEC} --detach --timeout 1s -- sleep 100"));
    let (id, thread) = (text(&task["taskId"]), text(&task["childThreadId"]));
    laptop.kill();
    eventually(
        || target.json(&format!("show {thread}")),
        |shown| shown["thread"]["status"] == "failed",
    );
    laptop.serve();
    assert_has!(laptop.task_is(id, "failed"), {
        "error": { "code": "timed_out", "message": "on \"box\", it was stopped at its time limit of 1s" },
    });
    let next = laptop.json(&format!("send {id} true"));
    laptop.task_is(text(&next["taskId"]), "completed");
}

#[test]
fn exec_then_exits_with_124_and_run_with_1() {
    let (laptop, _target) = linked("--access full-access");
    let said = laptop.run(&format!("{EXEC} --timeout 200ms -- sleep 100")).exited(124).stderr;
    assert_eq!(said.matches("time limit of 200ms").count(), 1, "{said}");
    laptop.run(&format!("run {ON_BOX} --timeout 200ms 'sleep 100'")).exited(1);
    laptop.ok(&format!("{EXEC} --timeout 1h true"));
}

#[test]
fn an_agent_is_stopped_and_its_parent_is_told() {
    here_and_across("auto", |family, parent| {
        let arguments = family.delegation("dawdle", json!({ "timeLimit": "500ms" }));
        let task = parent.tools().ok("delegate_task", arguments);
        let ended = family.home.task_is(text(&task["taskId"]), "failed");
        assert_has!(ended, { "error": { "code": "timed_out" } });
        parent.reply("waiting");
        assert_says!(family.parent_agent.turn("[envlink notification]").prompt, "time limit");
    });
}
