//! A task is complete only when its agent has answered and stopped, and nothing works on after it.

use serde_json::{Value, json};

use crate::fake_agent::with_agent;
use crate::harness::*;

#[test]
fn a_turn_in_which_nothing_happened_fails_with_its_cause() {
    let (machine, agent) = with_agent("box", "");
    let ended = |meta| json!({ "stopReason": "end_turn", "_meta": meta });
    for (words, response, code, cause) in [
        ("", ended(Value::Null), "provider_error", "without an answer"),
        (" \n", ended(Value::Null), "provider_error", "without an answer"),
        ("", ended(json!({ "error": "blocked" })), "provider_error", "blocked"),
        ("", ended(json!({ "it": { "error": { "message": "429" } } })), "provider_quota", "429"),
        ("half", json!({ "stopReason": "tired" }), "provider_error", "tired"),
        ("half", Value::Null, "provider_error", "no reason"),
    ] {
        let id = machine.detach("work");
        let turn = agent.turn("work");
        turn.say(words);
        turn.print(turn.response(response).as_bytes());
        let task = machine.task_is(&id, "failed");
        assert_has!(task["error"], { "code": code });
        assert_says!(task["error"]["message"], cause);
        assert_eq!(task["summary"].as_str().unwrap_or_default(), words);
    }

    let id = machine.detach("work");
    let turn = agent.turn("work");
    turn.uses_tool("write");
    turn.end();
    machine.task_is(&id, "completed");
}

#[test]
fn a_tool_call_in_progress_is_waited_for_and_ended_if_it_does_not_end() {
    let (machine, agent) = with_agent("box", "");
    let call = |kind, status| json!({ "sessionUpdate": kind, "toolCallId": "1", "title": "make all", "status": status });
    let id = machine.detach("first");
    let turn = agent.turn("first");
    turn.update(call("tool_call", "in_progress"));
    turn.reply("Started. ");
    turn.is_heard();
    turn.update(call("tool_call_update", "completed"));
    turn.say("Built.");
    let task = machine.task_is(&id, "completed");
    assert_eq!((text(&task["summary"]), &task["note"]), ("Started. Built.", &Value::Null));

    let id = machine.detach("second");
    let turn = agent.turn("second");
    turn.update(call("tool_call", "in_progress"));
    turn.reply("Started.");
    assert_says!(machine.task_is(&id, "completed")["note"], "\"make all\" still running");
    assert!(!is_alive(&turn.pid));
}

fn call(id: &str, status: &str) -> Value {
    json!({ "sessionUpdate": "tool_call", "toolCallId": id, "title": "make all", "status": status })
}

#[test]
fn a_turn_that_ends_in_an_unfinished_tool_call_fails() {
    let (machine, agent) = with_agent("box", "");
    let id = machine.detach("work");
    let turn = agent.turn("work");
    turn.say("Let me look.");
    turn.update(call("1", "in_progress"));
    turn.end();
    let task = machine.task_is(&id, "failed");
    assert_says!(task["error"]["message"], "ended its turn with \"make all\" unfinished");
    assert!(!is_alive(&turn.pid));
}

#[test]
fn an_agent_that_exits_with_a_tool_call_open_is_not_said_to_have_been_stopped() {
    let (machine, agent) = with_agent("box", "");
    for (last_words, status) in [("", "failed"), ("Started.", "completed")] {
        let id = machine.detach("work");
        let turn = agent.turn("work");
        turn.say("Let me look.");
        turn.update(call("1", "in_progress"));
        turn.reply(last_words);
        turn.die();
        let task = machine.task_is(&id, status);
        assert!(!task.to_string().contains("envlink stopped"), "{task:#}");
        if status == "failed" {
            assert_says!(task["error"]["message"], "exited with status");
        } else {
            assert_says!(task["note"], "exited after its turn");
        }
    }
}

#[test]
fn a_turn_of_nothing_but_failed_tool_calls_fails_unless_one_was_denied() {
    let (machine, agent) = with_agent("box", "");
    let mut failed = call("1", "failed");
    failed["content"] =
        json!([{ "type": "content", "content": { "type": "text", "text": "401" } }]);
    let begin = |options: &str| {
        let id = machine.detach(&format!("{options} work"));
        let turn = agent.turn("work");
        turn.update(failed.clone());
        (id, turn)
    };

    let (id, turn) = begin("");
    turn.end();
    let task = machine.task_is(&id, "failed");
    assert_has!(task["error"], { "code": "provider_error" });
    assert_says!(task["error"]["message"], "\"make all\" failed: 401");

    let (id, turn) = begin("");
    turn.reply("It does not build.");
    machine.task_is(&id, "completed");

    let (id, turn) = begin("");
    turn.uses_tool("write");
    turn.end();
    machine.task_is(&id, "completed");

    let (id, turn) = begin("--project app --mode full-access --plan");
    assert_eq!(turn.asks_to("edit", "file").answer(), "reject_once");
    turn.end();
    machine.task_is(&id, "completed");
}

#[test]
fn late_text_is_kept_when_the_agent_is_closed_before_another_turn() {
    let (machine, agent) = with_agent("box", "");
    let id = machine.detach("work");
    let turn = agent.turn("work");
    turn.reply("Let me look.");
    machine.task_is(&id, "completed");
    turn.say("The real answer.");
    machine.node().until("writing after its turn");
    machine.ok(&format!("stop {}", turn.thread()));
    eventually(
        || machine.ok(&format!("show {}", turn.thread())),
        |shown| shown.contains("the agent wrote: The real answer."),
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_process_left_in_the_background_is_ended_with_the_turn_and_the_task_says_so() {
    use crate::fake_agent::{ALL_MODES, FakeAgent};

    // Beside the agent runs a shell, which does once what the test writes to a pipe.
    let shell = r#"command = ['sh', '-c', '(read line < ../commands; eval "$line"; wait) & exec "$@"', 'sh', "#;
    let agent = FakeAgent::new();
    let config = agent.provider("agent", ALL_MODES).replace("command = [", shell);
    let (laptop, target) = (Machine::start("laptop"), Machine::with_config("box", &config));
    laptop.link_to(&target, "--access full-access");
    assert!(target.program("mkfifo").arg(target.path("commands")).status().unwrap().success());

    for command in ["sleep 120 & echo $! > pid", "(setsid sleep 120 & echo $! > pid)"] {
        target.write("app/pid", "");
        let id = laptop.detach("--on box --project app --provider agent work");
        let turn = agent.turn("work");
        target.write("commands", &format!("{command}\n"));
        let pid = target.await_file("app/pid");
        turn.reply("It runs.");

        let task = laptop.task_is(&id, "completed");
        assert!(!is_alive(pid.trim()), "{command}");
        assert_says!(task["note"], "\"sleep\" still running");

        laptop.ok(&format!("send {id} again"));
        assert_eq!(agent.turn("again").conversation, turn.conversation);
        laptop.ok(&format!("stop --on box {}", turn.thread()));
        eventually(|| target.json("threads"), |all| all["threads"][0]["status"] == "cancelled");
    }
}

#[test]
fn between_turns_text_becomes_a_note_and_work_ends_the_agent() {
    let (machine, agent) = with_agent("box", "");
    let id = machine.detach("first");
    let first = agent.turn("first");
    first.reply("one");
    machine.task_is(&id, "completed");
    (0..20).for_each(|_| first.say("stray"));
    first.is_heard();

    let task = machine.json(&format!("send {id} second"));
    let second = agent.turn("second");
    second.reply("two");
    assert_has!(machine.task_is(text(&task["taskId"]), "completed"), { "summary": "two" });
    assert_eq!(second.pid, first.pid);
    let note = format!("the agent wrote: {}", "stray".repeat(20));
    assert_says!(machine.json(&format!("show {}", first.thread())).to_string(), note);
    machine.node().until(&note);

    second.uses_tool("woken by a timer");
    eventually(|| is_alive(&second.pid), |alive| !alive);
    machine.ok(&format!("send {id} third"));
    assert_eq!(agent.turn("third").conversation, first.conversation);
    eventually(
        || machine.ok(&format!("show {}", first.thread())),
        |shown| shown.contains("was stopped"),
    );
}

#[test]
fn a_message_that_looks_like_a_command_is_one_only_at_full_access() {
    let (machine, agent) = with_agent("box", "");
    for (mode, is_text) in [("auto", true), ("full-access --plan", true), ("full-access", false)] {
        for message in ["/init", "$init", "!init", " \u{feff}/init"] {
            let id = machine.detach(&format!("--mode {mode} '{message}'"));
            let turn = agent.turn(message.trim());
            assert_eq!(
                turn.prompt.starts_with("The message follows."),
                is_text,
                "{mode} {message}"
            );
            machine.ok(&format!("stop {id}"));
        }
    }
}

#[test]
fn an_edit_of_a_file_that_runs_when_its_folder_is_opened_asks() {
    let (machine, agent) = with_agent("box", "");
    let id = machine.detach("--project app --mode auto-accept-edits work");
    let turn = agent.turn("work");
    for path in ["src/main.rs", "README.md", ".env.example", "head/index.html", "src/vscode.ts"] {
        assert_eq!(turn.asks_to("edit", path).answer(), "allow_once", "{path}");
    }
    for path in [
        ".envrc",
        "part/.envrc.local",
        ".vscode/tasks.json",
        ".VSCode/settings.json",
        "app.code-workspace",
        ".idea/workspace.xml",
        ".devcontainer/devcontainer.json",
        ".zed/tasks.json",
        ".nvim.lua",
        ".dir-locals.el",
        "mise.toml",
        "mise.local.toml",
        ".config/mise/config.toml",
        "flake.nix",
        ".cargo/config.toml",
        ".pre-commit-config.yaml",
        ".cursor/mcp.json",
        "docs/HEAD",
    ] {
        let question = turn.asks_to("edit", path);
        let (_, answer) = eventually(
            || (machine.json(&format!("show {id}")), question.chosen()),
            |(task, answer)| task["status"] == "waiting" || !answer.is_null(),
        );
        assert_eq!(answer, Value::Null, "{path}");
        machine.ok(&format!("deny {id}"));
        assert_eq!(question.answer(), "reject_once");
    }
}
