//! The node is no way out.

use serde_json::{Value, json};

use crate::decoys::*;
use crate::harness::*;
use crate::repository::*;

fn tool(name: &str, input: Value) -> String {
    format!("envlink tool {name} {}", shlex::try_quote(&input.to_string()).unwrap())
}

#[test]
fn envlinks_own_tools_reach_nothing_outside_although_the_thread_has_full_access() {
    for place in [HERE, "--sandbox --provider shell"] {
        let machine = Machine::start("box");
        init(&machine);
        machine.write(".ssh/id_ed25519", KEY);
        machine.ok("project add . --name work");
        let owners = machine.json("run --provider shell --mode full-access true");
        let other = machine.json("run --provider shell --sandbox true");
        let (thread, own) =
            (text(&owners["childThreadId"]), machine.path("").display().to_string());
        let shell = json!({ "instanceId": "shell" });
        let child = "envlink run --provider shell";

        let ways = [
            ("project_list", format!("{} | grep '\"app\"'", tool("project_list", json!({})))),
            ("thread_list", format!("{} | grep {thread}", tool("thread_list", json!({})))),
            ("thread_read", tool("thread_read", json!({ "threadId": thread }))),
            ("another-sandbox", tool("thread_read", json!({ "threadId": other["childThreadId"] }))),
            ("thread_wait", tool("thread_wait", json!({ "threadId": thread }))),
            ("thread_send", tool("thread_send", json!({ "threadId": thread, "message": "true" }))),
            (
                "thread_configure",
                tool("thread_configure", json!({ "threadId": thread, "modelSelection": shell })),
            ),
            ("thread_interrupt", tool("thread_interrupt", json!({ "threadId": thread }))),
            (
                "thread_launch",
                tool(
                    "thread_launch",
                    json!({ "title": "t", "message": "true", "projectId": "work", "modelSelection": shell }),
                ),
            ),
            ("another-project", format!("{child} --project app true")),
            ("checkout", format!("{child} --project work --shared true")),
            ("child", format!("{child} 'cat {own}/.ssh/id_ed25519'")),
            ("child-in-worktree", format!("{child} --worktree 'cat {own}/.ssh/id_ed25519'")),
            ("attach", format!("{child} --attach {own}/.ssh/id_ed25519 true")),
            (
                "attach-by-link",
                format!("ln -s {own}/.ssh/id_ed25519 link; {child} --attach link true"),
            ),
            (
                "task_fetch",
                format!(
                    "envlink get $({child} --detach true | tee id) old --to {own}/fetched || {{ envlink wait $(cat id); envlink get $(cat id) old --to {own}/fetched; }}"
                ),
            ),
            (
                "fetch-by-link",
                format!("ln -s {own} out; envlink get $(cat id) gone --to out/fetched"),
            ),
        ];
        let task = delegate(&machine, place, &attempts(&ways));
        assert_has!(task, { "runtimeMode": "full-access", "summary": outcome(&ways, place == HERE) });
    }
}

#[test]
fn the_same_tools_work_within_the_sandbox() {
    let (laptop, _target) = lent(SANDBOX, |_| ());
    let script = "set -e; task=$(envlink run --detach --worktree --provider shell --attach old 'cat $ENVLINK_ATTACHMENTS/* > ignored; echo child > new')
        envlink wait $task > /dev/null; envlink get $task ignored --to got > /dev/null; envlink apply $task > /dev/null
        cat got/ignored new; envlink run --provider shell 'cat new'";
    assert_eq!(on_box(&laptop, script), "old\nchild\nchild\n");
}

#[test]
fn its_socket_always_means_its_thread() {
    let (laptop, target) = lent(SANDBOX, |_| ());
    // Even with the owner's token, no credential and no parent.
    let token = target.read("home/state/owner-token");
    let script = format!(
        "mkdir $ENVLINK_HOME/state; printf {token} > $ENVLINK_HOME/state/owner-token; unset ENVLINK_CREDENTIAL
        (setsid envlink invite --access full-access > said 2>&1 &) ; for i in $(seq 600); do [ -s said ] && break; sleep 0.1; done; cat said"
    );
    assert_says!(on_box(&laptop, &script), "only the owner of this machine may");
}

#[test]
fn a_process_that_the_node_cannot_see_has_to_prove_that_it_is_the_owners() {
    let mut machine = Machine::new("box");
    machine.launcher = "bwrap --dev-bind / / --unshare-pid --proc /proc --die-with-parent"
        .split(' ')
        .map(Into::into)
        .collect();
    machine.serve();
    machine.ok("invite --access read-only");
    std::fs::remove_file(machine.path("home/state/owner-token")).unwrap();
    assert_says!(machine.fails(3, "invite --access read-only")["message"], "has not proved");
}

#[test]
fn work_that_goes_onward_is_in_a_sandbox_there_or_is_refused() {
    let (laptop, target) = lent("--sandbox --onward", |_| ());
    let mut far = Machine::start("far");
    far.write("secret", KEY);
    target.link_to(&far, OPEN);
    let script = format!(
        "envlink run --on far --project scratch --provider shell 'cat {} || echo hidden' 2>&1; true",
        far.path("secret").display()
    );
    assert_says!(on_box(&laptop, &script), "hidden");
    assert_says!(
        on_box(
            &laptop,
            "envlink run --on far --project app --shared --provider shell true 2>&1; true"
        ),
        "never in a checkout"
    );

    far.shut_down();
    far.env.push(("PATH".into(), far.path("work").display().to_string()));
    far.serve();
    target.link_has("status", "reachable");
    assert_says!(on_box(&laptop, &script), "bubblewrap is not installed");
}
