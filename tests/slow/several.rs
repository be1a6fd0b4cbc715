//! `--all`, and several `--on`: one task on each machine.

use rustix::process::Signal;

use crate::harness::*;
use crate::placement::pool;
use crate::repository::{clone, init, sh};

fn sorted(lines: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(lines.lines());
    lines.sort_unstable();
    lines
}

#[test]
fn each_line_has_its_machine_and_it_succeeds_only_if_all_do() {
    let (laptop, [a, b]) = pool(["", "tags = ['gpu']"]);
    a.write("app/code", "0");
    b.write("app/code", "7");
    let script =
        "sh -c 'printf ha; sleep 0.1; echo lf; echo oops >&2; printf open; exit $(cat code)'";
    let all = laptop.run(&format!("exec --all --project app {script}")).exited(1);
    assert_eq!(sorted(&all.stdout), ["a | half", "a | open", "b | half", "b | open"]);
    assert_says!(all.stderr, "b | oops\n");
    let rows = all.stderr.lines().skip_while(|line| !line.starts_with("MACHINE")).skip(1);
    let rows =
        Vec::from_iter(rows.map(|row| Vec::from_iter(row.split_whitespace().take(3)).join(" ")));
    assert_eq!(rows, ["a completed 0", "b failed 7"]);

    assert_eq!(laptop.ok("exec --all --tag gpu echo hi"), "b | hi\n");
    assert_has!(laptop.json("exec --on b --on a --on b true")["machines"], [
        { "machine": "b", "task": { "status": "completed" }, "error": null },
        { "machine": "a", "task": { "status": "completed" }, "error": null },
    ]);
}

#[test]
fn a_machine_that_is_down_or_refuses_fails_the_whole_and_a_wrong_name_starts_nothing() {
    let (laptop, [a, mut b]) = pool(["", ""]);
    assert_has!(laptop.fails(3, "run --on a --on c --provider shell true"), { "code": "link_not_found" });
    assert_has!(laptop.fails(3, "run --all --tag gpu --provider shell true"), { "code": "no_machine_fits" });
    assert_has!(a.json("threads"), { "threads": [] });
    b.kill();
    assert_has!(laptop.fails(1, "exec --all --no-queue true")["machines"], [
        { "task": { "status": "completed" } }, { "error": { "code": "link_unreachable" } },
    ]);
}

#[test]
fn all_get_one_snapshot_and_each_brings_its_own_branch_back() {
    let (laptop, hosts) = pool(["", ""]);
    init(&laptop);
    for host in &hosts {
        clone(&laptop, host);
    }
    laptop.write("work/old", "edited\n");
    laptop.write("note", "sent along\n");
    let script = "'cat old \"$ENVLINK_ATTACHMENTS\"/note > made; echo $HOME >> made'";
    let all =
        laptop.json(&format!("run --all --provider shell --branch try --attach ../note {script}"));
    let tasks = Vec::from_iter(list(&all["machines"]).iter().map(|own| &own["task"]));
    assert_eq!(tasks[0]["changes"]["base"], tasks[1]["changes"]["base"]);
    for (host, label) in hosts.iter().zip(["a", "b"]) {
        let made = sh(&laptop, "work", &format!("git show try-{label}:made"));
        assert_eq!(made, format!("edited\nsent along\n{}\n", host.path("").display()));
    }
}

#[test]
fn ctrl_c_stops_them_all() {
    let (laptop, hosts) = pool(["", ""]);
    let all = laptop.spawn(&format!("exec --all --project app sh -c 'echo $$ > pid; {UNTIL_GO}'"));
    let pids = hosts.each_ref().map(|host| host.await_file("app/pid"));
    all.signal(Signal::INT);
    all.finish().exited(130);
    eventually(|| pids.iter().any(|pid| is_alive(pid.trim())), |is_any_alive| !is_any_alive);
    eventually(|| laptop.json("tasks"), |all| each(&all["tasks"], "status") == ["cancelled"; 2]);
}

#[test]
fn a_repeat_with_a_key_runs_nothing_again() {
    let (laptop, hosts) = pool(["", ""]);
    for _ in 0..2 {
        laptop.ok("run --all --key once --project app --provider shell 'echo ran >> log'");
    }
    assert_eq!(hosts.each_ref().map(|host| host.read("app/log")), ["ran\n"; 2]);
}
