//! A task ends when its agent has really stopped, and is complete only if the agent answered.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::agent::{Agent, ROOM, for_each_agent};
use crate::fixture::Fixture;
use crate::harness::{assert_has, assert_says, eventually};
use crate::model::Step;

for_each_agent!(
    nothing_works_on_after_its_task_has_ended,
    a_turn_that_is_empty_or_cut_short_fails,
    a_death_behind_the_adapter_fails_the_task,
);

const FULL_ACCESS: &str = "--mode full-access";

fn nothing_works_on_after_its_task_has_ended(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    fixture.model.script([agent.run("ls"), agent.write(&fixture.project.join("made"))]);
    let first = fixture.finish(&fixture.start(FULL_ACCESS, "Leave nothing."));
    assert_eq!((&first["status"], &first["note"]), (&json!("completed"), &Value::Null));
    assert!(!fixture.processes().is_empty(), "an agent that left nothing running was not kept");

    let own_way = match agent {
        Agent::Codex => Some(("exec_command", json!({"cmd": "sleep 600", "yield_time_ms": 250}))),
        Agent::Gemini => {
            Some(("run_shell_command", json!({"command": "sleep 600", "is_background": true})))
        }
        _ => None,
    };
    let detached = agent.run("setsid nohup sleep 600 >/dev/null 2>&1 & sleep 0.5");
    for step in
        own_way.map(|(tool, input)| Step::Call(tool.into(), input)).into_iter().chain([detached])
    {
        fixture.model.script([step]);
        let task = fixture.finish(&fixture.send(&first, "Leave something."));
        assert!(fixture.processes().iter().all(|(_, name)| name != "sleep"), "{task:#}");
        assert_has!(task, {"status": "completed", "summary": "done"});
        assert_says!(task["note"], "sleep");
    }
}

#[test]
fn claude_cannot_put_off_a_command_until_after_its_answer() {
    let _room = ROOM.read();
    let fixture = Fixture::new("box", Agent::Claude);
    let input = json!({"command": "sleep 600", "run_in_background": true});
    fixture.model.script([Step::Call("Bash".into(), input)]);
    fixture.finish(&fixture.start(FULL_ACCESS, "Go."));
    assert!(!fixture.model.context().contains(r#""run_in_background":{"#), "it was offered");
    assert!(fixture.processes().iter().all(|(_, name)| name != "sleep"));
}

fn a_turn_that_is_empty_or_cut_short_fails(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    let cases: &[(Step, &str)] = match agent {
        Agent::Claude => &[(Step::Stop("", "end_turn"), ""), (Step::Stop("", "refusal"), "")],
        Agent::Codex => &[(Step::Stop("", ""), "without an answer")],
        Agent::Gemini => &[
            (Step::Stop("", "SAFETY"), "SAFETY"),
            (Step::Stop("", "MALFORMED_FUNCTION_CALL"), "MALFORMED_FUNCTION_CALL"),
            (Step::Stop("I will edit it.", "MALFORMED_FUNCTION_CALL"), "MALFORMED_FUNCTION_CALL"),
        ],
        Agent::OpenCode | Agent::Pi => &[
            (Step::Stop("", "stop"), "without an answer"),
            (Step::Stop("", "length"), "tokens"),
            (Step::Stop("The first half", "length"), "tokens"),
        ],
    };
    for (index, (stop, cause)) in cases.iter().enumerate() {
        // The last case comes after some work. Agents try again, so each stop is repeated.
        let work = (index > 0 && index + 1 == cases.len()).then(|| agent.run("ls"));
        fixture.model.script(work.into_iter().chain(vec![stop.clone(); 20]));
        let task = fixture.finish(&fixture.start(FULL_ACCESS, "Go."));
        assert_has!(task, {"status": "failed"});
        assert_says!(task["error"]["message"], cause);
    }
}

fn a_death_behind_the_adapter_fails_the_task(agent: Agent) {
    let fixture = Fixture::new("box", agent);
    fixture.model.script([agent.run("echo $PPID > worker"), Step::Think]);
    let task = fixture.start(FULL_ACCESS, "Think.");
    eventually(|| fixture.model.steps_taken(), |steps| *steps == 2);

    let worker = fixture.machine.await_file("app/worker").trim().parse().unwrap();
    assert!(fixture.processes().iter().any(|(pid, _)| *pid == worker));
    kill_process(Pid::from_raw(worker).unwrap(), Signal::KILL).unwrap();

    assert_has!(fixture.finish(&task), {"status": "failed", "error": {"code": "provider_error"}});
    assert_has!(fixture.finish(&fixture.send(&task, "Go on.")), {"status": "completed"});
}
