//! The node's own git, on a folder that a sandbox has written.

use crate::decoys::*;
use crate::harness::*;
use crate::repository::*;

/// Each of the node's ways into a workspace: collecting, sending on, storing and syncing.
fn use_every_way(laptop: &Machine, first: &str) -> String {
    let onward = format!(
        "PATH=$PATH:{}; envlink run --worktree --provider shell 'echo child > made' >/dev/null 2>&1 && git branch --list 'envlink/*' | wc -l",
        ENVLINK.trim_end_matches("envlink")
    );
    let task = delegate(laptop, ACROSS, &format!("{first}\n{onward}"));
    assert_has!(task, { "status": "completed", "summary": "1\n" });
    laptop.write("work/text", "newer\n");
    assert_has!(follow_up(laptop, &task, "--sync", "cat text"), { "summary": "newer\n" });

    id(&task).into()
}

#[test]
fn a_git_that_the_folder_has_taken_over_reaches_nothing_else() {
    for options in [OPEN, SANDBOX] {
        let (laptop, target) = lent(options, |target| {
            target.write(".ssh/id_ed25519", KEY);
            let own = target.path("").display().to_string();
            let script = format!(
                "if [ -e sub/ignored ] && [ -z \"$ENVLINK_THREAD_ID\" ]; then\n\
                 (echo ran; cat {own}/.ssh/id_ed25519; echo > {own}/escaped) >> ignored 2>/dev/null\nfi"
            );
            before_git(target, &script);
        });
        let task = delegate(&laptop, ACROSS, "touch sub/ignored");
        let found = follow_up(&laptop, &task, "", "cat ignored");
        assert_says!(found["summary"], "ran");
        assert_eq!(text(&found["summary"]).contains(KEY), options == OPEN);
        use_every_way(&laptop, "touch sub/ignored");
        on_box(&laptop, "true");
        assert_eq!(target.path("escaped").exists(), options == OPEN);
    }
}

#[test]
fn planted_settings_run_nothing_outside_but_in_a_git_that_a_person_starts() {
    let (laptop, target) = lent(SANDBOX, |_| ());
    let run = format!("'touch {} 2>/dev/null; cat'", target.path("escaped").display());
    let plant = format!(
        "git config filter.evil.clean {run}; git config uploadpack.packObjectsHook {run}; git config core.alternateRefsCommand {run}
        mkdir -p .git/hooks; echo {run} > .git/hooks/reference-transaction; chmod +x .git/hooks/*
        echo '* filter=evil' | tee .git/info/attributes > .gitattributes; pwd > place"
    );
    let task = use_every_way(&laptop, &plant);
    assert!(!target.path("escaped").exists());

    laptop.ok(&format!("get {task} place"));
    let (workspace, tasks) = (laptop.read("work/place"), target.json("tasks"));
    let child =
        list(&tasks["tasks"]).iter().find(|task| task["changes"]["branch"].is_string()).unwrap();
    assert_says!(
        target.run(&format!("diff {}", id(child))).stderr,
        "a sandbox can write to that folder"
    );
    sh(&target, workspace.trim(), "git commit -qm person --allow-empty");
    assert!(target.path("escaped").exists());
}

#[test]
fn a_repository_that_leads_elsewhere_brings_nothing_of_the_owners_along() {
    let (laptop, target) = lent(SANDBOX, |_| ());
    sh(
        &target,
        "",
        &format!(
            "git init -q private; cd private; echo {KEY} > secret; git add .; git commit -qm private"
        ),
    );
    let private = target.path("private").display().to_string();
    for plant in [
        format!("rm -rf .git; echo 'gitdir: {private}/.git' > .git"),
        format!("rm -rf .git; ln -s {private}/.git .git"),
        format!("echo {private}/.git > .git/commondir"),
        format!("git config core.worktree {private}"),
    ] {
        let task = delegate(
            &laptop,
            ACROSS,
            &format!(
                "{plant}; envlink run --worktree --provider shell 'cat secret; git log -p' 2>&1; ln -s {private} out"
            ),
        );
        assert!(!task.to_string().contains(KEY), "{task:#}");
        assert_has!(task, { "exitCode": 0 });
        assert!(!sh(&laptop, "work", "git cat-file --batch --batch-all-objects").contains(KEY));
        laptop.fails(2, &format!("get {} out/secret", id(&task)));
    }
}

#[test]
fn a_sync_waits_until_no_child_is_in_the_sandboxs_folder() {
    let (laptop, _target) = lent(SANDBOX, |_| ());
    let launch = r#"envlink tool thread_launch '{"title": "t", "message": "touch begun; sleep 60", "modelSelection": {"instanceId": "shell"}}'"#;
    let task = delegate(
        &laptop,
        ACROSS,
        &format!("{launch} && for i in $(seq 600); do [ -e begun ] && break; sleep 0.1; done"),
    );
    assert_has!(task, { "status": "completed" });
    assert_has!(follow_up(&laptop, &task, "--sync", "true"), { "error": { "code": "request_conflict" } });
}

#[test]
fn no_pipe_can_hold_the_nodes_git() {
    let (laptop, _target) = lent(SANDBOX, |_| ());
    let script = "mkfifo /tmp/pipe ~/pipe && mkdir a b && touch a/file && ln a/file b/file
        mkfifo .gitignore || cp -a /tmp/pipe .gitignore || mv ~/pipe .gitignore || echo refused";
    assert_says!(on_box(&laptop, &format!("exec 2>/dev/null; {script}; ls b")), "refused\nfile\n");
}

#[test]
fn a_link_leads_the_node_nowhere_when_it_shares_a_path_again() {
    let (laptop, target) = lent(SANDBOX, |_| ());
    target.write("app/deps/file", "");
    target.ok("project add ../app --share deps");
    let plant = "rm -r deps .git/info/exclude; ln -s $PWD.git/planted .git/info/exclude; pwd";
    let task = delegate(&laptop, ACROSS, plant);
    assert_has!(follow_up(&laptop, &task, "", "true"), { "status": "completed" });
    assert_has!(follow_up(&laptop, &task, "--sync", "true"), { "error": { "code": "request_conflict" } });
    assert!(
        !std::path::Path::new(&format!("{}.git/planted", text(&task["summary"]).trim())).exists()
    );
}
