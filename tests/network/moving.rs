//! A link follows its machine from address to address, and says so when the machine is gone.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::*;
use crate::internet::{Host, Internet};

/// The laptop's host is 198.51.100.10, and the box's is 198.51.100.11.
fn two_hosts() -> (Host, Host) {
    let internet = Internet::new();
    (internet.host().0, internet.host().0)
}

#[test]
fn all_of_a_machines_addresses_are_offered_and_the_one_that_works_is_taken() {
    let (near, far) = two_hosts();
    for host in [&near, &far] {
        host.sh(
            "ip link add containers up type bridge && ip address add 172.17.0.1/16 dev containers",
        );
    }
    far.sh("ip link add vpn up type bridge && ip address add 10.8.0.2/24 dev vpn");
    near.sh("ip address add 2001:db8::10/64 dev eth0 nodad");
    far.sh("ip address add 2001:db8::11/64 dev eth0 nodad");
    far.nft("table ip wall { chain inwards { type filter hook input priority filter; drop; }; }");
    let (laptop, mut target) =
        (near.node("laptop", "0.0.0.0:7341", ""), far.node("box", "[::]:7341", ""));

    assert_has!(laptop.link_to(&target, "--access full-access"), {
        "addresses": ["198.51.100.11:7341", "172.17.0.1:7341", "10.8.0.2:7341", "[2001:db8::11]:7341"],
        "route": { "kind": "direct", "via": "[2001:db8::11]:7341" },
    });

    // The address that both machines have is no sign of an impostor.
    target.kill();
    assert_has!(laptop.fails(4, "ping box")["error"], { "code": "link_unreachable" });

    far.sh("nft delete table ip wall && ip address delete 2001:db8::11/64 dev eth0");
    target.serve();
    assert_has!(laptop.link_has("status", "reachable"), { "route": { "via": "198.51.100.11:7341" } });
}

#[test]
fn a_new_address_is_learned_over_the_link_and_used_when_the_old_one_goes() {
    let (near, far) = two_hosts();
    let (laptop, target) =
        (near.node("laptop", "0.0.0.0:7341", ""), far.node("box", "0.0.0.0:7341", ""));
    laptop.link_to(&target, "--access full-access");
    let id = laptop.detach(&format!("{ON_BOX} '{UNTIL_GO}'"));
    let knows = |addresses| {
        eventually(|| laptop.json("links"), |it| it["links"][0]["addresses"] == addresses)
    };

    far.sh("echo 1 >/proc/sys/net/ipv4/conf/eth0/promote_secondaries && ip address add 198.51.100.99/24 dev eth0");
    knows(json!(["198.51.100.11:7341", "198.51.100.99:7341"]));
    far.sh("ip address delete 198.51.100.11/24 dev eth0");
    target.write("app/go", "");
    laptop.task_is(&id, "completed");
    knows(json!(["198.51.100.99:7341"]));
}

#[test]
fn a_machine_that_loses_power_is_shown_unreachable_within_thirty_seconds() {
    let (near, far) = two_hosts();
    let (laptop, target) =
        (near.node("laptop", "0.0.0.0:7341", ""), far.node("box", "0.0.0.0:7341", ""));
    laptop.link_to(&target, "--access full-access");
    let id = laptop.detach(&format!("{ON_BOX} '{UNTIL_GO}'"));
    laptop.task_is(&id, "running");

    // Just after a packet, which is when the next ping is furthest off.
    far.nft(
        "table inet dark {
            chain inwards { type filter hook input priority filter; drop; }
            chain outwards { type filter hook output priority filter; drop; }
        }",
    );
    let began = Instant::now();
    laptop.link_has("status", "unreachable");
    println!("shown unreachable after {:.1?}", began.elapsed());
    assert!(began.elapsed() < Duration::from_secs(30));
    assert_says!(laptop.task_is(&id, "running")["note"], "it was last reached at");

    target.write("app/go", "");
    far.sh("nft delete table inet dark");
    laptop.task_is(&id, "completed");
}
