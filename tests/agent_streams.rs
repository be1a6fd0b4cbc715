//! Everything that belongs to an agent's turn is kept, and whatever else it prints is passed over.

use serde_json::{Value, json};

use crate::fake_agent::{Turn, chunk, line, with_agent};
use crate::harness::*;

/// Plays one turn, and returns its task and its transcript's items once it has `status`.
fn play(status: &str, part: impl Fn(&Turn)) -> (Value, Value) {
    let (machine, agent) = with_agent("box", "");
    let id = machine.detach("work");
    let turn = agent.turn("work");
    part(&turn);
    let ended = |task: &Value| task["status"] == "completed" || task["status"] == "failed";
    let task = eventually(|| machine.json(&format!("show {id}")), ended);
    assert_has!(task, { "status": status });
    (task, machine.json(&format!("show {}", turn.thread()))["items"].take())
}

fn texts<'a>(items: &'a Value, kind: &str) -> Vec<&'a str> {
    list(items).iter().filter(|item| item["type"] == kind).map(|item| text(&item["text"])).collect()
}

#[test]
fn lines_that_are_not_acp_are_logged_and_passed_over() {
    let (machine, agent) = with_agent("box", "");
    let id = machine.detach("work");
    let turn = agent.turn("work");
    turn.say("before");
    turn.print(b"Loaded cached credentials.\n\n \r\n\xff\xfe\0\n42\n[]\nnull\n{ half\n");
    turn.print(b"{\"level\":30,\"id\":1,\"error\":\"logged\"}\n{\"jsonrpc\":\"2.0\",\"meth\n");
    turn.print(line(json!({ "id": "nobody's", "result": {} })).as_bytes());
    turn.print(
        line(json!({ "id": null, "error": { "code": -32700, "message": "no" } })).as_bytes(),
    );
    turn.print(line(json!({ "method": "session/update" })).as_bytes());
    turn.print(format!("{}\n", "x".repeat(17 << 20)).as_bytes());
    turn.reply(" and after");
    assert_has!(machine.task_is(&id, "completed"), { "summary": "before and after" });
    machine.node().until("Loaded cached credentials.");
}

#[test]
fn a_message_is_found_whatever_shares_its_line() {
    let (task, _) = play("completed", |turn| {
        let say = |words| turn.notification(chunk(words)).trim_end().to_owned();
        let lines = [
            format!("{}\r", say("a")),
            format!("\u{feff}{}", say("b")),
            format!("\u{1b}]0;title\u{7}\u{1b}[2K{}\u{1b}[0m", say("c")),
            format!("Loading {{1/2}}...{}", say("d")),
            say("e") + &say("f"),
            format!("[{},{}]", say("g"), say("h")),
        ];
        turn.print((lines.join("\n") + "\n").as_bytes());
        turn.print(turn.response(json!({ "stopReason": "end_turn" })).trim_end().as_bytes());
        turn.die();
    });
    assert_has!(task, { "summary": "abcdefgh" });
}

#[test]
fn broken_text_costs_only_its_own_characters() {
    let (task, _) = play("completed", |turn| {
        let message = turn.notification(chunk("TEXT"));
        let (before, after) = message.split_once("TEXT").unwrap();
        for piece in
            [&b"caf\xe9 "[..], br"\ud83d", br"\ude00", br" \udc00 \ud800.", "\u{2028}".as_bytes()]
        {
            turn.print(&[before.as_bytes(), piece, after.as_bytes()].concat());
        }
        turn.reply("end");
    });
    assert_has!(task, { "summary": "caf\u{fffd} 😀 \u{fffd} \u{fffd}.\u{2028}end" });
}

#[test]
fn a_huge_tool_result_is_skipped_and_a_lost_part_of_the_reply_fails_the_task() {
    let huge = "x".repeat(17 << 20);
    let (task, _) = play("completed", |turn| {
        turn.update(json!({ "sessionUpdate": "tool_call", "toolCallId": "1", "title": "look", "status": "in_progress" }));
        turn.update(json!({ "sessionUpdate": "tool_call_update", "toolCallId": "1", "status": "completed", "rawOutput": huge }));
        turn.reply("seen");
    });
    assert_eq!((text(&task["summary"]), &task["note"]), ("seen", &Value::Null));

    let (task, _) = play("failed", |turn| {
        turn.say("Here: ");
        turn.say(&huge);
        turn.reply("the rest");
    });
    assert_has!(task, { "summary": "Here: the rest" });
    assert_says!(task["error"]["message"], "too long or not valid");
    assert_says!(task["note"], "a part of the agent's reply");
}

#[test]
fn a_response_that_cannot_be_read_fails_the_task_instead_of_hanging_it() {
    let (task, _) = play("failed", |turn| {
        turn.print(b"{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"stopReason\":NaN}}\n");
    });
    assert_says!(task["error"]["message"], "not valid");
}

#[test]
fn unknown_kinds_of_update_and_content_lose_nothing_that_is_known() {
    let (task, items) = play("completed", |turn| {
        let content =
            |content| json!({ "sessionUpdate": "agent_message_chunk", "content": content });
        turn.update(
            json!({ "sessionUpdate": "weather", "content": { "type": "text", "text": "rain" } }),
        );
        turn.update(json!({ "sessionUpdate": "tool_call", "toolCallId": "1", "title": "conjure", "kind": "magic", "status": "vanished", "content": [{ "type": "smoke" }] }));
        turn.update(json!({ "sessionUpdate": "tool_call_update", "toolCallId": "2", "title": "early", "status": "completed" }));
        turn.update(json!({ "sessionUpdate": "tool_call", "toolCallId": "2", "title": "early", "status": "in_progress" }));
        turn.update(content(json!({ "type": "hologram" })));
        turn.say("See ");
        turn.update(content(json!({ "type": "resource_link", "name": "a", "uri": "file:///a" })));
        turn.reply(".");
    });
    assert_eq!((text(&task["summary"]), &task["note"]), ("See file:///a.", &Value::Null));
    assert_eq!(texts(&items, "tool"), ["conjure", "early"]);
    assert_says!(texts(&items, "note").concat(), "hologram");
}

#[test]
fn another_conversations_updates_are_no_part_of_the_reply() {
    let (task, _) = play("completed", |turn| {
        turn.print(
            turn.notification(chunk("theirs")).replace(&turn.conversation, "other").as_bytes(),
        );
        turn.reply("mine");
    });
    assert_has!(task, { "summary": "mine" });
}

#[test]
fn updates_that_follow_the_response_belong_to_its_turn() {
    let (task, _) = play("completed", |turn| {
        let end = turn.response(json!({ "stopReason": "end_turn" }));
        let late = turn.notification(chunk(".")).repeat(100);
        turn.print((turn.notification(chunk("early")) + &end + &late).as_bytes());
    });
    assert_has!(task, { "summary": format!("early{}", ".".repeat(100)) });

    let (task, _) = play("completed", |turn| {
        turn.end();
        turn.is_heard();
        turn.say("all of it late");
    });
    assert_has!(task, { "summary": "all of it late" });
}

#[test]
fn messages_in_a_row_stay_apart_and_a_warning_is_a_note() {
    let (task, items) = play("completed", |turn| {
        turn.update(json!({ "sessionUpdate": "notice", "severity": "warning", "title": "Old model", "description": "Upgrade." }));
        for (id, words) in [("1", "Found"), ("1", " it."), ("2", "Fixed.\n"), ("3", "Done.")] {
            let mut piece = chunk(words);
            piece["messageId"] = id.into();
            turn.update(piece);
        }
        turn.end();
    });
    assert_has!(task, { "summary": "Found it.\n\nFixed.\n\nDone." });
    assert_eq!(texts(&items, "note"), ["agent: Old model: Upgrade."]);
}

#[test]
fn messages_and_turns_stay_apart_in_every_view() {
    let (laptop, (target, agent)) = (Machine::start("laptop"), with_agent("box", ""));
    laptop.link_to(&target, "--access full-access");
    let run = laptop.spawn("run --on box --project app first");
    let first = agent.turn("first");
    first.say("Found it.");
    first.uses_tool("edit");
    first.say("Fix");
    run.until("Fix");
    let task = laptop.json("tasks")["tasks"][0]["taskId"].take();
    laptop.ok(&format!("send {} second", text(&task)));
    first.reply("ed.");
    agent.turn("second").reply("Tested.");

    assert_eq!(run.finish().exited(0).stdout, "Found it.\n\nFixed.\n\nTested.");
    assert_has!(laptop.task_is(text(&task), "completed"), { "summary": "Tested." });
    let thread = json!({ "threadId": first.thread() });
    let read = target.json(&format!("tool thread_read '{thread}'"));
    assert_eq!(texts(&read["items"], "reply").last(), Some(&"Tested."));
    assert_says!(target.ok(&format!("show {}", first.thread())), "\nTested.");
}
