//! The console acts as the owner, so only the owner starts it and only their browser gets in.

use std::os::unix::fs::PermissionsExt;

use envlink_api::*;
use envlink_client::Client;
use envlink_platform::Home;
use envlink_policy::{Access, Code, ThreadRef};
use futures::StreamExt;
use rustix::process::Signal;

use crate::harness::*;

const INVITE: &str = "access=full-access&all-projects=on&all-providers=on";

#[track_caller]
fn assert_no_invite_was_made(machine: &Machine) {
    assert!(!each(&machine.json("audit")["entries"], "action").contains(&"invited"));
}

#[test]
fn a_link_gives_one_session_and_no_cookie() {
    let machine = Machine::start("laptop");
    let console = Console::of(&machine);
    assert!(console.host.starts_with("127.0.0.1:"));
    for guess in ["", "guess", &console.key[1..]] {
        assert_eq!(console.exchange(guess).status, 401);
    }
    let first = console.exchange(&console.key);
    assert_eq!(first.status, 200);
    assert!(!first.headers.contains("cookie"), "every port would be sent it");
    assert_eq!(console.exchange(&console.key).status, 401);
    assert_eq!(console.exchange(&first.text()).status, 401, "a session is no link");
}

#[test]
fn without_the_session_nothing_is_shown_or_done() {
    let machine = Machine::start("laptop");
    let (session, other) = (Session::on(&machine), Session::on(&machine));
    let (console, key) = (&session.console, format!("Bearer {}", session.console.key));
    for shown in ["", "Bearer", "Bearer guess", &key, &other.authorization] {
        for line in ["GET /live/", "GET /live/audit", "POST /do/invite"] {
            assert_eq!(
                console.request(line, &[("Authorization", shown)], INVITE).status,
                401,
                "{line}"
            );
        }
    }
    assert_no_invite_was_made(&machine);
    assert!(!console.request("GET /", &[], "").text().contains("laptop"));
    assert_eq!(session.request("POST /do/invite", &[], INVITE).status, 200);
}

#[test]
fn another_host_or_origin_is_refused_even_with_the_session() {
    let machine = Machine::start("laptop");
    let session = Session::on(&machine);
    let host = &session.console.host;
    let (alias, longer) =
        (host.replace("127.0.0.1", "localhost"), format!("http://{host}.example"));
    for header in [
        ("Host", ""),
        ("Host", "rebound.example"),
        ("Host", &alias),
        ("Origin", "null"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", &longer),
        ("Sec-Fetch-Site", "same-site"),
        ("Sec-Fetch-Site", "cross-site"),
    ] {
        for line in [
            "GET /live/",
            "GET /assets/main.js",
            "POST /do/invite",
            "POST /session",
            "OPTIONS /do/invite",
        ] {
            let answer = session.request(line, &[header], INVITE);
            assert_eq!(answer.status, 403, "{line} with {header:?}");
            assert!(!answer.headers.contains("access-control"));
        }
    }
    assert_eq!(session.request("POST /do/invite", &[("Origin", "")], INVITE).status, 403);
    assert_eq!(session.request(&format!("GET /do/invite?{INVITE}"), &[], "").status, 405);
    assert_no_invite_was_made(&machine);
}

#[test]
fn every_answer_forbids_inline_code_framing_and_caching() {
    let machine = Machine::start("laptop");
    let session = Session::on(&machine);
    for line in [
        "GET /",
        "GET /assets/main.js",
        "GET /live/",
        "GET /nowhere",
        "POST /session",
        "POST /do/stop",
    ] {
        let headers = session.request(line, &[], "").headers;
        for part in [
            "default-src 'none'",
            "script-src 'self';",
            "frame-ancestors 'none'",
            "no-store",
            "nosniff",
        ] {
            assert_says!(headers, part);
        }
        assert!(!headers.contains("unsafe"), "{headers}");
    }
}

#[test]
fn a_threads_process_cannot_start_it_whatever_its_environment_says() {
    let machine = Machine::start("laptop");
    let command =
        format!("env -i {ENVLINK} --home {} console --json", machine.path("home").display());
    let task = machine.fails(1, &format!("run --provider shell --mode full-access '{command}'"));
    assert_has!(task, { "exitCode": 3 });
    assert_says!(task["summary"], "only the owner of this machine may open the console");
    assert_says!(machine.ok("audit"), "open the console");
}

#[tokio::test]
async fn what_the_console_reads_is_refused_to_an_agent_with_full_access() {
    let machine = Machine::start("laptop");
    let approval = ClientApproval { name: "agent".parse().unwrap(), access: Access::FullAccess };
    let caller =
        Caller { folder: Some(machine.path("app")), client: Some(approval), ..Caller::default() };
    let client = Client::new(Home::at(&machine.path("home")).unwrap(), caller);
    let thread =
        ThreadRef { environment_id: machine.id().parse().unwrap(), thread_id: [0; 10].into() };
    let errors = [
        client.stream(WatchOverview {}).await.unwrap().next().await.unwrap().err(),
        client.call(GetThreadTasks { thread }).await.err(),
        client
            .call(ListRemoteTasks { except_environment_ids: vec![], page: Page::default() })
            .await
            .err(),
        client
            .call(SearchAudit { actions: vec![], text: String::new(), page: Page::default() })
            .await
            .err(),
    ];
    assert_eq!(errors.map(|error| Some(error?.code)), [Some(Code::CapabilityDenied); 4]);
}

#[test]
fn it_needs_a_node_to_start() {
    assert_has!(Machine::new("laptop").fails(4, "console"), { "code": "node_unreachable" });
}

#[test]
fn the_browser_gets_the_link_in_a_private_file_and_not_as_an_argument() {
    let mut machine = Machine::start("laptop");
    machine.write("browser", "#!/bin/sh\necho \"$@\" > ../opened\n");
    std::fs::set_permissions(machine.path("browser"), PermissionsExt::from_mode(0o700)).unwrap();
    machine.env.push(("BROWSER".into(), machine.path("browser").display().to_string()));
    let console = Console::of(&machine);

    let arguments = machine.await_file("opened");
    let file = std::path::Path::new(arguments.trim());
    assert!(!arguments.contains(&console.key) && file.starts_with(machine.path("home/state")));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
    assert_says!(std::fs::read_to_string(file).unwrap(), console.key);

    console.process.signal(Signal::INT);
    console.process.finish().exited(0);
    assert!(!file.exists());
}
