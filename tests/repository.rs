//! Git repositories to test with.

use serde_json::Value;

use crate::harness::*;

/// The flags of `run` for a command in a worktree: on the box, and on the caller's own machine.
pub(crate) const ACROSS: &str = "--on box --provider shell";
pub(crate) const HERE: &str = "--worktree --provider shell --mode full-access";

#[track_caller]
pub(crate) fn delegate(machine: &Machine, place: &str, script: &str) -> Value {
    machine.pipe(&format!("run --json {place} -"), script.as_bytes()).json()
}

#[track_caller]
pub(crate) fn branch(task: &Value) -> &str {
    text(&task["changes"]["branch"])
}

/// Runs a shell script in a folder of the machine's, and returns what it prints.
#[track_caller]
pub(crate) fn sh(machine: &Machine, folder: &str, script: &str) -> String {
    let mut command = machine.program("sh");
    Started::new(command.args(["-ec", script]).current_dir(machine.path(folder)), b"")
        .finish()
        .exited(0)
        .stdout
}

/// The laptop's `work` and the box's `app` are clones of one repository, with no remote.
pub(crate) fn with_clones(options: &str) -> (Machine, Machine) {
    let (laptop, target) = linked(options);
    init(&laptop);
    clone(&laptop, &target);
    (laptop, target)
}

/// Makes the machine's `work` a repository with one commit.
pub(crate) fn init(machine: &Machine) {
    identify(machine);
    sh(machine, "work", "git init -q; seq 20 > text; echo old > old; echo gone > gone; mkdir sub; echo in > sub/file
                         echo ignored > .gitignore; git add .; git commit -qm first");
}

pub(crate) fn clone(from: &Machine, to: &Machine) {
    identify(to);
    sh(
        to,
        "app",
        &format!(
            "git clone -q --no-local {} .; git remote remove origin",
            from.path("work").display()
        ),
    );
}

pub(crate) fn identify(machine: &Machine) {
    machine.write(
        ".gitconfig",
        "[user]\nname = test\nemail = test@example.com\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n",
    );
}

/// Has the node run `script` before each git command, from its next start.
pub(crate) fn before_git(machine: &mut Machine, script: &str) {
    let git = sh(machine, "", "command -v git");
    machine.write("bin/git", &format!("#!/bin/sh\ngit={}\n{script}\nexec $git \"$@\"", git.trim()));
    sh(machine, "", "chmod +x bin/git");
    machine.env.push(("PATH".into(), format!("{}:/usr/bin:/bin", machine.path("bin").display())));
}

/// Lists every file that is not ignored, with its kind, its mode and its content.
pub(crate) const FILES: &str = "find . -name .git -prune -o -name ignored -prune -o -type l -printf '%p -> %l\\n' \
    -o -type f -perm -u+x -printf '%p runs\\n' -exec cksum {} + -o -type f -exec cksum {} + | sort";

/// All of a checkout that a person would miss: its files, index, branch and stash.
pub(crate) fn checkout(machine: &Machine, folder: &str) -> String {
    sh(
        machine,
        folder,
        &format!("{FILES}; cksum .git/index .git/HEAD; git rev-parse HEAD; git stash list"),
    )
}

/// Sends `script` to the child of `task`, and returns the new task once it has ended.
#[track_caller]
pub(crate) fn follow_up(machine: &Machine, task: &Value, flags: &str, script: &str) -> Value {
    let sent = machine
        .pipe(&format!("send --json {flags} {} -", id(task)), script.as_bytes())
        .exited(0)
        .json();
    machine.run(&format!("wait {}", id(&sent)));
    machine.json(&format!("show {}", id(&sent)))
}

#[track_caller]
pub(crate) fn id(task: &Value) -> &str {
    text(&task["taskId"])
}

/// The subjects of a branch's commits, newest first.
pub(crate) fn log(machine: &Machine, folder: &str, branch: &str) -> String {
    sh(machine, folder, &format!("git log --format=%s {branch}"))
}

/// The size of each bundle of code that a node's log tells of sending.
pub(crate) fn bytes_sent(log: &str) -> Vec<u32> {
    let lines = log.lines().filter(|line| line.contains("packed the code"));
    lines.filter_map(|line| line.split_once("bytes=")?.1.trim().parse().ok()).collect()
}
