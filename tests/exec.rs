//! `exec` runs a command as if it ran here, within the same approvals as any other task.

use envlink_api::Wire;
use envlink_lifecycle::{Exec, Variable, Work};
use envlink_policy::Code;
use envlink_proto::v1;
use rustix::process::Signal;

use crate::harness::*;
use crate::peer::{Peer, shell_command};
use crate::repository::{sh, with_clones};

#[test]
fn it_exits_as_its_command_did_and_adds_nothing_to_the_output() {
    let (laptop, _target) = linked("--access full-access");
    for exec in [EXEC, "exec --mode full-access"] {
        for status in [0, 1, 42] {
            let done = laptop.run(&format!("{exec} 'printf out; printf err >&2; exit {status}'"));
            let done = done.exited(status);
            assert_eq!([done.stdout, done.stderr], ["out", "err"]);
        }
        laptop.run(&format!("{exec} 'kill -9 $$'")).exited(137);
    }
    assert_has!(laptop.fails(7, &format!("{EXEC} 'exit 7'")), { "status": "failed", "exitCode": 7 });
}

#[test]
fn a_failure_of_envlink_itself_is_255() {
    let (laptop, _target) = linked("--access approval-required");
    for (line, cause) in [
        ("exec --on boks true", "there is no link to"),
        ("exec --on box --project app --mode full-access true", "cannot run in full-access"),
        ("exec --bogus true", "--bogus"),
        ("exec", "COMMAND"),
        ("exec --timeout soon true", "not a length of time"),
        ("exec --env NAME true", "has no value"),
        ("exec --env 1=1 true", "not the name of a variable"),
        ("exec --env ENVLINK_CREDENTIAL= true", "variables are reserved"),
        ("exec -t top", "standard input is not a terminal"),
        ("attach 3f9a", "standard input is not a terminal"),
    ] {
        assert_says!(laptop.run(line).exited(255).stderr, cause);
    }
    assert_has!(laptop.json("tasks"), { "tasks": [] });
    laptop.run("run --bogus true").exited(2);
}

#[test]
fn ctrl_c_stops_the_command() {
    let (laptop, _target) = linked("--access full-access");
    let exec = laptop.spawn(&format!("{EXEC} 'echo began; sleep 100'"));
    exec.until("began");
    exec.signal(Signal::INT);
    exec.finish().exited(130);
    laptop.task_is(&laptop.newest_task(), "cancelled");
}

#[test]
fn several_words_are_passed_exactly() {
    let (laptop, _target) = linked("--access full-access");
    let printed =
        laptop.ok(&format!(r#"{EXEC} -- printf '[%s]' 'a b' '' '$HOME' "it's" '*' --json"#));
    assert_eq!(printed, "[a b][][$HOME][it's][*][--json]");
}

#[test]
fn one_word_is_for_the_users_shell_unless_the_config_names_another() {
    let mut machine = Machine::new("box");
    sh(&machine, "", "ln -s /bin/sh own-shell; ln -s /bin/sh named-shell");
    machine.env.push(("SHELL".into(), machine.path("own-shell").display().to_string()));
    machine.serve();
    let (exec, run) = ("exec --mode full-access", "run --mode full-access --provider shell");
    assert_says!(machine.ok(&format!("{exec} 'echo $0'")), "/own-shell");
    assert_eq!(machine.ok(&format!("{run} 'echo $0'")), "sh\n");

    machine.shut_down();
    machine.configure("[providers.shell]\ncommand = ['~/named-shell', '-e']");
    machine.serve();
    for start in [exec, run] {
        let done = machine.run(&format!("{start} 'echo $0; false; echo on'")).exited(1);
        assert!(done.stdout.ends_with("/named-shell\n"), "{done:?}");
    }
}

#[test]
fn every_command_finds_the_programs_of_a_login_after_those_of_the_node() {
    let (laptop, target) = linked("--access full-access");
    target.write(".profile", "echo hello; PATH=$HOME/tools:.:$PATH");
    sh(&target, "", "mkdir tools; ln -s /bin/echo tools/greet; ln -s /bin/false tools/cat");
    assert_eq!(laptop.ok(&format!("{EXEC} -- greet you")), "you\n");
    assert_eq!(laptop.ok(&format!("run {ON_BOX} 'greet you | cat'")), "you\n");

    sh(&target, "app", "ln -s /bin/echo planted; touch plain");
    for words in ["planted", "planted here"] {
        let said = laptop.run(&format!("{EXEC} -- {words}")).exited(127).stderr;
        assert_says!(said, "it was looked for in /");
        assert_says!(said, "/tools:");
    }
    laptop.run(&format!("{EXEC} -- ./plain file")).exited(126);
}

#[test]
fn variables_reach_the_command_and_neither_its_setup_nor_a_follow_up_nor_the_audit_log() {
    let (laptop, target) = with_clones("--access full-access");
    target.ok("project add ../app --setup 'echo \"[$WORD]\" > ignored'");
    let script = "'cat ignored; echo $WORD; env | grep -c WORD'";
    let task = laptop.json(&format!("exec --on box --env 'WORD=a=b c' {script}"));
    assert_eq!(task["summary"], "[]\na=b c\n1\n");
    let next = laptop.json(&format!("send {} 'echo \"[$WORD]\"'", text(&task["taskId"])));
    assert_has!(laptop.task_is(text(&next["taskId"]), "completed"), { "summary": "[]\n" });

    let audit = target.ok("audit");
    assert!(audit.contains("input, $WORD") && !audit.contains("a=b c"), "{audit}");
}

#[test]
fn an_approval_shows_variables_and_input_and_covers_them_only_once() {
    let (laptop, target) = linked("--access approval-required");
    let exec =
        Started::new(&mut laptop.command(&format!("{EXEC} --env PATH=/bin -- cat -")), b"typed");
    let id = laptop.newest_task();
    let approval = laptop.task_is(&id, "waiting")["pendingApproval"].take();
    let detail = "It takes input from its caller, which is not shown here.\n\
                  It gets the variable PATH=\"/bin\"\nThe command:\ncat -";
    assert_eq!(approval["detail"], detail);
    let approve = format!("approve {}", text(&approval["approvalId"]));
    let refusal = target.fails(2, &format!("{approve} --for-thread"));
    assert_says!(refusal["message"], "without input or variables");
    target.ok(&approve);
    assert_eq!(exec.finish().exited(0).stdout, "typed");

    let exec = laptop.spawn(&format!("{EXEC} -n -- touch ran"));
    exec.until("approval needed");
    let approval = target.json("approvals")["approvals"][0].take();
    assert_has!(approval, { "kind": "command", "detail": "touch ran" });
    target.ok(&format!("deny {}", text(&approval["approvalId"])));
    exec.finish().exited(255);
    assert!(!target.path("app/ran").exists());
}

#[test]
fn the_host_checks_the_options_itself_and_a_peer_without_them_must_refuse() {
    let target = Machine::start("box");
    let peer = Peer::paired_with(&target, "--access full-access");
    let command = |name: &str, provider: &str| {
        let mut command = shell_command("true", None);
        let Work::Start { spec, .. } = &mut command.work else { panic!() };
        let variables = vec![Variable { name: name.into(), value: String::new() }];
        spec.exec = Some(Exec { variables, ..Exec::default() }.into());
        (spec.provider, spec.timeout) = (Some(provider.into()), Some(PATIENCE));
        command
    };
    for refused in [command("ENVLINK_HOME", "shell"), command("LD_PRELOAD", "claude")] {
        assert_eq!(peer.deliver(&refused).unwrap_err().code, Code::InvalidRequest);
    }
    let order: v1::Order = command("A", "shell").encode();
    assert_eq!(order.needs, ["exec", "timeout"]);
}

#[test]
fn it_says_what_it_ended_and_how_to_keep_that_running() {
    let (laptop, _target) = linked("--access full-access");
    let said = laptop.run(&format!("{EXEC} 'sleep 100 >/dev/null 2>&1 &'")).exited(0).stderr;
    assert_says!(said, "stopped the processes that the command left running");
    assert_says!(said, "envlink exec --detach");
}

#[test]
fn changes_are_news_and_their_absence_is_not() {
    let (laptop, _target) = with_clones("--access full-access");
    laptop.write("work/untracked", "");
    assert_eq!(laptop.run("exec --on box touch ignored").exited(0).stderr, "");
    assert_says!(
        laptop.run("exec --on box 'echo > old; exit 3'").exited(3).stderr,
        "It changed old"
    );
}
