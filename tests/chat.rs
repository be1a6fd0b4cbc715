//! One terminal in which to talk, steer, answer and approve.

use serde_json::json;

use crate::fake_agent::*;
use crate::harness::*;
use crate::pty::Terminal;

impl Terminal {
    /// Waits until the editor has taken the line.
    fn enters(&mut self, line: &str) {
        self.types(&format!("{line}\r"));
    }
}

#[test]
fn a_chat_talks_steers_answers_and_approves_and_each_turn_has_the_callers_edits() {
    let (laptop, _target, agent) = agent_across("--access approval-required --approvals caller");
    agent.set_quirk(Quirk::Steers);
    let mut chat = Terminal::run(&laptop, "chat --on box");
    chat.shows(1, "agent on box, in approval-required");
    chat.enters("fix it");
    let turn = agent.turn("fix it");
    turn.say("Looking \u{1b}]0;title\u{7}now\n");
    chat.shows(1, "Looking \\u{1b}]0;title");

    chat.enters("gently");
    let steer = agent.turn("gently");
    steer.print(steer.response(json!({ "outcome": "injected" })).as_bytes());
    let asked = turn
        .elicits("Which?", json!({ "question_0": { "type": "string", "enum": ["red", "blue"] } }));
    chat.shows(1, "Your answer:");
    chat.enters("green");
    chat.shows(1, "matches no choice");
    chat.enters("2");
    assert_has!(asked.result(), { "content": { "question_0": "blue" } });
    let edit = turn.asks_to("edit", "old");
    chat.shows(1, "Allow it?");
    chat.enters("a");
    assert_eq!([edit.answer(), turn.asks_to("edit", "gone").answer()], ["allow_once"; 2]);
    turn.edits("old", "theirs\n");
    turn.reply("Done");
    chat.shows(1, "It has changed old");

    chat.enters("/diff");
    chat.shows(1, "+theirs");
    chat.enters("/apply");
    chat.shows(1, "apply --undo");
    assert_eq!(laptop.read("work/old"), "theirs\n");
    chat.enters("thanks");
    let second = agent.turn("thanks");
    second.reply("Welcome");
    chat.shows(2, "The turn has ended");
    chat.enters("again");
    let third = agent.turn("again");
    assert_eq!(third.pid, second.pid, "with no new edit, its process is kept");
    third.reply("Yes");
    chat.shows(3, "The turn has ended");

    laptop.write("work/old", "mine\n");
    chat.enters("go on");
    assert_eq!(agent.turn("go on").read("old"), "mine\n");
    chat.types("\u{3}");
    chat.shows(1, "the turn is cancelled");
    chat.types("\u{4}");
    chat.exits(0);
}

#[test]
fn a_chat_that_is_left_goes_on_and_is_taken_up_where_it_waits() {
    let (laptop, _target, agent) = agent_across("--access auto-accept-edits --approvals caller");
    let mut chat = Terminal::run(&laptop, "chat --on box --plan");
    chat.enters("think");
    agent.turn("think").reply("My plan");
    chat.shows(1, "/proceed carries out");
    chat.enters("/proceed");
    let turn = agent.turn("Plan mode has ended");
    chat.enters("/quit");
    chat.shows(1, "The agent is still working");
    chat.exits(0);

    let asked = turn.asks_to_run("make");
    let mut chat = Terminal::run(&laptop, &format!("chat {}", turn.thread()));
    chat.shows(1, "My plan");
    chat.shows(1, "Allow it?");
    chat.enters("n use ninja");
    assert_eq!(asked.answer(), "reject_once");
    turn.end();
    agent.turn("use ninja").reply("Built");
    chat.shows(1, "Built");
    assert_says!(laptop.run("chat").exited(2).stderr, "needs a terminal");
}

#[test]
fn only_a_line_that_is_begun_after_a_request_answers_it_and_no_line_is_lost() {
    let (laptop, _target, agent) = agent_across("--access approval-required --approvals caller");
    let mut chat = Terminal::run(&laptop, "chat --on box");
    chat.shows(1, "/help lists");
    chat.enters("work");
    let turn = agent.turn("work");
    chat.types("always");
    chat.shows(1, "always");
    let asked = turn.asks_to_run("make");
    chat.shows(1, "Allow it?");
    chat.enters("");
    chat.shows(1, "The agent gets that message after this turn");

    chat.types("use tabs\rno need to build\r");
    chat.shows(1, "That was not sent");
    assert_eq!(asked.answer(), "reject_once");
    turn.end();
    agent.turn("no need to build");
}
