//! Every result reaches its parent, once, and interrupts nothing.

use serde_json::json;

use crate::fake_agent::*;
use crate::harness::*;

#[test]
fn five_children_give_five_results_none_twice_and_abort_no_turn() {
    here_and_across("auto", |family, parent| {
        let children =
            [1, 2, 3, 4, 5].map(|n| family.child(&parent, &format!("part {n}"), json!({})));
        let finish = |index: usize| {
            children[index].1.reply(&format!("result {index}"));
            family.home.task_is(text(&children[index].0["taskId"]), "completed");
        };
        let results = |turn: &Turn| {
            (0..5).filter(|n| turn.prompt.contains(&format!("> result {n}"))).collect::<Vec<_>>()
        };

        finish(0);
        finish(1);
        assert_eq!(family.parent_agent.prompts(), [""; 0], "a wake waits behind a busy turn");
        parent.reply("waiting");
        let first_wake = family.parent_agent.turn("[envlink notification]");
        finish(2);
        finish(3);
        first_wake.reply("waiting");
        let second_wake = family.parent_agent.turn("[envlink notification]");
        second_wake.reply("waiting");
        eventually(
            || family.home.json(&format!("show {}", parent.thread())),
            |shown| shown["thread"]["status"] == "idle",
        );
        finish(4);
        let third_wake = family.parent_agent.turn("[envlink notification]");
        third_wake.reply("all five");

        assert_eq!(
            [&first_wake, &second_wake, &third_wake].map(results),
            [vec![0, 1], vec![2, 3], vec![4]]
        );
        assert_has!(family.home.task_is(&family.parent_task, "completed"), { "summary": "all five" });
        assert_eq!(third_wake.pid, parent.pid);
    });
}

#[test]
fn a_task_stays_open_until_its_child_has_answered_after_its_own_child() {
    here_and_across("auto", |family, parent| {
        let (task, child) = family.child(&parent, "middle", json!({}));
        child.tools().ok("delegate_task", json!({ "task": "bottom" }));
        child.reply("I have delegated it");
        eventually(
            || family.there().json(&format!("show {}", child.thread())),
            |shown| shown["thread"]["status"] == "idle",
        );
        assert_has!(parent.tools().ok("task_status", json!({ "taskId": task["taskId"], "timeoutMs": 50 })), { "status": "running" });

        family.worker.turn("bottom").reply("forty-two");
        family.worker.turn("> forty-two").reply("the answer is 42");
        let ended = parent
            .tools()
            .ok("task_status", json!({ "taskId": task["taskId"], "timeoutMs": 45_000 }));
        assert_has!(ended, { "status": "completed", "summary": "the answer is 42", "waitTimedOut": false });
    });
}

#[test]
fn a_child_whose_quota_ran_out_keeps_its_words_and_a_follow_up_has_its_own_result_and_wake() {
    here_and_across("auto", |family, parent| {
        let (task, child) = family.child(&parent, "work", json!({}));
        parent.reply("waiting");
        child.say("The first sentence.");
        child.fail(429, "You have exhausted your daily quota");

        let woken = family.parent_agent.turn("provider_quota");
        assert_says!(woken.prompt, "> The first sentence.");
        let sent = woken
            .tools()
            .ok("thread_send", json!({ "threadId": child.thread(), "message": "continue" }));
        assert_ne!(sent["taskId"], task["taskId"]);
        woken.reply("waiting");

        let resumed = family.worker.turn("continue");
        assert_eq!(resumed.conversation, child.conversation);
        resumed.reply("The rest.");
        let woken = family.parent_agent.turn(text(&sent["taskId"]));
        assert!(woken.prompt.contains("> The rest.") && !woken.prompt.contains("first sentence"));
        assert_has!(woken.tools().ok("task_list", json!({}))["tasks"], [
            { "status": "completed", "summary": "The rest." },
            { "status": "failed", "summary": "The first sentence.", "error": { "code": "provider_quota" } },
        ]);
    });
}

#[test]
fn a_wait_that_runs_out_cancels_nothing_and_the_result_still_wakes() {
    here_and_across("auto", |family, parent| {
        let (task, child) =
            family.child(&parent, "long", json!({ "mode": "wait", "timeoutMs": 200 }));
        assert_has!(task, { "status": "running", "waitTimedOut": true });
        parent.reply("waiting");
        child.reply("at last");
        assert_says!(family.parent_agent.turn("> at last").prompt, text(&task["taskId"]));
    });
}

#[test]
fn a_result_that_a_wait_returned_is_spent_only_if_that_run_completes() {
    here_and_across("full-access", |family, parent| {
        let command = |words: &str| {
            let target =
                json!({ "environmentId": family.environment(), "providerInstanceId": "shell" });
            json!({ "task": format!("echo {words}"), "target": target, "mode": "wait" })
        };
        assert_has!(parent.tools().ok("delegate_task", command("seen")), { "summary": "seen\n" });
        parent.reply("done");
        family.home.task_is(&family.parent_task, "completed");

        let again = family.home.json(&format!("send {} again", family.parent_task));
        let second = family.parent_agent.turn("again");
        assert_eq!(second.prompt, "again");
        second.tools().ok("delegate_task", command("lost"));
        second.die();
        family.home.task_is(text(&again["taskId"]), "failed");

        family.home.ok(&format!("send {} 'once more'", family.parent_task));
        assert_says!(family.parent_agent.turn("once more").prompt, "> lost");
    });
}

#[test]
fn a_result_that_came_while_the_parents_node_was_down_wakes_it_on_return() {
    let ((mut laptop, agent), target) = (with_agent("laptop", ""), Machine::start("box"));
    laptop.link_to(&target, "--access full-access");
    let id = laptop.detach("--mode full-access lead");
    let parent = agent.turn("lead");
    let place =
        json!({ "environmentId": "box", "projectId": "app", "providerInstanceId": "shell" });
    parent.tools().ok(
        "delegate_task",
        json!({ "task": format!("{UNTIL_GO}; echo meanwhile | tee done"), "target": place }),
    );
    parent.reply("waiting");
    eventually(|| laptop.json("threads"), |listed| listed["threads"][0]["status"] == "idle");

    laptop.kill();
    target.write("app/go", "");
    target.await_file("app/done");
    laptop.serve();
    let woken = agent.turn("> meanwhile");
    assert_eq!(woken.conversation, parent.conversation);
    woken.reply("got it");
    assert_has!(laptop.task_is(&id, "completed"), { "summary": "got it" });
}

#[test]
fn a_wake_that_fails_is_not_repeated_however_full_the_inbox() {
    let (machine, agent) = with_agent("box", "");
    let id = machine.detach("--mode full-access lead");
    let parent = agent.turn("lead");
    let long = json!({ "task": "seq 10000", "target": { "providerInstanceId": "shell" } });
    let children = [(); 12].map(|()| parent.tools().ok("delegate_task", long.clone()));
    children.iter().for_each(|child| drop(machine.task_is(text(&child["taskId"]), "completed")));
    parent.reply("waiting");
    agent.turn("notification").fail(429, "You have exhausted your daily quota");
    machine.task_is(&id, "failed");
    assert_has!(machine.json(&format!("show {}", parent.thread()))["thread"], { "status": "failed" });

    machine.ok(&format!("send {id} again"));
    let batch = agent.turn("again");
    batch.reply("more?");
    let results = [batch, agent.turn("notification")]
        .map(|turn| turn.prompt.matches("ended: completed").count());
    assert_eq!(results.iter().sum::<usize>(), 12);
}

#[test]
fn a_failure_is_told_at_once_though_the_child_has_children_at_work() {
    here_and_across("auto", |family, parent| {
        let (task, child) = family.child(&parent, "middle", json!({}));
        child.tools().ok("delegate_task", json!({ "task": "bottom" }));
        child.fail(429, "You have exhausted your daily quota");
        assert_has!(family.home.task_is(text(&task["taskId"]), "failed")["error"], { "code": "provider_quota" });
    });
}

#[test]
fn linking_again_repeats_no_report() {
    let (laptop, target) = linked("--access full-access");
    let report =
        format!(r#"run {ON_BOX} "envlink tool thread_report '{{\"message\": \"once\"}}'""#);
    let task = laptop.json(&report);
    laptop.ok("unlink box");
    laptop.link_to(&target, "--access full-access");
    laptop.ok(&format!("run {ON_BOX} true"));
    assert_has!(laptop.json(&format!("show {}", text(&task["taskId"])))["reports"], [{ "text": "once" }]);
}

#[test]
fn a_look_at_a_tasks_changes_leaves_its_report_as_news() {
    let (machine, agent) = with_agent("box", "");
    let id = machine.detach("--mode full-access lead");
    let turn = agent.turn("lead");
    turn.tools().ok("thread_report", json!({ "message": "halfway" }));
    for line in [format!("diff {id}"), format!("apply {}", turn.thread())] {
        assert_says!(machine.fails(2, &line)["message"], "has no changes");
    }
    let waited = machine.fails(1, &format!("wait {id} --timeout 10s"));
    assert_has!(waited["tasks"], [{ "waitTimedOut": false, "reports": [{ "text": "halfway" }] }]);
}
