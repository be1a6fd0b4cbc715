//! `apply` brings all of a child's changes or none, loses nothing of the user's, and can be undone.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;
use crate::repository::*;

/// Runs `script` on the box, and returns its task's id.
fn changed_by(laptop: &Machine, script: &str) -> String {
    text(&delegate(laptop, ACROSS, script)["taskId"]).to_owned()
}

fn refusal(laptop: &Machine, line: &str) -> Value {
    let before = checkout(laptop, "work");
    let error = laptop.fails(3, line);
    assert_eq!(checkout(laptop, "work"), before);
    error
}

#[test]
fn undo_puts_back_the_exact_bytes_one_apply_at_a_time() {
    let (laptop, _target) = with_clones("--access full-access");
    sh(
        &laptop,
        "work",
        r"echo 'mixed text' > .gitattributes; printf 'a\r\nb\n' > mixed; chmod 600 text",
    );
    let first = changed_by(&laptop, "rm mixed; rm -r sub; echo file > sub; echo 21 >> text");
    let second = changed_by(&laptop, "mkdir -p new/folder; ln -s nowhere new/folder/link");
    let mut trees = Vec::new();
    for id in [&first, &second] {
        trees.push(checkout(&laptop, "work"));
        laptop.ok(&format!("apply {id}"));
    }
    assert_eq!(sh(&laptop, "work", "find text -perm 600"), "text\n");

    assert_says!(laptop.fails(2, &format!("apply --undo {first}"))["message"], "of another task");
    assert_has!(laptop.json("apply --undo"), { "restored": ["new/folder/link"] });
    assert_eq!(
        (checkout(&laptop, "work"), laptop.path("work/new").exists()),
        (trees.remove(1), false)
    );
    laptop.ok(&format!("apply --undo {first}"));
    assert_eq!(checkout(&laptop, "work"), trees[0]);
    assert_says!(laptop.fails(2, "apply --undo")["message"], "no `envlink apply` to undo");
}

#[test]
fn a_follow_up_of_changes_that_were_undone_is_not_merged_as_if_they_were_there() {
    let (laptop, _target) = with_clones("--access full-access");
    let first = changed_by(&laptop, "echo theirs > old");
    laptop.ok(&format!("apply {first}"));
    laptop.ok("apply --undo");
    laptop.write("work/old", "ours\n");
    let second = laptop.json(&format!("send {first} 'touch more'"))["taskId"].take();
    laptop.task_is(text(&second), "completed");
    assert_says!(refusal(&laptop, &format!("apply {}", text(&second)))["message"], "tree in old,");
}

#[test]
fn undo_keeps_later_edits() {
    let (laptop, _target) = with_clones("--access full-access");
    laptop.ok(&format!("apply {}", changed_by(&laptop, "echo theirs | tee text old")));
    sh(&laptop, "work", "echo later | tee -a text gone");
    assert_says!(refusal(&laptop, "apply --undo")["message"], "you have edited text since");
    sh(&laptop, "work", "mv text mine");
    laptop.ok("apply --undo");
    assert_eq!(sh(&laptop, "work", "git status --short"), " M gone\n?? mine\n");
}

#[test]
fn apply_that_is_killed_before_any_of_its_steps_is_finished_or_undone_by_the_next() {
    let (laptop, _target) = with_clones("--access full-access");
    let id =
        changed_by(&laptop, "mv sub lib; rm old; mkdir old; echo in > old/file; echo 21 >> text");
    sh(&laptop, "work", "echo uncommitted >> sub/file");
    let (before, git) = (checkout(&laptop, "work"), sh(&laptop, "", "command -v git"));
    laptop.ok(&format!("apply {id}"));
    let after = checkout(&laptop, "work");
    laptop.ok("apply --undo");

    let counter = laptop.path("calls").display().to_string();
    let killer = format!(
        "echo >> {counter}; [ $(wc -l < {counter}) -ge $KILL_AT ] && kill -9 $PPID && exit"
    );
    laptop.write("bin/git", &format!("#!/bin/sh\n{killer}\nexec {} \"$@\"", git.trim()));
    sh(&laptop, "", "chmod +x bin/git");
    let path = format!("{}:/usr/bin:/bin", laptop.path("bin").display());
    let killed_at = |line: &str, step: usize| {
        laptop.write("calls", "");
        let mut command = laptop.command(line);
        Started::new(command.env("PATH", &path).env("KILL_AT", step.to_string()), b"")
            .finish()
            .status
            .is_none()
    };

    let mut unfinished = 0;
    for step in (1..200).take_while(|step| killed_at(&format!("apply {id}"), *step)) {
        if sh(&laptop, "work", "git for-each-ref refs/envlink/applying refs/envlink/saved")
            .is_empty()
        {
            assert_eq!(
                sh(&laptop, "work", "git --no-optional-locks status --short"),
                " M sub/file\n",
                "step {step}"
            );
            continue;
        }
        unfinished += 1;
        if step % 2 == 0 {
            laptop.ok(&format!("apply {id}"));
            assert_eq!(checkout(&laptop, "work"), after, "step {step}");
        }
        laptop.ok("apply --undo");
        assert_eq!(checkout(&laptop, "work"), before, "step {step}");
    }
    assert!(unfinished > 5 && checkout(&laptop, "work") == after, "{unfinished}");

    for step in (1..200).take_while(|step| killed_at("apply --undo", *step)) {
        laptop.run("apply --undo");
        assert_eq!(checkout(&laptop, "work"), before, "step {step} of undoing");
        laptop.ok(&format!("apply {id}"));
    }
    assert_eq!(checkout(&laptop, "work"), before);
}

#[test]
fn an_edit_in_a_renamed_folder_survives_an_interruption_while_files_are_exchanged() {
    let (laptop, _target) = with_clones("--access full-access");
    sh(
        &laptop,
        "work",
        "mkdir src; for n in $(seq 1000 3999); do echo $n > src/$n; done; git add .; git commit -qm many",
    );
    let (id, other) = (changed_by(&laptop, "mv src lib"), changed_by(&laptop, "touch other"));
    sh(&laptop, "work", "echo uncommitted >> src/1000");

    for (signal, way_on) in [(Signal::KILL, "apply --undo"), (Signal::INT, &format!("apply {id}"))]
    {
        let (apply, began) = (laptop.spawn(&format!("apply {id}")), std::time::Instant::now());
        while laptop.path("work/src/1000").exists() {
            assert!(began.elapsed() < PATIENCE, "{}", apply.stderr());
        }
        apply.signal(signal);
        if apply.finish().status.is_none()
            && !sh(&laptop, "work", "git for-each-ref '**/applying'").is_empty()
        {
            let saved = "git show refs/envlink/applying:src/1000";
            assert_eq!(sh(&laptop, "work", saved), "1000\nuncommitted\n");
            for line in [format!("apply {other}"), format!("run {ACROSS} true")] {
                assert_says!(laptop.fails(2, &line)["message"], "has not finished");
            }
        }
        laptop.ok(way_on);
        let folder = if signal == Signal::KILL { "src" } else { "lib" };
        let seen = sh(
            &laptop,
            "work",
            "ls -d src lib 2>/dev/null || true; cat */1000; ls */[1-3]??? | wc -l",
        );
        assert_eq!(seen, format!("{folder}\n1000\nuncommitted\n3000\n"));
    }
}

#[test]
fn a_change_outside_a_sparse_checkout_is_refused_by_name_until_it_is_checked_out() {
    let (laptop, _target) = with_clones("--access full-access");
    sh(&laptop, "work", "git sparse-checkout set --sparse-index elsewhere");
    let id = changed_by(&laptop, "echo more >> sub/file; echo 21 >> text");
    assert_says!(
        refusal(&laptop, &format!("apply {id}"))["message"],
        "sub/file, which your sparse checkout excludes"
    );
    sh(&laptop, "work", "git sparse-checkout add sub");
    assert_has!(laptop.json(&format!("apply {id}")), { "applied": ["sub/file", "text"] });
    assert_eq!(laptop.read("work/sub/file"), "in\nmore\n");
}

#[test]
fn nothing_that_is_ignored_is_written_over_or_advised_to_be() {
    let (laptop, _target) = with_clones("--access full-access");
    for (theirs, ours, path) in [
        ("echo theirs > ignored; git add -f ignored", "echo ours > ignored", "ignored"),
        ("mkdir ignored; touch ignored/file; git add -f ignored", "echo ours > ignored", "ignored"),
        ("rm -r sub; touch sub", "echo ours > sub/ignored", "sub/ignored"),
    ] {
        let id = changed_by(&laptop, theirs);
        sh(&laptop, "work", ours);
        let error = refusal(&laptop, &format!("apply {id}"));
        assert_says!(error["message"], format!("working tree in {path},"));
        assert_says!(error["help"], "move your copy elsewhere");
        assert_eq!(laptop.read(&format!("work/{path}")), "ours\n");
    }
}

#[test]
fn a_file_that_the_child_stops_tracking_leaves_the_branch_and_stays_on_the_disk() {
    let (laptop, _target) = with_clones("--access full-access");
    let task = delegate(&laptop, ACROSS, "git rm -q --cached old; echo old >> .gitignore");
    laptop.ok(&format!("apply {}", text(&task["taskId"])));
    assert_eq!(laptop.read("work/old"), "old\n");
    let on_branch = format!("git diff --name-status HEAD {}", text(&task["changes"]["branch"]));
    assert_eq!(sh(&laptop, "work", &on_branch), "M\t.gitignore\nD\told\n");
}

#[test]
fn to_stop_tracking_a_file_that_was_already_ignored_is_a_change() {
    let (laptop, _target) = with_clones("--access full-access");
    sh(&laptop, "work", "echo old >> .gitignore; git commit -qam ignore");
    let task = delegate(&laptop, ACROSS, "git rm -q --cached old");
    let on_branch = format!("git diff --name-status HEAD {}", branch(&task));
    assert_eq!(sh(&laptop, "work", &on_branch), "D\told\n");
    laptop.ok(&format!("apply {}", text(&task["taskId"])));
    assert_eq!(laptop.read("work/old"), "old\n");

    // Collecting again finds nothing new, or the worktree would never count as stored.
    let idle = laptop.json(&format!("send {} true", text(&task["taskId"])));
    let idle = laptop.task_is(text(&idle["taskId"]), "completed");
    assert_eq!(idle["changes"]["commit"], task["changes"]["commit"]);
}

#[test]
fn changes_reach_neither_the_nodes_home_nor_whatever_a_link_leads_to() {
    let (mut laptop, target) = (Machine::new("laptop"), Machine::start("box"));
    init(&laptop);
    laptop.env.push(("ENVLINK_HOME".into(), laptop.path("work/node").display().to_string()));
    laptop.serve();
    laptop.link_to(&target, "--access full-access --new-repos");
    sh(&laptop, "work", "ln -s ../app ignored");
    for (script, cause) in [
        ("mkdir node; touch node/config.toml", "node/config.toml, in the node's home"),
        ("mkdir ignored; touch ignored/file; git add -f ignored", "working tree in ignored,"),
    ] {
        assert_says!(
            laptop.fails(3, &format!("apply {}", changed_by(&laptop, script)))["message"],
            cause
        );
    }
    assert!(!laptop.path("work/node/config.toml").exists() && !laptop.path("app/file").exists());
}

#[test]
fn the_saved_tree_of_a_linked_working_tree_outlasts_a_gc_in_the_main_one() {
    let (laptop, _target) = with_clones("--access full-access");
    let id = changed_by(&laptop, "rm old");
    sh(&laptop, "work", "git worktree add -q ../linked");
    sh(&laptop, "linked", &format!("echo mine > draft; envlink apply {id}"));
    sh(&laptop, "work", "git gc -q --prune=now");
    assert_says!(laptop.fails(2, "apply --undo")["message"], "no `envlink apply` to undo");
    assert_eq!(sh(&laptop, "linked", "git gc -q; envlink apply --undo >&2; cat old"), "old\n");
}

#[test]
fn a_follow_up_takes_back_its_own_edit_although_another_was_thrown_away() {
    let (laptop, _target) = with_clones("--access full-access");
    sh(&laptop, "work", "git config core.fileMode false; chmod +x text");
    let first = changed_by(&laptop, "echo debug >> text; echo edit >> old");
    laptop.ok(&format!("apply {first}"));
    sh(&laptop, "work", "git checkout -q old");
    let second = laptop.json(&format!("send {first} 'seq 20 > text'"))["taskId"].take();
    laptop.task_is(text(&second), "completed");
    laptop.ok(&format!("apply {}", text(&second)));
    assert_eq!(sh(&laptop, "work", "test -x text; tail -1 text; cat old"), "20\nold\nedit\n");
}

#[test]
fn a_failure_of_git_names_its_command() {
    let (laptop, _target) = with_clones("--access full-access");
    delegate(&laptop, ACROSS, "echo new > made");
    assert_says!(laptop.run("diff last ':(bogus)x'").stderr, "git diff-tree failed");
}
