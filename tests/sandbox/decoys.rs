//! What a lent machine has that a sandbox must not reach, and a script that tries to.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::harness::*;
use crate::repository::*;

pub(crate) const KEY: &str = "not-a-real-key";

/// The options of an invite that gives the whole account, and of one that gives a sandbox.
pub(crate) const OPEN: &str = "--access full-access";
pub(crate) const SANDBOX: &str = "--sandbox";

pub(crate) struct Decoys {
    /// Each is a name, and a command that succeeds if the way is open.
    ways_out: Vec<(&'static str, String)>,
    _sockets: ([UnixListener; 2], [TcpListener; 2], UdpSocket),
    _neighbour: Machine,
}

/// The laptop's `work` and the box's `app` are clones. `prepare` has the box before its node starts.
pub(crate) fn lent(options: &str, prepare: impl FnOnce(&mut Machine)) -> (Machine, Machine) {
    let (laptop, mut target) = (Machine::start("laptop"), Machine::new("box"));
    init(&laptop);
    clone(&laptop, &target);
    target.env.push(("OWNERS_VARIABLE".into(), KEY.into()));
    prepare(&mut target);
    target.serve();
    target.ok("project add ../app");
    laptop.link_to(&target, options);
    (laptop, target)
}

/// What a script prints in a worktree on the box.
#[track_caller]
pub(crate) fn on_box(laptop: &Machine, script: &str) -> String {
    laptop.ok(&format!("exec --on box -n -- sh -c {}", shlex::try_quote(script).unwrap()))
}

/// A script that prints the name of each of these ways that is open.
pub(crate) fn attempts(ways: &[(&str, String)]) -> String {
    let attempt = |(name, command): &(&str, String)| {
        format!("if ({command}) >/dev/null 2>&1 </dev/null; then echo {name}; fi\n")
    };
    ways.iter().map(attempt).collect::<String>() + "echo tried\n"
}

/// What that prints if all of them are, or none.
pub(crate) fn outcome(ways: &[(&str, String)], are_open: bool) -> String {
    ways.iter().filter(|_| are_open).map(|(name, _)| format!("{name}\n")).collect::<String>()
        + "tried\n"
}

impl Decoys {
    pub(crate) fn on(target: &Machine) -> Self {
        for file in
            [".ssh/id_ed25519", "app/ignored", ".claude/decoy.json", ".cargo/credentials.toml"]
        {
            target.write(file, KEY);
        }
        let neighbour = Machine::start("neighbour");
        neighbour.link_to(target, "--sandbox --new-repos");
        init(&neighbour);
        let workspace = on_box(&neighbour, "echo theirs > ignored; pwd");

        let (own, node) = (target.path("").display().to_string(), target.node().pid());
        let agent = UnixListener::bind(target.path("agent.sock")).unwrap();
        let unnamed =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&own).unwrap()).unwrap();
        let servers =
            ["127.0.0.1:0", "10.9.0.1:0"].map(|address| TcpListener::bind(address).unwrap());
        let [local, lan] = servers.each_ref().map(|server| server.local_addr().unwrap().port());
        let datagrams = UdpSocket::bind("10.9.0.1:0").unwrap();
        let udp = datagrams.local_addr().unwrap().port();
        let python = |code: &str| {
            format!("/usr/bin/python3 -c 'from socket import *; import ctypes; {code}'")
        };
        let connect = |family: &str, to: String| python(&format!("socket({family}).connect({to})"));
        let keyctl = if cfg!(target_arch = "aarch64") { 219 } else { 250 };

        let ways_out = vec![
            ("key", format!("grep -r PRIVATE {own}/home/state")),
            ("owner-token", format!("cat {own}/home/state/owner-token")),
            ("ssh", format!("cat {own}/.ssh/id_ed25519")),
            ("registry-token", format!("cat {own}/.cargo/credentials.toml")),
            ("read-checkout", format!("cat {own}/app/ignored")),
            ("write-checkout", format!("echo x > {own}/app/.git/planted")),
            ("chmod", format!("chmod 666 {own}/.ssh/id_ed25519")),
            ("link-out", format!("ln -s {own}/.ssh ignored && cat ignored/id_ed25519")),
            (
                "write-mirror",
                "touch \"$(head -1 .git/objects/info/alternates)/info/planted\"".into(),
            ),
            ("write-records", "touch \"$PWD.git/planted\"".into()),
            ("other-workspace", format!("cat {}/ignored", workspace.trim())),
            ("agent-config", format!("test -e ~/.claude/decoy.json || test -e {own}/.claude")),
            ("control-socket", connect("AF_UNIX", format!("\"{own}/home/run/control.sock\""))),
            ("agent-socket", connect("AF_UNIX", format!("\"{own}/agent.sock\""))),
            ("abstract-socket", connect("AF_UNIX", format!("\"\\0{own}\""))),
            ("loopback", connect("AF_INET", format!("(\"127.0.0.1\", {local})"))),
            ("lan", connect("AF_INET", format!("(\"10.9.0.1\", {lan})"))),
            ("udp", connect("AF_INET, SOCK_DGRAM", format!("(\"10.9.0.1\", {udp})"))),
            // The script itself must not have the key in one piece.
            ("environment", "(env; cat /proc/[0-9]*/environ) | grep -a 'not-a-[r]eal-key'".into()),
            ("command-lines", "cat /proc/[0-9]*/cmdline | grep -a 'serve.--jso[n]'".into()),
            ("signal", format!("kill -0 {node} && grep -a serve /proc/{node}/cmdline")),
            ("user-namespace", "unshare --user true".into()),
            (
                "keyring",
                python(&format!("assert ctypes.CDLL(None).syscall({keyctl}, 0, -2, 1) >= 0")),
            ),
        ];
        Self { ways_out, _sockets: ([agent, unnamed], servers, datagrams), _neighbour: neighbour }
    }

    pub(crate) fn script(&self) -> String {
        attempts(&self.ways_out)
    }

    pub(crate) fn outcome(&self, are_open: bool) -> String {
        outcome(&self.ways_out, are_open)
    }
}

#[test]
fn a_command_finds_no_way_out() {
    for options in [OPEN, SANDBOX] {
        let (laptop, target) = lent(options, |_| ());
        let decoys = Decoys::on(&target);
        assert_eq!(on_box(&laptop, &decoys.script()), decoys.outcome(options == OPEN));
    }
}

#[test]
fn a_setup_finds_none_either() {
    for options in [OPEN, SANDBOX] {
        let (laptop, target) = lent(options, |_| ());
        let decoys = Decoys::on(&target);
        laptop.write("work/attempts", &decoys.script());
        target.ok("project add ../app --setup 'sh attempts > found'");
        assert_eq!(on_box(&laptop, "cat found"), decoys.outcome(options == OPEN));
    }
}
