//! A message reaches the turn under way, or becomes the next. A plan goes ahead within its sender's access.

use serde_json::json;

use crate::fake_agent::*;
use crate::harness::*;

#[test]
fn a_steer_joins_the_turn_under_way_or_else_is_answered_once_in_the_next() {
    here_and_across("full-access", |family, parent| {
        family.worker.set_quirk(Quirk::Steers);
        let (task, child) = family.child(&parent, "work", json!({}));
        let steer = |message: &str| {
            let sent = json!({ "threadId": child.thread(), "message": message, "mode": "steer" });
            assert_has!(parent.tools().ok("thread_send", sent), { "delivery": "steered", "taskId": task["taskId"] });
            family.worker.turn(message)
        };
        let taken = steer("go left");
        taken.print(taken.response(json!({ "outcome": "injected" })).as_bytes());
        let late = steer("go right");
        child.reply("went left");
        late.print(late.response(json!({ "outcome": "promptRequired" })).as_bytes());

        let next = family.worker.turn("go right");
        assert_eq!(next.prompt, "go right");
        next.reply("went right");
        assert_has!(family.home.task_is(text(&task["taskId"]), "completed"), { "summary": "went right" });
        assert_eq!(family.worker.prompts(), [""; 0]);
        let providers = family.there().json("tool orchestrator_capabilities")["providers"].take();
        let steering = list(&providers)
            .iter()
            .filter(|provider| provider["steer"] == true && provider["driver"] == "acp");
        assert_eq!(
            Vec::from_iter(steering.map(|provider| text(&provider["providerInstanceId"]))),
            ["worker"]
        );
    });
}

#[test]
fn a_plan_proceeds_with_its_context_and_never_above_the_link_or_the_owners_mode() {
    let (laptop, (target, agent)) = (Machine::start("laptop"), with_agent("box", ""));
    laptop.link_to(&target, "--access full-access");
    for (narrowing, mode) in [
        (None, "full-access"),
        (Some("mode THREAD auto-accept-edits"), "auto-accept-edits"),
        (Some("access laptop auto"), "auto"),
    ] {
        let id = laptop.detach("--on box --project app --plan think");
        let plan = agent.turn("think");
        assert_eq!(plan.asks_to("edit", "a").answer(), "reject_once");
        assert_says!(laptop.fails(3, &format!("send {id} --proceed"))["message"], "still planning");
        plan.reply("my plan");
        laptop.task_is(&id, "completed");
        narrowing.iter().for_each(|line| drop(target.ok(&line.replace("THREAD", &plan.thread()))));

        let following = laptop.spawn(&format!("send {id} --proceed --follow"));
        let work = agent.turn("Plan mode has ended");
        assert_eq!(work.conversation, plan.conversation);
        assert_eq!(work.asks_to("edit", "a").answer(), "allow_once");
        work.reply("built");
        assert_eq!(following.finish().exited(0).stdout, "built");
        assert_has!(laptop.json(&format!("show {}", laptop.newest_task())), { "runtimeMode": mode, "interactionMode": "default" });
        assert_says!(
            laptop.fails(2, &format!("send {id} --proceed"))["message"],
            "not in plan mode"
        );
    }
    assert_says!(target.ok("audit"), "took the thread out of plan mode");
}

#[test]
fn a_parent_lets_its_child_proceed_only_as_far_as_it_could_go_itself() {
    let proceed =
        |child: &Turn| json!({ "threadId": child.thread(), "message": "go", "proceed": true });
    here_and_across("full-access", |family, parent| {
        let (task, child) = family.child(&parent, "think", json!({ "interactionMode": "plan" }));
        child.reply("my plan");
        family.home.task_is(text(&task["taskId"]), "completed");
        family.home.ok(&format!("mode {} approval-required", parent.thread()));
        let sent = parent.tools().ok("thread_send", proceed(&child));
        family.worker.turn("go").reply("built");
        assert_has!(family.home.task_is(text(&sent["taskId"]), "completed"), { "runtimeMode": "approval-required" });
    });
    here_and_across("full-access --plan", |family, parent| {
        let (task, child) = family.child(&parent, "think", json!({}));
        child.reply("my plan");
        family.home.task_is(text(&task["taskId"]), "completed");
        assert_has!(parent.tools().refused("thread_send", proceed(&child)), { "code": "interaction_mode_escalation_denied" });
    });
}

#[test]
fn configure_moves_a_thread_to_another_provider() {
    here_and_across("full-access", |family, parent| {
        let (task, child) = family.child(&parent, "work", json!({}));
        child.reply("half");
        let id = text(&task["taskId"]);
        family.home.task_is(id, "completed");
        assert_says!(family.home.ok(&format!("configure {id} --provider spare")), "to \"spare\"");
        family.home.ok(&format!("send {id} 'the rest'"));
        assert_says!(family.spare.turn("the rest").prompt, "> half");
    });
}

#[test]
fn a_plan_proceeds_and_is_steered_two_links_away_within_the_first_links_access() {
    let (laptop, (middle, lead), (far, worker)) =
        (Machine::start("laptop"), with_agent("box", ""), with_agent("far", ""));
    laptop.link_to(&middle, "--access full-access --onward");
    middle.link_to(&far, "--access full-access");
    worker.set_quirk(Quirk::Steers);
    laptop.detach("--on box --project app lead");
    let (parent, target) =
        (lead.turn("lead"), json!({ "environmentId": "far", "projectId": "app" }));
    let task = parent.tools().ok(
        "delegate_task",
        json!({ "task": "think", "target": target, "interactionMode": "plan" }),
    );
    let plan = worker.turn("think");
    plan.reply("my plan");
    middle.task_is(text(&task["taskId"]), "completed");

    middle.ok(&format!("mode {} auto-accept-edits", parent.thread()));
    let sent = parent
        .tools()
        .ok("thread_send", json!({ "threadId": plan.thread(), "message": "go", "proceed": true }));
    let work = worker.turn("go");
    parent.tools().ok(
        "thread_send",
        json!({ "threadId": plan.thread(), "message": "left", "mode": "steer" }),
    );
    let steer = worker.turn("left");
    steer.print(steer.response(json!({ "outcome": "injected" })).as_bytes());
    work.reply("built");
    assert_has!(middle.task_is(text(&sent["taskId"]), "completed"), { "runtimeMode": "auto-accept-edits", "summary": "built" });
}
