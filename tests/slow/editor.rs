//! `envlink acp` makes a linked machine's agent an editor's.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::process::{ChildStdin, Command};

use serde_json::{Value, json};

use crate::fake_agent::*;
use crate::harness::*;
use crate::repository::sh;

struct Editor {
    process: Started,
    input: RefCell<ChildStdin>,
    requests: Cell<u32>,
    /// How many of the agent's requests have been taken up.
    taken: Cell<usize>,
    session: Value,
}

impl Editor {
    fn start(mut command: Command, capabilities: Value) -> Self {
        let (process, input) = Started::with_open_input(&mut command);
        let editor = Self {
            process,
            input: input.into(),
            requests: 0.into(),
            taken: 0.into(),
            session: Value::Null,
        };
        editor.call(
            "initialize",
            json!({ "protocolVersion": 1, "clientCapabilities": capabilities }),
        );
        editor
    }

    /// With a new session in the machine's `work`, and the answer that opened it.
    fn open(machine: &Machine, options: &str, capabilities: Value) -> (Self, Value) {
        let editor = Self::start(machine.command(&format!("acp {options}")), capabilities);
        let opened =
            editor.call("session/new", json!({ "cwd": machine.path("work"), "mcpServers": [] }));
        (Self { session: opened["result"]["sessionId"].clone(), ..editor }, opened)
    }

    fn send(&self, message: Value) {
        self.input.borrow_mut().write_all(line(message).as_bytes()).unwrap();
    }

    fn request(&self, method: &str, mut params: Value) -> u32 {
        if !self.session.is_null() {
            params["sessionId"] = self.session.clone();
        }
        self.requests.set(self.requests.get() + 1);
        self.send(json!({ "id": self.requests.get(), "method": method, "params": params }));
        self.requests.get()
    }

    fn prompt(&self, words: &str) -> u32 {
        self.request("session/prompt", json!({ "prompt": [{ "type": "text", "text": words }] }))
    }

    #[track_caller]
    fn call(&self, method: &str, params: Value) -> Value {
        self.response(self.request(method, params))
    }

    #[track_caller]
    fn pick(&self, option: &str, value: &str) -> Value {
        self.call("session/set_config_option", json!({ "configId": option, "value": value }))
    }

    #[track_caller]
    fn response(&self, id: u32) -> Value {
        self.nth(0, |message| message["id"] == id && message["method"].is_null())
    }

    /// Answers the agent's next request, and returns its parameters.
    #[track_caller]
    fn answers(&self, result: Value) -> Value {
        let asked = self.nth(self.taken.replace(self.taken.get() + 1), |own| {
            own["method"].is_string() && !own["id"].is_null()
        });
        self.send(json!({ "id": asked["id"], "result": result }));
        asked["params"].clone()
    }

    #[track_caller]
    fn chooses(&self, option: &str) -> Value {
        self.answers(json!({ "outcome": { "outcome": "selected", "optionId": option } }))
    }

    #[track_caller]
    fn shows(&self, update: Value) {
        self.nth(0, |message| has(&message["params"]["update"], &update));
    }

    #[track_caller]
    fn nth(&self, index: usize, wanted: impl Fn(&Value) -> bool) -> Value {
        let find = |all: &str| {
            all.lines()
                .filter_map(|line| serde_json::from_str(line).ok())
                .filter(&wanted)
                .nth(index)
        };
        find(&eventually(|| self.process.stdout(), |all| find(all).is_some())).unwrap()
    }
}

fn values<'a>(answer: &'a Value, option: &str) -> Vec<&'a str> {
    each(
        &list(&answer["result"]["configOptions"]).iter().find(|own| own["id"] == option).unwrap()["options"],
        "value",
    )
}

#[test]
fn each_turn_sends_the_editors_tree_and_applies_the_changes_and_its_history_loads_again() {
    let (laptop, _target, agent) = agent_across("--access approval-required --approvals caller");
    laptop.write("work/old", "draft\n");
    let ((editor, _), old) =
        (Editor::open(&laptop, "--on box", json!({})), laptop.path("work/old"));
    let link = json!({ "type": "resource_link", "name": "old", "uri": format!("file://{}", old.display()) });
    let prompt = editor
        .request("session/prompt", json!({ "prompt": [{ "type": "text", "text": "fix " }, link] }));
    let turn = agent.turn("fix `old`");
    turn.say("Looking");
    editor.shows(chunk("Looking"));
    let asked = turn.asks_to_run("make");
    assert_has!(editor.chooses("allow_once"), { "toolCall": { "title": "On box: make", "kind": "execute" } });
    assert_eq!(asked.answer(), "allow_once");
    turn.edits("old", "fixed\n");
    turn.edits("gone", "unwanted\n");
    editor.shows(json!({ "sessionUpdate": "tool_call", "title": "Edit old", "locations": [{ "path": old }] }));
    editor.shows(json!({ "content": [{ "type": "diff", "path": old, "oldText": "draft\n", "newText": "fixed\n" }] }));
    turn.reply("Done");
    assert_has!(editor.response(prompt), { "result": { "stopReason": "end_turn" } });
    assert_eq!(sh(&laptop, "work", "cat old gone"), "fixed\nunwanted\n");

    sh(&laptop, "work", "echo better > old; git checkout gone");
    let again = Editor::start(laptop.command("acp --on box"), json!({}));
    let listed = again.call("session/list", json!({ "cwd": laptop.path("work") }));
    assert_has!(listed["result"], { "sessions": [{ "sessionId": editor.session, "title": "fix `old`" }] });
    let again = Editor { session: editor.session.clone(), ..again };
    again.call("session/load", json!({ "cwd": laptop.path("work"), "mcpServers": [] }));
    again.shows(
        json!({ "sessionUpdate": "user_message_chunk", "content": { "text": "fix `old`" } }),
    );
    let prompt = again.prompt("more");
    let turn = agent.turn("more");
    assert_eq!([turn.read("old"), turn.read("gone")], ["better\n", "gone\n"]);
    turn.edits("added", "new\n");
    turn.reply("Done");
    again.response(prompt);
    assert_eq!(sh(&laptop, "work", "cat old gone added"), "better\ngone\nnew\n");
}

#[test]
fn a_turn_that_is_cancelled_or_fails_or_configures_a_tool_is_not_applied_unasked() {
    let (laptop, _target, agent) = agent_across("--access full-access");
    let (editor, _) = Editor::open(&laptop, "--on box", json!({}));
    let prompt = editor.prompt("first");
    agent.turn("first").edits("old", "half\n");
    editor.send(json!({ "method": "session/cancel", "params": { "sessionId": editor.session } }));
    assert_has!(editor.response(prompt), { "result": { "stopReason": "cancelled" } });
    let prompt = editor.prompt("second");
    agent.turn("second").fail(-32603, "the model broke");
    assert_says!(editor.response(prompt)["error"]["message"], "the model broke");

    let completes = |file: &str, option: &str, warning: &str| {
        let prompt = editor.prompt("next");
        let turn = agent.turn("next");
        turn.edits(file, "new\n");
        turn.reply("Done");
        assert_says!(editor.chooses(option)["toolCall"]["title"], warning);
        editor.response(prompt);
        laptop.read("work/old")
    };
    assert_eq!(completes("added", "reject_once", "from an earlier turn"), "old\n");
    assert_eq!(completes("added", "allow_once", "from an earlier turn"), "half\n");
    completes(".envrc", "reject_once", ".envrc");
    assert!(!laptop.path("work/.envrc").exists());
    completes(".envrc", "allow_once", ".envrc");

    laptop.ok("apply --undo");
    completes("added", "reject_once", "or were undone");
    assert!(!laptop.path("work/.envrc").exists());
}

#[test]
fn the_pickers_choose_within_the_links_access_and_leave_plan_mode_as_proceed_does() {
    let (laptop, target, agent) = agent_across("--access auto-accept-edits");
    agent.set_quirk(Quirk::HasOptions);
    let (editor, opened) = Editor::open(&laptop, "--on box", json!({}));
    assert_eq!(values(&opened, "mode"), ["plan", "approval-required", "auto-accept-edits"]);
    assert_eq!(
        (values(&opened, "provider"), values(&opened, "model")),
        (vec!["agent"], vec!["default", "small", "large"])
    );
    assert_has!(editor.pick("mode", "full-access")["error"], { "data": { "code": "runtime_mode_escalation_denied" } });
    for (option, value) in [("model", "large"), ("effort", "high"), ("mode", "plan")] {
        assert!(editor.pick(option, value)["error"].is_null());
    }
    let prompt = editor.prompt("think");
    let plan = agent.turn("think");
    assert_eq!(
        (plan.chosen(), plan.asks_to("edit", "a").answer()),
        (["large", "high"], "reject_once".into())
    );
    plan.reply("My plan");
    editor.response(prompt);

    target.ok(&format!("mode {} approval-required", plan.thread()));
    assert_says!(editor.pick("mode", "auto")["error"]["message"], "only that machine's owner");
    editor.pick("mode", "auto-accept-edits");
    editor.prompt("go");
    let _asked = agent.turn("Plan mode has ended").asks_to("edit", "a");
    editor.process.until("Answer on box, with `envlink approve");
}

#[test]
fn a_question_is_a_form_or_else_takes_the_next_message() {
    let (machine, agent) = with_agent("box", "");
    for capabilities in [json!({ "elicitation": { "form": {} } }), json!({})] {
        let (editor, _) = Editor::open(&machine, "", capabilities.clone());
        let mut prompt = editor.prompt("work");
        let turn = agent.turn("work");
        let asked = turn.elicits(
            "Which?",
            json!({ "question_0": { "type": "array", "items": { "enum": ["2", "1", "a, b"] } } }),
        );
        if capabilities["elicitation"].is_object() {
            editor.answers(json!({ "action": "accept", "content": { "0": ["2", "a, b"] } }));
        } else {
            editor.response(prompt);
            prompt = editor.prompt("2,3");
        }
        assert_has!(asked.result(), { "content": { "question_0": ["2", "a, b"] } });
        turn.reply("Done");
        assert_has!(editor.response(prompt), { "result": { "stopReason": "end_turn" } });
    }
    assert_eq!(agent.prompts(), [""; 0]);
}

#[test]
fn a_thread_cannot_be_an_editor() {
    let machine = Machine::start("box");
    let request = line(json!({ "id": 1, "method": "session/new", "params": { "cwd": "/" } }));
    machine.write("app/request", &request);
    let script =
        format!("(cat request; {UNTIL_GO}) | env -u ENVLINK_CREDENTIAL envlink acp > answer");
    machine.detach(&format!("--project app --provider shell --mode full-access '{script}'"));
    assert_says!(machine.await_file("app/answer"), "cannot run inside a thread");
}
