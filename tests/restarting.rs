//! A changed config, a planned restart and a crash cost no more work than they must.

use rustix::process::Signal;
use serde_json::json;

use crate::fake_agent::{ALL_MODES, FakeAgent, with_agent};
use crate::harness::*;
use crate::service::{Managed, SYSTEMD};

const COMMAND: &str = "--project app --provider shell --mode full-access";

#[test]
fn reload_takes_up_a_config_while_work_goes_on_and_a_bad_one_changes_nothing() {
    let (machine, agent) = (Machine::with_config("box", "max_running = 1"), FakeAgent::new());
    let first = machine.detach(&format!("{COMMAND} '{UNTIL_GO}'"));
    let second = machine.detach(&format!("{COMMAND} true"));
    assert_has!(machine.json("reload"), { "changed": [], "needsRestart": [] });

    machine.configure("max_running = 2\nmax_runing = 3");
    assert_says!(machine.fails(2, "reload")["message"], "max_runing");
    assert_has!(machine.json(&format!("show {second}")), { "status": "queued" });

    machine.configure(&format!(
        "max_running = 2\nlabel = 'other'\n{}",
        agent.provider("new", ALL_MODES)
    ));
    assert_has!(machine.json("reload"), { "changed": ["max_running", "providers"], "needsRestart": ["label"] });
    assert_has!(machine.json("reload"), { "changed": [], "needsRestart": ["label"] });
    machine.task_is(&second, "completed");
    machine.detach("--project app --provider new think");
    agent.turn("think").end();
    assert_has!(machine.json("status"), { "label": "box" });
    machine.write("app/go", "");
    machine.task_is(&first, "completed");
}

#[test]
fn a_task_cannot_reload_the_config() {
    let machine = Machine::start("box");
    let refusal =
        machine.run("exec --project app --mode full-access envlink reload --json").exited(3).json();
    assert_has!(refusal, { "code": "capability_denied" });
}

#[test]
fn a_restart_waits_for_the_runs_under_way_and_starts_no_others() {
    let machine = Managed::by(SYSTEMD);
    machine.ok("service install");
    machine.ok("project add ../app");
    let start = |title| {
        machine.detach(&format!("{COMMAND} --title {title} 'echo > {title}; while [ ! -e go ]; do /bin/sleep 0.05; done' --timeout 1m"))
    };
    let first = start("first");
    machine.await_file("app/first");

    let called_off = machine.spawn("service restart");
    called_off.until("first");
    let second = start("second");
    assert_has!(machine.json(&format!("show {second}")), { "status": "queued" });
    called_off.signal(Signal::TERM);
    machine.await_file("app/second");

    let (node, restart) = (machine.read("pid"), machine.spawn("service restart"));
    restart.until("second");
    let third = start("third");
    machine.write("app/go", "");
    restart.finish().exited(0);
    assert_ne!(machine.read("pid"), node);
    for id in [first, second, third] {
        machine.task_is(&id, "completed");
    }

    std::fs::remove_file(machine.path("app/go")).unwrap();
    let last = start("last");
    machine.await_file("app/last");
    machine.ok("service restart --now");
    machine.task_is(&last, "interrupted");
}

#[test]
fn an_agent_that_may_resume_goes_on_in_its_conversation_three_times_at_most() {
    let (laptop, (mut target, agent)) = (Machine::start("laptop"), with_agent("box", ""));
    laptop.link_to(&target, "--access full-access");
    let mut crash_and_resume = |words: &str| {
        target.kill();
        target.serve();
        (!words.is_empty()).then(|| agent.turn(words))
    };
    let id = laptop.detach("--on box --project app --resume 'port the parser'");
    let first = agent.turn("port the parser");
    let second = crash_and_resume("went down").unwrap();
    assert_says!(second.prompt, "port the parser");
    assert_eq!(second.conversation, first.conversation);
    second.reply("ported");
    assert_has!(laptop.task_is(&id, "completed"), { "summary": "ported" });

    let id = laptop.detach("--on box --project app --resume 'crash the machine'");
    let mut turns = vec![agent.turn("crash the machine")];
    turns.extend((0..3).filter_map(|_| crash_and_resume("went down")));
    crash_and_resume("");
    laptop.task_is(&id, "interrupted");
    assert_eq!(agent.prompts(), [""; 0]);
}

#[test]
fn a_command_is_never_run_again_and_an_agent_resumes_only_if_asked_and_allowed() {
    let (laptop, (mut target, agent)) = (Machine::start("laptop"), with_agent("box", ""));
    laptop.link_to(&target, "--access full-access");
    assert_says!(laptop.fails(2, &format!("run {ON_BOX} --resume true"))["message"], "command");
    let plain = laptop.detach("--on box --project app plain");
    let stopped = laptop.detach("--on box --project app --resume stopped");
    let _turns = [agent.turn("plain"), agent.turn("stopped")];
    laptop.ok(&format!("stop {stopped}"));
    target.kill();
    target.serve();
    laptop.task_is(&plain, "interrupted");
    laptop.task_is(&stopped, "cancelled");
    assert_eq!(agent.prompts(), [""; 0]);
}

#[test]
fn a_run_with_open_tasks_keeps_its_slot_unless_it_waits_for_them() {
    let ((laptop, agent), target) =
        (with_agent("laptop", "max_running = 1"), Machine::start("box"));
    laptop.link_to(&target, "--access full-access");
    laptop.detach("--project app --mode full-access lead");
    let lead = agent.turn("lead");
    let there =
        json!({ "environmentId": "box", "projectId": "app", "providerInstanceId": "shell" });
    let child = lead.tools().ok("delegate_task", json!({ "task": UNTIL_GO, "target": there }));
    laptop.task_is(text(&child["taskId"]), "running");
    let other = laptop.detach(&format!("{COMMAND} '{UNTIL_GO}'"));
    assert_has!(laptop.json(&format!("show {other}")), { "status": "queued" });

    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| {
            lead.tools()
                .ok("task_status", json!({ "taskId": child["taskId"], "timeoutMs": 40_000 }))
        });
        laptop.task_is(&other, "running");
        target.write("app/go", "");
        laptop.task_is(text(&child["taskId"]), "completed");
        assert!(!waiting.is_finished(), "it went on while the only slot was taken");
        laptop.write("app/go", "");
        waiting.join().unwrap();
        assert_has!(laptop.json(&format!("show {other}")), { "status": "completed" });
    });
}

#[test]
fn a_tree_on_one_slot_ends_whether_its_parents_wait_or_poll() {
    let machine = Machine::with_config("box", "max_running = 1");
    assert_eq!(
        machine.ok("exec --project app --mode full-access envlink exec envlink exec echo deep"),
        "deep\n"
    );
    let polls =
        format!("envlink run --detach --provider shell \"touch go\" > id; {UNTIL_GO}; ls go");
    assert_eq!(
        machine.ok(&format!("exec --project app --mode full-access sh -c '{polls}'")),
        "go\n"
    );
}
