//! A command cannot tell whether its supervisor started ahead of it.

use envlink_platform::process_list::descendants;
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;

/// Looks around until a spare has supervised that, and returns what was seen then.
fn below_a_spare(laptop: &Machine, target: &Machine) -> String {
    let run = || (look_around(laptop), target.read("app/supervisor"));
    eventually(run, |(_, supervisor)| supervisor.ends_with("spare\0")).0
}

fn look_around(laptop: &Machine) -> String {
    let script = r#"cat /proc/$PPID/cmdline > supervisor
        pwd -P; printf "[%s]" "$@"; cat; ulimit -n; ls /proc/self/fd; grep ^Sig[BI] /proc/self/status
        env | sed "s/^\(ENVLINK_[A-Z_]*\)=.*/\1/" | sort; echo é >&2; exit 7"#;
    let line = format!("{EXEC} --env EMPTY= --env SUM=1=1 -- sh -c '{script}' sh '' a=b ''");
    let done = laptop.pipe(&line, b"input\0").exited(7);
    done.stdout + &done.stderr
}

fn spare_of(target: &Machine) -> u32 {
    eventually(|| descendants(target.node().pid()).unwrap(), |below| below.len() == 1)[0].pid
}

#[test]
fn a_command_gets_the_same_folder_words_variables_and_streams() {
    let (laptop, target) = linked("--access full-access");
    let first = look_around(&laptop);
    assert_says!(target.read("app/supervisor"), "stream-input");
    assert_says!(first, "[][a=b][]input\0");
    assert_says!(first, "\nSUM=1=1\n");
    assert_eq!(below_a_spare(&laptop, &target), first);
}

#[test]
fn a_command_too_large_for_a_spare_runs_all_the_same() {
    let (laptop, target) = linked("--access full-access");
    below_a_spare(&laptop, &target);
    let word = "x".repeat(70_000);
    assert_eq!(laptop.ok(&format!("{EXEC} -- printf %s {word}")), word);
}

#[test]
fn a_spare_that_was_killed_is_replaced_and_none_outlives_its_node() {
    let (laptop, mut target) = linked("--access full-access");
    let first = look_around(&laptop);
    let spare = spare_of(&target);
    kill_process(Pid::from_raw(spare.cast_signed()).unwrap(), Signal::KILL).unwrap();
    eventually(|| is_alive(&spare.to_string()), |is_alive| !is_alive);
    assert_eq!(below_a_spare(&laptop, &target), first);

    let spare = spare_of(&target);
    target.kill();
    eventually(|| is_alive(&spare.to_string()), |is_alive| !is_alive);
}
