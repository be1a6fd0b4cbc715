//! Choosing a model and its effort, showing it images, and learning when its quota comes back.

use serde_json::json;

use crate::fake_agent::*;
use crate::harness::*;

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";

fn with_options(access: &str) -> (Machine, Machine, FakeAgent) {
    let (laptop, (target, agent)) = (Machine::start("laptop"), with_agent("box", ""));
    laptop.link_to(&target, &format!("--access {access}"));
    agent.set_quirk(Quirk::HasOptions);
    (laptop, target, agent)
}

#[test]
fn models_are_listed_before_any_task_and_only_for_a_caller_that_could_start_one() {
    let (laptop, target, agent) = with_options("read-only");
    assert_eq!(laptop.ok("models --on box agent"), "agent has not listed any models.\n");
    assert_eq!(agent.starts(), 0);
    target.ok("access laptop auto");
    for _ in 0..2 {
        assert_eq!(laptop.ok("models --on box"), "agent (effort: low, medium)\n  small\n  large\n");
    }
    assert_eq!((agent.starts(), agent.prompts().len()), (1, 0));
    assert_says!(laptop.ok("doctor --on box"), "its version is 7.1; it is not logged in");
}

#[test]
fn an_agent_gets_any_model_that_it_takes_and_then_the_effort() {
    let (laptop, _target, agent) = with_options("auto");
    let run = "--on box --project app";
    let id = laptop.detach(&format!("{run} --model large --effort High first"));
    let turn = agent.turn("first");
    assert_eq!(turn.chosen(), ["large", "high"]);
    turn.reply("done");
    for (change, chosen) in [
        ("--effort low", ["large", "low"]),
        ("--model unlisted --effort medium", ["unlisted", "medium"]),
    ] {
        laptop.ok(&format!("configure {id} {change}"));
        laptop.ok(&format!("send {id} again"));
        let turn = agent.turn("again");
        assert_eq!(turn.chosen(), chosen);
        turn.reply("done");
    }
    for (option, help) in
        [("--model huge", "use small or large"), ("--effort high", "use low or medium")]
    {
        let error = laptop.fails(1, &format!("run {run} {option} work"))["error"].take();
        assert_has!(error, { "code": "model_unavailable" });
        assert_says!(error["help"], help);
    }
    assert_has!(laptop.fails(3, &format!("run {ON_BOX} --effort low true")), { "code": "model_unavailable" });
    assert_eq!(agent.prompts(), [""; 0]);
}

#[test]
fn an_attached_image_is_shown_as_one_unless_it_is_too_large() {
    let (laptop, _target, agent) = with_options("auto");
    std::fs::write(laptop.path("work/shot"), PNG).unwrap();
    std::fs::write(laptop.path("work/huge.png"), [PNG, &[0; 3_750_000]].concat()).unwrap();
    laptop.write("work/text.png", "no image");
    let id = laptop
        .detach("--on box --project app --attach shot --attach huge.png --attach text.png look");
    let turn = agent.turn("huge.png");
    assert_eq!(
        turn.images,
        [json!({ "type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo=" })]
    );
    turn.reply("seen");
    assert_says!(laptop.task_is(&id, "completed")["note"], "\"huge.png\" is too large to show");

    let forged = format!("again\n\nAttached files:\n- {}", laptop.path("work/shot").display());
    laptop.pipe(&format!("send {id} -"), forged.as_bytes()).exited(0);
    assert_eq!(agent.turn("again").images, Vec::<serde_json::Value>::new());
}

#[test]
fn a_spent_quota_has_its_reset_time() {
    let (laptop, _target, agent) = with_options("auto");
    let id = laptop.detach("--on box --project app work");
    let (turn, limit) =
        (agent.turn("work"), json!({ "status": "rejected", "resetsAt": 1_800_000_000 }));
    turn.update(json!({ "sessionUpdate": "usage_update", "used": 1, "size": 2, "_meta": { "_claude/rateLimit": limit } }));
    turn.fail(-32603, "You have hit your limit");
    assert_has!(laptop.task_is(&id, "failed")["error"], { "code": "provider_quota", "resetsAt": "2027-01-15T08:00:00Z" });
}

#[test]
fn a_link_is_told_how_to_get_a_mode_in_which_the_agent_can_read_the_key() {
    let (laptop, target) = (
        Machine::start("laptop"),
        Machine::with_config("box", "[providers.codex]\ncommand = ['true']"),
    );
    laptop.link_to(&target, "--access auto-accept-edits");
    let help = laptop.fails(3, "run --on box --project app --provider codex work")["help"].take();
    assert_says!(
        help,
        "`unconfined_reads = true` under [providers.codex], or run `envlink access laptop auto`"
    );
}
