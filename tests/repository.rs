//! Git repositories to test with.

use crate::harness::*;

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

fn identify(machine: &Machine) {
    machine.write(
        ".gitconfig",
        "[user]\nname = test\nemail = test@example.com\n[init]\ndefaultBranch = main\n",
    );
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
