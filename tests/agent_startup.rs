//! A thread goes on, whatever its agent makes of logging in and of loading a conversation.

use crate::harness::*;
use crate::puppet::{ALL_MODES, Puppet, Quirk, with_agent};

/// A thread that has had one turn, and whose agent's process has ended.
fn after_one_turn(provider_config: &str) -> (Machine, Puppet, String) {
    let agent = Puppet::new();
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
fn an_agent_that_hangs_or_dies_in_a_load_goes_on_from_the_transcript() {
    for quirk in [Quirk::HangsInLoad, Quirk::DiesInLoad] {
        let (machine, agent, thread) = after_one_turn("start_timeout = 3");
        agent.set_quirk(quirk);
        let task = machine.json(&format!("send {thread} second"));
        let turn = agent.turn("second");
        assert_says!(turn.prompt, "walrus");
        turn.reply("two");
        machine.task_is(text(&task["taskId"]), "completed");
        assert_says!(machine.ok(&format!("show {thread}")), "could not be loaded");
    }
}

#[test]
fn replayed_history_is_no_part_of_the_next_reply() {
    let (machine, agent, thread) = after_one_turn("");
    agent.set_quirk(Quirk::Replays);
    let task = machine.json(&format!("send {thread} second"));
    agent.turn("second").reply("two");
    assert_has!(machine.task_is(text(&task["taskId"]), "completed"), { "summary": "two" });
}
