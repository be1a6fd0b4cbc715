//! A flood of unlinked connections gets few resources, and does not affect linked machines.

use std::io::{ErrorKind, Read};
use std::net::TcpStream;

use envlink_api::status::Failure;
use envlink_api::{Call, GetEnvironment, Headers, ListProjects, ReadThread};
use envlink_mesh::{Address, Dialer, Identity, Invite};
use tokio::runtime::Runtime;
use tonic::transport::Channel;

use crate::fault_proxy::FaultProxy;
use crate::harness::*;
use crate::peer::Peer;

/// Makes single connections with a key that `target` does not know. A lost one stays lost.
struct Stranger {
    dialer: Dialer,
    address: Address,
    runtime: Runtime,
}

impl Stranger {
    fn to(target: &Machine, address: impl ToString) -> Self {
        let identity = Identity::load_or_create(tempfile::tempdir().unwrap().path()).unwrap();
        let dialer = Dialer::new(&identity, target.id().parse().unwrap(), Vec::new()).unwrap();
        Self {
            dialer,
            address: address.to_string().parse().unwrap(),
            runtime: Runtime::new().unwrap(),
        }
    }

    fn connect(&self) -> Channel {
        let channel = self.runtime.block_on(self.dialer.probe(&self.address)).unwrap().channel;
        assert!(self.is_answered(&channel, GetEnvironment { environment: None }));
        channel
    }

    fn is_answered(&self, channel: &Channel, request: impl Call) -> bool {
        let answer = self.runtime.block_on(request.send(channel.clone(), Headers::default()));
        matches!(answer, Err(Failure::Refused(_)))
    }
}

fn is_open(mut stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    stream.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn a_flood_of_connections_is_limited_while_links_and_pairing_keep_working() {
    let (laptop, target) = (Machine::start("laptop"), Machine::start("box"));
    let (guests, third) = (FaultProxy::to(&target), Machine::start("third"));
    laptop.link_to(&target, &format!("--access full-access --address {}", guests.address));
    // If the link's one connection were evicted, it could not make another.
    guests.set(Some(crate::fault_proxy::Fault::Closed));

    let stranger = Stranger::to(&target, &target.address);
    let idle: Vec<_> = (0..40).map(|_| stranger.connect()).collect();
    let silent: Vec<_> = (0..140).map(|_| TcpStream::connect(&target.address).unwrap()).collect();
    eventually(|| is_open(&silent[11]), |is_open| !is_open);
    assert!(
        silent[12..].iter().all(is_open),
        "the oldest went to make room, and not for their age"
    );
    let answered =
        |channel: &&Channel| stranger.is_answered(channel, ListProjects { environment: None });
    assert_eq!(idle.iter().filter(answered).count(), 32);

    let id = laptop.detach(&format!("{ON_BOX} 'echo served'"));
    assert_has!(laptop.task_is(&id, "completed"), { "summary": "served\n" });
    assert_has!(third.link_to(&target, "--access auto"), { "status": "reachable" });
}

#[test]
fn a_strangers_connection_ends_after_a_few_requests_or_bytes() {
    let target = Machine::start("box");
    let stranger = Stranger::to(&target, &target.address);
    let channel = stranger.connect();
    let answered = |_: &u32| stranger.is_answered(&channel, ListProjects { environment: None });
    assert_eq!((0..1_000).take_while(answered).count(), 63);

    let read = |length| ReadThread {
        environment: None,
        thread: "a".repeat(length),
        after_position: 0,
        limit: None,
    };
    let channel = stranger.connect();
    assert!(stranger.is_answered(&channel, read(10_000)));
    assert!(!stranger.is_answered(&channel, read(1 << 20)));
}

#[test]
fn an_unlinked_peers_connection_times_out_and_a_guests_does_not() {
    let (laptop, target) = (Machine::start("laptop"), Machine::start("box"));
    let (guests, strangers) = (FaultProxy::to(&target), FaultProxy::to(&target));
    laptop.link_to(&target, &format!("--access auto --address {}", guests.address));
    guests.set(Some(crate::fault_proxy::Fault::Closed));

    let stranger = Stranger::to(&target, strangers.address);
    let _answers_every_ping = stranger.connect();
    eventually(|| strangers.connections(), |open| *open == 0);
    laptop.ok("threads --on box");
}

#[test]
fn failed_pairings_add_one_audit_entry_for_each_invite_and_no_more() {
    let (laptop, target) = (Machine::start("laptop"), Machine::start("box"));
    let used = target.invite("--access auto");
    laptop.ok(&format!("link {used}"));
    let before = list(&target.json("audit")["entries"]).len();

    let id = target.id();
    for _ in 0..5 {
        let stranger = Peer::stranger_to(&target);
        for _ in 0..20 {
            let made_up =
                Invite::new(id.parse().unwrap(), Vec::new(), envlink_mesh::InviteKind::OneWay)
                    .unwrap();
            stranger.redeem(made_up.to_line().unwrap().expose()).unwrap_err();
            stranger.redeem(&used).unwrap_err();
        }
    }
    assert_eq!(each(&target.json("audit")["entries"], "action")[before..], ["refused"]);
}
