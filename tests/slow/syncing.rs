//! A follow-up says when its caller's tree has moved on, and can bring the newer edits along.

use serde_json::json;

use crate::fake_agent::*;
use crate::harness::*;
use crate::repository::*;

#[test]
fn a_follow_up_names_the_newer_edits_and_not_the_childs_own_changes() {
    let (laptop, _target) = with_clones("--access full-access");
    laptop.write("work/notes", "sent\n");
    let task = delegate(&laptop, ACROSS, "touch made; rm gone");
    let note = || laptop.json(&format!("send {} true", id(&task)))["note"].take();
    laptop.ok(&format!("apply {}", id(&task)));
    sh(&laptop, "work", "git add -A; git commit -qm all");
    assert_eq!(note(), json!(null));

    sh(&laptop, "work", "echo 21 >> text; rm old");
    assert_says!(note(), "your newer edits to old and text");
    assert_says!(laptop.ok(&format!("send {} true", id(&task))), "with --sync");
    laptop.ok(&format!("send --sync {} 'sleep 1'", id(&task)));
    assert_eq!(note(), json!(null));
}

#[test]
fn a_sync_merges_the_callers_edits_and_commits_and_only_the_childs_changes_come_back() {
    for place in [ACROSS, HERE] {
        let (laptop, _target) = with_clones("--access full-access");
        let first = delegate(
            &laptop,
            place,
            "sed -i 1s/1/one/ text; git commit -qam child; touch draft ignored",
        );
        sh(
            &laptop,
            "work",
            "echo 21 >> text; git commit -qam caller; git tag v2; rm gone; echo new > staged; git add staged; touch notes",
        );
        let look = "sed -n '1p;$p' text; git log --format=%s; git describe --tags --abbrev=0; git status --short; ls ignored";
        let synced = follow_up(&laptop, &first, "--sync", look);
        assert_eq!(
            synced["summary"],
            "one\n21\nchild\ncaller\nfirst\nv2\n D gone\nA  staged\n?? draft\n?? notes\nignored\n"
        );
        assert_has!(synced["changes"], { "files": ["draft", "text"], "branch": branch(&first) });
        assert_has!(laptop.json(&format!("apply {}", id(&synced))), { "applied": ["draft", "text"] });
        assert_has!(
            laptop.json(&format!("show {}", id(&first)))["changes"],
            first["changes"].clone()
        );
    }
}

#[test]
fn a_sync_after_an_apply_brings_what_the_caller_did_to_the_childs_changes() {
    let (laptop, _target) = with_clones("--access full-access");
    let first = delegate(
        &laptop,
        ACROSS,
        "echo theirs > old; echo theirs > made; git add .; git commit -qm child",
    );
    laptop.ok(&format!("apply --commits {}", id(&first)));
    sh(&laptop, "work", "echo better | tee old made");
    let synced =
        follow_up(&laptop, &first, "--sync", "cat old made; git log --format=%s; touch more");
    assert_has!(synced, { "summary": "better\nbetter\nchild\nfirst\n", "changes": { "files": ["more"] } });
}

#[test]
fn on_a_conflict_a_sync_changes_and_runs_nothing() {
    let (laptop, _target) = with_clones("--access full-access");
    let look = format!("{FILES}; git status --short; git rev-parse HEAD");
    let first = delegate(&laptop, ACROSS, &format!("echo theirs > text; {look}"));
    sh(&laptop, "work", "echo ours > text; touch other; git add .; git commit -qm ours");
    let failed = follow_up(&laptop, &first, "--sync", "touch ran");
    assert_says!(
        failed["error"]["message"],
        "conflict with the child's in text, so nothing was changed or run"
    );
    let after = follow_up(&laptop, &first, "", &look);
    assert_has!(after, { "summary": first["summary"], "changes": { "commit": first["changes"]["commit"], "baseCommit": first["changes"]["baseCommit"] } });

    let shared = delegate(&laptop, &format!("{ON_BOX} --shared"), "true");
    assert_says!(
        laptop.fails(2, &format!("send --sync {} true", id(&shared)))["message"],
        "nothing to sync"
    );
}

#[test]
fn a_sync_takes_the_tree_of_its_call_through_an_outage_and_outlasts_its_worktree() {
    let (laptop, mut target) = with_clones("--access full-access");
    let first = delegate(&laptop, ACROSS, "touch made");
    target.kill();
    laptop.link_has("status", "unreachable");
    laptop.write("work/old", "at the call\n");
    let sent = laptop.json(&format!("send --sync {} 'cat old'", id(&first)));
    laptop.write("work/old", "later\n");
    target.configure("worktree_idle = '1ms'");
    target.serve();
    assert_has!(laptop.task_is(id(&sent), "completed"), { "summary": "at the call\n" });

    eventually(|| target.path("home/worktrees").read_dir().unwrap().count(), |left| *left == 0);
    assert_has!(follow_up(&laptop, &first, "", "cat old made"), { "summary": "at the call\n", "changes": { "files": ["made"] } });
}

#[test]
fn a_sync_that_joins_an_agents_task_waits_for_its_turn() {
    let (laptop, (target, agent)) = (Machine::start("laptop"), with_agent("box", ""));
    laptop.link_to(&target, "--access full-access --new-repos");
    init(&laptop);
    let task = laptop.detach("--on box first");
    let first = agent.turn("first");
    let file = format!("home/worktrees/{}/old", first.thread());
    laptop.write("work/old", "newer\n");
    let arguments = json!({ "threadId": task, "message": "second", "sync": true });
    assert_has!(laptop.json(&format!("tool thread_send '{arguments}'")), { "taskId": &task, "delivery": "queued" });
    assert_eq!(target.read(&file), "old\n");

    first.reply("one");
    let second = agent.turn("second");
    assert_eq!(target.read(&file), "newer\n");
    second.reply("two");
    assert_has!(laptop.task_is(&task, "completed")["changes"], { "branch": null, "files": [] });
}

#[test]
fn a_sync_puts_no_earlier_version_of_an_untracked_file_on_the_branch_and_keeps_the_title() {
    let (laptop, _target) = with_clones("--access full-access");
    laptop.write("work/notes", "hunter2\n");
    let first = delegate(
        &laptop,
        &format!("{ACROSS} --title Rest"),
        "touch made; git add -A; git commit -qm all; touch rest",
    );
    laptop.write("work/notes", "hunter3\n");
    let synced = follow_up(&laptop, &first, "--sync", "cat notes");
    assert_eq!(log(&laptop, "work", branch(&synced)), "Rest\nall\nfirst\n");
    assert!(!sh(&laptop, "work", "git log --branches --patch").contains("hunter"));
}

#[test]
fn a_sync_follows_a_renamed_branch_and_leaves_what_the_child_made_of_its_refs_and_ignored_files() {
    let (laptop, _target) = with_clones("--access full-access");
    sh(
        &laptop,
        "work",
        "git switch -qc fix; echo ignored > .worktreeinclude; echo callers > ignored",
    );
    let first = delegate(
        &laptop,
        HERE,
        "echo childs >> ignored; git switch -q main; git commit -qm kept --allow-empty; git switch -q fix",
    );
    sh(
        &laptop,
        "work",
        "git commit -qm newer --allow-empty; git branch -f main; git branch -m fix/v2",
    );
    let synced = follow_up(
        &laptop,
        &first,
        "--sync",
        "git branch --format='%(HEAD) %(refname:short) %(subject)'; cat ignored",
    );
    assert_eq!(synced["summary"], "* fix/v2 newer\n  main kept\ncallers\nchilds\n");
    assert_eq!(each(&synced["changes"]["leftBehind"], "name"), ["main", "ignored"]);

    laptop.write("work/ignored", "changed\n");
    assert_says!(
        follow_up(&laptop, &first, "--sync", "true")["error"]["message"],
        "conflict with the child's in ignored"
    );
}

#[test]
fn a_commit_that_a_sync_cannot_keep_is_named() {
    let (laptop, _target) = with_clones("--access full-access");
    let first = delegate(&laptop, ACROSS, "echo theirs > old; git commit -qam careful");
    sh(&laptop, "work", "echo ours > old; git commit -qam ours; git show HEAD~:old > old");
    let synced = follow_up(&laptop, &first, "--sync", "cat old");
    assert_eq!(synced["summary"], "theirs\n");
    assert_says!(synced["note"], "uncommitted again: careful");
}

#[test]
fn a_sync_that_a_crash_cuts_short_is_finished_before_any_work_is_read() {
    let (laptop, mut target) = with_clones("--access full-access");
    target.shut_down();
    let cue = target.path("cue").display().to_string();
    before_git(
        &mut target,
        &format!(
            "case \"$*\" in *symbolic-ref*) rm {cue} 2>/dev/null && kill -9 $PPID && exit; esac"
        ),
    );
    target.serve();
    let first = delegate(&laptop, ACROSS, "touch made");
    sh(&laptop, "work", "echo newer > old; git commit -qam newer; touch notes");
    target.write("cue", "");
    let sent = laptop.json(&format!("send --sync {} true", id(&first)));
    eventually(|| target.has_died(), |has_died| *has_died);
    target.serve();
    assert_has!(laptop.task_is(id(&sent), "interrupted")["changes"], { "files": ["made"] });
    assert_eq!(
        follow_up(&laptop, &first, "", "cat old; git log -1 --format=%s")["summary"],
        "newer\nnewer\n"
    );
}
