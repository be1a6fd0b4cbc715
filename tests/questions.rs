//! An agent's question shows on every machine up the path, and whoever started its task answers it.

use serde_json::{Value, json};

use crate::fake_agent::*;
use crate::harness::*;

fn database() -> Value {
    let choices = json!([{ "const": "pg", "title": "Postgres", "description": "a server" }, { "const": "lite", "title": "SQLite" }]);
    json!({ "question_0": { "type": "string", "title": "Database", "oneOf": choices } })
}

fn accepted(content: Value) -> Value {
    json!({ "action": "accept", "content": content })
}

#[test]
fn a_question_wakes_its_parent_which_answers_it_once_and_only_with_a_choice() {
    here_and_across("auto-accept-edits", |family, parent| {
        let (task, child) = family.child(&parent, "work", json!({}));
        parent.reply("waiting");
        let asked = child.elicits("Which one?", database());
        let woken = family.parent_agent.turn("asks:");
        assert_says!(woken.prompt, ">   1. Postgres: a server\n");
        assert_has!(family.home.task_is(&family.parent_task, "waiting"), {
            "pendingApproval": null,
            "pendingQuestion": { "message": "Which one?", "threadId": child.thread(), "label": family.environment() },
        });

        let answer = |text: &str| {
            woken
                .tools()
                .call("task_answer", json!({ "taskId": task["taskId"], "answers": [text] }))
        };
        assert_says!(answer("Oracle").unwrap_err()["message"], "matches no choice");
        answer("postgres").unwrap();
        assert_eq!(asked.result(), accepted(json!({ "question_0": "pg" })));
        assert_has!(answer("2").unwrap_err(), { "code": "question_not_found" });
        let transcript = family.there().ok(&format!("show {}", child.thread()));
        assert_says!(transcript, &format!("answered by thread {}", parent.thread()));
        assert_says!(transcript, "(an agent): Postgres");
    });
}

#[test]
fn a_person_answers_over_two_links_and_a_secret_is_stored_nowhere() {
    let (mut laptop, (mut middle, lead), (mut far, worker)) =
        (Machine::start("laptop"), with_agent("box", ""), with_agent("far", ""));
    laptop.link_to(&middle, "--access full-access --onward");
    middle.link_to(&far, "--access full-access");
    let id = laptop.detach("--on box --project app lead");
    let parent = lead.turn("lead");
    let task = parent.tools().ok(
        "delegate_task",
        json!({ "task": "work", "target": { "environmentId": "far", "projectId": "app" } }),
    );
    let child = worker.turn("work");
    let mut fields = database();
    fields["question_0_custom"] = json!({ "type": "string" });
    fields["question_1"] =
        json!({ "type": "string", "title": "Token", "_meta": { "codex": { "isSecret": true } } });
    let asked = child.elicits("Two things", fields);
    assert_has!(laptop.task_is(&id, "waiting"), { "pendingQuestion": { "label": "far", "needsPerson": true } });
    assert_says!(
        laptop.ok(&format!("show {id}")),
        &format!("`envlink answer {} --position 2 TEXT -`", child.thread())
    );

    let agents = json!({ "taskId": task["taskId"], "answers": ["1", "guess"] });
    assert_says!(parent.tools().refused("task_answer", agents)["message"], "only a person");
    let client = Mcp::start(&mut laptop.command("mcp --access full-access"));
    assert_has!(client.refused("task_answer", json!({ "taskId": id, "answers": ["1", "guess"] })), { "code": "question_not_found" });
    assert_says!(
        laptop.fails(2, &format!("answer {id} 1"))["message"],
        "\"Token\" needs an answer"
    );

    laptop.pipe(&format!("answer {id} 'a flat file' -"), b"walrus-4711\n").exited(0);
    assert_eq!(
        asked.result(),
        accepted(json!({ "question_0_custom": "a flat file", "question_1": "walrus-4711" }))
    );
    assert_has!(laptop.json(&format!("show {id}")), { "status": "running", "pendingQuestion": null });
    assert_says!(far.ok(&format!("show {}", child.thread())), "(a person): a flat file; (a secret");
    for machine in [&mut laptop, &mut middle, &mut far] {
        assert!(!machine.shut_down().contains("walrus"));
        assert_eq!(crate::repository::sh(machine, "home", "grep -rl walrus state || true"), "");
    }
}

#[test]
fn a_servers_form_is_for_a_person_and_each_field_gets_its_type() {
    let (machine, agent) = with_agent("box", "");
    let id = machine.detach("work");
    let fields = json!({
        "replicas": { "type": "integer" },
        "force": { "type": "boolean" },
        "regions": { "type": "array", "items": { "enum": ["eu", "us", "ap"] } },
        "remark": { "type": "string" },
    });
    let turn = agent.turn("work");
    let asked = turn.elicits("Deploy", fields);
    assert_has!(machine.task_is(&id, "waiting"), { "pendingQuestion": { "needsPerson": true } });
    assert_says!(machine.fails(2, &format!("answer {id} many"))["message"], "takes a number");
    assert_says!(machine.fails(2, &format!("answer {id} 1 no eu a b"))["help"], "in quotes");
    machine.ok(&format!("answer {id} 3 yes ap,1"));
    assert_eq!(
        asked.result(),
        accepted(json!({ "replicas": 3, "force": true, "regions": ["ap", "eu"] }))
    );

    let asked = turn.elicits("Again", database());
    machine.task_is(&id, "waiting");
    assert_has!(machine.fails(3, &format!("answer {id} --position 2 1")), { "code": "question_not_found" });
    machine.ok(&format!("answer {id} --decline"));
    assert_eq!(asked.result(), json!({ "action": "decline" }));
}

#[test]
fn a_question_ends_when_it_is_withdrawn_or_its_turn_ends_and_a_late_answer_starts_nothing() {
    let (machine, agent) = with_agent("box", "");
    let id = machine.detach("work");
    let turn = agent.turn("work");
    let asked = turn.elicits("First", database());
    machine.task_is(&id, "waiting");
    asked.withdraw();
    machine.task_is(&id, "running");

    let asked = turn.elicits("Second", database());
    machine.task_is(&id, "waiting");
    turn.reply("I went on without it");
    assert_has!(machine.task_is(&id, "completed"), { "pendingQuestion": null });
    assert_eq!(asked.result(), json!({ "action": "cancel" }));
    assert_says!(machine.run(&format!("answer {id} 1")).stderr, "no longer open");
    assert_eq!(agent.prompts(), [""; 0]);
}

#[test]
fn a_task_that_has_its_answer_waits_for_a_slot() {
    let (machine, agent) = with_agent("box", "max_running = 1");
    let id = machine.detach("first");
    let asked = agent.turn("first").elicits("Which?", database());
    machine.detach("second");
    let second = agent.turn("second");
    machine.ok(&format!("answer {id} 1"));
    assert_has!(machine.json(&format!("show {id}")), { "status": "queued" });
    second.reply("done");
    assert_eq!(asked.result(), accepted(json!({ "question_0": "pg" })));
}

#[test]
fn the_console_shows_a_question_and_takes_its_answer() {
    let (machine, agent) = with_agent("box", "");
    let id = machine.detach("work");
    let turn = agent.turn("work");
    let asked = turn.elicits("<b>Which?</b>", database());
    let position = machine.task_is(&id, "waiting")["pendingQuestion"]["position"].take();
    let console = Session::on(&machine);
    let page = console.html(&format!("/threads/{}/{}", machine.id(), turn.thread()));
    assert!(
        page.contains("&lt;b&gt;Which?") && page.contains(r#"name="choice-0" value="SQLite""#),
        "{page}"
    );
    let form = format!("target={}&position={position}&fields=1&choice-0=SQLite", turn.thread());
    assert_eq!(console.request("POST /do/answer-question", &[], &form).status, 200);
    assert_eq!(asked.result(), accepted(json!({ "question_0": "lite" })));
}

#[test]
fn the_ask_tool_waits_for_the_answer_of_whoever_started_the_task() {
    here_and_across("auto-accept-edits", |family, parent| {
        let (task, child) = family.child(&parent, "work", json!({}));
        let id = text(&task["taskId"]);
        for (typed, answer) in
            [("2", json!("SQLite")), ("neither", json!("neither")), ("--decline", Value::Null)]
        {
            std::thread::scope(|scope| {
                let question =
                    json!({ "question": "Which one?", "choices": ["Postgres", "SQLite"] });
                let asking = scope.spawn(|| child.tools().ok("ask", question));
                assert_has!(family.home.task_is(id, "waiting"), { "pendingQuestion": { "message": "Which one?" } });
                family.home.ok(&format!("answer {id} {typed}"));
                assert_eq!(asking.join().unwrap(), json!({ "answer": answer, "timedOut": false }));
            });
        }
        assert_has!(family.home.fails(3, r#"tool ask '{"question": "Who?"}'"#), { "code": "capability_denied" });
    });
}

#[test]
fn a_question_is_withdrawn_when_its_tool_stops_waiting() {
    let machine = Machine::start("box");
    machine.write(
        "app/ask",
        &format!(r#"envlink tool ask '{{"question": "Go?"}}' & {UNTIL_GO}; kill $!; sleep 60"#),
    );
    let id = machine.detach("--project app --provider shell --mode full-access 'sh ask'");
    machine.task_is(&id, "waiting");
    machine.write("app/go", "");
    machine.task_is(&id, "running");
    assert_has!(machine.fails(3, &format!("answer {id} yes")), { "code": "question_not_found" });
}
