//! What an owner has allowed in advance runs unasked, and nothing passes for it.

use serde_json::json;

use crate::fake_agent::*;
use crate::harness::*;

/// Denies what the task waits for.
#[track_caller]
fn is_asked(machine: &Machine, turn: &Turn) {
    eventually(|| machine.json("approvals"), |open| open["approvals"][0].is_object());
    machine.ok(&format!("deny {}", turn.thread()));
}

#[test]
fn a_grant_and_a_project_allow_commands_by_their_first_words_until_that_is_undone() {
    let (laptop, (target, agent)) = (Machine::start("laptop"), with_agent("box", ""));
    let options = "--access approval-required --allow-command 'cargo test'";
    assert_says!(target.run(&format!("invite {options}")).stderr, "runs the caller's code");
    laptop.link_to(&target, options);
    assert_says!(target.ok("project add ../app --allow-command tail"), "runs the caller's code");
    laptop.detach("--on box --project app work");
    let turn = agent.turn("work");
    for line in ["tail x", "cargo test -p a | tail -n 3"] {
        assert_eq!(turn.asks_to_run(line).answer(), "allow_once");
    }
    assert_says!(
        target.ok(&format!("show {}", turn.thread())),
        "allowed for this link: cargo test -p a"
    );

    for call in [
        json!({ "kind": "execute", "title": "a", "rawInput": { "command": "cargo test; rm x" } }),
        json!({ "kind": "execute", "title": "a", "rawInput": { "command": "cargo test", "cwd": "/" } }),
        json!({ "kind": "execute", "title": "cargo test" }),
        json!({ "kind": "other", "title": "cargo test" }),
    ] {
        let asked = turn.asks(call);
        is_asked(&target, &turn);
        assert_eq!(asked.answer(), "reject_once");
    }
    target.ok("project add ../app --default-mode auto");
    assert_eq!(turn.asks_to_run("tail y").answer(), "allow_once");
    for (undo, line) in [("access laptop", "cargo test"), ("project add ../app", "tail x")] {
        target.ok(&format!("{undo} --no-allow-command"));
        let _asked = turn.asks_to_run(line);
        is_asked(&target, &turn);
    }
    assert_says!(
        target.fails(2, "access laptop --allow-command 'make; rm'")["message"],
        "one command"
    );
}

#[test]
fn an_allowed_command_still_asks_with_input_or_a_variable_and_under_another_link() {
    let (laptop, target) = linked("--access approval-required --allow-command echo");
    assert_eq!(laptop.ok(&format!("{EXEC} -n -- echo 'a; b'")), "a; b\n");
    let other = Machine::start("other");
    other.link_to(&target, "--access approval-required");
    for (caller, line) in
        [(&laptop, "-- echo a"), (&laptop, "-n --env A=1 -- echo a"), (&other, "-n -- echo a")]
    {
        let running = caller.spawn(&format!("{EXEC} {line}"));
        running.until("approval needed");
        caller.ok(&format!("stop {}", caller.newest_task()));
    }
}

#[test]
fn always_allows_a_threads_ordinary_edits_while_whoever_said_so_may_answer() {
    let (laptop, (target, agent)) = (Machine::start("laptop"), with_agent("box", ""));
    laptop.link_to(&target, "--access approval-required --approvals caller");
    let id = laptop.detach("--on box --project app work");
    let turn = agent.turn("work");
    let first = turn.asks_to("edit", "a");
    assert_has!(laptop.task_is(&id, "waiting"), { "pendingApproval": { "detail": "edit\na" } });
    laptop.ok(&format!("approve {id} --for-thread"));
    assert_eq!([first.answer(), turn.asks_to("edit", "sub/b").answer()], ["allow_once"; 2]);
    for path in ["../outside", ".git/config"] {
        let _asked = turn.asks_to("edit", path);
        is_asked(&target, &turn);
    }
    target.ok("access laptop --approvals here");
    let _asked = turn.asks_to("edit", "a");
    is_asked(&target, &turn);
}
