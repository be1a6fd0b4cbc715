//! A result that cannot be written is an error, and a closed pipe ends a command as it ends any Unix tool.

use crate::harness::*;

/// Runs a script in which `envlink` is this machine's.
fn sh(machine: &Machine, script: &str) -> Finished {
    Started::new(machine.program("bash").args(["-o", "pipefail", "-c", script]), b"").finish()
}

#[test]
#[cfg(target_os = "linux")]
fn every_command_fails_when_its_output_cannot_be_written() {
    let (laptop, _target) = linked("--access full-access --new-repos");
    crate::repository::init(&laptop);
    let task = laptop.json("run --on box --provider shell 'echo new | tee made'");
    let (id, thread) = (text(&task["taskId"]), text(&task["childThreadId"]));
    let lines = [
        format!("diff {id}"),
        format!("show {id}"),
        format!("show {id} --follow"),
        format!("show {thread}"),
        format!("show {thread} --follow"),
        format!("wait {id}"),
        format!("run {ON_BOX} 'echo text'"),
        format!("run {ON_BOX} --detach true"),
        "serve --home ../second --listen 127.0.0.1:0".into(),
        "console --no-open".into(),
        "completions bash".into(),
        "man ../man".into(),
        "approvals".into(),
        "audit".into(),
        "links".into(),
        "status".into(),
        "tasks".into(),
        "threads".into(),
        "tool".into(),
        "--help".into(),
        "--version".into(),
    ];
    for line in lines.iter().flat_map(|line| [line.clone(), format!("--json {line}")]) {
        let failed = sh(&laptop, &format!("envlink {line} > /dev/full"));
        assert_eq!(failed.status, Some(1), "{line}: {failed:?}");
        assert_says!(failed.stderr, "cannot write to standard output: No space left on device");
    }
    assert_says!(sh(&laptop, "envlink tasks 1< /dev/null").exited(1).stderr, "cannot write");
    sh(&laptop, &format!("envlink run {ON_BOX} 'echo text >&2' 2> /dev/full")).exited(1);

    // An error that cannot be written as JSON is still reported.
    let failed = sh(&laptop, "envlink --json wait 0123456789 > /dev/full").exited(1);
    assert_says!(failed.stderr, "there is no task");
}

#[test]
#[cfg(target_os = "linux")]
fn the_mcp_server_fails_when_its_answers_cannot_be_written() {
    let hello = serde_json::json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {
        "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "test", "version": "1" },
    } });
    let machine = Machine::new("box");
    let failed = sh(&machine, &format!("echo '{hello}' | envlink mcp > /dev/full")).exited(1);
    assert_says!(failed.stderr, "cannot write to standard output");

    // The reader goes away after the handshake, and the input stays open.
    let script = format!(
        r#"mkfifo in out; envlink mcp < in > out & exec 3> in
        echo '{hello}' >&3; head -1 out > /dev/null
        echo '{{"jsonrpc":"2.0","method":"notifications/initialized"}}' >&3
        echo '{{"jsonrpc":"2.0","id":2,"method":"tools/list"}}' >&3; wait $!"#
    );
    sh(&machine, &script).exited(141);
}

#[test]
fn a_closed_pipe_stops_the_task_that_run_started() {
    let (laptop, _target) = linked("--access full-access");
    let locally = "--project app --provider shell --mode full-access";
    for line in
        [format!("{locally} yes"), format!("{ON_BOX} yes"), format!("{ON_BOX} 'yes >&2' 2>&1")]
    {
        let closed = sh(&laptop, &format!("envlink run {line} | head -1")).exited(141);
        assert_eq!((&*closed.stdout, &*closed.stderr), ("y\n", ""));
        let task = laptop.json("tasks")["tasks"][0].take();
        laptop.task_is(text(&task["taskId"]), "cancelled");
    }
}

#[test]
fn a_closed_pipe_ends_any_other_reader_and_leaves_the_task_running() {
    let (laptop, target) = linked("--access full-access");
    let id = laptop.detach(&format!("{ON_BOX} 'seq 200000; {UNTIL_GO}'"));
    let thread = laptop.task_is(&id, "running")["childThreadId"].take();
    for shown in [&id, text(&thread)] {
        let closed = sh(&laptop, &format!("envlink show {shown} --follow | head -1")).exited(141);
        assert_eq!(closed.stderr, "");
    }
    target.write("app/go", "");
    laptop.task_is(&id, "completed");
}
