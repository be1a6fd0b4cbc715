//! Files go with a task, whole, and only those that the caller could read.

use envlink_api::{Deliver, Part, Upload};
use envlink_crypto::fingerprint;
use envlink_lifecycle::{Attachment, Work};
use envlink_policy::Code;
use serde_json::json;

use crate::fake_agent::*;
use crate::harness::*;
use crate::peer::{Peer, peer_command, shell_command};

fn attached(turn: &Turn) -> Vec<&str> {
    turn.prompt.split_once("Attached files:").unwrap().1.split("\n- ").skip(1).collect()
}

/// Waits until no copy is left behind in a machine's staging folders.
fn assert_nothing_staged(machine: &Machine) {
    let staged = || {
        let folders = std::fs::read_dir(machine.path("home/state/staging")).into_iter().flatten();
        folders.flat_map(|folder| std::fs::read_dir(folder.unwrap().path()).unwrap()).count()
    };
    eventually(staged, |files| *files == 0);
}

#[test]
fn a_child_reads_its_attachments_unasked_and_no_other_threads() {
    here_and_across("approval-required", |family, parent| {
        family.home.write("app/notes v1.md", "first");
        family.home.write("app/sub/notes v1.md", "");
        let (task, child) = family.child(
            &parent,
            "read these",
            json!({ "attachments": ["notes v1.md", "sub/notes v1.md"] }),
        );
        let paths = attached(&child);
        let folder = family.there().path("home/attachments").join(child.thread());
        assert_eq!(
            paths,
            ["notes v1.md", "notes v1-2.md"].map(|name| folder.join(name).display().to_string())
        );
        assert_eq!(
            [0, 1].map(|index| std::fs::read_to_string(paths[index]).unwrap()),
            ["first", ""]
        );
        assert_eq!(child.asks_to("read", paths[0]).answer(), "allow_once");

        let (other_task, other) = family.child(&parent, "pry", json!({}));
        other.asks_to("read", paths[0]);
        family.home.task_is(text(&other_task["taskId"]), "waiting");
        assert_has!(other.tools().refused("delegate_task", json!({ "task": "x", "attachments": [paths[0]] })), { "code": "capability_denied" });
        child.reply("read");
        family.home.task_is(text(&task["taskId"]), "completed");
        [&family.home, family.there()].into_iter().for_each(assert_nothing_staged);
    });
}

#[test]
fn a_narrowed_parent_resumes_its_child_with_attachments() {
    here_and_across("full-access", |family, parent| {
        let (task, child) = family.child(&parent, "work", json!({}));
        child.reply("I need the log");
        family.home.task_is(text(&task["taskId"]), "completed");
        family.home.ok(&format!("mode {} auto", family.parent_task));
        family.home.write("app/build.log", "it broke");

        let sent = parent.tools().ok(
            "thread_send_attachments",
            json!({ "threadId": child.thread(), "attachments": ["build.log"] }),
        );
        let resumed = family.worker.turn("build.log");
        assert_eq!(std::fs::read_to_string(attached(&resumed)[0]).unwrap(), "it broke");
        assert_has!(family.home.task_is(text(&sent["taskId"]), "running"), { "runtimeMode": "full-access" });

        // It may pass on what it was given.
        family.there().ok(&format!("mode {} auto", child.thread()));
        resumed
            .tools()
            .ok("delegate_task", json!({ "task": "onward", "attachments": attached(&resumed) }));
        let upward = json!({ "threadId": parent.thread(), "attachments": attached(&resumed) });
        family.home.ok(&format!("mode {} full-access", family.parent_task));
        resumed.tools().refused("thread_send_attachments", upward);
    });
}

#[test]
fn the_largest_file_arrives_as_it_was_at_the_call_across_an_outage() {
    let (mut laptop, mut target) = linked("--access full-access");
    let bytes: Vec<u8> = (0..50 << 20).map(|n: u32| (n % 251) as u8).collect();
    std::fs::write(laptop.path("work/data"), &bytes).unwrap();
    target.kill();
    laptop.link_has("status", "unreachable");
    let line = format!("--key k --attach data {ON_BOX} 'cp \"$ENVLINK_ATTACHMENTS\"/data arrived'");
    let id = laptop.detach(&line);
    std::fs::remove_file(laptop.path("work/data")).unwrap();

    laptop.kill();
    laptop.serve();
    target.serve();
    laptop.task_is(&id, "completed");
    assert!(std::fs::read(target.path("app/arrived")).unwrap() == bytes);
    assert_eq!(laptop.detach(&line), id);
    [&laptop, &target].into_iter().for_each(assert_nothing_staged);
}

#[test]
fn a_caller_attaches_only_what_it_could_read_unasked_and_never_the_nodes_secrets() {
    let (machine, agent) = with_agent("box", "");
    machine.write("work/outside", "private");
    std::os::unix::fs::symlink("../work/outside", machine.path("app/soft")).unwrap();
    std::fs::hard_link(machine.path("home/state/node.key"), machine.path("app/hard")).unwrap();
    machine.detach("--project app --mode auto lead");
    let turn = agent.turn("lead");
    for path in
        ["../work/outside", "../work/absent", "/absent", "soft", "hard", "../home/state/node.key"]
    {
        let error =
            turn.tools().refused("delegate_task", json!({ "task": "x", "attachments": [path] }));
        assert_eq!(error["code"], "capability_denied", "{path}");
    }
    for path in
        ["../home/state/node.key", "../home/state/store.db", "../home/config.toml", "../app/hard"]
    {
        assert_has!(machine.fails(3, &format!("run --attach {path} x")), { "code": "capability_denied" });
    }
    assert_eq!(list(&machine.json("threads")["threads"]).len(), 1);
    assert_says!(machine.ok("audit"), "key, store and config cannot be attached");
}

#[test]
fn what_cannot_be_attached_is_refused_before_anything_starts() {
    let (laptop, target) = linked("--access approval-required");
    laptop.write("work/small", "");
    std::fs::File::create(laptop.path("work/large")).unwrap().set_len((50 << 20) + 1).unwrap();
    Started::new(laptop.program("mkfifo").arg("pipe"), b"").finish().exited(0);
    for (flags, status, words) in [
        ("--attach small --attach absent", 2, "absent\": there is no such file"),
        ("--attach .", 2, "not a regular file"),
        ("--attach pipe", 2, "not a regular file"),
        ("--attach large", 3, "the limit is 52428800 bytes"),
        (&"--attach small ".repeat(9), 3, "the limit is 8 attachments"),
        ("--attach small --mode full-access", 3, "was approved with"),
        ("--attach small --model none", 3, "has no models"),
    ] {
        assert_says!(laptop.fails(status, &format!("run {ON_BOX} {flags} true"))["message"], words);
    }
    assert_has!(target.json("threads"), { "threads": [] });
    [&laptop, &target].into_iter().for_each(assert_nothing_staged);
}

#[test]
fn the_receiver_checks_the_hash_the_size_and_whose_file_it_is() {
    let target = Machine::start("box");
    let [peer, other] = [(); 2].map(|()| Peer::paired_with(&target, "--access full-access"));
    let file = Attachment {
        id: "file".parse().unwrap(),
        name: "../../x".into(),
        size: 4,
        sha256: fingerprint("good"),
    };
    let upload = |attachment: &Attachment, offset, bytes: &str| {
        let answer = peer.call(Upload {
            attachment: attachment.clone(),
            offset,
            bytes: bytes.into(),
            is_code: false,
        });
        answer.map(|answer| answer.stored).map_err(|error| error.code)
    };
    let deliver = |peer: &Peer| {
        let mut command = shell_command("cat $ENVLINK_ATTACHMENTS/* > got; echo >> got", None);
        let Work::Start { spec, .. } = &mut command.work else { panic!("not a start") };
        spec.attachments.push(file.clone());
        peer.deliver(&command).map(drop).map_err(|error| error.code)
    };

    assert_eq!(
        upload(&Attachment { size: 1 << 30, ..file.clone() }, 0, ""),
        Err(Code::LimitExceeded)
    );
    assert_eq!(upload(&file, 0, "evil"), Err(Code::InvalidRequest));
    assert_eq!(upload(&file, 0, "good and more"), Err(Code::InvalidRequest));
    assert_eq!([upload(&file, 0, "go"), upload(&file, 0, "go")], [Ok(2), Ok(2)]);
    assert_eq!(deliver(&peer), Err(Code::InvalidRequest));
    assert_eq!(upload(&file, 2, "od"), Ok(4));
    assert_eq!([deliver(&other), deliver(&peer)], [Err(Code::InvalidRequest), Ok(())]);
    assert_eq!(target.await_file("app/got"), "good\n");
}

#[test]
fn a_command_that_is_refused_after_its_files_were_put_in_place_leaves_none_there() {
    let target = Machine::start("box");
    let peer = Peer::paired_with(&target, "--access full-access");
    // Both ask for their files. Only when the first has been accepted is the second's task id taken.
    let first = shell_command("true", None);
    let commands = ["kept", "refused"].map(|name| {
        let (id, sha256) = (name.parse().unwrap(), fingerprint("good"));
        let attachment = Attachment { id, name: name.into(), size: 4, sha256 };
        let mut command = peer_command(first.work.clone());
        let Work::Start { spec, .. } = &mut command.work else { panic!("not a start") };
        spec.attachments.push(attachment.clone());
        peer.call(Upload { attachment, offset: 0, bytes: "good".into(), is_code: false }).unwrap();
        Part::Known(command)
    });
    let answers = peer.call(Deliver { orders: commands.into(), cursor: 0 }).unwrap().answers;
    let [Ok(accepted), Err(refusal)] = &answers[..] else { panic!("{answers:?}") };
    assert_eq!(refusal.code, Code::RequestConflict);

    let folder = target.path(&format!("home/attachments/{}", accepted.thread_id));
    let names = || -> Vec<String> {
        let files = std::fs::read_dir(&folder).unwrap();
        files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect()
    };
    eventually(names, |names| matches!(&names[..], [only] if only.ends_with("kept")));
}

#[test]
fn an_attachment_that_cannot_be_stored_holds_up_no_other_command() {
    let (laptop, _target) = linked("--access full-access");
    laptop.write("work/file", "");
    let task = laptop.json(&format!(
        "run --attach file {ON_BOX} 'rm -r $ENVLINK_ATTACHMENTS; touch $ENVLINK_ATTACHMENTS'"
    ));
    assert_has!(laptop.fails(3, &format!("send {} true --attach file", text(&task["taskId"]))), { "code": "thread_not_sendable" });
    laptop.ok(&format!("run {ON_BOX} true"));
}
