//! The receiving machine enforces every limit too, and one caller's excess does not delay others.

use std::process::Stdio;

use envlink_api::{ConfigureThread, Deliver, Part, Upload};
use envlink_lifecycle::{Attachment, Message, PeerCommand, SendMode, StopTarget, TaskSpec, Work};
use envlink_policy::{Claims, Code, Error, RuntimeMode};
use serde_json::json;

use crate::harness::*;
use crate::peer::{Peer, peer_command, shell_command};

fn guest() -> (Machine, Peer) {
    let target = Machine::start("box");
    let peer = Peer::paired_with(&target, "--access full-access");
    (target, peer)
}

#[track_caller]
fn assert_limit<T: std::fmt::Debug>(answer: Result<T, Error>, limit: &str) {
    let error = answer.unwrap_err();
    assert_eq!(error.code, Code::LimitExceeded, "{error}");
    assert_says!(error.message, format!("the limit is {limit}"));
}

fn file(size: u64) -> Attachment {
    Attachment { id: [0; 10].into(), name: "file".into(), size, sha256: "0".repeat(64) }
}

/// A command whose task waits for a person, and so stays open with no process.
fn waiting(claims: Claims) -> PeerCommand {
    PeerCommand { claims, ..shell_command("true", Some(RuntimeMode::ApprovalRequired)) }
}

fn deliver_all(peer: &Peer, commands: impl Iterator<Item = PeerCommand>) {
    for batch in Vec::from_iter(commands.map(Part::Known)).chunks(64) {
        let answers = peer.call(Deliver { orders: batch.to_vec(), cursor: 0 }).unwrap().answers;
        answers.into_iter().for_each(|answer| drop(answer.unwrap()));
    }
}

#[test]
fn the_receiver_holds_a_peer_to_every_limit_on_size() {
    let (target, peer) = guest();
    let start = |change: fn(&mut TaskSpec)| {
        let mut command = shell_command("touch ran", None);
        let Work::Start { spec, .. } = &mut command.work else { panic!() };
        change(spec);
        peer.deliver(&command)
    };
    assert_limit(start(|spec| spec.message = "語".repeat(120_001)), "120000 characters");
    assert_limit(start(|spec| spec.title = Some("t".repeat(513))), "512 characters");
    assert_limit(start(|spec| spec.model = Some("m".repeat(257))), "256 characters");
    assert_limit(start(|spec| spec.attachments = vec![file(1); 9]), "8 attachments");
    assert_limit(start(|spec| spec.attachments = vec![file((50 << 20) + 1)]), "52428800 bytes");

    let upload = |size, is_code| {
        peer.call(Upload { attachment: file(size), offset: 0, bytes: Vec::new(), is_code })
    };
    assert_limit(upload((50 << 20) + 1, false), "52428800 bytes");
    assert_limit(upload((1 << 30) + 1, true), "1073741824 bytes");
    assert_has!(target.json("threads"), { "threads": [] });

    let thread = peer.deliver(&waiting(Claims::default())).unwrap().thread_id.to_string();
    let send = |message: &str| {
        let (thread, message, mode) = (thread.clone(), message.into(), SendMode::Queue);
        peer_command(Work::Send(Message {
            proceed: false,
            thread,
            message,
            mode,
            attachments: Vec::new(),
            hold: None,
            sync: None,
        }))
    };
    assert_limit(peer.deliver(&send(&"m".repeat(120_001))), "120000 characters");
    deliver_all(&peer, (0..64).map(|_| send("true")));
    assert_limit(peer.deliver(&send("true")), "64 messages");
    let (target, reason) = (StopTarget::Thread(thread.clone()), Some("r".repeat(4_001)));
    assert_limit(peer.deliver(&peer_command(Work::Stop { target, reason })), "4000 characters");
    let key = Some("k".repeat(257));
    let configure = ConfigureThread {
        effort: None,
        environment: None,
        thread: thread.clone(),
        provider: None,
        model: None,
        task_id: None,
        key,
    };
    assert_limit(peer.call(configure), "256 characters");
    let orders = vec![Part::Known(send("true")); 65];
    assert_limit(peer.call(Deliver { orders, cursor: 0 }), "64 commands");
}

#[test]
fn the_receiver_holds_a_peer_to_the_limits_on_a_tree() {
    let (_target, peer) = guest();
    let under = |root: &str, parent: u32| Claims {
        thread_id: Some(format!("parent{parent}").parse().unwrap()),
        root: Some(root.parse().unwrap()),
        ..Claims::default()
    };
    assert_limit(peer.deliver(&waiting(Claims { depth: 4, ..Claims::default() })), "4 levels");
    assert_limit(
        peer.deliver(&waiting(Claims { depth: u32::MAX, ..Claims::default() })),
        "4 levels",
    );

    deliver_all(&peer, (0..32).map(|_| waiting(under("root", 0))));
    assert_limit(peer.deliver(&waiting(under("root", 0))), "32 open children");
    deliver_all(&peer, (32..255).map(|count| waiting(under("root", count / 32))));
    assert_limit(peer.deliver(&waiting(under("root", 9))), "256 threads");
    peer.deliver(&waiting(under("another", 9))).unwrap();
}

#[test]
fn the_receiver_holds_a_link_to_its_open_tasks_and_serves_others_meanwhile() {
    let (laptop, target) = linked("--access full-access");
    let peer = Peer::paired_with(&target, "--access full-access");
    deliver_all(&peer, (0..10_000).map(|_| waiting(Claims::default())));
    assert_limit(peer.deliver(&shell_command("true", None)), "10000 open tasks");
    let open =
        eventually(|| list(&target.json("approvals")["approvals"]).len(), |open| *open >= 64);
    assert!(open < 64 + 8, "the rest stay in the queue, and {open} do not");
    assert_eq!(laptop.ok(&format!("run {ON_BOX} 'echo served'")), "served\n");
}

#[test]
fn a_command_that_prints_without_end_to_a_reader_that_reads_nothing_holds_nobody_up() {
    let (laptop, target) = linked("--access full-access");
    let mut flood = laptop.command(&format!("run {ON_BOX} --title flood yes"));
    let mut reader = flood.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let task =
        eventually(|| laptop.json("tasks")["tasks"][0].clone(), |task| task["status"] == "running");
    let read = json!({ "threadId": task["childThreadId"], "afterPosition": 1_u64 << 40 });
    // A second file is begun once the run is as far ahead of its reader as it may get.
    let second = target.path(&format!("home/state/output/{}/1.1", text(&task["childThreadId"])));
    eventually(|| second.exists(), |exists| *exists);

    for _ in 0..5 {
        assert_eq!(laptop.ok(&format!("run {ON_BOX} 'echo served'")), "served\n");
    }
    assert_has!(laptop.json(&format!("tool thread_read '{read}'")), { "thread": { "status": "running" } });
    laptop.ok(&format!("stop {}", text(&task["taskId"])));
    laptop.task_is(text(&task["taskId"]), "cancelled");
    assert!(!second.with_extension("5").exists());
    reader.kill().and_then(|()| reader.wait()).unwrap();
}

#[test]
fn fifty_tasks_that_each_wait_for_a_child_pass_through_a_machine_that_runs_two() {
    let (laptop, target) =
        (Machine::start("laptop"), Machine::with_config("box", "max_running = 2"));
    laptop.link_to(&target, "--access full-access");
    target.write(
        "app/task",
        &format!(
            "echo + >> marks; {UNTIL_GO}; envlink run --provider shell true && echo - >> marks"
        ),
    );
    let tasks: Vec<_> = (0..50).map(|_| laptop.detach(&format!("{ON_BOX} 'sh task'"))).collect();
    let listed = laptop.json("tasks");
    assert_eq!(
        each(&listed["tasks"], "status").iter().filter(|status| **status == "queued").count(),
        48
    );

    target.write("app/go", "");
    tasks.iter().for_each(|task| drop(laptop.task_is(task, "completed")));
    let marks = target.read("app/marks");
    let at_once = marks.lines().scan(0, |open, mark| {
        *open += if mark == "+" { 1 } else { -1 };
        Some(*open)
    });
    assert!(at_once.max() < Some(8), "children go before new trees:\n{marks}");
}
