//! A child's work comes back as commits that one would be glad to push.

use serde_json::json;

use crate::harness::*;
use crate::repository::*;

const TWO_COMMITS: &str = "echo a > a; git add a; git commit -qm 'add a' -m Because; echo b > b; git add b; git commit -qm 'add b'";

#[test]
fn a_branch_is_named_by_its_title_or_its_caller_and_has_the_childs_very_commits() {
    let (laptop, _target) = with_clones("--access full-access");
    let task = delegate(
        &laptop,
        &format!("{ACROSS} --title 'Fix upload test'"),
        &format!("{TWO_COMMITS}; git rev-parse HEAD; touch c"),
    );
    assert_eq!(branch(&task), format!("envlink/fix-upload-test-{:.4}", id(&task)));
    assert_eq!(log(&laptop, "work", branch(&task)), "Fix upload test\nadd b\nadd a\nfirst\n");
    assert_eq!(sh(&laptop, "work", &format!("git rev-parse {}~", branch(&task))), task["summary"]);

    let arguments = json!({ "task": "touch c", "branch": "me/fix", "mode": "wait", "target": { "environmentId": "box", "providerInstanceId": "shell" } });
    assert_eq!(branch(&laptop.json(&format!("tool delegate_task '{arguments}'"))), "me/fix");
    for (status, name) in
        [(3, "main"), (3, "me"), (3, "me/fix/more"), (2, "a..b"), (2, "-x"), (2, "HEAD")]
    {
        let error = laptop.fails(status, &format!("run {ACROSS} --branch={name} true"));
        assert_eq!(
            laptop.fails(status, &format!("run {ACROSS} --branch={name} --dry-run true")),
            error
        );
    }
    assert_eq!(list(&laptop.json("tasks")["tasks"]).len(), 2);
}

#[test]
fn a_branch_that_someone_makes_meanwhile_is_left_alone() {
    let (laptop, target) = with_clones("--access full-access");
    let task = laptop.detach(&format!(
        "{ACROSS} --branch fix 'touch made; cd {}; {UNTIL_GO}'",
        target.path("app").display()
    ));
    sh(&laptop, "work", "git branch fix");
    target.write("app/go", "");
    assert_eq!(
        branch(&laptop.task_is(&task, "completed")),
        format!("envlink/touch-made-{task:.4}")
    );
    assert_eq!(log(&laptop, "work", "fix"), "first\n");
}

#[test]
fn a_follow_up_that_commits_replaces_what_envlink_committed_unless_that_was_pushed() {
    let (laptop, _target) = with_clones("--access full-access");
    let first = delegate(&laptop, ACROSS, "touch a");
    assert_eq!(
        log(&laptop, "work", branch(&follow_up(&laptop, &first, "", "touch b"))),
        "touch b\ntouch a\nfirst\n"
    );
    let committed = follow_up(&laptop, &first, "", "git add .; git commit -qm both");
    assert_eq!(
        (branch(&committed), log(&laptop, "work", branch(&first))),
        (branch(&first), "both\nfirst\n".into())
    );

    sh(&laptop, "work", &format!("git update-ref refs/remotes/origin/pushed {}", branch(&first)));
    let amended = follow_up(&laptop, &first, "", "git commit -q --amend -m better");
    assert_eq!(
        [branch(&first), branch(&amended)].map(|name| log(&laptop, "work", name)),
        ["both\nfirst\n", "better\nfirst\n"]
    );
}

#[test]
fn apply_commits_moves_the_branch_and_leaves_the_callers_edits_uncommitted() {
    let (laptop, _target) = with_clones("--access full-access");
    sh(&laptop, "work", "echo 21 >> text; echo staged > old; git add old; touch notes");
    let task = delegate(
        &laptop,
        &format!("{ACROSS} --title Rest"),
        &format!("git reset -q; {TWO_COMMITS}; sed -i 1s/1/one/ text"),
    );
    let state =
        || sh(&laptop, "work", &format!("git status --short; git log --format=%s; {FILES}"));
    let before = state();

    assert_has!(laptop.json(&format!("apply --commits {}", id(&task))), { "commits": 3, "applied": ["a", "b", "text"] });
    assert!(
        state().starts_with("M  old\n M text\n?? notes\nRest\nadd b\nadd a\nfirst\n"),
        "{}",
        state()
    );
    assert_eq!(
        sh(&laptop, "work", "git show HEAD:text | sed -n '1p;$p'; git log -1 --format=%b HEAD~2"),
        "one\n20\nBecause\n\n"
    );
    assert_has!(laptop.json(&format!("apply --commits {}", id(&task))), { "commits": 0, "applied": [] });
    laptop.ok("apply --undo");
    assert_eq!(state(), before);

    // After a plain apply, and on a branch that has moved on.
    laptop.ok(&format!("apply {}", id(&task)));
    sh(&laptop, "work", "git commit -qm mine old");
    assert_has!(laptop.json(&format!("apply --commits {}", id(&task))), { "commits": 3, "applied": [] });
    assert!(
        state().starts_with(" M text\n?? notes\nRest\nadd b\nadd a\nmine\nfirst\n"),
        "{}",
        state()
    );
    sh(&laptop, "work", "git commit -qam later");
    assert_says!(laptop.fails(3, "apply --undo")["message"], "the branch has moved since");
}

#[test]
fn commits_that_build_on_the_callers_edits_wait_until_those_are_committed() {
    let (laptop, _target) = with_clones("--access full-access");
    laptop.write("work/old", "mine\n");
    let [committed, uncommitted] = ["; git commit -qam theirs", ""]
        .map(|end| delegate(&laptop, ACROSS, &format!("echo theirs >> old{end}")));
    let before = checkout(&laptop, "work");
    assert_says!(
        laptop.fails(3, &format!("apply --commits {}", id(&uncommitted)))["help"],
        "commit your own edits first"
    );
    assert_eq!(checkout(&laptop, "work"), before);

    sh(&laptop, "work", "git commit -qam mine");
    for task in [committed, uncommitted] {
        assert_has!(laptop.json(&format!("apply --commits {}", id(&task))), { "commits": 1 });
        assert_eq!(sh(&laptop, "work", "git status --short; git show HEAD:old"), "mine\ntheirs\n");
        laptop.ok("apply --undo");
    }

    let amended =
        delegate(&laptop, ACROSS, "touch more; git add more; git commit -q --amend -m other");
    assert_says!(
        laptop.fails(3, &format!("apply --commits {}", id(&amended)))["message"],
        "do not build on yours"
    );
}

#[test]
fn the_commits_of_a_follow_up_go_on_top_of_those_that_were_applied() {
    let (laptop, _target) = with_clones("--access full-access");
    let first = delegate(&laptop, &format!("{ACROSS} --title One"), "echo one >> old");
    laptop.ok(&format!("apply --commits {}", id(&first)));
    let second = follow_up(&laptop, &first, "", "echo two >> old; git commit -qam Two");
    laptop.ok(&format!("apply --commits {}", id(&second)));
    assert_eq!(
        sh(&laptop, "work", "git status --short; cat old; git log --format=%s"),
        "old\none\ntwo\nTwo\nOne\nfirst\n"
    );
}

#[test]
fn a_look_at_a_running_child_leaves_no_trace_in_its_result() {
    let (laptop, target) = with_clones("--access full-access");
    let wait = format!("(cd {}; {UNTIL_GO})", target.path("app").display());
    let task =
        laptop.detach(&format!("{ACROSS} 'echo hunter2 > key; {wait}; echo key >> .gitignore'"));
    laptop.task_is(&task, "running");
    eventually(|| laptop.ok(&format!("diff {task}")), |diff| diff.contains("hunter2"));
    target.write("app/go", "");
    assert_has!(laptop.task_is(&task, "completed")["changes"], { "files": [".gitignore"] });
    assert!(!sh(&laptop, "work", "git log --all --patch -m").contains("hunter2"));
}

#[test]
fn diff_takes_paths_and_stat_as_git_does() {
    let (laptop, _target) = with_clones("--access full-access");
    let task =
        delegate(&laptop, ACROSS, "echo 21 >> text; echo more >> sub/file; mv old sub/new.txt");
    let [base, commit] = ["baseCommit", "commit"].map(|name| text(&task["changes"][name]));
    for (folder, arguments) in [
        ("work", "--stat"),
        ("work", "-- sub"),
        ("work/sub", "file"),
        ("work/sub", "--stat"),
        ("work", "--stat -- '*.txt' text"),
        ("work/sub", "-- :/ :!file"),
    ] {
        let ours = sh(&laptop, folder, &format!("envlink diff {} {arguments}", id(&task)));
        assert!(
            !ours.is_empty()
                && ours == sh(&laptop, folder, &format!("git diff {base} {commit} {arguments}")),
            "{arguments}: {ours}"
        );
    }
}

#[test]
fn only_the_latest_applied_branches_are_kept_and_any_that_is_unapplied_or_someones_own() {
    let laptop = Machine::new("laptop");
    init(&laptop);
    let script = "for n in $(seq 36); do touch $n; git add $n; export GIT_COMMITTER_DATE=\"$((2000000000 + n)) +0000\"; git commit-tree -p HEAD -m $n $(git write-tree); git rm -qf $n; done";
    let commits: Vec<envlink_policy::ObjectId> =
        sh(&laptop, "work", script).lines().map(|id| id.parse().unwrap()).collect();
    let checkout = envlink_worktree::Checkout::at(&laptop.path("work"));
    let base = checkout.head().unwrap();
    for (number, commit) in commits.iter().enumerate() {
        let name = if number == 1 { "named".to_owned() } else { format!("envlink/{number}") };
        checkout.store_changes([&base, commit], &[name], "title").unwrap();
        if number > 0 {
            sh(
                &laptop,
                "work",
                &format!("git update-ref refs/envlink/applied/{base}/{commit} {commit}"),
            );
        }
    }
    let oldest =
        "git for-each-ref --sort=committerdate --count=4 --format='%(refname:short)' refs/heads";
    assert_eq!(sh(&laptop, "work", oldest), "main\nenvlink/0\nnamed\nenvlink/3\n");
}
