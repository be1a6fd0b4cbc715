//! The Windows build under Wine, linked with a Linux node. `tests/wine/run` runs this.

#![cfg(test)]

#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../harness/mod.rs"]
mod harness;

use crate::harness::*;

const ON_WINDOWS: &str = "exec --on windows --project app";

fn windows() -> Machine {
    let variable = |name| std::env::var(name).expect("tests/wine/run sets this");
    let (mut machine, programs) = (Machine::new("windows"), variable("ENVLINK_WINDOWS_PROGRAMS"));
    machine.envlink = vec!["wine".into(), format!("{programs}/envlink.exe")];
    let env = [
        ("WINEPREFIX", variable("WINEPREFIX")),
        ("WINEDEBUG", "-all".into()),
        ("WINEPATH", format!("Z:{programs}").replace('/', "\\")),
        ("LANG", "C.UTF-8".into()),
        ("ENVLINK_HOME", format!("Z:{}", machine.path("home").display()).replace('/', "\\")),
    ];
    machine.env.extend(env.map(|(name, value)| (name.into(), value)));
    machine.configure("[providers.shell]\ncommand = ['cmd']");
    machine.serve();
    machine.ok("project add ../app");
    machine
}

fn linked_to_windows(options: &str) -> (Machine, Machine) {
    let (linux, windows) = (Machine::start("linux"), windows());
    linux.link_to(&windows, options);
    (linux, windows)
}

/// All 256 values, so also the line ends and the Ctrl-Z that text mode would change.
fn bytes() -> Vec<u8> {
    (0..=255).cycle().take(300_000).collect()
}

/// How many processes have `words` in their command line.
fn processes_with(words: &str) -> usize {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let lines =
        entries.filter_map(|entry| std::fs::read_to_string(entry.path().join("cmdline")).ok());
    lines.filter(|line| line.replace('\0', " ").contains(words)).count()
}

/// Starts a command with a detached child, and returns its task.
fn start_tree(linux: &Machine, mark: &str) -> String {
    let id = linux.ok(&format!("{ON_WINDOWS} --detach helper tree {mark}"));
    eventually(|| processes_with(&format!("leaf {mark}")), |count| *count == 1);
    id.trim().into()
}

#[test]
fn it_pairs_both_ways_and_delegates_to_linux() {
    let (linux, windows) = linked_to_windows("--access full-access");
    windows.link_to(&linux, "--access full-access");
    assert_has!(linux.link_has("status", "reachable"), { "machine": { "system": "windows" } });
    let command =
        windows.pipe("exec --on linux --project app sh -c 'cat; exit 7'", &bytes()).exited(7);
    assert!(command.bytes == bytes());
}

#[test]
fn a_command_has_its_arguments_input_output_and_exit_status() {
    let (linux, _windows) = linked_to_windows("--access full-access");
    let command =
        linux.run(&format!(r#"{ON_WINDOWS} helper exit 7 'a "b"' '%PATH% & c\'"#)).exited(7);
    assert_eq!((&*command.stdout, &*command.stderr), ("a \"b\"\n%PATH% & c\\\n", "on stderr"));
    assert_eq!(linux.run(&format!("{ON_WINDOWS} 'echo one&& exit 3'")).exited(3).stdout, "one\r\n");
    assert!(linux.pipe(&format!("{ON_WINDOWS} helper cat"), &bytes()).exited(0).bytes == bytes());
    linux.run(&format!("{ON_WINDOWS} no-such-program x")).exited(127);
}

#[test]
fn a_command_waits_for_approval_and_cannot_act_as_the_owner() {
    let (linux, windows) = linked_to_windows("--access approval-required");
    let id = linux.ok(&format!("{ON_WINDOWS} --detach envlink invite --access full-access --json"));
    let thread = linux.task_is(id.trim(), "waiting")["childThreadId"].take();
    windows.ok(&format!("approve {}", text(&thread)));
    assert_says!(linux.task_is(id.trim(), "failed")["summary"], "capability_denied");
}

#[test]
fn files_are_attached_and_fetched_in_both_directions() {
    let (linux, windows) = linked_to_windows("--access full-access");
    windows.link_to(&linux, "--access full-access");
    std::fs::create_dir(windows.path("app/out")).unwrap();
    for (caller, command) in [
        (&linux, "--on windows -- helper copy data 'out\\copy'"),
        (&windows, "--on linux -- 'mkdir out; cp $ENVLINK_ATTACHMENTS/data out/copy'"),
    ] {
        std::fs::write(caller.path("work/data"), bytes()).unwrap();
        caller.ok(&format!("exec --project app --attach data --fetch 'out/*' {command}"));
        assert!(std::fs::read(caller.path("work/out/copy")).unwrap() == bytes());
    }
}

#[test]
fn a_stop_ends_the_whole_tree() {
    let (linux, _windows) = linked_to_windows("--access full-access");
    let id = start_tree(&linux, "to-be-stopped");
    linux.ok(&format!("stop {id}"));
    linux.task_is(&id, "cancelled");
    eventually(|| processes_with("to-be-stopped"), |count| *count == 0);
}

#[test]
fn a_node_that_is_killed_leaves_no_process_and_comes_back_with_its_records() {
    let (linux, mut windows) = linked_to_windows("--access full-access --max-running 1");
    let cut_off = start_tree(&linux, "to-be-orphaned");
    let queued = linux.ok(&format!("{ON_WINDOWS} --detach helper exit 0 later"));
    windows.kill();
    eventually(|| processes_with("to-be-orphaned"), |count| *count == 0);
    windows.serve();
    linux.task_is(&cut_off, "interrupted");
    assert_says!(linux.task_is(queued.trim(), "completed")["summary"], "later");
    assert_has!(windows.json("status"), { "warnings": [] });
}
