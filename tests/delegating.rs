//! An agent's children get no more than it has, and the nodes say whose they are.

use rustix::process::Signal;
use serde_json::json;

use crate::fake_agent::*;
use crate::harness::*;

#[test]
fn a_refusal_by_the_link_does_not_blame_the_parent() {
    let ((laptop, agent), target) = (with_agent("laptop", ""), Machine::start("box"));
    laptop.link_to(&target, "--access approval-required");
    laptop.detach("--mode auto lead");
    let parent = agent.turn("lead");

    target.node().signal(Signal::STOP);
    let error = parent.tools().refused(
        "delegate_task",
        json!({ "task": "work", "target": { "environmentId": "box" }, "runtimeMode": "auto" }),
    );
    target.node().signal(Signal::CONT);
    assert_has!(error, {
        "code": "runtime_mode_escalation_denied",
        "message": "the link to \"box\" was approved with approval-required access, so a task there cannot run in auto",
        "limits": [{ "source": "link_access", "mode": "approval-required" }],
    });
    assert_has!(parent.tools().ok("orchestrator_capabilities", json!({ "environmentId": "box" })), {
        "runtimeMode": "approval-required", "parentThreadId": parent.thread(),
        "limitedBy": [{ "source": "link_access", "mode": "approval-required" }],
    });
    assert_has!(target.json("threads"), { "threads": [] });
}

#[test]
fn on_a_provider_without_auto_an_auto_parents_child_edits_and_asks_about_commands() {
    here_and_across("auto", |family, parent| {
        let target = json!({ "environmentId": family.environment(), "projectId": "app", "providerInstanceId": "spare" });
        let launch = json!({
            "environmentId": family.environment(), "projectId": "app", "title": "t", "message": "work",
            "modelSelection": { "instanceId": "spare" },
        });
        for (tool, mut arguments) in [
            ("delegate_task", json!({ "task": "work", "target": target })),
            ("thread_launch", launch),
        ] {
            assert_has!(parent.tools().ok(tool, arguments.clone()), {
                "runtimeMode": "auto-accept-edits",
                "limitedBy": [{ "source": "parent_thread", "mode": "auto" }, { "source": "provider", "mode": "auto-accept-edits" }],
            });
            let child = family.spare.turn("work");
            assert_eq!(child.asks_to("edit", "file").answer(), "allow_once");
            child.asks_to_run("make");
            let wait = json!({ "threadId": child.thread(), "environmentId": family.environment() });
            assert_has!(parent.tools().ok("thread_wait", wait), { "status": "waiting", "timedOut": false });

            arguments["runtimeMode"] = "auto".into();
            assert_has!(parent.tools().refused(tool, arguments), { "code": "runtime_mode_unsupported" });
        }
    });
}

#[test]
fn lineage_is_stamped_by_the_nodes_and_never_taken_from_an_agent() {
    here_and_across("auto", |family, parent| {
        let forged = json!({ "environmentId": "00".repeat(32), "threadId": "forged" });
        let me = json!({ "environmentId": family.home.id(), "threadId": parent.thread() });
        let origin = if family.is_remote() {
            json!({ "environmentId": family.home.id(), "label": "laptop" })
        } else {
            json!(null)
        };
        let launch = |environment: &str| {
            json!({
                "environmentId": environment, "projectId": "app", "title": "t", "message": "launched",
                "modelSelection": { "instanceId": "worker" }, "delegatedFrom": forged,
            })
        };

        let launched = parent.tools().ok("thread_launch", launch(family.environment()));
        assert_has!(launched, { "delegatedFrom": null, "launchedBy": me, "linkOrigin": origin });
        let (_, child) = family.child(&parent, "delegated", json!({ "delegatedFrom": forged }));
        assert_has!(family.there().json(&format!("show {}", child.thread()))["thread"], { "delegatedFrom": me, "launchedBy": null });

        let second = child.tools().ok("thread_launch", launch(""));
        assert_has!(second, { "delegatedFrom": null, "launchedBy": { "threadId": child.thread() }, "linkOrigin": origin });
        let listed = family.there().json("threads");
        assert!([launched, second].iter().all(|thread| {
            each(&listed["threads"], "threadId").contains(&text(&thread["threadId"]))
        }));
        assert_eq!(
            list(&parent.tools().ok("task_list", json!({}))["tasks"]).len(),
            1,
            "a launch is no task"
        );
    });
}

#[test]
fn with_no_provider_named_a_child_gets_its_parents_and_never_the_shell() {
    here_and_across("full-access", |family, parent| {
        let task = parent.tools().ok(
            "delegate_task",
            json!({ "task": "work", "target": { "environmentId": family.environment() } }),
        );
        // The box has no "agent", and its first provider of the same driver is "spare".
        assert_has!(task, { "providerInstanceId": if family.is_remote() { "spare" } else { "agent" } });
    });
    let (laptop, _target) = linked("--access full-access --provider shell");
    assert_has!(laptop.fails(3, "run --on box 'remove the old builds'"), { "code": "provider_unavailable" });
}

#[test]
fn a_thread_in_plan_mode_starts_only_threads_in_plan_mode() {
    here_and_across("full-access --plan", |family, parent| {
        assert_has!(family.child(&parent, "think", json!({})).0, { "interactionMode": "plan" });
        let error = parent.tools().refused(
            "delegate_task",
            family.delegation("act", json!({ "interactionMode": "default" })),
        );
        assert_has!(error, { "code": "interaction_mode_escalation_denied", "limits": [{ "source": "parent_thread", "mode": "plan" }] });
    });
}

#[test]
fn below_full_access_a_thread_stays_in_its_own_project() {
    let (machine, agent) = with_agent("box", "");
    machine.ok("project add . --name other");
    let elsewhere =
        machine.json("run --provider shell --mode full-access true")["childThreadId"].take();
    machine.detach("--project app --mode auto lead");
    let turn = agent.turn("lead");
    let tools = turn.tools();

    assert_eq!(each(&tools.ok("project_list", json!({}))["projects"], "name"), ["app"]);
    assert_eq!(each(&tools.ok("thread_list", json!({}))["threads"], "threadId"), [turn.thread()]);
    assert_has!(tools.refused("thread_read", json!({ "threadId": elsewhere })), { "code": "thread_not_found" });
    assert_has!(tools.refused("delegate_task", json!({ "task": "work", "target": { "projectId": "other" } })), { "code": "project_not_found" });
}

#[test]
fn a_thread_that_a_link_started_is_limited_by_that_links_grant() {
    let (laptop, (target, agent)) = (Machine::start("laptop"), with_agent("box", ""));
    target.link_to(&laptop, "--access full-access");
    laptop.link_to(&target, "--access full-access --project app --provider agent");
    target.ok("run --project app --provider shell --mode full-access true");
    laptop.detach("--on box --project app visit");
    let turn = agent.turn("visit");
    let tools = turn.tools();

    assert_eq!(each(&tools.ok("thread_list", json!({}))["threads"], "threadId"), [turn.thread()]);
    assert_has!(tools.ok("environment_links", json!({})), { "links": [] });
    for (target, code) in [
        (json!({ "projectId": "scratch" }), "project_not_found"),
        (json!({ "providerInstanceId": "shell" }), "provider_unavailable"),
        (json!({ "environmentId": "laptop" }), "capability_denied"),
    ] {
        assert_has!(tools.refused("delegate_task", json!({ "task": "true", "target": target })), { "code": code });
    }
}

#[test]
fn a_thread_with_no_run_under_way_reads_and_does_not_write() {
    let (machine, agent) = with_agent("box", "");
    let id = machine.detach("lead");
    let turn = agent.turn("lead");
    turn.reply("done");
    machine.task_is(&id, "completed");
    assert_has!(turn.tools().ok("task_list", json!({})), { "tasks": [] });
    assert_has!(turn.tools().refused("delegate_task", json!({ "task": "late" })), { "code": "parent_not_active" });
}

#[test]
fn a_thread_has_at_most_32_open_children() {
    let (machine, agent) = with_agent("box", "");
    machine.detach("lead");
    let turn = agent.turn("lead");
    let supervised = json!({ "task": "true", "target": { "providerInstanceId": "shell" } });
    (0..32).for_each(|_| drop(turn.tools().ok("delegate_task", supervised.clone())));
    let error = turn.tools().refused("delegate_task", supervised);
    assert_has!(error, { "code": "limit_exceeded" });
    assert_says!(error["message"], "32 open children");
}
