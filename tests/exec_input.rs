//! A command gets its caller's input whole, or never learns of its end, and gets nobody else's.

use std::io::Write;
use std::process::ChildStdin;

use envlink_api::{InputState, WriteInput};
use envlink_lifecycle::{Exec, WindowSize, Work};
use envlink_policy::{Code, RuntimeMode};
use rustix::process::Signal;

use crate::fault_proxy::FaultProxy;
use crate::harness::*;
use crate::peer::{Peer, shell_command};

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

/// A command that has read a first line. Its reader outlasts SIGTERM, and makes `app/whole` at the end of
/// its input.
fn half_fed(laptop: &Machine, target: &Machine) -> (Started, ChildStdin) {
    let script = "'trap \"\" TERM; echo $$ > pid; cat > part; touch whole'";
    let (exec, mut input) =
        Started::with_open_input(&mut laptop.command(&format!("{EXEC} {script}")));
    input.write_all(b"first\n").unwrap();
    target.await_file("app/part");
    (exec, input)
}

#[track_caller]
fn assert_ends_unfinished(target: &Machine) {
    eventually(|| is_alive(target.read("app/pid").trim()), |is_alive| !is_alive);
    assert!(!target.path("app/whole").exists());
}

#[test]
fn input_arrives_byte_for_byte_and_is_stored_nowhere() {
    let (laptop, target) = linked("--access full-access");
    let input = noise(3 << 20);
    for exec in [EXEC, "exec --mode full-access"] {
        assert!(laptop.pipe(&format!("{exec} cat"), &input).exited(0).bytes == input);
        assert_eq!(laptop.pipe(&format!("{exec} -n cat"), b"unread").exited(0).stdout, "");
        assert_eq!(laptop.ok(&format!("{exec} cat")), "");
    }
    laptop.pipe(&format!("{EXEC} 'cat > copy'"), b"a password").exited(0);
    assert_eq!(target.read("app/copy"), "a password");
    let files = [&laptop, &target].map(|machine| walkdir::WalkDir::new(machine.path("home/state")));
    for bytes in files.into_iter().flatten().flatten().flat_map(|file| std::fs::read(file.path())) {
        assert!(!String::from_utf8_lossy(&bytes).contains("a password"));
    }
}

#[test]
fn a_command_that_leaves_its_input_unread_still_ends_or_is_stopped() {
    let (laptop, _target) = linked("--access full-access");
    let input = vec![b'y'; 8 << 20];
    assert_eq!(laptop.pipe(&format!("{EXEC} -- head -c 2"), &input).exited(0).stdout, "yy");
    laptop.pipe(&format!("{EXEC} --timeout 1s -- sleep 100"), &input).exited(124);
}

#[test]
fn input_goes_on_across_a_cut_and_a_restart_of_the_callers_node() {
    let (mut laptop, target) = (Machine::start("laptop"), Machine::start("box"));
    let proxy = FaultProxy::to(&target);
    laptop.link_to(&target, &format!("--access full-access --address {}", proxy.address));
    let (exec, mut input) = half_fed(&laptop, &target);

    let rest = noise(3 << 20);
    proxy.cut_after(500_000);
    input.write_all(&rest[..2 << 20]).unwrap();
    let size = || target.path("app/part").metadata().unwrap().len();
    eventually(size, |size| *size > 1 << 20);
    laptop.kill();
    laptop.serve();
    input.write_all(&rest[2 << 20..]).unwrap();
    drop(input);
    exec.finish().exited(0);
    assert!(std::fs::read(target.path("app/part")).unwrap() == [b"first\n", &rest[..]].concat());
}

#[test]
fn input_whose_writer_was_ended_is_not_an_end_of_file() {
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 255)] {
        let (laptop, target) = linked("--access full-access");
        let (exec, input) = half_fed(&laptop, &target);
        exec.signal(signal);
        drop(input);
        exec.finish().exited(status);
        assert_ends_unfinished(&target);
    }
}

#[test]
fn input_whose_node_died_is_not_an_end_of_file() {
    let (laptop, mut target) = linked("--access full-access");
    let _exec = half_fed(&laptop, &target);
    target.kill();
    assert_ends_unfinished(&target);
}

#[test]
fn input_that_cannot_be_read_stops_the_command() {
    let (laptop, target) = linked("--access full-access");
    let mut exec = laptop.command(&format!("{EXEC} 'cat && touch whole'"));
    let done = exec.stdin(std::fs::File::open(laptop.path("app")).unwrap()).output().unwrap();
    assert_eq!(done.status.code(), Some(255));
    assert_says!(String::from_utf8_lossy(&done.stderr), "cannot read standard input");
    laptop.task_is(&laptop.newest_task(), "cancelled");
    assert!(!target.path("app/whole").exists());
}

#[test]
fn only_a_tasks_own_link_gives_it_input_and_only_what_was_approved() {
    let target = Machine::start("box");
    let peer = Peer::paired_with(&target, "--access full-access");
    let start = |takes_input| {
        let mut command = shell_command("cat > typed", Some(RuntimeMode::ApprovalRequired));
        let Work::Start { spec, .. } = &mut command.work else { panic!() };
        spec.exec = Some(Exec { takes_input, ..Exec::default() }.into());
        let receipt = peer.deliver(&command).unwrap();
        let task = receipt.task_id.unwrap().to_string();
        let bytes = b"mine\n".into();
        (receipt.thread_id, WriteInput { task, claim: true, bytes, ..WriteInput::default() })
    };
    let refusal = |peer: &Peer, write| peer.call::<WriteInput>(write).unwrap_err().code;

    let (thread, write) = start(true);
    assert_eq!(peer.call(write.clone()).unwrap().state, InputState::Waiting);
    eventually(|| target.run(&format!("approve {thread}")).status, |status| *status == Some(0));

    let other = Peer::paired_with(&target, "--access full-access --see all");
    assert_eq!(refusal(&other, write.clone()), Code::TaskNotFound);
    let size = Some(WindowSize { rows: 1, columns: 1 });
    assert_eq!(refusal(&peer, WriteInput { size, ..write.clone() }), Code::InvalidRequest);
    let bytes = vec![0; (1 << 20) + 1];
    assert_eq!(refusal(&peer, WriteInput { bytes, ..write.clone() }), Code::LimitExceeded);
    assert_eq!(refusal(&peer, start(false).1), Code::InvalidRequest);

    assert_eq!(peer.call(WriteInput { wait: true, ..write.clone() }).unwrap().received, 5);
    assert_eq!(target.await_file("app/typed"), "mine\n");
    target.ok(&format!("access {} read-only", peer.id()));
    assert_eq!(refusal(&peer, write), Code::CapabilityDenied);
}

#[test]
fn input_that_would_be_dropped_is_pointed_out() {
    let (laptop, _target) = linked("--access full-access");
    laptop.write("input", "text");
    let said = |line: String| {
        let input = std::fs::File::open(laptop.path("input")).unwrap();
        let done = laptop.command(&line).stdin(input).output().unwrap();
        (done.status.code(), String::from_utf8(done.stderr).unwrap())
    };
    let (status, note) = said(format!("run {ON_BOX} cat"));
    assert!(status == Some(0) && note.contains("`envlink exec` passes it on"), "{note}");
    let (status, error) = said(format!("{EXEC} --detach cat"));
    assert!(status == Some(255) && error.contains("cannot be given input"), "{error}");
}
