//! A node can be watched with the usual tools, and is honest about its own end.

use futures::StreamExt;
use hyper_util::rt::TokioIo;
use rustix::process::Signal;
use serde_json::Value;
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use crate::harness::*;
use crate::peer::Peer;

/// A command that outlives SIGTERM, so that the node's drain lasts until its supervisor kills it.
const STUBBORN: &str = "trap \"\" TERM; echo $$ > pid; echo begun; sleep 60";

async fn control_socket(machine: &Machine) -> Channel {
    let path = machine.path("home/run/control.sock");
    let connector = tower::service_fn(move |_| {
        let path = path.clone();
        async { tokio::net::UnixStream::connect(path).await.map(TokioIo::new) }
    });
    Endpoint::from_static("http://envlink").connect_with_connector(connector).await.unwrap()
}

async fn services(channel: Channel) -> Result<Vec<String>, tonic::Status> {
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let request =
        futures::stream::iter([ServerReflectionRequest { host: String::new(), message_request }]);
    let replies = ServerReflectionClient::new(channel).server_reflection_info(request).await?;
    match replies.into_inner().next().await.unwrap()?.message_response {
        Some(MessageResponse::ListServicesResponse(listed)) => {
            Ok(listed.service.into_iter().map(|service| service.name).collect())
        }
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn the_control_socket_is_healthy_until_the_node_drains() {
    let machine = Machine::start("box");
    let channel = control_socket(&machine).await;
    let mut health = HealthClient::new(channel.clone());
    let listed = services(channel).await.unwrap();
    assert!(listed.contains(&"envlink.v1.ControlService".to_owned()), "{listed:?}");
    for service in listed.into_iter().filter(|service| service.starts_with("envlink")) {
        assert_ne!(service, "envlink.v1.PeerService");
        let answer = health.check(HealthCheckRequest { service }).await.unwrap();
        assert_eq!(answer.into_inner().status(), ServingStatus::Serving);
    }

    machine.detach(&format!("--project app --provider shell --mode full-access '{STUBBORN}'"));
    machine.await_file("app/pid");
    let mut watch = health.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert_eq!(watch.next().await.unwrap().unwrap().status(), ServingStatus::Serving);
    machine.node().signal(Signal::TERM);
    assert_eq!(watch.next().await.unwrap().unwrap().status(), ServingStatus::NotServing);
}

#[test]
fn the_peer_port_has_neither_health_nor_reflection() {
    let target = Machine::start("box");
    let stranger = Peer::stranger_to(&target);
    let mut health = HealthClient::new(stranger.channel.clone());
    let refusals = [
        stranger.block_on(health.check(HealthCheckRequest::default())).unwrap_err(),
        stranger.block_on(services(stranger.channel.clone())).unwrap_err(),
    ];
    assert_eq!(refusals.map(|refusal| refusal.code()), [tonic::Code::Unimplemented; 2]);
}

#[test]
fn sigterm_ends_the_runs_tells_their_callers_and_begins_nothing() {
    let (laptop, mut target) = linked("--access full-access --max-running 1");
    let running = laptop.spawn(&format!("run {ON_BOX} '{STUBBORN}'"));
    running.until("begun");
    let queued = laptop.detach(&format!("{ON_BOX} 'echo > queued'"));
    target.shut_down();

    // The box stays down, so the laptop has this from the drain itself.
    assert_says!(running.finish().exited(1).stderr, "interrupted");
    assert!(!is_alive(target.read("app/pid").trim()));
    assert_eq!(target.read("app/queued"), "");
    laptop.task_is(&queued, "queued");
    laptop.link_has("status", "unreachable");

    target.serve();
    laptop.task_is(&queued, "completed");
}

#[test]
fn one_search_finds_a_task_in_the_logs_of_both_machines() {
    let [mut laptop, mut target] =
        ["laptop", "box"].map(|label| Machine::with_config(label, "log_format = 'JSON'"));
    laptop.link_to(&target, "--access full-access");
    let task = laptop.json(&format!("run {ON_BOX} true"))["taskId"].clone();
    laptop.ok(&format!("run {ON_BOX} true"));

    for (machine, link, story) in [
        (&mut laptop, "box", ["delegated", "result"].as_slice()),
        (&mut target, "laptop", &["accepted", "changed", "ended"]),
    ] {
        let log = machine.shut_down();
        let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let found: Value = lines.filter(|line| line["span"]["task"] == task).collect();
        assert_eq!(each(&found, "message"), story, "{log}");
        assert!(list(&found).iter().all(|line| line["span"]["link"] == link), "{log}");
    }
}

#[test]
fn a_rust_log_that_cannot_be_read_is_said_and_does_not_silence_the_node() {
    let mut machine = Machine::new("box");
    machine.env.push(("RUST_LOG".into(), "envlink=loud".into()));
    machine.serve();
    machine.ok("run --provider shell --mode full-access true");
    let log = machine.shut_down();
    assert_says!(log, "RUST_LOG is invalid");
    assert_says!(log, "accepted");
}

#[test]
fn a_log_that_nobody_reads_blocks_neither_tasks_nor_sigterm_and_its_losses_are_counted() {
    let mut machine = Machine::new("box");
    // At this level a few tasks fill both the pipe and the node's queue.
    machine.env.push(("RUST_LOG".into(), "trace".into()));
    let with_log_to_a_fifo = r#"mkfifo log && exec "$@" 2<>log"#;
    machine.launcher = ["sh", "-c", with_log_to_a_fifo, "sh"].map(String::from).into();
    machine.serve();
    let run_tasks = |machine: &Machine| {
        for _ in 0..20 {
            assert_eq!(machine.ok("run --provider shell --mode full-access 'echo ran'"), "ran\n");
        }
    };

    run_tasks(&machine);
    Started::new(machine.program("cat").arg("log"), b"").until("log lines were dropped");
    run_tasks(&machine);
    machine.shut_down();
}
