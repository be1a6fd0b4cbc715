//! A thread continues even if its agent fails to log in or to load a conversation.

use serde_json::json;

use crate::fake_agent::{ALL_MODES, FakeAgent, Quirk, with_agent};
use crate::harness::*;

/// A thread that has had one turn, and whose agent's process has ended.
fn after_one_turn(provider_config: &str) -> (Machine, FakeAgent, String) {
    let agent = FakeAgent::new();
    let config =
        format!("agent_idle = '1ms'\n{}{provider_config}", agent.provider("agent", ALL_MODES));
    let machine = Machine::with_config("box", &config);
    let id = machine.detach("--provider agent first");
    let turn = agent.turn("first");
    turn.reply("The word is walrus.");
    machine.task_is(&id, "completed");
    eventually(|| is_alive(&turn.pid), |alive| !alive);
    (machine, agent, turn.thread())
}

#[test]
fn an_agent_that_needs_authenticate_is_asked_to_use_its_saved_login() {
    for method in ["session/new", "session/prompt"] {
        let (machine, agent) = with_agent("box", "");
        agent.set_quirk(Quirk::NeedsLoginFor(method));
        let id = machine.detach("work");
        agent.turn("work").reply("done");
        machine.task_is(&id, "completed");
        assert_eq!(agent.logins(), ["key", "account"]);
    }

    let (machine, agent, thread) = after_one_turn("");
    agent.set_quirk(Quirk::NeedsLoginFor("session/load"));
    machine.ok(&format!("send {thread} second"));
    assert_eq!(agent.turn("second").prompt, "second");
}

#[test]
fn an_agent_with_no_saved_login_is_reported_as_not_logged_in() {
    let (machine, agent) = with_agent("box", "");
    agent.set_quirk(Quirk::HasNoLogin);
    assert_has!(machine.fails(1, "run work"), { "error": { "code": "provider_auth" } });
    assert_eq!(agent.logins(), ["key", "account", "browser"]);
}

#[test]
fn a_hang_or_a_crash_while_loading_fails_the_run_and_keeps_the_conversation() {
    for quirk in [Quirk::HangsInLoad, Quirk::DiesInLoad] {
        let (machine, agent, thread) = after_one_turn("start_timeout = 3");
        agent.set_quirk(quirk);
        let task = machine.json(&format!("send {thread} second"));
        let failed = machine.task_is(text(&task["taskId"]), "failed");
        assert_says!(text(&failed["error"]["message"]), "could not be loaded");

        agent.set_quirk(None);
        machine.ok(&format!("send {thread} third"));
        let third = agent.turn("third");
        assert_eq!(third.prompt, "third");

        // The load that worked has cleared the count.
        third.reply("three");
        eventually(|| is_alive(&third.pid), |alive| !alive);
        agent.set_quirk(quirk);
        let task = machine.json(&format!("send {thread} fourth"));
        machine.task_is(text(&task["taskId"]), "failed");
    }
}

#[test]
fn an_agent_that_always_hangs_or_dies_in_a_load_goes_on_from_the_transcript() {
    for quirk in [Quirk::HangsInLoad, Quirk::DiesInLoad] {
        let (machine, agent, thread) = after_one_turn("start_timeout = 3");
        agent.set_quirk(quirk);
        let task = machine.json(&format!("send {thread} second"));
        machine.task_is(text(&task["taskId"]), "failed");

        let task = machine.json(&format!("send {thread} third"));
        let turn = agent.turn("third");
        assert_says!(turn.prompt, "walrus");
        turn.reply("three");
        let task = machine.task_is(text(&task["taskId"]), "completed");
        assert_says!(task["note"], "could not be loaded");
        assert_says!(machine.ok(&format!("show {thread}")), "could not be loaded");
    }
}

#[test]
fn moving_a_thread_to_another_account_starts_no_agent_and_a_timeout_there_loses_nothing() {
    let agent = FakeAgent::new();
    let (one, two) = (agent.provider("one", ALL_MODES), agent.provider("two", ALL_MODES));
    let machine = Machine::with_config("box", &format!("{one}{two}start_timeout = 3"));
    let id = machine.detach("--provider one first");
    let first = agent.turn("first");
    first.reply("done");
    machine.task_is(&id, "completed");

    agent.set_quirk(Quirk::HangsInLoad);
    let switch = json!({ "threadId": first.thread(), "modelSelection": { "instanceId": "two" } });
    assert_has!(machine.json(&format!("tool thread_configure '{switch}'")), { "context": "native" });
    assert_eq!(agent.starts(), 1);

    let task = machine.json(&format!("send {id} second"));
    machine.task_is(text(&task["taskId"]), "failed");
    agent.set_quirk(None);
    machine.ok(&format!("send {id} third"));
    let third = agent.turn("third");
    assert_eq!((&third.conversation, third.prompt.as_str()), (&first.conversation, "third"));
}

#[test]
fn replayed_history_is_no_part_of_the_next_reply() {
    let (machine, agent, thread) = after_one_turn("");
    agent.set_quirk(Quirk::Replays);
    let task = machine.json(&format!("send {thread} second"));
    agent.turn("second").reply("two");
    assert_has!(machine.task_is(text(&task["taskId"]), "completed"), { "summary": "two" });
}
