//! A small internet for each test: a bridge in a namespace, and hosts and home routers on it.

use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::harness::{Machine, Started};

/// Its one server, 198.51.100.1, is where the relay runs and where name servers would.
pub(crate) struct Internet {
    pub(crate) core: Host,
    hosts: AtomicU8,
}

/// A network namespace. Its link outwards is `eth0`.
#[derive(Clone)]
pub(crate) struct Host(String);

#[derive(Clone, Copy)]
pub(crate) enum Nat {
    /// Keeps a socket's port for all who it talks to, so that a hole can be punched.
    Friendly,
    /// Takes a random port for each, so that none can.
    Strict,
}

impl Internet {
    pub(crate) fn new() -> Self {
        let core = Host::new();
        core.sh("ip link add core up type bridge && ip address add 198.51.100.1/24 dev core");
        Self { core, hosts: AtomicU8::new(10) }
    }

    /// A host with a public address, and the last part of that address.
    pub(crate) fn host(&self) -> (Host, u8) {
        let (host, number) = (Host::new(), self.hosts.fetch_add(1, Ordering::Relaxed));
        self.core.plug(&host, &format!("port{number}"));
        self.core.sh(&format!("ip link set port{number} master core"));
        host.sh(&format!("ip address add 198.51.100.{number}/24 dev eth0 && ip route add default via 198.51.100.1"));
        (host, number)
    }

    /// A host alone behind a router, which lets in only answers.
    pub(crate) fn home(&self, nat: Nat) -> Host {
        let ((router, number), host) = (self.host(), Host::new());
        router.plug(&host, "lan");
        router.sh(&format!(
            "ip address add 10.0.{number}.1/24 dev lan && echo 1 >/proc/sys/net/ipv4/ip_forward"
        ));
        host.sh(&format!(
            "ip address add 10.0.{number}.2/24 dev eth0 && ip route add default via 10.0.{number}.1"
        ));
        let ports = match nat {
            Nat::Friendly => "",
            Nat::Strict => "fully-random",
        };
        router.nft(&format!(
            "table ip router {{
                chain outwards {{ type nat hook postrouting priority srcnat; oifname eth0 masquerade {ports}; }}
                chain itself {{ type filter hook input priority filter; iifname eth0 drop; }}
                chain inwards {{ type filter hook forward priority filter; iifname eth0 ct state new drop; }}
            }}"
        ));
        host
    }
}

impl Host {
    fn new() -> Self {
        static HOSTS: AtomicU8 = AtomicU8::new(0);
        let host = Self(format!("host{}", HOSTS.fetch_add(1, Ordering::Relaxed)));
        Started::new(Command::new("ip").args(["netns", "add", &host.0]), b"").finish().exited(0);
        host.sh("ip link set lo up");
        host.nft(
            "table inet watch {
                set contacted { type ipv4_addr; flags dynamic; }
                chain outwards { type filter hook output priority filter; meta l4proto { tcp, udp } add @contacted { ip daddr }; }
            }",
        );
        host
    }

    /// Runs a cable from this host's `port` to `other`.
    fn plug(&self, other: &Self, port: &str) {
        self.sh(&format!("ip link add {port} up type veth peer name eth0 netns {}", other.0));
        other.sh("ip link set eth0 up");
    }

    /// A node that listens on `listen`, with the project "app".
    pub(crate) fn node(&self, label: &str, listen: &str, config: &str) -> Machine {
        let mut machine = self.machine(label, listen, config);
        machine.serve();
        machine.ok("project add ../app");
        machine
    }

    /// One whose node has yet to start.
    pub(crate) fn machine(&self, label: &str, listen: &str, config: &str) -> Machine {
        let mut machine = Machine::new(label);
        machine.launcher = self.launcher();
        machine.address = listen.into();
        machine.configure(config);
        machine
    }

    /// Every IPv4 address to which it has sent TCP or UDP, in order.
    pub(crate) fn contacted(&self) -> Vec<String> {
        let listing = self.sh("nft list set inet watch contacted");
        let words = listing.split([' ', ',', '\t', '\n']);
        let mut addresses: Vec<std::net::Ipv4Addr> = words.flat_map(str::parse).collect();
        addresses.sort();
        addresses.iter().map(ToString::to_string).collect()
    }

    pub(crate) fn nft(&self, rules: &str) {
        Started::new(self.command("nft").args(["-f", "-"]), rules.as_bytes()).finish().exited(0);
    }

    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        Started::new(self.command("sh").args(["-c", script]), b"").finish().exited(0).stdout
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.0, program]);
        command
    }

    pub(crate) fn launcher(&self) -> Vec<String> {
        vec!["nsenter".into(), format!("--net=/run/netns/{}", self.0)]
    }
}
