//! Ordinary work, which needs no option.

use std::path::Path;

use crate::decoys::*;
use crate::harness::*;
use crate::network::trust_the_internet;
use crate::pty::Terminal;
use crate::repository::*;

/// With the toolchains of whoever runs the suite, wherever those are installed.
fn with_toolchains() -> (Machine, Machine) {
    lent(SANDBOX, |target| {
        trust_the_internet(target);
        let node = std::fs::canonicalize(
            Path::new(&std::env::var("ENVLINK_AGENTS").unwrap()).join("node"),
        )
        .unwrap();
        let path =
            format!("{}:{}", node.parent().unwrap().display(), std::env::var("PATH").unwrap());
        target.env.push(("PATH".into(), path));
        target.env.extend(
            ["RUSTUP_HOME", "RUSTUP_TOOLCHAIN"]
                .into_iter()
                .filter_map(|name| Some((name.into(), std::env::var(name).ok()?))),
        );
    })
}

#[test]
fn cargo_tests_and_the_next_task_finds_its_build_and_its_cache_warm() {
    let (laptop, _target) = with_toolchains();
    laptop.write("work/.gitignore", "target\nCargo.lock\n");
    laptop.write(
        "work/Cargo.toml",
        "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nanswer = '1'\n",
    );
    laptop.write("work/src/lib.rs", "#[test] fn it() { assert_eq!(answer::answer(), 42) }");
    let test = |flags: &str| {
        laptop.ok(&format!("exec --on box {flags} -n -- sh -c 'cargo test --lib 2>&1'"))
    };
    let [cold, warm, fresh] = [test(""), test(""), test("--fresh")];
    let seen = |output: &str| {
        ["Downloaded", "Compiling answer", "1 passed"].map(|words| output.contains(words))
    };
    assert_eq!(
        [seen(&cold), seen(&warm), seen(&fresh)],
        [[true; 3], [false, false, true], [false, true, true]],
        "{cold}{warm}{fresh}"
    );
}

#[test]
fn npm_installs_and_tests() {
    let (laptop, _target) = with_toolchains();
    let needs = r#""dependencies": {"answer": "1.0.0"}"#;
    laptop.write("work/.gitignore", "node_modules\n");
    laptop.write(
        "work/package.json",
        &format!(r#"{{{needs}, "scripts": {{"test": "node -p \"require('answer')\""}}}}"#),
    );
    let locked = r#"{"version": "1.0.0", "resolved": "https://registry.npmjs.org/answer/-/answer-1.0.0.tgz"}"#;
    laptop.write("work/package-lock.json", &format!(r#"{{"lockfileVersion": 3, "packages": {{"": {{{needs}}}, "node_modules/answer": {locked}}}}}"#));
    assert_says!(on_box(&laptop, "npm ci && npm test"), "\n42\n");
}

#[test]
fn pip_installs_a_program_that_stays_with_the_workspace() {
    let (laptop, _target) = with_toolchains();
    assert_eq!(on_box(&laptop, "pip install -q answer && answer"), "42\n");
    assert_eq!(on_box(&laptop, "answer"), "42\n");
}

#[test]
fn code_goes_in_and_commits_edits_and_files_come_out() {
    let (laptop, _target) = lent(SANDBOX, |_| ());
    laptop.write("work/old", "mine\n");
    laptop.write("notes", "attached\n");
    let place = format!("{ACROSS} --attach ../notes");
    let task = delegate(
        &laptop,
        &place,
        "cat old $ENVLINK_ATTACHMENTS/* > new; git add new; git commit -qm made; echo built > ignored",
    );
    assert_has!(task, { "status": "completed", "sandboxed": true, "runtimeMode": "full-access" });
    assert_says!(log(&laptop, "work", branch(&task)), "made\n");
    laptop.ok(&format!("get {} ignored", id(&task)));

    sh(&laptop, "work", "echo newer > text; git commit -qm second text");
    let next = follow_up(&laptop, &task, "--sync", "cat text >> new; git log --format=%s");
    assert_has!(next, { "status": "completed", "summary": "made\nsecond\nfirst\n" });
    laptop.ok(&format!("apply {}", id(&next)));
    assert_eq!(sh(&laptop, "work", "cat new ignored"), "mine\nattached\nnewer\nbuilt\n");
}

#[test]
fn submodules_and_what_the_project_shares_are_there() {
    let (laptop, target) = lent(SANDBOX, |_| ());
    sh(
        &laptop,
        "",
        "git clone -q work inner; cd work; git submodule add -q ../inner inner; git commit -qm inner",
    );
    sh(&target, "app", "mkdir copied linked; echo one > copied/file; echo two > linked/file");
    target.ok("project add ../app --share copied --link linked");
    let script = "cat copied/file linked/file; touch copied/new && ! touch linked/new 2>/dev/null && cd inner && echo x > old && git commit -qam inside";
    for _ in 0..2 {
        let task = delegate(&laptop, ACROSS, script);
        assert_has!(task, { "status": "completed", "summary": "one\ntwo\n", "changes": { "fileCount": 1 } });
    }
}

#[test]
fn a_file_in_git_lfs_is_whole_in_both_directions() {
    let (laptop, _target) = lent(SANDBOX, |_| ());
    sh(&laptop, "work", "git config filter.lfs.process 'envlink --lfs-filter .git/lfs'; echo 'large filter=lfs' > .gitattributes
        echo content > large; git add .; git commit -qm large");
    let task = delegate(
        &laptop,
        ACROSS,
        "echo more >> large; git commit -qam more; git show :large | grep -c ^oid",
    );
    assert_has!(task, { "summary": "1\n" });
    laptop.ok(&format!("apply {}", id(&task)));
    assert_eq!(laptop.read("work/large"), "content\nmore\n");
}

#[test]
fn a_command_has_its_input_its_status_and_its_terminal() {
    let (laptop, _target) = lent(SANDBOX, |_| ());
    assert_eq!(
        laptop.pipe("exec --on box -- sh -c 'tr a b; exit 7'", b"aa").exited(7).stdout,
        "bb"
    );
    let mut shell = Terminal::run(
        &laptop,
        "exec --on box -t -- sh -c 'test -t 0 && echo ready; read line; echo got $line; sleep 60'",
    );
    shell.shows(1, "ready");
    shell.types("keys\r");
    shell.shows(1, "got keys");
    shell.types("\u{3}");
    shell.exits(130);
}

#[test]
fn nothing_outlives_a_stop_or_the_node() {
    let (laptop, mut target) = lent(SANDBOX, |_| ());
    let count = |seconds: u32| {
        sh(
            &laptop,
            "",
            &format!(
                "cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' _ | grep -ao 'slee[p]_{seconds}_' | wc -l"
            ),
        )
    };
    let start = |seconds| {
        let task = laptop.detach(&format!("{ACROSS} 'setsid sleep {seconds} & sleep {seconds}'"));
        eventually(|| count(seconds), |count| count == "2\n");
        task
    };
    laptop.ok(&format!("stop {}", start(171)));
    eventually(|| count(171), |count| count == "0\n");
    start(172);
    target.kill();
    eventually(|| count(172), |count| count == "0\n");
}

#[test]
fn it_has_a_limit_on_processes_and_no_room_but_its_own_folders() {
    let (laptop, _target) = lent(SANDBOX, |_| ());
    let script = "bash -c 'ulimit -Hu'; for place in / /dev /usr /etc /sandbox /tmp /dev/shm ~; do touch $place/file 2>/dev/null && echo $place; done";
    assert_eq!(on_box(&laptop, script), "4096\n/tmp\n/dev/shm\n/sandbox/home\n");
}
