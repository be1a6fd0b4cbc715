//! The caller controls which files leave its machine, and a child runs on exactly those.

use serde_json::json;

use crate::harness::*;
use crate::repository::*;

const OBJECTS: &str = "find .git/objects .git/refs -type f | sort";

#[test]
fn a_project_that_is_a_partial_clone_gives_the_child_every_file() {
    let (laptop, target) = linked("--access full-access");
    init(&laptop);
    let change = |name: &str| format!("echo {name} >> text; git commit -qam {name}");
    sh(
        &laptop,
        "work",
        &format!("git config uploadpack.allowFilter true; git branch behind; {}", change("second")),
    );
    sh(
        &target,
        "app",
        &format!("git clone -q --filter=blob:none file://{} .", laptop.path("work").display()),
    );
    sh(&laptop, "work", "git checkout -q behind");
    let only_new_changes = || {
        let task = delegate(&laptop, ACROSS, &format!("{FILES}; echo x > new"));
        assert_has!(task, { "status": "completed", "summary": sh(&laptop, "work", FILES), "changes": { "files": ["new"] } });
    };
    only_new_changes();

    sh(&laptop, "work", &format!("git checkout -q main; {}", change("third")));
    sh(&target, "app", "git fetch -q");
    only_new_changes();

    for script in ["touch untracked", "git checkout -q HEAD~"] {
        sh(&laptop, "work", script);
        only_new_changes();
    }
}

#[test]
fn a_shallow_project_is_matched_by_a_commit_and_never_taken_for_another_repository() {
    let (laptop, target) = linked("--access full-access");
    init(&laptop);
    sh(&laptop, "work", "git commit -qm second --allow-empty");
    sh(
        &target,
        "app",
        &format!("git clone -q --depth 1 file://{} .", laptop.path("work").display()),
    );
    laptop.write("work/text", "mine\n");
    assert_has!(delegate(&laptop, ACROSS, "cat text; git log --format=%s"), { "summary": "mine\nsecond\nfirst\n" });

    sh(&laptop, "work", "git checkout -q HEAD~");
    assert_says!(laptop.fails(2, &format!("run {ON_BOX} true"))["message"], "is a shallow clone");
    assert_has!(delegate(&laptop, &format!("{ON_BOX} --worktree"), "cat text"), { "summary": "mine\n" });
}

#[test]
fn a_worktree_that_is_not_the_snapshot_never_runs_whatever_git_says() {
    let (laptop, mut target) = with_clones("--access full-access");
    target.shut_down();
    let fault = target.path("fault").display().to_string();
    before_git(
        &mut target,
        &format!("case \"$*\" in *checkout*) $git \"$@\"; sh {fault}; exit 0; esac"),
    );
    target.serve();
    for fault in ["rm text", ": > text", "seq 20 | tr 1 7 > text", "chmod +x text"] {
        target.write("fault", fault);
        let task = delegate(&laptop, ACROSS, "touch ~/ran");
        assert_has!(task, { "status": "failed", "note": null, "changes": { "files": [] } });
        assert_says!(task["error"]["message"], "nothing ran: \"text\" was not written");
        assert!(task["changes"]["branch"].is_null() && !target.path("ran").exists());
    }
}

#[test]
fn a_file_whose_line_ends_differ_from_its_attributes_neither_stops_a_task_nor_comes_back() {
    let (laptop, _target) = with_clones("--access full-access");
    let commit = r"printf 'a\r\n' > dos; echo b > batch; touch -d 2020-01-01 dos; git add .; git commit -qm dos
                   printf 'dos text\nbatch eol=crlf\n' > .gitattributes";
    sh(&laptop, "work", commit);
    assert_has!(delegate(&laptop, ACROSS, "touch dos; cat dos batch"), { "summary": "a\r\nb\r\n", "changes": { "branch": null } });
}

#[test]
fn the_callers_ignore_rules_decide_what_comes_back_and_the_hosts_settings_play_no_part() {
    let (laptop, target) = with_clones("--access full-access");
    laptop.write("my rules", "\u{feff}__pycache__/\r\n*.keep\r\n");
    sh(
        &laptop,
        "work",
        "git config core.excludesFile '~/my rules'; printf '.venv/\\n!wanted.keep' >> .git/info/exclude",
    );
    target.write(".config/git/ignore", "*.sql\n");
    target.write(".config/git/attributes", "* text eol=crlf\n");
    sh(
        &target,
        "",
        "git config --global core.symlinks false; git config --global commit.gpgSign true",
    );
    sh(&laptop, "work", "ln -s text link");

    let make = "mkdir -p migrations .venv __pycache__; touch migrations/001.sql .venv/a __pycache__/b wanted.keep; cat old; test -L link";
    for script in [
        make.to_owned(),
        format!("{make}; git add -A; git commit -qm all; git show --format= --name-only >&2"),
    ] {
        let task = delegate(&laptop, ACROSS, &format!("set -e; {script}"));
        assert!(text(&task["summary"]).starts_with("old\n"), "{task}");
        assert_has!(task, { "status": "completed", "changes": { "files": ["migrations/001.sql", "wanted.keep"] } });
        assert_eq!(each(&task["changes"]["leftBehind"], "name"), [".venv/a", "__pycache__/b"]);
    }
}

#[test]
fn a_named_project_that_holds_the_repository_gets_a_worktree_unless_its_folder_is_asked_for() {
    let (laptop, mut target) = with_clones("--access full-access");
    sh(
        &target,
        "",
        "git clone -q app twin; git -C twin remote remove origin; mkdir other; echo owners > app/text",
    );
    target.ok("project add ../twin");
    target.ok("project add ../other");
    laptop.write("work/text", "callers\n");
    assert_says!(laptop.fails(2, &format!("run {ACROSS} true"))["help"], "name one of them");

    let in_project = |name: &str| format!("{ACROSS} --project {name}");
    let (worktree, folder) = (
        json!({ "summary": "callers\n", "changes": { "files": ["text"] } }),
        json!({ "changes": null, "sent": null }),
    );
    assert_has!(laptop.json(&format!("run {ON_BOX} --dry-run true")), { "isolation": "worktree" });
    assert_has!(delegate(&laptop, ON_BOX, "cat text; echo x > text"), worktree);
    assert_has!(delegate(&laptop, &format!("{ON_BOX} --shared"), "cat text"), { "summary": "owners\n" });
    let objects = sh(&laptop, "work", &format!("echo new > untracked; {OBJECTS}"));
    assert_has!(delegate(&laptop, &in_project("other"), "touch here"), folder);
    assert_eq!(sh(&laptop, "work", OBJECTS), objects);

    target.kill();
    laptop.link_has("status", "unreachable");
    let queued = [("app", "cat text; echo x > text"), ("other", "touch later")];
    let queued =
        queued.map(|(name, script)| laptop.detach(&format!("{} '{script}'", in_project(name))));
    laptop.write("work/text", "later\n");
    target.serve();
    assert_has!(laptop.task_is(&queued[0], "completed"), worktree);
    assert_has!(laptop.task_is(&queued[1], "completed"), folder);
    assert_eq!(sh(&target, "", "cat app/text; ls other"), "owners\nhere\nlater\n");
}

#[test]
fn a_repository_of_dotfiles_travels_only_when_asked_for_and_its_untracked_files_never() {
    let (laptop, target) = linked("--access full-access --new-repos");
    identify(&laptop);
    laptop.write(".ssh/id_ed25519", "private\n");
    let objects = sh(
        &laptop,
        "",
        &format!(
            "git init -q; echo a > .profile; git add .profile; git commit -qm dots; {OBJECTS}"
        ),
    );

    let task = delegate(&laptop, ACROSS, "ls -A");
    assert_has!(task, { "status": "completed", "projectId": "scratch", "summary": "", "sent": null });
    assert_says!(task["note"], "includes your home folder, so it was not sent");
    assert!(sh(&laptop, "", OBJECTS) == objects && !target.path("home/mirrors").exists());

    let task =
        delegate(&laptop, &format!("{ACROSS} --worktree"), "ls -A ..; echo b >> ../.profile");
    assert_has!(task, { "summary": ".git\n.profile\nwork\n" });
    assert_says!(task["note"], "its untracked files were not sent");
    assert_has!(laptop.json(&format!("apply {}", text(&task["taskId"]))), { "applied": [".profile"] });
    assert_says!(
        sh(&laptop, "", "git hash-object .ssh/id_ed25519 | git cat-file --batch-check"),
        "missing"
    );
}

#[test]
fn nothing_is_recorded_for_a_task_that_has_no_place() {
    let (laptop, mut target) = linked("--access auto");
    init(&laptop);
    let objects = sh(&laptop, "work", &format!("echo private > notes; {OBJECTS}"));
    assert_has!(laptop.fails(2, &format!("run {ACROSS} true")), { "code": "target_required" });
    target.ok("access laptop --new-repos");
    laptop.fails(3, "run --on box --provider nobody work");
    laptop.ok(&format!("run {ACROSS} --dry-run true"));
    target.kill();
    laptop.link_has("status", "unreachable");
    laptop.fails(3, &format!("run {ACROSS} --mode full-access true"));
    laptop.fails(4, &format!("run {ACROSS} --no-queue true"));
    assert_eq!(sh(&laptop, "work", OBJECTS), objects);
}

#[test]
fn a_branch_has_none_of_the_callers_untracked_files_unless_the_child_changed_them() {
    let (laptop, _target) = with_clones("--access full-access");
    sh(
        &laptop,
        "work",
        "echo private > todo.txt; echo a > draft; echo new > staged; git add staged; echo 21 >> text",
    );
    let script = "cat todo.txt; echo b >> draft; git add -A; git commit -qm one; git commit -q --amend -m two; touch made";
    let ran = laptop.pipe(&format!("run {ACROSS} --title Work -"), script.as_bytes()).exited(0);
    assert_says!(ran.stderr, "Untracked files are included: draft and todo.txt.");
    let first = laptop.json("tasks")["tasks"][0].take();
    assert_has!(first, { "summary": "private\n", "sent": { "untracked": { "paths": ["draft", "todo.txt"], "count": 2 } } });

    let tip = sh(&laptop, "work", &format!("git rev-parse {}", branch(&first)));
    let sent = laptop.json(&format!("send {} 'touch later'", text(&first["taskId"])));
    let task = laptop.task_is(text(&sent["taskId"]), "completed");
    assert_has!(task["changes"], { "branch": branch(&first), "files": ["draft", "later", "made"] });
    let (branch, [base, commit]) =
        (branch(&task), ["baseCommit", "commit"].map(|name| text(&task["changes"][name])));
    sh(
        &laptop,
        "work",
        &format!("git merge-base --is-ancestor {} {branch}; git gc -q --prune=now", tip.trim()),
    );
    assert_eq!(
        sh(&laptop, "work", &format!("git diff --name-only HEAD {branch}")),
        "draft\nlater\nmade\nstaged\ntext\n"
    );
    let published =
        sh(&laptop, "work", "git rev-list --objects --branches; git log --branches --format=%s");
    assert!(!published.contains("todo.txt") && published.contains("\ntwo\n"), "{published}");
    assert_eq!(
        sh(&laptop, "work", &format!("git show {base}:todo.txt {commit}:todo.txt")),
        "private\n".repeat(2)
    );
}

#[test]
fn an_edit_that_is_hidden_from_git_stays_and_survives_apply() {
    for flag in ["--assume-unchanged", "--skip-worktree"] {
        let (laptop, _target) = with_clones("--access full-access");
        sh(
            &laptop,
            "work",
            &format!("git update-index {flag} text old; sed -i 1s/1/password/ text"),
        );
        let task = delegate(&laptop, ACROSS, "head -1 text; echo 21 >> text");
        assert_has!(task, { "summary": "1\n", "sent": { "withheld": { "paths": ["text"] } } });
        assert_says!(task["note"], "what you have in text, so that was not sent");
        laptop.ok(&format!("apply {}", text(&task["taskId"])));
        assert_eq!(
            sh(&laptop, "work", "head -1 text; tail -1 text; git status --short"),
            "password\n21\n"
        );

        let told = laptop.run(&format!("run {ACROSS} 'echo theirs > text'")).exited(0).stderr;
        assert_eq!(told.matches("was not sent").count(), 1, "{told}");
        let task = laptop.json("tasks")["tasks"][0].take();
        assert_says!(
            laptop.fails(3, &format!("apply {}", text(&task["taskId"])))["message"],
            "working tree in text,"
        );
    }
}

#[test]
fn a_file_that_the_caller_would_encrypt_is_on_no_branch_in_the_clear() {
    let (laptop, _target) = with_clones("--access full-access");
    let crypt = "for key in clean smudge; do git config filter.crypt.$key 'tr a-z n-za-m'; done; git config filter.crypt.required true
                 echo 'secrets/** filter=crypt' > .gitattributes; mkdir secrets; echo earlier > secrets/old; git add .; git commit -qm crypt";
    sh(&laptop, "work", crypt);
    let script = "cat secrets/old; echo hunter2 > secrets/new; git add -A; git commit -qm secret; touch plain";
    let task = delegate(&laptop, ACROSS, script);
    assert_has!(task, { "summary": "rneyvre\n", "changes": { "files": ["plain", "secrets/new"], "filtered": { "paths": ["secrets/new"] } } });
    assert_says!(task["note"], "leaves out the changes to secrets/new");
    let published = sh(&laptop, "work", "git log --branches --patch");
    assert!(!published.contains("hunter2") && published.contains("plain"), "{published}");

    laptop.ok(&format!("apply {}", text(&task["taskId"])));
    assert_eq!(sh(&laptop, "work", "cat secrets/new secrets/old"), "hunter2\nearlier\n");

    sh(&laptop, "work", "git add .; git commit -qm new");
    let task = delegate(&laptop, ACROSS, "cd secrets; cp old copy; mv old moved; rm new");
    assert_eq!(
        sh(&laptop, "work", &format!("git grep -h . {} secrets", branch(&task))),
        "rneyvre\n".repeat(2)
    );
    laptop.ok(&format!("apply {}", text(&task["taskId"])));
    assert_eq!(sh(&laptop, "work/secrets", "grep . *"), "copy:earlier\nmoved:earlier\n");
}

#[test]
fn a_dry_run_is_refused_as_the_real_one_is() {
    let (laptop, _target) = with_clones("--access full-access");
    std::fs::File::create(laptop.path("large")).unwrap().set_len(51 << 20).unwrap();
    laptop.ok(&format!("run {ACROSS} --key used true"));
    for (status, flags) in [(2, "--attach absent"), (3, "--attach ../large"), (3, "--key used")] {
        let real = laptop.fails(status, &format!("run {ACROSS} {flags} false"));
        assert_eq!(laptop.fails(status, &format!("run {ACROSS} {flags} --dry-run false")), real);
    }
    laptop.write("work/notes", "");
    assert_says!(
        laptop.ok(&format!("run {ACROSS} --dry-run true")),
        "Untracked files are included: notes."
    );
}
