//! A task is complete only when its agent has answered and stopped, and nothing works on after it.

use serde_json::{Value, json};

use crate::harness::*;
use crate::puppet::with_agent;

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

#[cfg(target_os = "linux")]
#[test]
fn a_process_left_in_the_background_is_ended_with_the_turn_and_the_task_says_so() {
    use crate::puppet::{ALL_MODES, Puppet};

    // Beside the agent runs a shell, which does once what the test writes to a pipe.
    let shell = r#"command = ['sh', '-c', '(read line < ../orders; eval "$line"; wait) & exec "$@"', 'sh', "#;
    let agent = Puppet::new();
    let config = agent.provider("agent", ALL_MODES).replace("command = [", shell);
    let (laptop, target) = (Machine::start("laptop"), Machine::with_config("box", &config));
    laptop.link_to(&target, "--access full-access");
    assert!(target.program("mkfifo").arg(target.path("orders")).status().unwrap().success());

    for command in ["sleep 120 & echo $! > pid", "(setsid sleep 120 & echo $! > pid)"] {
        target.write("app/pid", "");
        let id = laptop.detach("--on box --project app --provider agent work");
        let turn = agent.turn("work");
        target.write("orders", &format!("{command}\n"));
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
fn between_turns_text_is_passed_over_and_work_ends_the_agent() {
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
