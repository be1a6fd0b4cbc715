//! Submodules travel with their edits and unpushed commits, out and back, and need no remote.

use crate::harness::*;
use crate::repository::*;

const STATE: &str = "git status --short; git submodule status --recursive; git submodule foreach -q --recursive git status --short";

/// The laptop's `work` has the submodule `lib`, which has `deep`, and `unused`, which is not checked out.
/// Their remotes are gone.
fn with_submodules(options: &str) -> (Machine, Machine) {
    let (laptop, target) = linked(options);
    init(&laptop);
    sh(&laptop, "", "for name in deep lib unused; do git init -q $name; seq 9 > $name/file; git -C $name add .; git -C $name commit -qm $name; done
                     git -C lib submodule -q add ../deep; git -C lib commit -qm 'add deep'; git -C lib tag v1
                     cd work; git submodule -q add ../lib; git submodule -q add ../unused; git commit -qm submodules
                     git submodule -q update --init --recursive; git submodule -q deinit unused; rm -rf ../deep ../lib ../unused");
    (laptop, target)
}

#[test]
fn the_child_sees_each_submodule_as_its_caller_does() {
    let (laptop, _target) = with_submodules("--access full-access --new-repos");
    sh(
        &laptop,
        "work/lib",
        "echo unpushed > more; git add more; git commit -qm unpushed; echo edit >> file; touch new deep/draft",
    );
    let look = format!(
        "{FILES}; {STATE}; git -C lib log --format=%s; ls -A unused; cat lib/.git lib/deep/.git"
    );
    for place in [ACROSS, HERE] {
        let task = delegate(&laptop, place, &look);
        assert_has!(task, { "summary": sh(&laptop, "work", &look), "note": null, "changes": { "branch": null, "leftBehind": [] } });
        assert_eq!(
            task["sent"]["untracked"]["paths"],
            serde_json::json!(["lib/deep/draft", "lib/new"])
        );
    }
}

#[test]
fn changes_in_submodules_come_back_as_branches_and_are_applied_and_undone_with_the_rest() {
    let (laptop, _target) = with_submodules("--access full-access --new-repos");
    sh(&laptop, "work/lib", "echo mine >> file; touch notes");
    let script = "cd lib/deep; echo 10 >> file; git commit -qam 'fix deep'; cd ..; sed -i 1s/1/one/ file; cd ..; touch top";
    let task = delegate(
        &laptop,
        &format!("{ACROSS} --branch fix --title Fix"),
        &format!("{script}; {FILES}"),
    );
    assert_has!(task["changes"], { "branch": "fix", "files": ["lib/deep/file", "lib/file", "top"], "leftBehind": [] });
    assert_eq!(log(&laptop, "work/lib/deep", "fix"), "fix deep\ndeep\n");
    assert_eq!(
        log(&laptop, "work/lib", "HEAD..fix"),
        "Fix\nWork in progress, as it was delegated\n"
    );
    for (outer, inner) in [("work", "lib"), ("work/lib", "deep")] {
        sh(
            &laptop,
            outer,
            &format!("test $(git rev-parse fix:{inner}) = $(git -C {inner} rev-parse fix)"),
        );
    }
    assert_eq!(sh(&laptop, "work/lib", "git ls-tree --name-only fix"), ".gitmodules\ndeep\nfile\n");
    assert_says!(laptop.ok(&format!("diff {} lib/deep", id(&task))), "+++ b/lib/deep/file");

    let before = sh(&laptop, "work", &format!("{FILES}; {STATE}"));
    assert_has!(laptop.json(&format!("apply {}", id(&task))), { "applied": ["lib/deep/file", "lib/file", "top"] });
    assert_eq!(sh(&laptop, "work", FILES), task["summary"]);
    sh(&laptop, "work/lib/deep", "envlink apply --undo");
    assert_eq!(sh(&laptop, "work", &format!("{FILES}; {STATE}")), before);

    assert_has!(laptop.json(&format!("apply --commits {}", id(&task))), { "commits": 1, "submodules": ["lib/deep", "lib"] });
    assert_eq!(sh(&laptop, "work", FILES), task["summary"]);
    assert_eq!(
        sh(&laptop, "work", "git diff --ignore-submodules=dirty HEAD; git -C lib status --short"),
        " M file\n?? notes\n"
    );
    laptop.ok("apply --undo");
    assert_eq!(sh(&laptop, "work", &format!("{FILES}; {STATE}")), before);
}

#[test]
fn a_conflict_in_a_submodule_changes_nothing_anywhere() {
    let (laptop, _target) = with_submodules("--access full-access --new-repos");
    let task = delegate(&laptop, ACROSS, "echo theirs > lib/deep/file; touch top");
    let before = sh(&laptop, "work", &format!("echo ours > lib/deep/file; {FILES}"));
    assert_says!(
        laptop.fails(3, &format!("apply {}", id(&task)))["message"],
        "working tree in lib/deep/file"
    );
    assert_eq!(sh(&laptop, "work", FILES), before);

    assert_says!(
        laptop.fails(3, &format!("apply {}", id(&task)))["help"],
        "in lib/deep, resolve the conflicts, and run this again"
    );
    sh(
        &laptop,
        "work/lib/deep",
        &format!(
            "git commit -qam ours; ! git merge {}; echo both > file; git commit -qam both",
            branch(&task)
        ),
    );
    assert_has!(laptop.json(&format!("apply {}", id(&task))), { "applied": ["top"] });
}

#[test]
fn a_submodule_that_the_child_merges_in_stays_on_its_branch() {
    let (laptop, _target) = with_submodules("--access full-access --new-repos");
    sh(&laptop, "work", "git submodule -q deinit lib; git switch -qc topic HEAD~");
    let task = delegate(&laptop, ACROSS, "git merge -q main");
    sh(
        &laptop,
        "work",
        &format!("test $(git rev-parse main) = $(git rev-parse {})", branch(&task)),
    );
}

#[test]
fn a_submodule_that_the_child_empties_loses_nothing_and_one_that_it_removes_is_left_to_git() {
    let (laptop, _target) = with_submodules("--access full-access --new-repos");
    let emptied = delegate(&laptop, ACROSS, "rm -rf lib; mkdir lib; touch unused/fetched");
    assert_has!(emptied["changes"], { "files": [], "leftBehind": [{ "kind": "repository", "name": "unused/" }] });

    let removed = delegate(&laptop, ACROSS, "rm -rf lib; git commit -qam 'drop lib'");
    assert_eq!(
        sh(&laptop, "work", &format!("git diff --name-status HEAD {}", branch(&removed))),
        "D\tlib\n"
    );
    assert_says!(
        laptop.fails(3, &format!("apply {}", id(&removed)))["message"],
        "the submodule lib"
    );
    assert!(laptop.path("work/lib/deep/file").exists());
}

#[test]
fn a_projects_own_submodule_is_not_sent_and_a_removed_worktree_comes_back_with_its_submodules() {
    let (mut laptop, mut target) = with_submodules("--access full-access");
    sh(&laptop, "work/lib", "head -c 300000 /dev/urandom > large; git add .; git commit -qm large");
    sh(&target, "", &format!("rm -r app; cp -a {} app", laptop.path("work").display()));
    target.shut_down();
    target.configure("worktree_idle = '1ms'");
    target.serve();
    let task = delegate(
        &laptop,
        ACROSS,
        "cd lib; echo kept > made; git add made; git commit -qm made; touch deep/draft",
    );
    eventually(|| target.path("home/worktrees").read_dir().unwrap().count(), |left| *left == 0);
    let again =
        follow_up(&laptop, &task, "", "cd lib; git log -1 --format=%s; cat made deep/draft");
    assert_has!(again, { "summary": "made\nkept\n", "changes": { "files": ["lib/deep/draft", "lib/made"], "branch": branch(&task) } });
    assert!(bytes_sent(&laptop.shut_down()).iter().all(|bytes| *bytes < 20_000));
}

#[test]
fn a_sync_reaches_into_submodules() {
    let (laptop, _target) = with_submodules("--access full-access --new-repos");
    let task = delegate(&laptop, ACROSS, "cd lib; sed -i 1s/1/one/ file; git commit -qam child");
    sh(&laptop, "work/lib", "echo 10 >> file; git commit -qam caller; touch deep/draft");
    let synced = follow_up(
        &laptop,
        &task,
        "--sync",
        "cd lib; sed -n '1p;$p' file; git log -2 --format=%s; ls deep",
    );
    assert_has!(synced, { "summary": "one\n10\nchild\ncaller\ndraft\nfile\n", "changes": { "files": ["lib/file"] } });
}

#[test]
fn a_repository_outside_the_tree_does_not_travel_by_posing_as_a_submodule() {
    let (laptop, _target) = with_submodules("--access full-access --new-repos");
    sh(
        &laptop,
        "",
        "git init -q private; git -C private commit -qm secret --allow-empty; echo \"gitdir: $PWD/private/.git\" > work/unused/.git",
    );
    let task = delegate(&laptop, ACROSS, "ls -A unused");
    assert_has!(task, { "summary": "", "sent": { "withheld": { "paths": ["unused/"] } } });
}
