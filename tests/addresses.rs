//! A link finds its machine at whichever address works. `tests/network` has the cases that need more
//! than loopback.

use std::net::TcpListener;

use serde_json::json;

use crate::fault_proxy::{Fault, FaultProxy};
use crate::harness::*;

/// Restarts a node at an address that it has never had.
fn move_house(machine: &mut Machine) {
    machine.kill();
    let _old = TcpListener::bind(&machine.address).unwrap();
    machine.address = Machine::new("elsewhere").address;
    machine.serve();
}

#[test]
fn every_address_is_raced_and_ping_says_how_each_fared() {
    let [laptop, target, other] = ["laptop", "box", "other"].map(Machine::start);
    let (closed, silent) = (FaultProxy::to(&target), TcpListener::bind("127.0.0.1:0").unwrap());
    closed.set(Some(Fault::Closed));
    let addresses = [
        &silent.local_addr().unwrap().to_string(),
        &closed.address.to_string(),
        &other.address,
        &laptop.address,
        &format!("{}@https://relay.invalid", "ab".repeat(32)),
        &target.address,
    ];
    let options: String = addresses.iter().map(|address| format!(" --address {address}")).collect();
    let direct = json!({ "kind": "direct", "via": target.address });
    assert_has!(laptop.link_to(&target, &format!("--access auto {options}")), {
        "status": "reachable", "addresses": addresses, "route": direct,
    });
    assert_says!(laptop.ok("links"), format!("direct via {}", target.address));

    let pinged = laptop.json("ping box");
    assert_has!(pinged, { "label": "box", "error": null, "probes": [
        { "failure": "did not answer", "inUse": false, "route": null, "roundTripMs": null },
        { "failure": "closed the connection" },
        { "failure": "has a different key" },
        { "failure": "leads back to this machine" },
        { "failure": "was not tried, because this machine's config names no relay" },
        { "failure": null, "inUse": true, "route": direct, "address": target.address },
    ]});
    assert!(pinged["probes"][5]["roundTripMs"].as_f64().unwrap() > 0.0);
}

#[test]
fn ping_fails_in_words_that_name_the_link() {
    let (laptop, mut target) = linked("--access read-only");
    assert_says!(laptop.ok("ping box"), " ms (in use)");
    assert_has!(target.fails(3, "ping laptop"), { "code": "link_not_found" });

    target.kill();
    let failed = laptop.run("ping box").exited(4);
    assert_says!(failed.stdout, "refused the connection");
    assert_says!(failed.stderr, "the link to \"box\" is unreachable");
    assert_has!(laptop.link_has("status", "unreachable"), { "route": null });
}

#[test]
fn a_machine_is_reached_by_name() {
    let (laptop, mut target) = (Machine::start("laptop"), Machine::new("box"));
    target.address = "127.0.0.1:0".into();
    target.serve();
    let name = target.address.replace("127.0.0.1", "localhost");
    let link = laptop.link_to(&target, &format!("--access auto --address {name}"));
    assert_has!(link, { "addresses": [name], "route": { "via": name } });
}

#[test]
fn a_link_goes_on_at_another_address_when_a_stranger_takes_the_first() {
    let (laptop, mut target) = (Machine::start("laptop"), Machine::start("box"));
    let (first, mut stranger) = (target.address.clone(), Machine::new("box"));
    move_house(&mut target);
    let second = std::mem::replace(&mut target.address, first.clone());
    target.kill();
    target.serve();
    laptop.link_to(&target, &format!("--access full-access --address {first} --address {second}"));

    target.kill();
    (stranger.address, target.address) = (first, second.clone());
    stranger.serve();
    let id = laptop.detach(&format!("{ON_BOX} 'echo home'"));
    target.serve();
    assert_has!(laptop.task_is(&id, "completed"), { "summary": "home\n" });
    assert_has!(laptop.json("links")["links"], [{ "route": { "via": second } }]);
    assert_has!(stranger.json("threads"), { "threads": [] });
    assert_has!(stranger.json("audit"), { "entries": [] });
}

#[test]
fn a_machine_that_has_moved_is_found_as_soon_as_it_calls() {
    let (laptop, mut target) = (Machine::start("laptop"), Machine::start("box"));
    let invite = target.invite("--access full-access --mutual");
    laptop.ok(&format!("link {invite} --grant read-only"));
    move_house(&mut target);
    assert_eq!(laptop.ok(&format!("run {ON_BOX} 'echo found'")), "found\n");
    assert_has!(laptop.json("links")["links"], [{ "addresses": [target.address] }]);
}

#[test]
fn addresses_that_an_owner_chose_are_the_only_ones_used() {
    let (laptop, target) = (Machine::start("laptop"), Machine::start("box"));
    let (there, back) = (FaultProxy::to(&target), FaultProxy::to(&laptop));
    let choice = format!("--address {}", there.address);
    for (inviting, linking) in [(choice.as_str(), ""), ("", choice.as_str())] {
        let invite = target.invite(&format!("--access auto --mutual {inviting}"));
        laptop.ok(&format!("link {invite} {linking} --grant auto --own-address {}", back.address));
        for (machine, proxy) in [(&laptop, &there), (&target, &back)] {
            assert_has!(machine.link_has("status", "reachable"), { "addresses": [proxy.address.to_string()] });
        }
    }
}

#[test]
fn a_machine_that_hangs_while_pairing_holds_up_no_other() {
    let [laptop, hung, target] = ["laptop", "hung", "box"].map(Machine::start);
    let proxy = FaultProxy::to(&hung);
    proxy.set(Some(Fault::LoseAnswers));
    let mut stuck =
        laptop.spawn(&format!("link {} --address {}", hung.invite("--access auto"), proxy.address));
    eventually(|| proxy.connections(), |open| *open == 1);
    assert_has!(laptop.link_to(&target, "--access auto"), { "status": "reachable" });
    assert!(!stuck.has_exited());
}

#[test]
fn a_relay_that_is_named_wrongly_stops_the_node_with_what_to_write() {
    let missing_file =
        if cfg!(feature = "relay") { "fix `ca_file`" } else { "built without relays" };
    for (config, says) in [
        ("relay = 'https://relay.invalid'", "write [relay] on a line of its own"),
        ("[relay]\nurl = 'relay.invalid'", "write https://HOST"),
        ("[relay]\ntoken = 'secret'", "missing field `url`"),
        ("[relay]\nurl = 'https://127.0.0.1:1'\nca_file = 'none.pem'", missing_file),
    ] {
        let machine = Machine::new("box");
        machine.configure(config);
        assert_says!(
            machine.run(&format!("serve --listen {}", machine.address)).exited(2).stderr,
            says
        );
    }
}

#[cfg(feature = "relay")]
#[test]
fn the_relay_is_reached_through_the_proxy_of_the_config_or_the_environment() {
    use std::io::{BufRead, BufReader};
    for is_in_config in [true, false] {
        let (mut machine, proxy) =
            (Machine::new("box"), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let (url, relay) = (
            format!("http://{}", proxy.local_addr().unwrap()),
            "[relay]\nurl = 'https://127.0.0.1:9'",
        );
        machine.configure(&if is_in_config {
            format!("{relay}\nproxy = '{url}'")
        } else {
            relay.into()
        });
        machine.env.extend((!is_in_config).then(|| ("HTTPS_PROXY".into(), url)));
        machine.serve();
        proxy.set_nonblocking(true).unwrap();
        let first_line = || {
            let (stream, _) = proxy.accept().ok()?;
            stream
                .set_nonblocking(false)
                .and_then(|()| stream.set_read_timeout(Some(PATIENCE)))
                .unwrap();
            BufReader::new(stream).lines().next()?.ok()
        };
        eventually(first_line, |line| line.as_deref() == Some("CONNECT 127.0.0.1:9 HTTP/1.1"));
    }
}
