//! Files come back from a task's folder whole, and only those that its caller named and may have.

use envlink_api::{FilePosition, ReadFiles};
use futures::StreamExt;
use serde_json::json;

use crate::fault_proxy::FaultProxy;
use crate::harness::*;
use crate::peer::{Peer, refusal, shell_command};
use crate::repository::*;

const BUILD: &str = "mkdir -p ignored/deep; echo 'echo ran' > ignored/app; chmod +x ignored/app; : > ignored/deep/.empty; echo x > 'ignored/deep/[id] ü.xml'; ln -s app ignored/link";

#[test]
fn files_folders_and_globs_come_back_also_from_a_task_that_failed() {
    for place in [ACROSS, HERE] {
        let (laptop, _target) = with_clones("--access full-access");
        let task = delegate(&laptop, place, &format!("{BUILD}; false"));
        let fetched = laptop.json(&format!("get {} 'ignored/**/*.xml' ignored/app", id(&task)));
        assert_has!(fetched, { "files": [{ "path": "ignored/app", "size": 9, "written": true }, { "path": "ignored/deep/[id] ü.xml" }], "note": null });
        assert_eq!(sh(&laptop, "work", "ignored/app; ls -A ignored/deep"), "ran\n[id] ü.xml\n");

        laptop.ok(&format!("get {} ignored --to ../out", id(&task)));
        assert_eq!(
            sh(&laptop, "out", "find . -type f | sort"),
            "./ignored/app\n./ignored/deep/.empty\n./ignored/deep/[id] ü.xml\n./ignored/link\n"
        );
    }
}

#[test]
fn only_an_earlier_fetch_is_overwritten_unasked() {
    let (laptop, _target) = linked("--access full-access");
    let build =
        |version: &str| delegate(&laptop, ACROSS, &format!("echo {version} | tee app other"));
    for version in ["one", "two"] {
        laptop.ok(&format!("get {} app", id(&build(version))));
        assert_eq!(laptop.read("work/app").trim(), version);
    }
    laptop.write("work/app", "edited\n");
    let get = format!("get {} app other", id(&build("three")));
    assert_says!(laptop.fails(3, &get)["message"], "in the way of app, so nothing was written");
    assert_eq!(sh(&laptop, "work", "grep . *"), "edited\n");
    laptop.ok(&format!("{get} --overwrite"));
    assert_eq!(laptop.read("work/app"), "three\n");
}

#[test]
fn a_file_from_before_the_task_is_named_and_one_that_a_later_task_changed_is_refused() {
    let (laptop, _target) = linked("--access full-access");
    // Longer than a tick of the clock that files get their times from.
    let build =
        |script: &str| delegate(&laptop, ON_BOX, &format!("sleep 0.05; {script}; sleep 0.05"));
    let (first, failed) = (build("echo one > app"), build("true"));
    let fetched = laptop.json(&format!("get {} app", id(&failed)));
    assert_has!(fetched, { "files": [{ "written": false }] });
    assert_says!(fetched["note"], "did not write app");

    build("echo two > app");
    assert_says!(
        laptop.fails(3, &format!("get {} app", id(&first)))["message"],
        "\"app\" has changed since the task ended"
    );
    assert_eq!(laptop.read("work/app"), "one\n");
}

#[test]
fn nothing_is_read_or_written_outside_the_folders_or_in_git() {
    let (laptop, target) = with_clones("--access full-access");
    target.write("private", "the owner's");
    let task = delegate(
        &laptop,
        ACROSS,
        "ln -s ~/private out; ln -s .git/config in; mkfifo pipe; mkdir hooks away; touch hooks/pre-commit away/file",
    );
    sh(&laptop, "work", "ln -s .git/hooks hooks; ln -s ../app away");
    for (status, path, cause) in [
        (2, "absent*", "matches no file"),
        (2, "../text", "leaves the task's folder"),
        (2, "/etc/hostname", "leaves the task's folder"),
        (2, "out", "leaves the task's folder"),
        (2, ".git/config", "leads into .git"),
        (2, "in", "is in .git"),
        (2, "pipe", "is not a regular file"),
        (3, "hooks", "would be written outside the folder, in .git"),
        (3, "away", "would be written outside the folder"),
    ] {
        assert_says!(
            laptop.fails(status, &format!("get {} '{path}'", id(&task)))["message"],
            cause
        );
    }
    assert_eq!(sh(&laptop, "", "find app work/.git -name pre-commit -o -name file"), "");

    let peer = Peer::paired_with(&target, "--access full-access");
    let own = peer.deliver(&shell_command("true", None)).unwrap().task_id.unwrap();
    for (task_id, path) in [(own, "../private"), (id(&task).parse().unwrap(), "text")] {
        let mut pieces = peer
            .call(ReadFiles { task_id, files: vec![FilePosition { path: path.into(), offset: 0 }] })
            .unwrap();
        refusal(peer.block_on(pieces.next()).unwrap().unwrap_err());
    }
}

#[test]
fn an_approved_command_gives_only_the_files_that_it_wrote() {
    let (laptop, target) = linked("--access approval-required");
    target.write("app/secret", "the owner's");
    let task = laptop.detach(&format!("{ON_BOX} 'touch made'"));
    laptop.task_is(&task, "waiting");
    target.write("app/meanwhile", "the owner's");
    assert_says!(laptop.fails(2, &format!("get {task} meanwhile"))["message"], "has not run");

    let thread = laptop.json(&format!("show {task}"))["childThreadId"].take();
    sh(&target, "", "sleep 0.05");
    target.ok(&format!("approve {}", text(&thread)));
    laptop.task_is(&task, "completed");
    for name in ["secret", "meanwhile"] {
        assert_has!(laptop.fails(3, &format!("get {task} {name}")), { "code": "capability_denied" });
    }
    laptop.ok(&format!("get {task} made"));
    assert!(
        list(&target.json("audit")["entries"])
            .iter()
            .any(|own| own["action"] == "fetched" && text(&own["message"]).ends_with("made"))
    );
    target.ok("access laptop read-only");
    laptop.fails(3, &format!("get {task} made"));
}

#[test]
fn an_agent_fetches_only_what_it_could_write_unasked() {
    let (laptop, _target) = linked("--access full-access");
    let start = |access: &str| {
        crate::fake_agent::Mcp::start(&mut laptop.command(&format!("mcp --access {access}")))
    };
    let work = json!({ "task": "touch made .envrc", "mode": "wait", "target": { "environmentId": "box", "providerInstanceId": "shell" } });
    let task = start("full-access").ok("delegate_task", work)["taskId"].take();
    let fetch = |access, path: &str, to: &str| {
        start(access).call("task_fetch", json!({ "taskId": task, "paths": [path], "to": to }))
    };
    for (access, path, to) in [
        ("approval-required", "made", "."),
        ("auto", ".envrc", "."),
        ("auto", "made", "../app"),
        ("auto", "made", "new/../../app"),
    ] {
        assert_has!(fetch(access, path, to).unwrap_err(), { "code": "capability_denied" });
    }
    assert_has!(fetch("auto", "made", "out").unwrap(), { "files": [{ "path": "made" }] });
    assert_eq!(sh(&laptop, "", "find work app -type f"), "work/out/made\n");
}

#[test]
fn a_fetch_that_is_cut_goes_on_where_it_stopped() {
    const LARGE: usize = 24_000_000;
    let (laptop, target) = (Machine::start("laptop"), Machine::start("box"));
    let proxy = FaultProxy::to(&target);
    laptop.link_to(&target, &format!("--access full-access --address {}", proxy.address));
    let task =
        delegate(&laptop, ACROSS, &format!("head -c {LARGE} /dev/urandom > large; cksum large"));
    proxy.cut_after(LARGE * 3 / 4);
    laptop.ok(&format!("get {} large", id(&task)));
    assert_eq!(sh(&laptop, "work", "cksum large"), task["summary"]);
    assert!((LARGE..LARGE * 5 / 4).contains(&proxy.carried()), "{}", proxy.carried());
}
