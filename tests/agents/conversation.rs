//! What a real agent does shows in its transcript, and it can ask and be steered if it says so.

use serde_json::{Value, json};

use crate::agent::{Agent, for_each_agent};
use crate::fixture::{Fixture, put};
use crate::harness::{UNTIL_GO, assert_has, assert_says, eventually, list, text};
use crate::model::Step;

for_each_agent!(
    a_failed_command_shows_with_its_output,
    a_steer_reaches_its_turn_or_is_refused,
    the_ask_tool_gets_its_answer,
    a_plan_proceeds_to_a_command_that_is_allowed_in_advance,
    an_image_and_an_effort_reach_the_model
);

fn items(fixture: &Fixture, task: &Value) -> Value {
    fixture.machine.json(&format!("show {}", text(&task["childThreadId"])))["items"].take()
}

fn a_failed_command_shows_with_its_output(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    fixture.model.script([agent.run("echo wal''rus; exit 3"), Step::Say("All tests pass".into())]);
    let task = fixture.finish(&fixture.start("--mode full-access", "Test."));
    let items = items(&fixture, &task);
    let start = if agent == Agent::Gemini { "ended, with a status" } else { "failed" };
    let result = list(&items).iter().find(|item| item["type"] == "tool_result");
    assert!(
        result
            .is_some_and(|own| text(&own["text"]).starts_with(start)
                && text(&own["text"]).contains("walrus")),
        "{items:#}"
    );
    if matches!(agent, Agent::Claude | Agent::Codex) {
        assert!(task["usage"]["outputTokens"].as_u64() > Some(0), "{task:#}");
    }
}

fn a_steer_reaches_its_turn_or_is_refused(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    fixture.model.script([agent.run(&format!("touch begun; {UNTIL_GO}"))]);
    let task = fixture.start("--mode full-access", "Work.");
    eventually(|| fixture.project.join("begun").exists(), |begun| *begun);
    let steer = format!("send {} --steer 'Mind the walrus.'", text(&task["taskId"]));
    let steers = matches!(agent, Agent::Claude | Agent::Codex);
    match steers {
        true => assert_has!(fixture.machine.json(&steer), { "delivery": "steered" }),
        false => assert_has!(fixture.machine.fails(3, &steer), { "code": "thread_not_sendable" }),
    }
    eventually(
        || items(&fixture, &task),
        |items| list(items).iter().all(|item| item["queued"] != true),
    );
    put(&fixture.project.join("go"), "");
    assert_has!(fixture.finish(&task), { "status": "completed" });
    assert_eq!(fixture.model.was_ever_told("Mind the walrus"), steers);
    assert!(list(&items(&fixture, &task)).iter().all(|item| item["run"] == 1));
}

fn the_ask_tool_gets_its_answer(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    fixture.model.script([agent.tool("ask", json!({ "question": "Which one?" }))]);
    let task = fixture.start("--mode approval-required", "Ask.");
    let id = text(&task["taskId"]);
    assert_has!(fixture.machine.task_is(id, "waiting"), { "pendingQuestion": { "message": "Which one?" } });
    fixture.machine.ok(&format!("answer {id} walrus"));
    assert_has!(fixture.finish(&task), { "status": "completed" });
    assert_says!(fixture.model.context(), "walrus");
}

fn a_plan_proceeds_to_a_command_that_is_allowed_in_advance(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    fixture.machine.ok("project add ../app --allow-command touch");
    fixture.model.script([Step::Say("The plan is marzipan".into())]);
    let plan = fixture.finish(&fixture.start("--mode approval-required --plan", "Plan."));
    fixture.model.script([agent.run_unconfined("touch 'a b' && touch c", "approval-required")]);
    let work = fixture.machine.json(&format!("send {} --proceed", text(&plan["taskId"])));
    assert_has!(fixture.finish(&work), { "status": "completed" });
    assert!(fixture.project.join("a b").exists());
    assert_says!(fixture.model.context(), "The plan is marzipan");
}

fn an_image_and_an_effort_reach_the_model(agent: Agent) {
    const DOT: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
    let fixture = Fixture::new("box", agent);
    std::fs::write(
        fixture.machine.path("work/dot.png"),
        data_encoding::BASE64.decode(DOT.as_bytes()).unwrap(),
    )
    .unwrap();
    let task = fixture.finish(&fixture.start("--mode full-access --attach dot.png", "Look."));
    assert_says!(fixture.model.context(), "iVBORw0KGgo");

    let (options, sent) = match agent {
        Agent::Claude => ("--effort low", r#""effort":"low""#),
        Agent::Codex => ("--effort high", r#""effort":"high""#),
        Agent::OpenCode | Agent::Pi => {
            ("--model scripted/second --effort high", r#""reasoning_effort":"high""#)
        }
        Agent::Gemini => ("--effort high", ""),
    };
    fixture.machine.ok(&format!("configure {} {options}", text(&task["taskId"])));
    let task = fixture.finish(&fixture.send(&task, "Think."));
    match agent {
        Agent::Gemini => assert_has!(task, { "error": { "code": "model_unavailable" } }),
        _ => {
            assert_has!(task, { "status": "completed" });
            assert_says!(fixture.model.context(), sent);
        }
    }
}

#[test]
fn claude_asks_and_gets_the_answer_in_every_mode() {
    let _room = crate::agent::ROOM.read();
    for (mode, answer, told) in
        [("approval-required", "2", "SQLite"), ("full-access", "walrus", "walrus")]
    {
        let fixture = Fixture::new("box", Agent::Claude);
        let options = ["Postgres", "SQLite"]
            .map(|label| json!({ "label": label, "description": "A database" }));
        let question = json!({ "question": "Which one?", "header": "Database", "options": options, "multiSelect": false });
        fixture
            .model
            .script([Step::Call("AskUserQuestion".into(), json!({ "questions": [question] }))]);
        let task = fixture.start(&format!("--mode {mode}"), "Ask.");
        let id = text(&task["taskId"]);
        assert_has!(fixture.machine.task_is(id, "waiting"), { "pendingApproval": null, "pendingQuestion": { "needsPerson": false } });
        fixture.machine.ok(&format!("answer {id} {answer}"));
        assert_has!(fixture.finish(&task), { "status": "completed" });
        assert_says!(
            fixture.model.context().replace('\\', ""),
            &format!(r#""Which one?"="{told}""#)
        );
    }
}

#[test]
fn codex_asks_while_it_works_and_gets_the_answer() {
    let _room = crate::agent::ROOM.read();
    let fixture = Fixture::new("box", Agent::Codex);
    let question = json!({ "title": "Which one?", "options": ["Postgres", "SQLite"] });
    fixture.model.script([
        Step::Call("request_user_input_async".into(), json!({ "questions": [question] })),
        Agent::Codex.run(UNTIL_GO),
    ]);
    let task = fixture.start("--mode full-access", "Ask.");
    let id = text(&task["taskId"]);
    assert_has!(fixture.machine.task_is(id, "waiting"), { "pendingQuestion": { "needsPerson": false } });
    fixture.machine.ok(&format!("answer {id} walrus"));
    put(&fixture.project.join("go"), "");
    assert_has!(fixture.finish(&task), { "status": "completed" });
    assert!(fixture.model.was_ever_told("walrus"));
}
