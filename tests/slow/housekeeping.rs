//! Finished work can be found and removed, and work that is nowhere else stays.

use serde_json::Value;

use crate::harness::*;
use crate::repository::{ACROSS, HERE, branch, delegate, follow_up, id, init, sh, with_clones};

fn branches(machine: &Machine) -> String {
    sh(machine, "work", "git branch --format='%(refname:short)'")
}

fn workspaces_with(machine: &Machine, file: &str) -> usize {
    sh(machine, "home", &format!("find . -name {file}")).lines().count()
}

#[test]
fn tasks_are_filtered_by_status_machine_project_and_words() {
    let (laptop, _target) = linked("--access full-access");
    laptop.ok(&format!("run {ON_BOX} --title 'Upload 100% of it' true"));
    laptop.run(&format!("run {ON_BOX} --title 'upload test' false"));
    laptop
        .ok("run --provider shell --mode full-access --project scratch --title 'local test' true");
    let found =
        |filter: &str| each(&laptop.json(&format!("tasks {filter}"))["tasks"], "title").join(", ");
    assert_eq!(found("--status failed"), "upload test");
    assert_eq!(
        found("--status failed --status completed --on box"),
        "upload test, Upload 100% of it"
    );
    assert_eq!(found("--on laptop"), "local test");
    assert_eq!(found("--project app test"), "upload test");
    assert_eq!(found("of UPLOAD"), "Upload 100% of it");
    assert_eq!(found("%"), "Upload 100% of it");
    assert_eq!(laptop.ok("tasks nothing").trim(), "No task matches.");
    assert_has!(laptop.fails(3, "tasks --on bxo"), { "code": "link_not_found" });
    laptop.ok("unlink box");
    assert_eq!(found("--on box test"), "upload test");
}

#[test]
fn last_is_the_latest_task_of_this_folder() {
    let (laptop, _target) = with_clones("--access full-access");
    assert_has!(laptop.fails(3, "show last"), { "code": "task_not_found" });
    let task = delegate(&laptop, ACROSS, "echo new > made");
    sh(&laptop, "app", &format!("envlink run {ON_BOX} 'echo elsewhere'"));
    assert_eq!(laptop.json("show last")["taskId"], task["taskId"]);
    assert_says!(laptop.ok("diff last"), "+new");
    laptop.ok("apply last");
    assert_eq!(laptop.read("work/made"), "new\n");
    let next = laptop.json("send last 'cat made'");
    assert_has!(laptop.json("wait last")["tasks"], [{ "taskId": next["taskId"], "summary": "new\n" }]);
    laptop.ok("rm last");
    assert_has!(laptop.json("tasks")["tasks"], [{ "summary": "elsewhere\n" }]);
}

#[test]
fn rm_takes_the_branch_and_the_workspace_and_only_with_force_what_is_unapplied() {
    for place in [ACROSS, HERE] {
        let (laptop, target) = with_clones("--access full-access");
        laptop.ok("project add .");
        let host = if place == HERE { &laptop } else { &target };
        let first = delegate(&laptop, place, "echo 1 > made");
        let second = follow_up(&laptop, &first, "", "echo 2 > more");
        let refusal = laptop.fails(3, &format!("rm {}", id(&first)));
        assert_says!(refusal["message"], "have not been applied");
        assert_eq!(workspaces_with(host, "more"), 1);

        laptop.ok(&format!("apply {}", id(&second)));
        assert_has!(laptop.json(&format!("rm --dry-run {}", id(&first)))["removed"], [{ "branches": [branch(&first)] }]);
        assert_says!(branches(&laptop), branch(&first));
        assert_has!(laptop.json(&format!("rm {}", id(&first)))["removed"], [{ "note": null }]);
        assert_eq!((branches(&laptop), workspaces_with(host, "more")), ("main\n".into(), 0));
        assert_eq!(laptop.read("work/more"), "2\n");

        let unwanted = delegate(&laptop, place, "echo 3 > unwanted");
        laptop.ok(&format!("rm --force {}", id(&unwanted)));
        assert_eq!((branches(&laptop), workspaces_with(host, "unwanted")), ("main\n".into(), 0));
        assert_has!(laptop.json("tasks"), { "tasks": [] });
    }
}

#[test]
fn clean_keeps_what_is_open_unapplied_or_has_the_users_own_commits() {
    let (laptop, target) = with_clones("--access full-access");
    let [merged, unapplied, extended] =
        ["a", "b", "c"].map(|name| delegate(&laptop, ACROSS, &format!("echo > {name}")));
    sh(
        &laptop,
        "work",
        &format!(
            "git merge -q {}; git switch -q {}; git commit -qm mine --allow-empty; git switch -q main",
            branch(&merged),
            branch(&extended),
        ),
    );
    let plain = laptop.json(&format!("run {ON_BOX} --shared true"));
    let open = laptop.detach(&format!("{ON_BOX} --shared '{UNTIL_GO}'"));
    assert_has!(laptop.fails(3, &format!("rm --force {open}")), { "code": "request_conflict" });

    let ids = |all: &Value| each(all, "taskId").join(" ");
    assert_has!(laptop.json("clean --older-than 1h"), { "removed": [], "kept": [] });
    let (foreseen, cleaned) = (laptop.json("clean --dry-run"), laptop.json("clean"));
    assert_eq!(ids(&foreseen["removed"]), ids(&cleaned["removed"]));
    assert_says!(ids(&cleaned["removed"]), id(&merged));
    assert_says!(ids(&cleaned["removed"]), id(&plain));
    assert_says!(ids(&cleaned["kept"]), id(&unapplied));
    assert!(!branches(&laptop).contains(branch(&merged)));

    laptop.ok("clean --force");
    assert_eq!(branches(&laptop), format!("{}\nmain\n", branch(&extended)));
    assert_eq!(ids(&laptop.json("tasks")["tasks"]), open);
    target.write("app/go", "");
}

#[test]
fn a_removed_tasks_key_does_not_run_it_again() {
    let machine = Machine::start("box");
    let run = "run --project app --provider shell --mode full-access --key once 'echo ran >> log'";
    machine.ok(run);
    machine.ok("clean");
    machine.run(run);
    assert_eq!(machine.read("app/log"), "ran\n");
}

#[test]
fn status_shows_the_disk_that_workspaces_take_and_clean_frees_it() {
    let machine = Machine::start("box");
    init(&machine);
    machine.ok("project add .");
    let size = || machine.json("status")["disk"]["workspaces"].as_u64();
    delegate(&machine, HERE, "head -c 3000000 /dev/urandom > ignored");
    eventually(size, |bytes| *bytes > Some(3_000_000));
    machine.ok("clean");
    eventually(size, |bytes| bytes.is_some_and(|bytes| bytes < 100_000));
    assert_says!(machine.ok("status"), "workspaces");
}

#[test]
fn completions_know_peers_projects_tags_and_ids() {
    let (laptop, target) =
        (Machine::start("laptop"), Machine::with_config("box", "tags = ['gpu']"));
    target.ok("project add ../work --name site");
    laptop.link_to(&target, "--access full-access");
    let id = laptop.detach(&format!("{ON_BOX} true"));
    let complete = |line: &str| {
        let offered =
            sh(&laptop, "work", &format!("ENVLINK_COMPLETE=fish envlink -- envlink {line}"));
        Vec::from_iter(offered.lines().filter_map(|line| line.split('\t').next())).join(" ")
    };
    assert_eq!(complete("exec --on b"), "box");
    assert_eq!(complete("unlink b"), "box");
    assert_eq!(complete(&format!("apply {}", &id[..3])), id);
    assert_eq!(complete("rm las"), "last");
    eventually(|| complete("run --project si"), |offered| offered == "site");
    assert_eq!(complete("run --any --tag g"), "gpu");
}
