//! A task says what came back and what stayed behind, and nothing that its child made goes unannounced.

use serde_json::{Value, json};

use crate::fake_agent::*;
use crate::harness::*;
use crate::repository::*;

fn with_config(config: &str) -> (Machine, Machine) {
    let (laptop, target) = (Machine::start("laptop"), Machine::with_config("box", config));
    laptop.link_to(&target, "--access full-access --new-repos");
    init(&laptop);
    identify(&target);
    (laptop, target)
}

fn worktree(target: &Machine, task: &Value) -> std::path::PathBuf {
    target.path("home/worktrees").join(text(&task["childThreadId"]))
}

#[test]
fn what_stays_behind_is_named_and_only_ignored_files_go_with_an_idle_worktree() {
    let (laptop, target) = with_config("worktree_idle = '1ms'");
    let side = "git switch -qc side; touch work; git add .; git commit -qm work; git switch -q -";
    let kept = [
        ("echo x >> text; git stash -q", "stash", "stash"),
        (side, "branch", "side"),
        ("git init -q inner", "repository", "inner/"),
        ("git init -q sub", "repository", "sub/.git/"),
    ]
    .map(|(script, kind, name)| {
        let task = delegate(&laptop, ACROSS, script);
        assert_has!(task["changes"], { "branch": null, "leftBehind": [{ "kind": kind, "name": name }], "leftBehindCount": 1 });
        assert_says!(task["note"], name);
        task
    });

    let apply = format!("apply {}", text(&kept[0]["taskId"]));
    assert_says!(laptop.ok(&apply), "No changes came back, so there is nothing to apply.");

    // As Go leaves its modules.
    let build =
        "mkdir -p ignored/read-only; touch ignored/read-only/model.ckpt; chmod -R a-w ignored";
    let ran = laptop.pipe(&format!("run {ACROSS} -"), build.as_bytes()).exited(0).stderr;
    assert!(
        ran.contains("ignored/read-only/model.ckpt (ignored)") && !ran.contains("changed nothing"),
        "{ran}"
    );
    let built = laptop.json("tasks")["tasks"][0].take();
    let transcript = || target.ok(&format!("show {}", text(&built["childThreadId"])));
    eventually(transcript, |told| told.contains("removed with ignored/read-only/model.ckpt"));
    assert!(
        !worktree(&target, &built).exists()
            && kept.iter().all(|task| worktree(&target, task).exists())
    );
    assert_eq!(target.path("home/worktrees").read_dir().unwrap().count(), 2 * kept.len());
}

#[test]
fn a_commit_on_no_branch_is_named_and_a_result_that_the_child_applied_is_not() {
    let (laptop, _target) = with_config("");
    let script = "git switch -q --detach; git commit -qm lost --allow-empty; git rev-parse HEAD; git switch -q main 2>/dev/null";
    let task = delegate(&laptop, ACROSS, script);
    assert_has!(task["changes"], { "leftBehind": [{ "kind": "commit", "name": text(&task["summary"]).trim() }] });

    let script = format!(
        "id=$(envlink run --detach {HERE} 'touch below'); envlink wait $id; envlink apply $id; touch above"
    );
    assert_has!(delegate(&laptop, ACROSS, &script)["changes"], { "files": ["above", "below"], "leftBehind": [] });
}

#[test]
fn the_oldest_ignored_files_go_first_when_worktrees_outgrow_their_cap() {
    let (laptop, target) = with_config("max_worktree_mib = 5");
    let tasks = [(); 3].map(|()| {
        delegate(&laptop, &format!("--fresh {ACROSS}"), "head -c 2000000 /dev/zero > ignored")
    });
    let kept = || tasks.each_ref().map(|task| worktree(&target, task).join("ignored").exists());
    eventually(kept, |kept| *kept == [false, true, true]);
}

#[test]
fn ignored_files_go_with_their_thread_and_what_a_crash_left_goes_at_the_next_start() {
    let (laptop, mut target) = with_config("");
    let task = delegate(&laptop, ACROSS, "touch ignored");
    assert_says!(task["note"], "for up to 14 days");
    // Its confirmation goes ahead of this.
    delegate(&laptop, ACROSS, "true");
    target.shut_down();
    for debris in [
        "worktrees/.tmp1/file",
        "worktrees/cut.git/draft/file",
        "worktrees/cut.removed/file",
        "mirrors/.tmp2/file",
    ] {
        target.write(&format!("home/{debris}"), "");
    }
    target.configure("keep_history = '1s'");
    target.serve();
    let left = || sh(&target, "home", "find worktrees mirrors -mindepth 1 -maxdepth 1");
    eventually(left, String::is_empty);
    assert_has!(target.json("threads"), { "threads": [] });
}

#[test]
fn a_parent_agent_is_told_what_was_sent_and_what_stayed_behind() {
    let ((laptop, agent), target) = (with_agent("laptop", ""), Machine::start("box"));
    laptop.link_to(&target, "--access full-access --new-repos");
    init(&laptop);
    laptop.write("work/notes.txt", "");
    laptop.detach("--mode full-access lead");
    let parent = agent.turn("lead");
    let target = json!({ "environmentId": "box", "providerInstanceId": "shell" });
    let task =
        parent.tools().ok("delegate_task", json!({ "task": "touch ignored", "target": target }));
    assert_has!(task["sent"], { "untracked": { "paths": ["notes.txt"] } });
    parent.reply("waiting");
    let told = agent.turn("notification").prompt.clone();
    assert!(told.contains("> notes.txt") && told.contains("ignored (ignored)"), "{told}");
}

#[test]
fn a_task_gets_its_own_changes_although_a_follow_up_ran_before_they_were_fetched() {
    let (mut laptop, target) = with_clones("--access full-access");
    let wait = format!("cd {}; {UNTIL_GO}", target.path("app").display());
    let first = laptop.detach(&format!("{ACROSS} 'touch first; {wait}'"));
    laptop.task_is(&first, "running");
    let second = laptop.json(&format!("send {first} 'touch second; echo > ~/ended'"));
    laptop.kill();
    target.write("app/go", "");
    target.await_file("ended");
    laptop.serve();
    let [first, second] =
        [&first, text(&second["taskId"])].map(|id| laptop.task_is(id, "completed"));
    assert_has!(first["changes"], { "files": ["first"] });
    assert_has!(second["changes"], { "files": ["first", "second"], "branch": branch(&first) });
}

#[test]
fn changes_that_arrive_after_those_of_their_follow_up_leave_the_branch_where_it_is() {
    let laptop = Machine::new("laptop");
    init(&laptop);
    let script = "for name in first second; do touch $name; git add .; git commit -qm $name; done
                  git rev-parse HEAD~2 HEAD~ HEAD; git reset -q --hard HEAD~2";
    let commits = Vec::from_iter(sh(&laptop, "work", script).lines().map(|id| id.parse().unwrap()));
    let checkout = envlink_worktree::Checkout::at(&laptop.path("work"));
    for commit in [&commits[2], &commits[1]] {
        checkout.store_changes([&commits[0], commit], &["envlink/task".into()], "title").unwrap();
    }
    let tips = sh(&laptop, "work", "git rev-parse envlink/task refs/envlink/results/envlink/task");
    assert_eq!(tips, format!("{}\n", commits[2]).repeat(2));
}

#[test]
fn a_task_whose_worktree_was_deleted_fails_instead_of_saying_that_it_changed_nothing() {
    let (laptop, _target) = with_clones("--access full-access");
    let task = delegate(&laptop, ACROSS, r#"echo work >> text; rm -rf "$PWD""#);
    assert_has!(task, { "status": "failed", "error": { "retryable": false } });
    assert_says!(task["error"]["message"], "worktree was deleted");
}

#[test]
fn a_deleted_worktree_fails_a_task_that_a_message_has_joined() {
    let agent = FakeAgent::new();
    let (laptop, target) = with_config(&agent.provider("agent", ALL_MODES));
    let id = laptop.detach("--on box --provider agent first");
    let first = agent.turn("first");
    assert_has!(laptop.json(&format!("send {id} second")), { "taskId": &id });
    let thread = first.thread();
    eventually(|| target.ok(&format!("show {thread}")), |shown| shown.contains("second"));
    sh(&target, "home", "rm -rf worktrees/*");
    first.reply("one");
    agent.turn("second").reply("two");
    assert_says!(laptop.task_is(&id, "failed")["error"]["message"], "worktree was deleted");
}

#[test]
fn a_follow_up_to_a_deleted_worktree_says_that_it_lacks_the_earlier_changes() {
    let (laptop, _target) = with_clones("--access full-access");
    let first = delegate(&laptop, ACROSS, "touch first");
    let follow_up = |script: &str, status| {
        let sent = laptop.json(&format!("send {} '{script}'", text(&first["taskId"])));
        laptop.task_is(text(&sent["taskId"]), status)
    };
    follow_up(r#"rm -rf "$PWD""#, "failed");
    for script in ["true", "touch second"] {
        assert_says!(follow_up(script, "completed")["note"], "lack the changes of earlier tasks");
    }
}

#[test]
fn the_deletion_of_a_worktree_that_its_mirror_did_not_list_is_noticed() {
    let (laptop, target) = with_clones("--access full-access");
    let first = delegate(&laptop, ACROSS, "touch first");
    sh(&target, "home", "rm -r $(find . -name envlink-worktrees)");
    let sent = laptop.json(&format!(r#"send {} 'rm -rf "$PWD"'"#, text(&first["taskId"])));
    let task = laptop.task_is(text(&sent["taskId"]), "failed");
    assert_says!(task["error"]["message"], "worktree was deleted");
}

#[test]
fn a_deleted_worktree_still_fails_its_task_after_a_restart_and_a_follow_up() {
    let (mut laptop, mut target) = with_clones("--access full-access");
    let wait = format!("cd {}; {UNTIL_GO}", target.path("app").display());
    let first = laptop.detach(&format!("{ACROSS} 'touch first; {wait}'"));
    let task = laptop.task_is(&first, "running");
    let thread = text(&task["childThreadId"]);
    eventually(|| worktree(&target, &task).join("first").exists(), |exists| *exists);
    laptop.kill();
    target.write("app/go", "");
    eventually(
        || target.json(&format!("show {thread}")),
        |shown| shown["thread"]["status"] == "completed",
    );
    target.shut_down();
    sh(&target, "home", "rm -rf worktrees/*");
    target.serve();
    target.ok(&format!("send {thread} 'echo > ~/ended'"));
    target.await_file("ended");
    laptop.serve();
    assert_says!(laptop.task_is(&first, "failed")["error"]["message"], "worktree was deleted");
}

#[test]
fn diff_shows_a_running_tasks_work_so_far_and_then_what_came_back() {
    let (laptop, mut target) = with_clones("--access full-access");
    let id = laptop.detach(&format!(
        "{ACROSS} 'echo x > made; cd {}; {UNTIL_GO}'",
        target.path("app").display()
    ));
    let thread = laptop.task_is(&id, "running")["childThreadId"].take();
    eventually(|| laptop.ok(&format!("diff {id}")), |diff| diff.contains("+x"));
    assert_eq!(sh(&laptop, "work", "git branch --list 'envlink/*'"), "");
    assert_says!(
        laptop.fails(2, &format!("apply {id}"))["message"],
        "is running, and its changes are fetched when"
    );
    target.write("app/go", "");
    laptop.task_is(&id, "completed");

    target.kill();
    laptop.link_has("status", "unreachable");
    let follow_up = laptop.json(&format!("send {id} 'rm made'"))["taskId"].take();
    laptop.ok(&format!("stop {}", text(&follow_up)));
    for id in [follow_up, thread] {
        assert_says!(laptop.ok(&format!("diff {}", text(&id))), "+x");
    }
}

#[test]
fn nothing_that_a_child_writes_in_its_repository_makes_the_node_run_a_program() {
    let (laptop, target) = with_clones("--access full-access");
    let run = format!("touch {}; cat", target.path("ran").display());
    let plant = format!(
        "echo '* filter=x' > .git/info/attributes; mkdir .git/hooks
         for hook in reference-transaction post-index-change; do echo '{run}' > .git/hooks/$hook; chmod +x .git/hooks/$hook; done
         for key in filter.x.clean filter.x.smudge core.fsmonitor core.alternateRefsCommand uploadpack.packObjectsHook remote.x.uploadpack; do
             git config $key '{run}'
         done
         git config remote.x.url .; git config remote.x.promisor true; echo changed > text"
    );
    let onward = format!("envlink run {HERE} 'cat text; touch below'");
    let task =
        delegate(&laptop, ACROSS, &format!("git commit -qm own --allow-empty; {plant}; {onward}"));
    assert_has!(task, { "status": "completed", "changes": { "files": ["text"] } });
    assert_says!(task["summary"], "changed\n");
    assert!(!target.path("ran").exists());
}

#[test]
fn changes_come_back_whatever_the_child_does_to_its_repository() {
    let (laptop, _target) = with_clones("--access full-access");
    for script in [
        "rm -rf .git",
        "touch .git/index.lock; echo junk > .git/index",
        "git sparse-checkout set none",
        "git checkout -q --orphan new",
    ] {
        let task = delegate(&laptop, ACROSS, &format!("{script}; echo 21 >> text"));
        assert_has!(task, { "status": "completed", "changes": { "files": ["text"] } });
    }
}
