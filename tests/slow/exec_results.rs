//! What `exec` brings home when its command has ended.

use crate::harness::*;
use crate::repository::{sh, with_clones};

#[test]
fn files_are_fetched_also_after_a_failure_and_a_fetch_that_fails_is_one() {
    let (laptop, _target) = with_clones("--access full-access");
    for status in [0, 3] {
        let command = format!("'echo {status} > ignored; echo out; exit {status}'");
        let done = laptop.run(&format!("exec --on box --fetch ignored {command}")).exited(status);
        assert_eq!(done.stdout, "out\n");
        assert_eq!(sh(&laptop, "work", "cat ignored").trim(), status.to_string());
    }
    let latest = laptop.newest_task();
    assert_says!(laptop.run("exec --on box --fetch ../x true").exited(255).stderr, "leaves");
    assert_eq!(laptop.newest_task(), latest);
    for (command, status) in [("true", 255), ("'exit 3'", 3)] {
        let done = laptop.run(&format!("exec --on box --fetch '*.xml' {command}")).exited(status);
        assert_says!(done.stderr, "*.xml");
    }
}

#[test]
fn changes_are_applied_unless_they_conflict_configure_a_tool_or_were_cut_short() {
    let (laptop, _target) = with_clones("--access full-access");
    let changed = || sh(&laptop, "work", "git status --porcelain").trim().to_owned();
    let exec = |rest: &str| laptop.run(&format!("exec --on box --apply {rest}"));

    assert_eq!(exec("true").exited(0).stderr, "");
    for file in [".vscode/tasks.json", ".github/hooks/stop.json"] {
        let done = exec(&format!("'mkdir -p .vscode .github/hooks; echo > {file}; echo > old'"));
        assert_says!(done.exited(255).stderr, &format!("it changed {file}, which can make"));
    }
    assert_says!(exec("--timeout 3s 'echo > old; sleep 60'").exited(124).stderr, "It changed old");
    assert_eq!(changed(), "");

    exec("'echo formatted > old; exit 1'").exited(1);
    assert_eq!(sh(&laptop, "work", "cat old").trim(), "formatted");

    // The machines share a disk, so the command can stand for a person who goes on editing.
    let own = sh(&laptop, "work", "pwd");
    let done = exec(&format!("'echo theirs > old; echo mine > {}/old'", own.trim()));
    assert_says!(done.exited(255).stderr, "are kept on the branch envlink/");
    assert_eq!(sh(&laptop, "work", "cat old").trim(), "mine");
}
