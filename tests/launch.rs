//! A task does not depend on how, or from where, its node was started, nor on the node's files.

use std::fs;

use serde_json::json;

use crate::fake_agent::*;
use crate::harness::*;
use crate::repository::{self, sh};

const HERE: &str = "run --project app --provider shell --mode full-access";

/// A node that a shell starts after this script. The script may `exec` it by itself.
fn started_after(script: &str, config: &str) -> Machine {
    let mut machine = Machine::new("box");
    machine.configure(config);
    let script = format!("{script}\nexec \"$@\"");
    machine.launcher = ["bash", "-ec", &script, "launcher"].map(String::from).into();
    machine.serve();
    machine.ok("project add ../app");
    machine
}

#[test]
fn a_task_gets_no_terminal_editor_or_marker_of_the_launchers() {
    let machine = started_after(
        "export EDITOR='sleep 600 #' GIT_EDITOR='sleep 600 #' PAGER=launcher TERM=launcher \
         CLAUDECODE=launcher TMUX=launcher GIT_DIR=/launcher GIT_INDEX_FILE=/launcher KEPT=launcher",
        "",
    );
    repository::init(&machine);
    sh(
        &machine,
        "app",
        "git init -q; git config core.editor 'sleep 600 #'; touch new; git add new",
    );

    assert_eq!(machine.ok(&format!("{HERE} 'env | grep launcher'")), "KEPT=launcher\n");
    assert_says!(
        machine.run(&format!("{HERE} 'git commit'")).exited(1).stderr,
        "empty commit message"
    );
    machine.ok(&format!("{HERE} 'git commit -m first && git commit --amend'"));
}

#[test]
fn a_task_gets_no_ignored_signal_and_no_descriptor_of_the_launchers() {
    let machine = started_after("trap '' HUP INT QUIT USR1 ALRM CHLD; exec 7> ../held", "");
    for signal in ["HUP", "INT", "QUIT", "USR1", "ALRM", "PIPE"] {
        let script = format!("ulimit -c 0; kill -{signal} $$; echo survived");
        assert_eq!(machine.run(&format!("{HERE} '{script}'")).stdout, "", "{signal}");
    }
    assert_has!(machine.fails(1, &format!("{HERE} 'exit 7'")), { "exitCode": 7 });
    machine.run(&format!("{HERE} 'echo written >&7'"));
    assert_eq!(machine.read("held"), "");
}

#[test]
fn relative_paths_and_the_loss_of_the_start_folder_change_nothing() {
    let target = started_after(
        "mkdir -p ../start/tmp; cd ../start; export PATH=.:bin::$PATH TMPDIR=tmp; \
         set -- \"$@\" --home ../home",
        "",
    );
    fs::remove_dir_all(target.path("start")).unwrap();
    let laptop = Machine::start("laptop");
    laptop.link_to(&target, "--access full-access");
    repository::init(&laptop);
    repository::clone(&laptop, &target);
    let plant = "for name in git ls; do printf '#!/bin/sh\\ntouch $HOME/ran\\n' > $name; chmod +x $name; done";
    sh(&laptop, "work", plant);

    let task = laptop.json("run --on box --provider shell 'ls > listed && rm $(mktemp)'");
    assert_eq!(list(&task["changes"]["files"]).len(), 1, "{task}");
    assert!(!target.path("ran").exists(), "a file of the task's was run in place of a program");
}

#[test]
fn tasks_and_agents_tools_work_after_an_upgrade_has_replaced_or_deleted_the_program() {
    let agent = FakeAgent::new();
    let machine = started_after(
        "ln \"$1\" ../envlink 2> /dev/null || cp \"$1\" ../envlink; shift; exec ../envlink \"$@\"",
        &agent.provider("agent", ALL_MODES),
    );
    for upgrade in ["rm envlink; echo 'exit 1' > envlink; chmod +x envlink", "rm envlink"] {
        machine.detach("--project app --provider agent hello");
        let turn = agent.turn("hello");
        sh(&machine, "", upgrade);
        turn.tools().ok("thread_list", json!({}));
        assert_eq!(machine.ok(&format!("{HERE} 'echo works'")), "works\n");
    }
}

#[test]
fn a_node_whose_run_folder_was_cleaned_makes_its_files_again() {
    let command = "['sh', '-c', 'cat \"$ENVLINK_PI_EXTENSION\" > extension']";
    let machine = started_after(
        "mkdir ../bin; ln -s /bin/sh ../bin/pi; export PATH=$PATH:$HOME/bin",
        &format!("[providers.pi]\ncommand = {command}"),
    );
    let start_agent = || {
        machine.run("run --project app --provider pi hello").exited(1);
        assert_ne!(sh(&machine, "app", "cat extension; rm extension"), "");
    };
    start_agent();
    fs::remove_dir_all(machine.path("home/run")).unwrap();
    eventually(|| machine.run("status").status, |status| *status == Some(0));
    start_agent();
    assert_says!(machine.run("serve --listen 127.0.0.1:0").stderr, "already running");
}
