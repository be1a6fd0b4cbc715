//! A task's server is on its caller's loopback while the task runs, and while the grant allows it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use serde_json::Value;

use crate::harness::*;

/// Stands for the task's server. It sends back what it gets, and closes when its client has.
fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten().take(16) {
            std::thread::spawn(move || std::io::copy(&mut &socket, &mut &socket));
        }
    });
    port
}

/// Returns the command, and its address.
fn forward(machine: &Machine, task: &str, port: u16) -> (Started, String) {
    let command = machine.spawn(&format!("forward --json {task} 0:{port}"));
    let printed = eventually(|| command.stdout(), |printed| printed.ends_with('\n'));
    let address = text(&serde_json::from_str::<Value>(&printed).unwrap()["address"]).to_owned();
    (command, address)
}

/// One that has carried a byte each way.
fn connection(address: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(b"x").and_then(|()| socket.read_exact(&mut [0])).unwrap();
    socket
}

fn is_reset(mut socket: TcpStream) -> bool {
    socket.read(&mut [0]).is_err_and(|cause| cause.kind() == std::io::ErrorKind::ConnectionReset)
}

#[test]
fn bytes_pass_both_ways_until_the_task_ends() {
    for place in [ON_BOX, "--provider shell --mode full-access"] {
        let ((laptop, _target), port) = (linked("--access full-access"), echo_server());
        let task = laptop.detach(&format!("{place} 'sleep 120'"));
        let (command, address) = forward(&laptop, &task, port);
        assert!(address.starts_with("127.0.0.1:"));

        let (idle, busy) = (connection(&address), connection(&address));
        let (sent, mut received) =
            (Vec::from_iter((0..5_000_000).map(|_| fastrand::u8(..))), Vec::new());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                (&busy).write_all(&sent).and_then(|()| busy.shutdown(Shutdown::Write)).unwrap()
            });
            (&busy).read_to_end(&mut received).unwrap();
        });
        assert!(received == sent);

        laptop.ok(&format!("stop {task}"));
        command.finish().exited(0);
        assert!(is_reset(idle) && TcpStream::connect(&address).is_err());
        assert_says!(laptop.fails(2, &format!("forward {task} 0:{port}"))["message"], "has ended");
    }
}

#[test]
fn below_full_access_only_a_listed_port_is_forwarded_and_taking_it_back_ends_its_connections() {
    let ((laptop, target), port) = (linked("--access approval-required"), echo_server());
    let task = laptop.detach(&format!("{ON_BOX} true"));
    let error = laptop.fails(3, &format!("forward {task} 0:{port}"));
    assert_has!(error, { "code": "capability_denied", "link": { "label": "box" } });
    assert_says!(error["help"], format!("--allow-port {port}"));

    for taking_back in ["access laptop --no-allow-port", "revoke laptop"] {
        assert_has!(target.json(&format!("access laptop --allow-port {port}")), { "allowPorts": [port] });
        laptop.fails(3, &format!("forward {task} 0:{}", port - 1));
        let (command, address) = forward(&laptop, &task, port);
        let open = connection(&address);
        target.ok(taking_back);
        assert!(is_reset(open));
        command.finish();
    }
    let audit = target.json("audit");
    assert_eq!(
        each(&audit["entries"], "action").iter().filter(|action| **action == "forwarded").count(),
        2
    );
}

#[test]
fn a_busy_port_a_silent_one_and_a_caller_that_may_not_listen_are_each_told() {
    let ((laptop, _target), port) = (linked("--access full-access"), echo_server());
    let task = laptop.detach(&format!("{ON_BOX} 'sleep 120'"));
    assert_says!(laptop.fails(3, &format!("forward {task} {port}"))["message"], "is in use");
    assert_says!(laptop.fails(2, &format!("forward {task} 80:0"))["message"], "is not a port");

    let silent = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let (command, address) = forward(&laptop, &task, silent);
    drop(TcpStream::connect(address).unwrap());
    eventually(|| command.stderr(), |told| told.contains("nothing listens on the port"));

    let line =
        format!("--provider shell --mode approval-required 'envlink forward {task} 0:{port}'");
    let inner = laptop.detach(&line);
    laptop.task_is(&inner, "waiting");
    laptop.ok(&format!("approve {inner}"));
    assert_says!(laptop.task_is(&inner, "failed")["summary"], "below full-access");
}

#[test]
fn exec_forwards_while_its_command_runs_and_starts_none_whose_port_is_busy() {
    let ((laptop, _target), port) = (linked("--access full-access"), echo_server());
    let exec = laptop.spawn(&format!("{EXEC} --forward 0:{port} 'sleep 120'"));
    let said = eventually(|| exec.stderr(), |said| said.contains(" forwards to"));
    let open = connection(said.split(' ').next().unwrap());
    laptop.ok(&format!("stop {}", laptop.newest_task()));
    exec.finish().exited(255);
    assert!(is_reset(open));

    let latest = laptop.newest_task();
    let refused = laptop.run(&format!("{EXEC} --forward {port} 'sleep 120'")).exited(255);
    assert_says!(refused.stderr, "is in use");
    assert_eq!(laptop.newest_task(), latest);
    laptop.run(&format!("{EXEC} --forward 0:{port} 'exit 7'")).exited(7);
}
