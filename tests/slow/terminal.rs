//! On a terminal, a person sees all that they decide on, and is asked until their answer has arrived. A command
//! that is given the terminal has it as if it ran here.

use std::io::Write;

use serde_json::json;

use crate::fake_agent::with_agent;
use crate::fault_proxy::{Fault, FaultProxy};
use crate::harness::*;
use crate::pty::Terminal;
use crate::repository::{init, sh, with_clones};

#[test]
fn a_diff_hides_nothing_from_a_terminal_and_is_exact_in_a_pipe() {
    let machine = Machine::start("laptop");
    init(&machine);
    let script = br"printf 'evil\r\033[2Kgood\n' > added";
    let line = "run --json --worktree --provider shell --mode full-access -";
    let task = machine.pipe(line, script).exited(0).json();
    let diff = format!("diff {}", text(&task["taskId"]));
    Terminal::run(&machine, &diff).shows(1, r"+evil\r\u{1b}[2Kgood");
    assert_says!(machine.ok(&diff), "+evil\r\x1b[2Kgood\n");
}

#[test]
fn an_answer_that_did_not_get_through_is_asked_for_again() {
    let (laptop, mut target) = linked("--access approval-required --approvals caller");
    let mut terminal = Terminal::run(&laptop, &format!("run {ON_BOX} true"));
    terminal.shows(1, "Allow it?");
    target.kill();
    laptop.link_has("status", "unreachable");
    terminal.keyboard.write_all(b"y\n").unwrap();
    terminal.shows(2, "Allow it?");
}

#[test]
fn a_large_transfer_shows_how_far_it_has_come() {
    let (laptop, _target) = linked("--access full-access --new-repos");
    init(&laptop);
    let terminal = Terminal::run(
        &laptop,
        "run --on box --provider shell 'head -c 21000000 /dev/urandom > large'",
    );
    terminal.shows(1, "It changed large");
    assert_says!(String::from_utf8_lossy(&terminal.screen.lock().unwrap()), " of 20 MiB (");
}

/// Answers each line with `<LINE>`, and exits with 5 at the end of its input.
const REPL: &str = "'while read line; do echo \"<$line>\"; done; exit 5'";

#[test]
fn a_command_gets_a_real_terminal_with_its_size_and_its_signals() {
    let (laptop, _target) = linked("--access full-access");
    let script = r#"'trap "stty size" WINCH; trap "exit 9" INT; stty size </dev/tty
        printf "\033[1m$TERM,$PAGER\n" >&2; while :; do sleep 0.05; done'"#;
    for exec in [EXEC, "exec --mode full-access"] {
        let mut command = laptop.command(&format!("{exec} -t {script}"));
        command.env("TERM", "vt220");
        let mut terminal = Terminal::of(command);
        terminal.shows(1, "24 80");
        terminal.shows(1, "\x1b[1mvt220,\r");
        terminal.resize(31, 101);
        terminal.shows(1, "31 101");
        terminal.types("\x03");
        terminal.exits(9);
    }
}

#[test]
fn the_keys_after_an_approval_go_to_the_command() {
    let (laptop, target) = linked("--access approval-required --approvals caller");
    let mut terminal = Terminal::run(&laptop, &format!("{EXEC} -t {REPL}"));
    terminal.shows(1, "It gets a terminal, in which its caller can type anything.");
    terminal.shows(1, "Allow it?");
    terminal.keyboard.write_all(b"y\n").unwrap();
    terminal.types("one\r\x04");
    terminal.shows(1, "<one>");
    terminal.exits(5);

    let mut terminal = Terminal::run(&laptop, &format!("{EXEC} {REPL}"));
    terminal.shows(1, "Allow it?");
    target
        .ok(&format!("approve {}", text(&target.json("approvals")["approvals"][0]["approvalId"])));
    terminal.shows(1, "no longer open");
    terminal.keyboard.write_all(b"two\n\x04").unwrap();
    terminal.shows(1, "<two>");
    terminal.exits(5);
}

#[test]
fn a_person_answers_a_question_and_approvals_where_the_task_runs() {
    let (machine, agent) = with_agent("box", "");
    let mut terminal = Terminal::run(&machine, "run work");
    let turn = agent.turn("work");
    let mut reply = |times, prompt: &str, line: &str| {
        terminal.shows(times, prompt);
        terminal.keyboard.write_all(format!("{line}\n").as_bytes()).unwrap();
    };
    let asked = turn
        .elicits("Which?", json!({ "question_0": { "enum": ["red", "blue"] }, "question_1": {} }));
    reply(1, "Your answer 1 of 2:", "green");
    reply(2, "Your answer 1 of 2:", "2");
    reply(1, "Your answer 2 of 2:", "dark");
    assert_eq!(asked.result()["content"], json!({ "question_0": "blue", "question_1": "dark" }));

    let asked = turn.asks_to_run("make");
    reply(1, "Allow it?", "a");
    assert_eq!([asked.answer(), turn.asks_to_run("make").answer()], ["allow_once"; 2]);
    let asked = turn.asks_to_run("make clean");
    reply(2, "Allow it?", "n keep the build");
    assert_eq!(asked.answer(), "reject_once");
    turn.end();
    agent.turn("keep the build").reply("kept");
    terminal.exits(0);
}

#[test]
fn a_terminal_carries_on_after_an_outage_and_can_be_left_and_taken_up_again() {
    let (laptop, target) = (Machine::start("laptop"), Machine::start("box"));
    let proxy = FaultProxy::to(&target);
    laptop.link_to(&target, &format!("--access full-access --address {}", proxy.address));
    let mut first = Terminal::run(&laptop, &format!("{EXEC} -t {REPL}"));
    first.types("one\r");
    first.shows(1, "<one>");
    proxy.set(Some(Fault::Closed));
    proxy.cut();
    laptop.link_has("status", "unreachable");
    first.types("two\r");
    proxy.set(None);
    first.shows(1, "<two>");
    first.types("~.");
    first.exits(255);
    let attach = format!("attach {}", laptop.newest_task());
    first.shows(1, &attach);

    let mut second = Terminal::run(&laptop, &attach);
    second.shows(1, "<two>");
    second.types("three\r");
    let mut third = Terminal::run(&laptop, &attach);
    third.shows(1, "<three>");
    second.types("lost\r");
    second.exits(255);
    third.types("\x04");
    third.exits(5);
    third.shows(0, "lost");
    Terminal::run(&laptop, &attach).exits(5);
}

#[test]
fn only_its_caller_attaches_to_a_task_and_only_if_it_has_a_terminal() {
    let (laptop, _target) = linked("--access full-access");
    let plain = laptop.ok(&format!("{EXEC} --detach -- sleep 100"));
    Terminal::run(&laptop, &format!("attach {plain}")).shows(1, "that task has no terminal");

    let inner = format!("envlink {EXEC} --detach -t cat");
    laptop.ok(&format!("exec --detach --mode full-access '{inner} > id; sleep 100'"));
    let threads_task = laptop.await_file("work/id");
    let mut owner = Terminal::run(&laptop, &format!("attach {threads_task}"));
    owner.shows(1, "only the caller that started a command");
    owner.exits(255);
}

#[test]
fn changes_that_configure_a_tool_are_applied_only_after_a_yes() {
    let (laptop, _target) = with_clones("--access full-access");
    for (answer, status, files) in [("n\n", 255, ""), ("y\n", 0, "?? .envrc")] {
        let mut terminal = Terminal::run(&laptop, "exec --on box --apply 'echo > .envrc'");
        terminal.shows(1, "Apply its changes?");
        terminal.keyboard.write_all(answer.as_bytes()).unwrap();
        terminal.exits(status);
        assert_eq!(sh(&laptop, "work", "git status --porcelain").trim(), files);
    }
}
