//! A hosted agent keeps its mode and its context, and whatever it does fails no run but its own.

use serde_json::json;

use crate::fake_agent::*;
use crate::harness::*;

#[test]
fn an_agents_reply_streams_and_its_final_reply_is_the_summary() {
    let (laptop, (target, agent)) = (Machine::start("laptop"), with_agent("box", ""));
    laptop.link_to(&target, "--access auto");
    let run = laptop.spawn("run --on box --project app 'fix the test'");
    let turn = agent.turn("fix the test");
    turn.say("Looking. ");
    run.until("Looking.");
    turn.uses_tool("grep");
    turn.reply("Fixed.");

    let run = run.finish().exited(0);
    assert_eq!(run.stdout, "Looking. \n\nFixed.");
    assert_says!(run.stderr, "[tool] grep");
    assert_has!(laptop.json("tasks")["tasks"], [{ "summary": "Fixed.", "providerInstanceId": "agent", "runtimeMode": "auto" }]);
}

#[test]
fn each_mode_runs_and_asks_what_the_design_says() {
    let (machine, agent) = with_agent("box", "");
    std::os::unix::fs::symlink(machine.path("work"), machine.path("app/out")).unwrap();
    let actions = [
        ("read", "file"),
        ("edit", "file"),
        ("edit", "../work/file"),
        ("edit", "out/file"),
        ("edit", ".git/config"),
        ("read", "../home/state/node.key"),
        ("run", "make"),
    ];
    // For each action: it runs, a person is asked, or it is denied.
    for (flags, expected) in [
        ("--mode approval-required", "RAAAAAA"),
        ("--mode auto-accept-edits", "RRAAAAA"),
        ("--mode auto", "RRAAAAA"),
        ("--mode full-access", "RRRRRRR"),
        ("--mode full-access --plan", "RDDDDRD"),
    ] {
        machine.detach(&format!("--project app {flags} act"));
        let turn = agent.turn("act");
        let outcome = |(kind, what): (&str, &str)| {
            let question =
                if kind == "run" { turn.asks_to_run(what) } else { turn.asks_to(kind, what) };
            let look = || (question.chosen(), machine.json("approvals")["approvals"][0].clone());
            match eventually(look, |(chosen, open)| !chosen.is_null() || !open.is_null()) {
                (chosen, _) if chosen == "allow_once" => 'R',
                (chosen, _) if chosen == "reject_once" => 'D',
                (_, open) => {
                    machine.ok(&format!("approve {}", text(&open["approvalId"])));
                    assert_eq!(question.answer(), "allow_once");
                    'A'
                }
            }
        };
        assert_eq!(String::from_iter(actions.map(outcome)), expected, "{flags}");
        turn.reply("done");
    }
}

#[test]
fn an_approval_reaches_the_caller_whole_or_is_not_asked_at_all() {
    let (laptop, (target, agent)) = (Machine::start("laptop"), with_agent("box", ""));
    laptop.link_to(&target, "--access approval-required --approvals caller");
    let id = laptop.detach("--on box act");
    let (turn, longest) = (agent.turn("act"), "x".repeat(480_000));
    assert_eq!(turn.asks_to_run(&format!("{longest}x")).answer(), "reject_once");

    let question = turn.asks_to_run(&longest);
    let approval = laptop.task_is(&id, "waiting")["pendingApproval"].take();
    assert!(approval["detail"] == longest, "the command was not shown whole");
    laptop.ok(&format!("approve {id}"));
    assert_eq!(question.answer(), "allow_once");
}

#[test]
fn messages_wait_for_the_turn_under_way_unless_they_restart_it() {
    let (machine, agent) = with_agent("box", "");
    let id = machine.detach("first");
    let first = agent.turn("first");
    assert_has!(machine.json(&format!("send {id} second")), { "delivery": "queued", "taskId": id });
    first.reply("one");

    let second = agent.turn("second");
    assert_eq!((&second.pid, second.prompt.as_str()), (&first.pid, "second"));
    assert_has!(machine.json(&format!("send {id} third --restart")), { "delivery": "restarted", "taskId": id });
    agent.turn("third").reply("three");
    assert_has!(machine.task_is(&id, "completed"), { "summary": "three" });

    let steer = json!({ "threadId": first.thread(), "message": "left", "mode": "steer" });
    assert_has!(machine.fails(3, &format!("tool thread_send '{steer}'")), { "code": "thread_not_sendable" });
}

#[test]
fn an_idle_agent_is_closed_and_resumed_with_its_conversation() {
    let (machine, agent) = with_agent("box", "agent_idle = '1ms'");
    let id = machine.detach("first");
    let first = agent.turn("first");
    first.reply("one");
    eventually(|| is_alive(&first.pid), |alive| !alive);

    machine.ok(&format!("send {id} second"));
    let second = agent.turn("second");
    assert_eq!((&second.conversation, second.prompt.as_str()), (&first.conversation, "second"));
    assert_has!(first.tools().ok("orchestrator_capabilities", json!({})), { "parentThreadId": second.thread() });
}

#[test]
fn after_a_crash_of_the_node_a_follow_up_resumes_with_context() {
    let (laptop, (mut target, agent)) = (Machine::start("laptop"), with_agent("box", ""));
    laptop.link_to(&target, "--access auto");
    let id = laptop.detach("--on box first");
    let first = agent.turn("first");
    first.say("so far");
    eventually(|| target.ok(&format!("show {}", first.thread())), |shown| shown.contains("so far"));
    target.kill();
    eventually(|| is_alive(&first.pid), |alive| !alive);
    target.serve();

    assert_has!(laptop.task_is(&id, "interrupted"), { "summary": "so far" });
    laptop.ok(&format!("send {id} second"));
    assert_eq!(agent.turn("second").conversation, first.conversation);
}

#[test]
fn failures_are_typed_and_cost_only_their_own_run() {
    let (machine, agent) = with_agent("box", "");
    let bystander = machine.detach("bystander");
    type Fault = fn(&Turn);
    let faults: [(Fault, &str); 4] = [
        (|turn| turn.fail(-32000, "Authentication required"), "provider_auth"),
        (|turn| turn.fail(429, "You have exhausted your daily quota"), "provider_quota"),
        (|turn| turn.print(&vec![b'x'; 100 << 20]), "provider_error"),
        (Turn::die, "provider_error"),
    ];
    for (fault, code) in faults {
        let id = machine.detach("doomed");
        let turn = agent.turn("doomed");
        fault(&turn);
        assert_has!(machine.task_is(&id, "failed")["error"], { "code": code });
        assert!(!is_alive(&turn.pid));
    }
    assert_says!(
        machine.json("tasks")["tasks"][0]["error"]["stderr"],
        "the test closed the connection"
    );
    agent.turn("bystander").reply("unharmed");
    machine.task_is(&bystander, "completed");
}

#[test]
fn an_agent_that_hangs_at_start_or_prints_garbage_fails_its_run() {
    let provider = |name, script| {
        format!(
            "[providers.{name}]\ndriver = 'acp'\nstart_timeout = 1\ncommand = ['sh', '-c', '{script}']\n"
        )
    };
    let config = provider("hangs", "echo $$ > pid; exec sleep 120")
        + &provider("babbles", "echo $$ > pid; exec yes garbage");
    let machine = Machine::with_config("box", &config);
    for name in ["hangs", "babbles"] {
        assert_has!(machine.fails(1, &format!("run --provider {name} hello")), { "status": "failed", "error": { "code": "provider_error" } });
        assert!(!is_alive(machine.read("work/pid").trim()));
    }
}

#[test]
fn under_a_bare_path_an_agent_is_found_in_the_users_folders_or_the_error_says_where_it_looked() {
    let machine =
        Machine::with_config("box", "[providers.mine]\ndriver = 'acp'\ncommand = ['my-own-agent']");
    std::fs::create_dir_all(machine.path(".local/bin")).unwrap();
    let error = machine.fails(3, "run --provider mine --dry-run hello");
    assert_has!(error, { "code": "provider_unavailable" });
    assert_says!(format!("{} {}", error["message"], error["help"]), ".local/bin");

    std::os::unix::fs::symlink("/bin/sh", machine.path(".local/bin/my-own-agent")).unwrap();
    assert_has!(machine.json("run --provider mine --dry-run hello"), { "providerInstanceId": "mine" });
}

#[test]
fn a_link_is_not_told_where_an_agent_was_looked_for() {
    let config =
        "default_provider = 'mine'\n[providers.mine]\ndriver = 'acp'\ncommand = ['absent']";
    let (laptop, target) = (Machine::start("laptop"), Machine::with_config("box", config));
    laptop.link_to(&target, "--access full-access");
    for flags in ["--provider mine", ""] {
        let error = laptop.fails(3, &format!("run --on box --project app {flags} hello"));
        assert_says!(error["message"], "the provider \"mine\" is not installed");
        assert!(!error.to_string().contains("/usr/bin"), "{error}");
    }
}

#[test]
fn a_mode_that_the_owner_sets_binds_the_turn_under_way() {
    let (machine, agent) = with_agent("box", "max_runtime_mode = 'auto'");
    let id = machine.detach("--mode auto work");
    let turn = agent.turn("work");
    assert_has!(machine.fails(3, &format!("mode {id} full-access")), { "code": "runtime_mode_escalation_denied" });
    assert_has!(machine.json(&format!("mode {id} approval-required")), { "runtimeMode": "approval-required" });
    turn.asks_to("edit", "file");
    assert_has!(machine.task_is(&id, "waiting"), { "pendingApproval": { "kind": "edit" } });
}
