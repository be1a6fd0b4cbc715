//! Machines that cannot be dialled reach each other through a relay, and contact nobody else.

use serde_json::Value;

use crate::harness::*;
use crate::internet::{Host, Internet, Nat};
use crate::relay::{Relay, TOKEN, URL};

const EVERYWHERE: &str = "0.0.0.0:7341";

/// "laptop" at 10.0.10.2 behind 198.51.100.10, and "box" at 10.0.11.2 behind 198.51.100.11.
struct Homes {
    laptop: Machine,
    target: Machine,
    hosts: [Host; 2],
    relay: Relay,
}

fn linked_both_ways(nat: Nat) -> Homes {
    let internet = Internet::new();
    let (relay, hosts) = (Relay::on(&internet), [internet.home(nat), internet.home(nat)]);
    let laptop = hosts[0].node("laptop", EVERYWHERE, &relay.config());
    let target = hosts[1].node("box", EVERYWHERE, &relay.config());
    [&laptop, &target].into_iter().for_each(joined);
    let invite = target.invite("--access full-access --mutual");
    laptop.ok(&format!("link {invite} --grant full-access"));
    Homes { laptop, target, hosts, relay }
}

#[track_caller]
fn joined(machine: &Machine) {
    eventually(|| relay_warning(machine), Value::is_null);
}

fn relay_warning(machine: &Machine) -> Value {
    let status = machine.json("status");
    let warning = list(&status["warnings"]).iter().find(|it| it["code"] == "relay_unreachable");
    warning.map(|warning| warning["message"].clone()).unwrap_or_default()
}

#[track_caller]
fn route_is(machine: &Machine, kind: &str) -> Value {
    eventually(|| machine.json("links")["links"][0].clone(), |link| link["route"]["kind"] == kind)
}

#[test]
fn two_machines_behind_strict_nats_pair_and_delegate_both_ways_through_the_relay() {
    let Homes { laptop, target, hosts, relay: _relay } = linked_both_ways(Nat::Strict);
    for (caller, peer) in [(&laptop, "box"), (&target, "laptop")] {
        caller.write("work/large", &"x".repeat(3_000_000));
        let run =
            format!("run --on {peer} --provider shell --attach large 'cat $ENVLINK_ATTACHMENTS/*'");
        assert_eq!(caller.ok(&run).len(), 3_000_000);
        assert_has!(route_is(caller, "relayed"), { "route": { "via": URL } });
    }
    assert_says!(laptop.ok("links"), format!("relayed via {URL}"));
    assert_has!(laptop.json("ping box")["probes"], [
        { "address": "10.0.11.2:7341", "failure": "did not answer" },
        { "inUse": true, "route": { "kind": "relayed" }, "failure": null },
    ]);
    let allowed = ["10.0.11.2", "198.51.100.1", "198.51.100.11"];
    let contacted = hosts[0].contacted();
    assert!(
        contacted.iter().all(|it| allowed.contains(&it.as_str())),
        "not only the peer and the relay: {contacted:?}"
    );
    assert!(contacted.contains(&allowed[1].to_owned()));
}

#[test]
fn behind_friendly_nats_a_hole_is_punched_and_the_relay_is_no_longer_needed() {
    let Homes { laptop, target: _target, mut relay, .. } = linked_both_ways(Nat::Friendly);
    assert_says!(route_is(&laptop, "punched")["route"]["via"], "198.51.100.11:");
    relay.kill();
    let id = laptop.detach(&format!("{ON_BOX} 'echo through'"));
    assert_has!(laptop.task_is(&id, "completed"), { "summary": "through\n" });
}

#[test]
fn a_task_survives_a_restart_of_the_relay() {
    let Homes { laptop, target, mut relay, .. } = linked_both_ways(Nat::Strict);
    let run =
        laptop.spawn(&format!("run {ON_BOX} 'echo before; {UNTIL_GO}; echo after | tee -a marks'"));
    run.until("before\n");

    relay.kill();
    target.write("app/go", "");
    assert_has!(laptop.link_has("status", "unreachable"), { "route": null });
    assert_eq!(relay_warning(&laptop), format!("this machine is not connected to the relay {URL}"));
    let queued = laptop.detach(&format!("{ON_BOX} 'echo queued >>marks'"));

    relay.start();
    assert_eq!(run.finish().exited(0).stdout, "before\nafter\n");
    laptop.task_is(&queued, "completed");
    assert_eq!(target.read("app/marks"), "after\nqueued\n");
}

#[test]
fn a_node_that_is_shut_down_is_found_on_the_relay_again() {
    let Homes { laptop, mut target, relay: _relay, .. } = linked_both_ways(Nat::Friendly);
    target.shut_down();
    let id = laptop.detach(&format!("{ON_BOX} 'echo back'"));
    target.serve();
    assert_has!(laptop.task_is(&id, "completed"), { "summary": "back\n" });
}

/// No reset comes through a relay, so each of the link's two connections has to time out by itself. The
/// slow output makes the one that carries it the later by some seconds.
#[test]
fn after_a_node_is_killed_the_output_comes_as_soon_as_the_link_is_back() {
    let Homes { laptop, mut target, relay: _relay, .. } = linked_both_ways(Nat::Strict);
    let run = laptop
        .spawn(&format!("run {ON_BOX} 'for i in 1 2 3 4; do sleep 1; echo $i; done; {UNTIL_GO}'"));
    run.until("4\n");
    target.kill();
    drop(run);
    target.serve();
    assert_eq!(laptop.ok(&format!("run {ON_BOX} 'echo back'")), "back\n");
}

#[test]
fn a_direct_address_is_preferred_and_the_relay_takes_over_when_it_fails() {
    let internet = Internet::new();
    let (relay, home, (public, _)) =
        (Relay::on(&internet), internet.home(Nat::Strict), internet.host());
    let (laptop, mut target) =
        (home.node("laptop", EVERYWHERE, &relay.config()), public.node("box", EVERYWHERE, ""));
    laptop.link_to(&target, "--access full-access");

    // The link learns of a relay that its invite did not name.
    target.shut_down();
    target.configure(&relay.config());
    target.serve();
    joined(&target);
    let link =
        eventually(|| route_is(&laptop, "direct"), |link| list(&link["addresses"]).len() == 2);
    assert_says!(link["addresses"][1], URL);

    public.nft("table inet wall { chain inwards { type filter hook input priority filter; tcp dport 7341 reject with tcp reset; }; }");
    assert_eq!(laptop.ok(&format!("run {ON_BOX} 'echo around'")), "around\n");
    assert_ne!(laptop.link_has("status", "reachable")["route"]["kind"], "direct");
}

#[test]
fn a_node_whose_config_names_no_relay_contacts_nobody_but_its_peers() {
    let internet = Internet::new();
    let (relay, homes) =
        (Relay::on(&internet), [internet.home(Nat::Strict), internet.home(Nat::Strict)]);
    let (laptop, target) = (
        homes[0].node("laptop", EVERYWHERE, ""),
        homes[1].node("box", EVERYWHERE, &relay.config()),
    );
    let error = laptop.fails(4, &format!("link {}", target.invite("--access auto")));
    assert_says!(error["message"], "this machine's config names no relay");
    assert_eq!(homes[0].contacted(), ["10.0.11.2"]);
}

#[test]
fn a_relay_that_cannot_be_used_is_a_warning_and_nobody_else_is_asked() {
    let internet = Internet::new();
    let (relay, home) = (Relay::on(&internet), internet.home(Nat::Strict));
    let lost = home.node("lost", "127.0.0.1:0", "[relay]\nurl = 'https://unknown.test'");
    let wary =
        home.node("wary", "127.0.0.1:0", &format!("[relay]\nurl = '{URL}'\ntoken = '{TOKEN}'"));
    let unwelcome = home.node("unwelcome", "127.0.0.1:0", &relay.config().replace(TOKEN, "wrong"));

    let refusal = format!("the relay {URL} denied access to this machine");
    eventually(|| relay_warning(&unwelcome), |warning| *warning == refusal);
    assert_says!(relay_warning(&wary), "is not connected to the relay");
    assert_says!(
        lost.run("invite --access auto").exited(0).stderr,
        "is not connected to the relay"
    );
    assert_eq!(home.contacted(), ["198.51.100.1"]);
}

#[test]
fn no_level_of_logging_shows_the_relays_token_or_the_key_for_it() {
    let internet = Internet::new();
    let (relay, (host, _)) = (Relay::on(&internet), internet.host());
    let mut machine = host.node("box", EVERYWHERE, &relay.config());
    machine.shut_down();
    machine.env.push(("RUST_LOG".into(), "trace".into()));
    machine.serve();
    joined(&machine);
    let log = machine.shut_down();
    assert_says!(log, "relay.test");
    for secret in [TOKEN, &machine.read("home/state/relay.key")] {
        assert_eq!(log.lines().find(|line| line.contains(secret)), None);
    }
}

#[test]
fn a_worker_that_cannot_be_dialled_joins_directly_or_through_the_relay() {
    let internet = Internet::new();
    let (relay, cluster) = (Relay::on(&internet), internet.home(Nat::Strict));
    let (public, private) = (internet.host().0, internet.home(Nat::Strict));
    for (host, config) in [(&public, String::new()), (&private, relay.config())] {
        let (laptop, worker) = (host.node("laptop", EVERYWHERE, &config), Machine::new("worker"));
        joined(&laptop);
        worker.configure(&config);
        worker.write("invite", &laptop.invite("--workers 1 --tag pool"));
        let mut command = worker.program("nsenter");
        command.args(&cluster.launcher()[1..]).arg(ENVLINK);
        let serve = "serve --join ../invite --grant full-access --exit-when-idle 5s".split(' ');
        let serving = Started::new(command.args(serve), b"");

        assert_eq!(
            laptop.pipe("exec --any --tag pool wc -c", &[0; 3_000_000]).exited(0).stdout,
            "3000000\n"
        );
        serving.finish().exited(0);
        assert_has!(laptop.json("links"), { "links": [] });
    }
}
