//! Short of open files or processes, accepted work waits, and the node still answers.

use rustix::process::Signal;

use crate::harness::*;

const HERE: &str = "--project app --provider shell --mode full-access";

fn limited(limits: &str, config: &str) -> Machine {
    let mut machine = Machine::new("box");
    machine.configure(config);
    machine.launcher =
        ["sh", "-ec", &format!("{limits}; exec \"$@\""), "sh"].map(String::from).into();
    machine.serve();
    machine.ok("project add ../app");
    machine
}

/// Starts `count` callers at once. None of their tasks can end before the node has accepted them all.
fn crowd(machine: &Machine, count: usize) -> Vec<Started> {
    let callers =
        (0..count).map(|number| machine.spawn(&format!("run {HERE} '{UNTIL_GO}; echo {number}'")));
    let callers = Vec::from_iter(callers);
    eventually(
        || list(&machine.json("tasks --limit 1000")["tasks"]).len(),
        |tasks| *tasks == count,
    );
    callers
}

fn assert_all_complete(machine: &Machine, callers: Vec<Started>) {
    machine.ok("status");
    machine.write("app/go", "");
    for (number, caller) in callers.into_iter().enumerate() {
        assert_eq!(caller.finish().exited(0).stdout, format!("{number}\n"));
    }
}

#[test]
fn the_node_raises_its_soft_limit_and_tasks_get_the_original() {
    let machine = limited("ulimit -S -n 40", "");
    assert_all_complete(&machine, crowd(&machine, 40));
    assert_eq!(machine.ok(&format!("run {HERE} 'ulimit -S -n'")), "40\n");
}

#[test]
fn more_callers_than_the_node_may_have_files_all_get_their_results() {
    let machine = limited("ulimit -n 112", "max_running = 2");
    let mut callers = crowd(&machine, 120);

    let last = callers.pop().unwrap();
    last.signal(Signal::INT);
    assert_says!(last.finish().stderr, "cancelled");
    assert_all_complete(&machine, callers);
}

#[test]
fn more_runs_than_the_node_has_files_for_take_turns() {
    let machine = limited("ulimit -n 112", "max_running = 100");
    let tasks = Vec::from_iter((0..40).map(|_| machine.detach(&format!("{HERE} '{UNTIL_GO}'"))));
    machine.node().until("waits for open files");
    machine.ok("status");
    machine.write("app/go", "");
    machine.ok(&format!("wait {}", tasks.join(" ")));
}

#[cfg(target_os = "linux")]
#[test]
fn a_task_whose_worktree_cannot_be_made_for_lack_of_files_waits() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let machine = limited("ulimit -n 512", "max_running = 1");
    crate::repository::init(&machine);
    machine.detach(&format!("{HERE} 'echo > begun; {UNTIL_GO}'"));
    let task = machine.detach("--worktree --provider shell --mode full-access 'touch made'");
    machine.await_file("app/begun");
    let set_limit = |files| {
        let node = Pid::from_raw(machine.node().pid().cast_signed());
        prlimit(node, Resource::Nofile, Rlimit { current: Some(files), maximum: Some(512) })
            .unwrap();
    };

    set_limit(3);
    machine.write("app/go", "");
    machine.node().until("waits for open files");
    set_limit(512);
    assert_eq!(list(&machine.task_is(&task, "completed")["changes"]["files"]).len(), 1);
}
