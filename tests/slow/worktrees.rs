//! A child works on its caller's tree as it stood, and its changes come back as a branch.

use serde_json::{Value, json};

use crate::fake_agent::*;
use crate::harness::*;
use crate::repository::*;

#[test]
fn the_child_sees_exactly_the_callers_tree_and_no_checkout_is_touched() {
    let (laptop, target) = with_clones("--access full-access");
    sh(&target, "app", "echo stashed > text; git stash -q; echo mine > text");
    sh(
        &laptop,
        "work",
        r"echo stashed > text; git stash -q; git checkout -qb feature; echo unpushed > unpushed; git add .; git commit -qm second
        git mv old 'new name'; rm gone; echo staged > both; git add both; echo unstaged >> both; echo secret > ignored
        printf '\0\377\1' > binary; printf 'a\r\nb\r\n' > crlf; echo x > 'café ü'; echo 'exit' > tool; chmod +x tool; ln -s sub/file link",
    );
    let before = [checkout(&laptop, "work"), checkout(&target, "app")];

    for place in [ACROSS, HERE] {
        let task = delegate(
            &laptop,
            place,
            &format!("{FILES}; test ! -e ignored && git log --format=%s; git status --short"),
        );
        let summary = sh(&laptop, "work", FILES)
            + "second\nfirst\n"
            + &sh(&laptop, "work", "git --no-optional-locks status --short");
        assert_has!(task, { "status": "completed", "summary": summary, "changes": { "branch": null, "files": [] } });
        assert_eq!([checkout(&laptop, "work"), checkout(&target, "app")], before);
    }
    assert_has!(target.json("threads")["threads"], [{ "projectId": "app" }]);
}

#[test]
fn changes_return_as_a_branch_and_apply_on_top_of_uncommitted_work() {
    for place in [ACROSS, HERE] {
        let (laptop, _target) = with_clones("--access full-access");
        laptop.write("work/draft", "mine\n");
        let script = r"git mv old moved; git commit -qm committed; rm gone; sed -i.bak 1s/1/one/ text; rm text.bak
                       printf '\0\377' > 'naïve bin'; printf 'a\r\n' > crlf; chmod +x sub/file; ln -s text link; echo x > ignored";
        let task = delegate(&laptop, place, &format!("{script}; {FILES}"));
        let id = text(&task["taskId"]);
        assert_has!(task["changes"], {
            "branch": format!("envlink/git-mv-old-moved-{id:.4}"), "applyCommand": format!("envlink apply {id}"),
            "files": ["crlf", "gone", "link", "moved", "naïve bin", "old", "sub/file", "text"],
        });
        let beyond_branch =
            format!("git diff --name-only {} {}", branch(&task), text(&task["changes"]["commit"]));
        assert_eq!(sh(&laptop, "work", &beyond_branch), "draft\n");
        assert_says!(
            sh(&laptop, "work", &format!("git log --format=%s {}", branch(&task))),
            "committed"
        );
        let diff = laptop.ok(&format!("diff {id}"));
        assert!(
            diff.contains("+one") && diff.contains("rename to moved") && !diff.contains("draft"),
            "{diff}"
        );

        let index = sh(&laptop, "work", "echo 21 >> text; cksum .git/index");
        laptop.ok(&format!("apply {id}"));
        assert_eq!(sh(&laptop, "work", "cksum .git/index"), index);
        assert_eq!(
            sh(&laptop, "work", "head -1 text; tail -1 text; sed -i.bak '$d' text; rm text.bak"),
            "one\n21\n"
        );
        assert_eq!(sh(&laptop, "work", FILES), task["summary"]);
        assert_has!(laptop.json(&format!("apply {id}")), { "applied": [] });
    }
}

#[test]
fn on_a_conflict_apply_says_so_and_changes_nothing() {
    let (laptop, _target) = with_clones("--access full-access");
    for (theirs, ours, path) in [
        ("echo theirs > text", "echo ours > text", "text"),
        ("echo theirs > ignored; git add -f ignored", "echo ours > ignored", "ignored"),
    ] {
        let task = delegate(&laptop, ACROSS, &format!("{theirs}; echo also > other"));
        sh(&laptop, "work", ours);
        let before = checkout(&laptop, "work");
        let error = laptop.fails(3, &format!("apply {}", text(&task["taskId"])));
        assert_says!(error["message"], format!("conflict with your working tree in {path}"));
        assert_eq!(
            (checkout(&laptop, "work"), laptop.read(&format!("work/{path}"))),
            (before, "ours\n".into())
        );
    }
}

#[test]
fn changes_return_after_a_failure_a_stop_and_a_crash() {
    let (laptop, mut target) = with_clones("--access full-access");
    assert_has!(delegate(&laptop, ACROSS, "touch made; false"), { "status": "failed", "changes": { "files": ["made"] } });

    let begin = |target: &Machine, name: &str| {
        let id = laptop.detach(&format!(
            "{ACROSS} 'touch {name}; echo > {}; sleep 120'",
            target.path(name).display()
        ));
        target.await_file(name);
        id
    };
    let stopped = begin(&target, "stopped");
    laptop.ok(&format!("stop {stopped}"));
    assert_has!(laptop.task_is(&stopped, "cancelled")["changes"], { "files": ["stopped"] });

    let crashed = begin(&target, "crashed");
    target.kill();
    target.serve();
    assert_has!(laptop.task_is(&crashed, "interrupted")["changes"], { "files": ["crashed"] });
}

#[test]
fn a_repository_that_a_child_makes_stays_behind_and_its_other_changes_return() {
    let (laptop, _target) = with_clones("--access full-access");
    let script = "git init -q unborn; touch unborn/file made; rm gone; git init -q gone";
    let task = delegate(&laptop, ACROSS, script);
    assert_has!(task, { "status": "completed", "changes": { "files": ["gone", "made"] } });
    assert_says!(task.to_string(), "is a repository of its own");
}

#[test]
fn a_follow_up_moves_the_branch_on_unless_a_person_has_taken_it() {
    let (laptop, _target) = with_clones("--access full-access");
    let first = delegate(&laptop, ACROSS, "echo one > text");
    let follow_up = |script: &str| {
        let sent = laptop.json(&format!("send {} '{script}'", text(&first["taskId"])));
        laptop.task_is(text(&sent["taskId"]), "completed")
    };
    laptop.ok(&format!("apply {}", text(&first["taskId"])));
    let tip = sh(&laptop, "work", &format!("git rev-parse {}", branch(&first)));
    let second = follow_up("echo two > text");
    assert_eq!(branch(&second), branch(&first));
    sh(&laptop, "work", &format!("git merge-base --is-ancestor {} {}", tip.trim(), branch(&first)));
    laptop.ok(&format!("apply {}", text(&second["taskId"])));
    assert_eq!(laptop.read("work/text"), "two\n");

    sh(&laptop, "work", &format!("git checkout -qf {}", branch(&first)));
    let before = checkout(&laptop, "work");
    let third = follow_up("echo three > text");
    assert_eq!(
        (branch(&third), checkout(&laptop, "work")),
        (format!("envlink/echo-{:.4}", text(&third["taskId"])).as_str(), before)
    );
}

#[test]
fn applying_a_follow_up_takes_back_what_it_took_back() {
    let (laptop, _target) = with_clones("--access full-access");
    let first = delegate(&laptop, ACROSS, "echo new > foo; echo temp > temp; echo one > text");
    let sibling = delegate(&laptop, ACROSS, "touch sibling");
    let apply = |task: &Value| laptop.json(&format!("apply {}", text(&task["taskId"])));
    apply(&first);
    apply(&sibling);

    let id = text(&first["taskId"]);
    let sent = laptop.json(&format!("send {id} 'mv foo bar; rm temp; seq 20 > text'"));
    let second = laptop.task_is(text(&sent["taskId"]), "completed");
    assert_has!(apply(&second), { "applied": ["bar", "foo", "temp", "text"] });
    assert_eq!(sh(&laptop, "work", "git status --short"), "?? bar\n?? sibling\n");
    assert_has!(apply(&second), { "applied": [] });
}

#[test]
fn a_follow_up_brings_all_its_changes_if_the_earlier_ones_were_thrown_away() {
    let (laptop, _target) = with_clones("--access full-access");
    let first = delegate(&laptop, ACROSS, "echo one > one");
    let id = text(&first["taskId"]);
    laptop.ok(&format!("apply {id}"));
    sh(&laptop, "work", "rm one");

    let sent = laptop.json(&format!("send {id} 'echo two > two'"));
    let id = text(&sent["taskId"]);
    laptop.task_is(id, "completed");
    assert_has!(laptop.json(&format!("apply {id}")), { "applied": ["one", "two"] });
}

#[test]
fn four_children_at_once_give_four_branches_and_their_parent_is_told_of_them() {
    let ((laptop, agent), target) = (with_agent("laptop", ""), Machine::start("box"));
    laptop.link_to(&target, "--access full-access --new-repos");
    init(&laptop);
    laptop.detach("--mode full-access lead");
    let parent = agent.turn("lead");
    let names = ["a", "b", "c", "d"];
    let tasks = std::thread::scope(|scope| {
        let target = json!({ "environmentId": "box", "providerInstanceId": "shell" });
        let calls = names.map(|name| json!({ "task": format!("touch {name}"), "target": target }));
        calls
            .map(|call| scope.spawn(|| parent.tools().ok("delegate_task", call)))
            .map(|call| call.join().unwrap())
    });
    for (task, name) in tasks.iter().zip(names) {
        let task = laptop.task_is(text(&task["taskId"]), "completed");
        assert_eq!(
            sh(&laptop, "work", &format!("git diff --name-only HEAD {}", branch(&task))).trim(),
            name
        );
    }
    parent.reply("waiting");
    assert_eq!(agent.turn("notification").prompt.matches("on the branch envlink/").count(), 4);
}

#[test]
fn a_child_in_a_worktree_delegates_into_another_and_takes_its_changes_in() {
    let (laptop, _target) = with_clones("--access full-access");
    sh(&laptop, "work", "git branch envlink");
    let script =
        "touch middle; id=$(envlink run --detach --worktree --provider shell 'mv middle bottom')
                  envlink wait $id && envlink apply $id";
    let task = delegate(&laptop, ACROSS, script);
    let branch = format!("envlink-touch-middle-{:.4}", text(&task["taskId"]));
    assert_has!(task, { "status": "completed", "changes": { "branch": branch, "files": ["bottom"] } });
}

#[test]
fn a_plan_leaves_no_branch() {
    let (machine, agent) = with_agent("box", "");
    init(&machine);
    let id = machine.detach("--worktree --plan think");
    agent.turn("think").reply("a plan");
    assert_has!(machine.task_is(&id, "completed"), { "changes": null });
}

#[test]
fn the_tree_of_the_call_goes_after_an_outage_and_the_changes_come_back_after_another() {
    let (mut laptop, mut target) = with_clones("--access full-access");
    target.kill();
    laptop.link_has("status", "unreachable");
    laptop.write("work/text", "at the call\n");
    let id = laptop.detach(&format!(
        "{ACROSS} 'cp text copy; cd {}; {UNTIL_GO}; echo > done'",
        target.path("work").display()
    ));
    laptop.write("work/text", "later\n");
    laptop.kill();
    laptop.serve();
    target.serve();

    laptop.task_is(&id, "running");
    laptop.kill();
    target.write("work/go", "");
    target.await_file("work/done");
    laptop.serve();
    let task = laptop.task_is(&id, "completed");
    assert_eq!(sh(&laptop, "work", &format!("git show {}:copy", branch(&task))), "at the call\n");
}

#[test]
fn a_task_says_when_only_its_changes_are_missing_and_a_stop_then_loses_none() {
    let (laptop, mut target) = with_clones("--access full-access");
    let app = target.path("app").display().to_string();
    target.shut_down();
    before_git(&mut target, &format!("[ -e {app}/ended ] && (cd {app}; {UNTIL_GO})"));
    target.serve();

    let id = laptop.detach(&format!("{ACROSS} 'touch made {app}/ended'"));
    let until_noted = |words: &str| {
        let note = || laptop.json(&format!("show {id}"))["note"].to_string();
        eventually(note, |note| note.contains(words))
    };
    until_noted("Fetching its changes");
    target.kill();
    until_noted("its changes will be fetched when the link is back");
    assert_has!(laptop.json(&format!("stop {id}")), { "status": "cancel_requested" });

    target.write("app/go", "");
    target.serve();
    assert_has!(laptop.task_is(&id, "completed")["changes"], { "files": ["made"] });
}

#[test]
fn a_project_is_matched_by_its_repository_and_never_by_chance() {
    let (laptop, target) = with_clones("--access full-access");
    let matched = || laptop.run(&format!("run --json --dry-run {ACROSS} true")).json();
    assert_has!(matched(), { "projectId": "app", "isolation": "worktree" });
    sh(&laptop, "work", "git remote add origin git@example.com:team/app.git");
    sh(&target, "app", "git remote add upstream https://example.com/team/app");
    assert_has!(matched(), { "projectId": "app" });

    sh(&target, "app", "git remote set-url upstream https://example.com/other/fork");
    let error = laptop.fails(2, &format!("run {ACROSS} true"));
    assert_has!(error, { "code": "target_required", "link": { "label": "box" } });
    assert_says!(error["help"], "`envlink access laptop --new-repos`");
    assert_has!(delegate(&laptop, &format!("{ON_BOX} --worktree"), "true"), { "status": "completed" });

    sh(&target, "app", "rm -rf .git; git init -q; git commit -qm other --allow-empty");
    assert_says!(
        laptop.fails(2, &format!("run {ON_BOX} --worktree true"))["message"],
        "is not a checkout of the caller's repository"
    );
    assert_eq!(list(&laptop.json("tasks")["tasks"]).len(), 1);
}

#[test]
fn a_caller_in_a_subfolder_gets_that_subfolder_and_is_told_when_a_shared_folder_differs() {
    let (laptop, target) = with_clones("--access full-access");
    let from_sub = |flags: &str| {
        let mut command = laptop.command(&format!("run --json {ACROSS} {flags} 'cat file; pwd'"));
        Started::new(command.current_dir(laptop.path("work/sub")), b"").finish().exited(0).json()
    };
    assert_has!(from_sub("--shared"), { "summary": format!("in\n{}\n", target.path("app/sub").display()), "note": null, "changes": null });
    laptop.write("work/sub/file", "edited\n");
    assert_says!(from_sub("--shared")["note"], "differs from your working tree");
    let summary = from_sub("")["summary"].take();
    assert!(
        text(&summary).starts_with("edited\n") && text(&summary).ends_with("/sub\n"),
        "{summary}"
    );
}

#[test]
fn a_new_repository_just_works_and_its_second_task_sends_only_what_is_new() {
    let (mut laptop, target) =
        linked("--access full-access --new-repos --project app --worktree-only");
    init(&laptop);
    sh(
        &laptop,
        "work",
        "head -c 300000 /dev/urandom > big; git add .; git commit -qm big; head -c 300000 /dev/urandom > untracked",
    );
    for line in ["first", "second"] {
        laptop.write("work/text", line);
        assert_has!(delegate(&laptop, ACROSS, "cat text"), { "summary": line, "projectId": null });
    }
    target.ok("access laptop --no-new-repos");
    assert_has!(laptop.json("threads --on box"), { "threads": [] });

    let sent = bytes_sent(&laptop.shut_down());
    assert!(sent.len() == 2 && sent[0] > 600_000 && sent[1] < 4_000, "{sent:?}");
}

#[test]
fn shared_paths_appear_and_the_setup_runs_once_under_the_threads_mode() {
    let (laptop, target) =
        with_clones("--access approval-required --approvals caller --worktree-only");
    target.write("app/.venv/tool", "shared\n");
    target.ok(
        "project add ../app --share .venv --share absent --setup 'echo ready | tee -a ignored'",
    );
    let id = laptop.detach(&format!("{ACROSS} 'cat .venv/tool ignored'"));
    for command in ["echo ready | tee -a ignored", "cat .venv/tool ignored"] {
        eventually(|| laptop.json("approvals"), |open| open["approvals"][0]["detail"] == command);
        laptop.ok(&format!("approve {id} --for-thread"));
    }
    let task = laptop.task_is(&id, "completed");
    assert_has!(task, { "summary": "shared\nready\n", "changes": { "files": [] } });
    assert_says!(
        laptop.ok(&format!("show {}", text(&task["childThreadId"]))),
        "\"absent\" is not shared"
    );

    let again = laptop.json(&format!("send {id} 'cat .venv/tool ignored'"));
    assert_has!(laptop.task_is(text(&again["taskId"]), "completed"), { "summary": "shared\nready\n" });
}

#[test]
fn a_worktree_goes_once_its_changes_are_stored_and_not_before() {
    let (mut laptop, target) =
        (Machine::start("laptop"), Machine::with_config("box", "worktree_idle = '1ms'"));
    laptop.link_to(&target, "--access full-access --new-repos");
    init(&laptop);
    let worktree = |task: &Value| target.path("home/worktrees").join(text(&task["childThreadId"]));
    let unheard = laptop.detach(&format!(
        "{ACROSS} 'echo kept > made; cd {}; {UNTIL_GO}'",
        target.path("work").display()
    ));
    let unheard = laptop.task_is(&unheard, "running");
    laptop.kill();
    target.write("work/go", "");
    eventually(|| target.json("threads"), |listed| listed["threads"][0]["status"] == "completed");

    // By the time that a later worktree has come and gone, this one has been considered too.
    init(&target);
    let later = delegate(&target, HERE, "touch made");
    eventually(|| worktree(&later).exists(), |exists| !exists);
    assert!(worktree(&unheard).join("made").exists());

    laptop.serve();
    eventually(|| worktree(&unheard).exists(), |exists| !exists);
    let sent = laptop.json(&format!("send {} 'cat made'", text(&unheard["taskId"])));
    assert_has!(laptop.task_is(text(&sent["taskId"]), "completed"), { "summary": "kept\n", "changes": { "files": ["made"] } });
}

#[test]
fn a_tree_that_cannot_travel_whole_is_refused_with_the_cause_before_anything_starts() {
    let (laptop, target) = linked("--access full-access --new-repos");
    for (script, cause) in [
        ("rm -rf .git", "is not in a git repository"),
        ("rm -rf .git; git init -q", "has no commits yet"),
        ("git config lfs.extension.zip.clean gzip", "uses Git LFS extensions"),
    ] {
        sh(&laptop, "", "rm -rf work; mkdir work");
        init(&laptop);
        sh(&laptop, "work", script);
        for place in [ACROSS, "--provider shell"] {
            let error = laptop.fails(2, &format!("run {place} --worktree true"));
            assert_says!(error["message"], cause);
            assert_eq!(laptop.fails(2, &format!("run {place} --worktree --dry-run true")), error);
        }
        laptop.ok(&format!("run {ON_BOX} --shared true"));
    }
    assert_eq!(each(&target.json("threads")["threads"], "projectId"), ["app"; 3]);
}

#[test]
fn a_tree_over_the_limit_is_neither_stored_nor_copied_and_a_shared_folder_still_works() {
    let (laptop, _target) = with_clones("--access full-access");
    // It is sparse, and takes no room.
    std::fs::File::create(laptop.path("work/huge")).unwrap().set_len(17 << 30).unwrap();
    let objects = sh(&laptop, "work", "git count-objects");
    let error = laptop.fails(3, &format!("run {ACROSS} true"));
    assert_says!(error["message"], "16 GiB");
    assert_says!(error["message"], "the largest is \"huge\"");
    assert_eq!(laptop.fails(3, &format!("run {ACROSS} --dry-run true")), error);
    let task = laptop.json(&format!("run {ACROSS} --shared true"));
    assert_says!(task["note"], "differs from your working tree");
    assert_eq!(sh(&laptop, "work", "git count-objects"), objects);
}

#[test]
fn an_empty_git_folder_makes_no_repository() {
    let (laptop, _target) = linked("--access full-access");
    sh(&laptop, "work", "mkdir .git");
    assert_has!(delegate(&laptop, ACROSS, "true"), { "status": "completed", "projectId": "scratch" });
}

#[test]
fn a_machine_without_git_says_so() {
    let (laptop, mut target) = with_clones("--access full-access");
    target.shut_down();
    target.env.push(("PATH".into(), "/nowhere".into()));
    target.serve();
    laptop.link_has("status", "reachable");
    assert_says!(
        laptop.fails(2, &format!("run {ACROSS} true"))["message"],
        "on \"box\", git is not installed"
    );
    assert_has!(target.json("threads"), { "threads": [] });
}

#[test]
fn a_disk_that_cannot_take_the_code_is_the_hosts_failure_and_not_the_callers_mistake() {
    let (laptop, target) = with_clones("--access full-access");
    target.write("home/mirrors", "a file in the folder's place");
    let error = laptop.fails(1, "run --on box --provider shell true");
    assert_has!(error, { "code": "orchestration_error", "link": { "label": "box" } });

    std::fs::remove_file(target.path("home/mirrors")).unwrap();
    laptop.ok("run --on box --provider shell true");
}
