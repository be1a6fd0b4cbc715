//! A workspace keeps its ignored files from task to task, and all else in it is exactly the caller's tree.

use serde_json::Value;

use crate::fake_agent::*;
use crate::harness::*;
use crate::repository::*;

/// All that a command can tell of a checkout, but for its ignored files.
fn state() -> String {
    format!(
        "{FILES}; find . -name .git -prune -o -name ignored -prune -o ! -type f -printf '%p %M\\n' | sort
         git status --porcelain --branch; git log --format=%H; git stash list; git tag; git config alias.x || true"
    )
}

/// What a script prints on the box.
#[track_caller]
fn exec(laptop: &Machine, flags: &str, script: &str) -> String {
    let mut command = laptop.command(&format!("exec --on box -n {flags}"));
    Started::new(command.arg(script), b"").finish().exited(0).stdout
}

fn summary(task: &Value) -> &str {
    assert_has!(task, { "status": "completed" });
    text(&task["summary"])
}

#[test]
fn ignored_files_stay_and_only_files_that_differ_are_written() {
    let (mut laptop, _target) = with_clones("--access full-access");
    let times = "pwd; stat -c '%i %z' old text";
    let first = exec(&laptop, "", &format!("echo warm > ignored; {times}"));
    sh(&laptop, "work", "echo 21 >> text; touch -d 2001-01-01 text");
    let second = exec(&laptop, "", &format!("{times}; cat ignored; find text -newer ignored"));

    let [first, second] = [&first, &second].map(|printed| Vec::from_iter(printed.lines()));
    assert_eq!(first[..2], second[..2]);
    assert_ne!(first[2], second[2]);
    assert_eq!(second[3..], ["warm", "text"]);
    let log = laptop.shut_down();
    assert_eq!(
        [log.matches("packed the code").count(), log.matches("as an update").count()],
        [2, 1]
    );
}

#[test]
fn no_file_is_stale_whatever_the_caller_and_the_earlier_task_did() {
    let (laptop, _target) = with_clones("--access full-access");
    let (state, top) = (state(), exec(&laptop, "", "mkdir ignored; pwd"));
    let commit = "git add -A; git commit -qm next";
    for (callers, childs) in [
        ("echo 21 >> text", "true"),
        (
            &format!("git switch -qc new; echo a > added; rm gone; {commit}")[..],
            "echo theirs > old",
        ),
        ("git switch -q main", "echo untracked > stray; mkdir -p empty/deep"),
        ("git switch -q new; chmod +x old", "chmod +x text; rm -r sub"),
        ("rm old; mkdir old; echo in > old/file", "rm text; ln -s /etc text"),
        ("rm -r old; ln -s text old", "rm -r sub; ln -s ignored sub"),
        ("echo staged > added; git add added", &format!("echo own > own; {commit}")),
        ("git tag v1", "git config alias.x '!evil'; git tag theirs"),
        ("git tag -d v1; echo new > untracked", "rm -rf .git"),
        (
            "rm untracked",
            "cp -p text ignored/text; seq 20 | tr 1 2 > text; touch -r ignored/text text",
        ),
        ("echo hidden >> .gitignore", "echo secret > hidden"),
        ("git checkout -q .gitignore", "git update-index --assume-unchanged text; echo x > text"),
        ("git reset -q --hard main", "echo '*' > sub/.gitignore; echo x > sub/extra"),
        (
            "true",
            "echo '* text eol=crlf' > .gitattributes; echo .gitattributes >> .git/info/exclude",
        ),
        ("echo 22 >> text", "chmod 700 sub; mkfifo pipe"),
        ("true", "true"),
    ] {
        sh(&laptop, "work", callers);
        let expected = format!("{top}{}", sh(&laptop, "work", &state));
        let seen = exec(&laptop, "", &format!("pwd; {state}; ({childs}) >/dev/null"));
        assert_eq!(seen, expected, "after {callers}");
    }
}

#[test]
fn a_file_that_is_an_exception_in_an_ignored_folder_comes_back() {
    let (laptop, _target) = with_clones("--access full-access");
    laptop.write("work/.gitignore", "out/*\n!out/*.md\n");
    exec(&laptop, "", "mkdir out; touch out/junk");
    assert_has!(delegate(&laptop, ACROSS, "touch out/report.md")["changes"], { "files": ["out/report.md"] });
}

#[test]
fn a_submodule_that_is_no_longer_checked_out_is_an_empty_folder_and_no_change() {
    let (laptop, _target) = with_clones("--access full-access");
    let add = "git clone -q . ../inner; git submodule -q add $(dirname $PWD)/inner module; git commit -qm module";
    sh(&laptop, "work", add);
    assert_says!(exec(&laptop, "", "ls module"), "text");
    sh(&laptop, "work", "git submodule -q deinit module");
    let task = delegate(&laptop, ACROSS, "ls -A module; git status --porcelain");
    assert_has!(task, { "summary": "", "changes": { "branch": null } });
}

#[test]
fn cargo_rebuilds_what_changed_also_after_a_switch_to_an_older_branch() {
    let (laptop, _target) = with_clones("--access full-access");
    let write =
        |word: &str| laptop.write("work/src/main.rs", &format!("fn main() {{ print!({word:?}) }}"));
    laptop.write("work/Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[workspace]");
    write("old");
    sh(
        &laptop,
        "work",
        "printf 'target\\nCargo.lock\\n' > .gitignore; git add .; git commit -qm old; git switch -qc new",
    );
    write("new");
    sh(&laptop, "work", "git commit -qam new");

    let tools = std::path::Path::new(env!("CARGO")).parent().unwrap().display();
    let run = || {
        let done = laptop.run(&format!("exec --on box 'PATH={tools}:$PATH cargo run'")).exited(0);
        (done.stdout, done.stderr.contains("Compiling"))
    };
    assert_eq!([run(), run()], [("new".into(), true), ("new".into(), false)]);
    sh(&laptop, "work", "git switch -q main");
    assert_eq!(run(), ("old".into(), true));
}

#[test]
fn a_workspace_passes_only_to_the_same_mode_and_links_and_never_to_a_fresh_task() {
    let (laptop, target) = with_clones("--access full-access --approvals caller");
    let look = "ls ignored 2>/dev/null; touch ignored";
    assert_eq!([(); 2].map(|()| exec(&laptop, "", look)), ["", "ignored\n"]);
    assert_eq!(exec(&laptop, "--fresh", look), "");

    let wait =
        format!("touch ignored; pwd > ~/top; cd {}; {UNTIL_GO}", target.path("app").display());
    let narrowed = laptop.detach(&format!("{ACROSS} '{wait}'"));
    let top = target.await_file("top");
    target.ok(&format!(
        "mode {} approval-required",
        text(&laptop.task_is(&narrowed, "running")["childThreadId"])
    ));
    target.write("app/go", "");
    laptop.run(&format!("wait {narrowed}"));
    assert_ne!(exec(&laptop, "", "pwd").trim(), top.trim());

    let narrower = laptop.detach(&format!("{ACROSS} --mode approval-required '{look}'"));
    let approval = laptop.task_is(&narrower, "waiting")["pendingApproval"]["approvalId"].take();
    laptop.ok(&format!("approve {}", text(&approval)));
    assert_has!(laptop.task_is(&narrower, "completed"), { "summary": "" });

    let other = Machine::start("other");
    other.link_to(&target, "--access full-access");
    other.link_to(&laptop, "--access full-access --onward");
    identify(&other);
    sh(&other, "work", &format!("git clone -q {} .", laptop.path("work").display()));
    assert_eq!(exec(&other, "", look), "");

    laptop.ok(&format!("project add {}", laptop.path("work").display()));
    let onward = format!("exec --on laptop --project work -n envlink exec --on box '{look}'");
    assert_eq!([(); 2].map(|()| other.ok(&onward).trim().to_owned()), ["", "ignored"]);
}

#[test]
fn tasks_at_once_get_a_workspace_each_and_one_with_unsaved_work_is_never_taken() {
    let (laptop, target) = with_clones("--access full-access");
    let wait = format!("pwd > ~/top; cd {}; {UNTIL_GO}", target.path("app").display());
    let busy = laptop.detach(&format!("{ACROSS} '{wait}'"));
    let first = target.await_file("top");
    let second = exec(&laptop, "", "echo x >> text; git stash -q; pwd");
    let third = exec(&laptop, "", "pwd");
    assert!(first.trim() != second.trim() && second != third && first.trim() != third.trim());
    let linked = delegate(&laptop, ACROSS, "git worktree add -q --detach ignored/side");
    assert_says!(linked["note"], ".git/worktrees/side/");
    assert_says!(sh(&target, second.trim(), "git stash list"), "stash@{0}");
    target.write("app/go", "");
    laptop.task_is(&busy, "completed");
}

#[test]
fn a_follow_up_finds_its_own_files_after_another_task_has_had_its_workspace() {
    let (laptop, target) = with_clones("--access full-access");
    sh(&laptop, "work", "echo staged > old; git add old; touch scratch");
    let first = delegate(
        &laptop,
        ACROSS,
        "echo mine > own; git add own; git commit -qm own own; echo 21 >> text; touch sub/ignored; git add -f sub; pwd",
    );
    assert_eq!(
        summary(&delegate(&laptop, ACROSS, "test ! -e own && touch other ignored && pwd")),
        summary(&first)
    );
    let look = "cat own; tail -1 text; git log -1 --format=%s; git status --porcelain";
    let again = follow_up(&laptop, &first, "", &format!("{look}; ls ignored"));
    let expected = "mine\n21\nown\nM  old\nA  sub/ignored\n M text\n?? scratch\n";
    assert_eq!(summary(&again), format!("{expected}ignored\n"));
    assert_has!(again["changes"], { "files": ["own", "sub/ignored", "text"], "branch": branch(&first) });

    // This time the other is still at work there.
    let wait = format!("pwd > ~/top; cd {}; {UNTIL_GO}", target.path("app").display());
    laptop.detach(&format!("{ACROSS} '{wait}'"));
    assert_eq!(target.await_file("top").trim(), summary(&first).trim());
    assert_eq!(summary(&follow_up(&laptop, &first, "", look)), expected);
    target.write("app/go", "");
}

#[test]
fn an_agents_thread_keeps_its_workspace_for_a_while_and_takes_a_warm_one() {
    let agent = FakeAgent::new();
    let (laptop, target) = (
        Machine::start("laptop"),
        Machine::with_config("box", &agent.provider("agent", ALL_MODES)),
    );
    laptop.link_to(&target, "--access full-access --new-repos");
    init(&laptop);
    let top = exec(&laptop, "", "touch ignored; pwd");
    let id = laptop.detach("--on box --provider agent first");
    let turn = agent.turn("first");
    sh(&target, top.trim(), "test -e ignored; touch agents");
    turn.reply("done");
    assert_has!(laptop.task_is(&id, "completed")["changes"], { "files": ["agents"], "leftBehind": [] });
    assert_ne!(exec(&laptop, "", "pwd"), top);
}

#[test]
fn the_setup_runs_again_only_when_it_failed_or_what_it_read_has_changed() {
    let (laptop, target) = with_clones("--access full-access");
    let add = |setup: &str| {
        target.ok(&format!("project add {} --setup '{setup}'", target.path("app").display()))
    };
    let setup = "echo >> ~/runs; mkdir -p ignored; grep -v broken old > ignored/made";
    add(setup);
    let after = |edit: &str, status| {
        sh(&laptop, "work", edit);
        let printed = laptop.run("exec --on box cat ignored/made").exited(status).stdout;
        (printed.trim().to_owned(), target.read("runs").len())
    };
    assert_eq!([after("true", 0), after("true", 0)], [("old".into(), 1), ("old".into(), 1)]);
    // A disk without access times cannot tell what was read.
    let unrelated = usize::from(
        sh(&target, "", "touch -a -d @0 runs; cat runs; stat -c %X runs").trim() == "0",
    );
    assert_eq!(after("echo 21 >> text", 0), ("old".into(), 1 + unrelated));
    assert_eq!(after("echo new > old", 0), ("new".into(), 2 + unrelated));
    assert_eq!(
        [after("echo broken > old", 255).1, after("true", 255).1],
        [3 + unrelated, 4 + unrelated]
    );
    assert_eq!(after("echo fixed > old", 0), ("fixed".into(), 5 + unrelated));
    exec(&laptop, "", "rm ignored/made");
    assert_eq!(after("true", 0), ("fixed".into(), 6 + unrelated));
    add(&format!("{setup}; echo more >> ignored/made"));
    assert_eq!(after("true", 0), ("fixed\nmore".into(), 7 + unrelated));
}

#[test]
fn a_failed_build_never_hands_back_an_earlier_ones_file_as_its_own() {
    let (laptop, _target) = with_clones("--access full-access");
    let first =
        delegate(&laptop, ACROSS, "mkdir ignored; echo 1 | tee ignored/app > ignored/report");
    let failed = delegate(&laptop, ACROSS, "rm ignored/report; exit 1");
    assert_has!(laptop.json(&format!("get {} ignored/app", id(&failed))), { "files": [{ "written": false }] });
    for pattern in ["ignored", "ignored/report"] {
        let done = laptop.run(&format!("get {} {pattern}", id(&first)));
        assert_says!(done.stderr, "has changed since the task ended");
    }
    delegate(&laptop, ACROSS, "echo 2 > ignored/app");
    assert_says!(
        laptop.run(&format!("get {} ignored/app", id(&first))).stderr,
        "has changed since the task ended"
    );
}

#[test]
fn a_task_whose_thread_has_moved_never_hands_back_a_file_of_the_other_workspace() {
    let (laptop, target) = with_clones("--access full-access");
    let wait = format!(
        "echo other > ignored; pwd > ~/top; cd {}; {UNTIL_GO}",
        target.path("app").display()
    );
    let other = laptop.detach(&format!("{ACROSS} '{wait}'"));
    let others_top = target.await_file("top");
    let first = delegate(&laptop, ACROSS, "echo own > ignored; pwd");
    laptop.detach(&format!("{ACROSS} 'pwd > ~/taken; sleep 60'"));
    assert_eq!(target.await_file("taken").trim(), summary(&first).trim());
    target.write("app/go", "");
    laptop.task_is(&other, "completed");

    assert_eq!(summary(&follow_up(&laptop, &first, "", "pwd")).trim(), others_top.trim());
    assert_says!(laptop.run(&format!("get {} ignored", id(&first))).stderr, "recreated its folder");
}

#[test]
fn a_workspace_is_not_taken_before_its_files_have_been_fetched() {
    let (laptop, target) = with_clones("--access full-access");
    let wait = format!(
        "echo built > ignored; pwd > ~/top; cd {}; {UNTIL_GO}",
        target.path("app").display()
    );
    let fetching = laptop.spawn(&format!("exec --on box -n --fetch ignored '{wait}'"));
    let top = target.await_file("top");
    fetching.signal(rustix::process::Signal::STOP);
    target.write("app/go", "");
    laptop.task_is(&laptop.newest_task(), "completed");
    assert_ne!(exec(&laptop, "", "echo other > ignored; pwd").trim(), top.trim());
    fetching.signal(rustix::process::Signal::CONT);
    fetching.finish().exited(0);
    assert_eq!(laptop.read("work/ignored"), "built\n");
}

#[test]
fn a_small_change_that_the_other_machine_cannot_use_goes_the_long_way() {
    let (laptop, target) = with_clones("--access full-access");
    exec(&laptop, "", "true");
    sh(&target, "home", "rm -rf mirrors/* worktrees/*");
    sh(&laptop, "work", "echo new > old");
    assert_eq!(exec(&laptop, "", "cat old"), "new\n");

    target.ok("access laptop read-only");
    let refusal = laptop.run("exec --on box true").exited(255);
    assert_says!(refusal.stderr, "read-only");
}
