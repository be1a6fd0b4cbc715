//! What the proxy lets through, and where a forwarded port leads.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::decoys::*;
use crate::harness::*;
use crate::internet;
use crate::repository::*;

/// Prints what is at the URL, or why it could not be had.
const GET: &str = "import sys, urllib.request
try: print(urllib.request.urlopen(sys.argv[1], timeout=20).read().decode(), end='')
except Exception as error: print(error)";

pub(crate) fn trust_the_internet(machine: &mut Machine) {
    for name in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "CARGO_HTTP_CAINFO"] {
        machine.env.push((name.into(), internet::authority().display().to_string()));
    }
}

fn online(options: &str) -> (Machine, Machine) {
    let (laptop, target) = lent(options, trust_the_internet);
    laptop.write("work/get.py", GET);
    (laptop, target)
}

fn get(laptop: &Machine, url: &str) -> String {
    on_box(laptop, &format!("no_proxy= python3 get.py {url}"))
}

#[test]
fn a_refused_host_shows_on_the_task_and_in_the_audit_log_with_the_command_that_allows_it() {
    let (laptop, target) = online("--sandbox --allow-host a.example");
    let task = delegate(
        &laptop,
        ACROSS,
        "python3 get.py https://other.example; python3 get.py http://other.example",
    );
    assert_eq!(
        text(&task["summary"]).matches("Refused by envlink's sandbox: other.example").count(),
        2,
        "{task}"
    );
    let command = "access laptop --allow-host a.example --allow-host other.example";
    assert_says!(task["note"], format!("`envlink {command}`"));
    assert_eq!(target.ok("audit").matches(command).count(), 1);

    target.ok(command);
    assert_eq!(
        [get(&laptop, "https://other.example"), get(&laptop, "http://other.example")],
        ["other.example\n"; 2]
    );
    assert_says!(get(&laptop, "https://other.example:8443"), "Refused");

    let task = delegate(&laptop, ACROSS, "no_proxy= python3 get.py http://localhost:4000");
    assert_says!(task["note"], "localhost:4000, on that machine itself");
    assert!(!target.ok("audit").contains("--allow-host localhost"));
}

#[test]
fn no_name_leads_to_a_private_address_unless_that_address_is_granted() {
    let (laptop, target) = online("--sandbox --allow-host '*'");
    assert_eq!(get(&laptop, "http://other.example"), "other.example\n");
    for host in [
        "intranet.example",
        "rebound.example",
        "10.9.0.1",
        "127.0.0.1",
        "127.0.0.9",
        "localhost",
        "0",
        "2130706433",
        "[::ffff:10.9.0.1]",
    ] {
        assert_says!(get(&laptop, &format!("'http://{host}/'")), "is not on the internet");
    }
    target.ok("access laptop --allow-host intranet.example --allow-host 10.9.0.1");
    assert_eq!(get(&laptop, "http://intranet.example"), "intranet.example\n");
}

#[test]
fn a_granted_port_of_the_machine_is_on_the_sandboxs_loopback() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let (laptop, _target) = online(&format!("--sandbox --allow-host localhost:{port}"));
    std::thread::spawn(move || server.accept().unwrap().0.write_all(b"the database\n"));
    assert_eq!(
        on_box(&laptop, &format!("bash -c 'cat < /dev/tcp/localhost/{port}'")),
        "the database\n"
    );
}

#[test]
fn a_forwarded_port_leads_to_the_sandboxs_server_and_not_to_the_machines() {
    let decoy = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = decoy.local_addr().unwrap().port();
    let (laptop, _target) = online(SANDBOX);
    for place in [ACROSS, "--sandbox --provider shell"] {
        let task = laptop.detach(&format!("{place} 'python3 -um http.server -b 127.0.0.1 {port}'"));
        eventually(
            || {
                laptop.ok(&format!(
                    "show {}",
                    text(&laptop.task_is(&task, "running")["childThreadId"])
                ))
            },
            |shown| shown.contains("Serving"),
        );
        let forward = laptop.spawn(&format!("forward --json {task} 0:{port}"));
        forward.until("127.0.0.1:");
        let address =
            forward.stdout().split('"').find(|word| word.starts_with("127.")).unwrap().to_owned();

        let (mut client, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client.write_all(b"GET /old HTTP/1.0\r\n\r\n").unwrap();
        client.read_to_string(&mut answer).unwrap();
        assert!(answer.ends_with("\r\nold\n"), "{answer}");
        laptop.ok(&format!("stop {task}"));
    }
}
