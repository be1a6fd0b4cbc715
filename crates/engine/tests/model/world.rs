//! The machines of the model: a caller, an ordinary host and a worker. Both hosts have the same tag.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use envlink_api::{Caller, ChangeGrant, ClientApproval, RevokeGrant, SendMessage, Stop};
use envlink_crypto::{fingerprint, random};
use envlink_engine::auth::{Credentials, Process};
use envlink_engine::owner::grants;
use envlink_engine::requests::{self, Key, Request, Start, Submission, Submitted};
use envlink_engine::{Waiter, placement, recovery, workers};
use envlink_lifecycle::{SendMode, TaskSpec};
use envlink_policy::{
    Access, Asked, CommandId, Grant, GrantChange, Relation, RuntimeMode, TaskId, Terms, limits,
};
use envlink_store::{Contact, GrantRecord, LinkRecord, Worker};
use jiff::Timestamp;
use proptest::sample::Index;
use tempfile::TempDir;

use crate::link::{Link, TOKEN};
use crate::machine::{Machine, TAG, description};

const NAMES: [&str; 3] = ["caller", "host", "worker"];
pub(crate) const HOST: usize = 0;
pub(crate) const WORKER: usize = 1;

#[derive(Debug, Clone)]
pub(crate) enum Move {
    /// To this link or to any, by the owner or by a client with this access.
    Delegate(Option<usize>, Option<Access>, Option<RuntimeMode>),
    FollowUp(Index),
    Stop(Index),
    /// A caller that waits for an answer goes away, or runs out of patience.
    HangUp(Index),
    StopWaiting(Index),
    /// The tasks that have no machine are looked at.
    Dispatch,
    /// The links have been down for longer than an unsent task waits.
    LongOutage,
    RestartCaller,
    /// The worker takes no more work, if it is idle.
    Leave,
    /// The caller gives the worker up, which may still be at work.
    LoseWorker,
    On(usize, LinkMove),
}

#[derive(Debug, Clone)]
pub(crate) enum LinkMove {
    Connect,
    /// The batches in flight may still arrive, late.
    Partition,
    /// The sender puts its next batch in flight.
    Send,
    /// Any batch in flight arrives, and so does its answer.
    Deliver(Index),
    /// It arrives, and the connection fails before its answer does.
    LoseAnswer(Index),
    /// A copy of a batch that was sent at some time arrives.
    DeliverLate(Index),
    Listen,
    Work(Index),
    RestartHost,
    Grant(Access),
    Revoke,
}

pub(crate) struct World {
    pub(crate) caller: Machine,
    pub(crate) links: [Link; 2],
    pub(crate) waiting: Vec<(CommandId, Waiter)>,
    /// The broadest mode that each thread's caller could have given it, by its title.
    pub(crate) ceilings: HashMap<String, Option<RuntimeMode>>,
    _folder: TempDir,
}

/// The files of the paired stores. Copying them is quicker than making them for each game.
static PAIRED: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    let (folder, now) = (tempfile::tempdir().unwrap(), Timestamp::now());
    let [caller, host, worker] =
        NAMES.map(|name| Machine::start(name, folder.path().join(name), now));
    pair(&caller, &host, None);
    pair(
        &caller,
        &worker,
        Some(Worker { tag: TAG.parse().unwrap(), lost_after: Duration::from_mins(5) }),
    );
    drop((caller, host, worker));
    NAMES.map(|name| std::fs::read(folder.path().join(name)).unwrap())
});

impl World {
    pub(crate) fn new() -> Self {
        let (folder, now) = (tempfile::tempdir().unwrap(), Timestamp::now());
        let [caller, host, worker] = [0, 1, 2].map(|index| {
            let path = folder.path().join(NAMES[index]);
            std::fs::write(&path, &PAIRED[index]).unwrap();
            Machine::start(NAMES[index], path, now)
        });
        let (waiting, ceilings) = Default::default();
        Self { caller, links: [host, worker].map(Link::to), waiting, ceilings, _folder: folder }
    }

    pub(crate) fn make(&mut self, next: Move) {
        match next {
            Move::Delegate(link, client, mode) => self.delegate(link, client, mode),
            Move::FollowUp(which) => take(&mut self.caller.tasks(), which)
                .into_iter()
                .for_each(|task| self.follow_up(&task.id)),
            Move::Stop(which) => take(&mut self.caller.tasks(), which)
                .into_iter()
                .for_each(|task| self.stop(&task.id)),
            Move::HangUp(which) => drop(take(&mut self.waiting, which)),
            Move::StopWaiting(which) => {
                let Some((command, waiter)) = take(&mut self.waiting, which) else { return };
                let answered = self
                    .caller
                    .write(|txn| requests::stop_waiting(txn, &command, waiter, true))
                    .unwrap();
                assert!(
                    answered.is_none_or(|mut waiter| waiter.try_recv() != Ok(None)),
                    "it would wait for ever"
                );
            }
            Move::Dispatch => drop(self.caller.write(placement::dispatch).unwrap()),
            Move::LongOutage => {
                // The first leap may be a jump of the clock, which expires nothing.
                self.caller.now += limits::UNSENT_LIFE * 2;
                self.caller.write(recovery::save_clock).unwrap();
                self.caller.now += limits::UNSENT_LIFE * 2;
                self.links.iter_mut().for_each(|link| link.disconnect(&mut self.caller));
            }
            Move::RestartCaller => {
                self.caller.restart();
                self.waiting.clear();
                self.links
                    .iter_mut()
                    .for_each(|link| (link.stream, link.in_flight) = Default::default());
            }
            Move::Leave => drop(self.links[WORKER].host.write(workers::leave_if_idle).unwrap()),
            Move::LoseWorker => {
                let link = &mut self.links[WORKER];
                (link.stream, link.in_flight) = Default::default();
                self.caller
                    .write(|txn| workers::remove(txn, &link.host.peer.environment_id))
                    .unwrap();
            }
            Move::On(link, next) => make_on(&mut self.links[link], &mut self.caller, next),
        }
    }

    pub(crate) fn heal(&mut self) {
        for _ in 0..200 {
            let before = self.caller.tasks();
            self.make(Move::Dispatch);
            let are_quiet = self.links.each_mut().map(|link| link.heal(&mut self.caller));
            self.make(Move::Dispatch);
            if are_quiet == [true; 2] && self.caller.tasks() == before {
                return;
            }
        }
        panic!("the machines do not come to rest");
    }

    fn delegate(
        &mut self,
        link: Option<usize>,
        client: Option<Access>,
        runtime: Option<RuntimeMode>,
    ) {
        let title = format!("task {}", self.ceilings.len());
        self.ceilings.insert(title.clone(), client.unwrap_or(Access::FullAccess).mode());
        let spec = TaskSpec {
            message: title,
            project: Some("scratch".into()),
            provider: Some("shell".into()),
            asked: Asked { runtime, interaction: None },
            ..TaskSpec::default()
        };
        let start = Start {
            task_id: random().unwrap().into(),
            relation: Relation::Delegated,
            environment: link.map(|link| self.links[link].host.peer.label.to_string()),
            any: link.is_none().then(|| vec![TAG.parse().unwrap()]),
            spec,
            files: Vec::new(),
            may_queue: true,
        };
        self.submit(&local(client), &Request::Start(start.into()));
    }

    pub(crate) fn follow_up(&mut self, task: &TaskId) {
        let (target, message, mode) = (task.to_string(), "more".into(), SendMode::Queue);
        let request = SendMessage {
            proceed: false,
            environment: None,
            target,
            message,
            mode,
            files: Vec::new(),
            key: None,
            sync: false,
        };
        self.submit(&local(None), &Request::Send(request));
    }

    fn stop(&mut self, task: &TaskId) {
        let request = Stop { environment: None, target: task.to_string(), reason: None, key: None };
        let stopped = self.caller.write_as(&local(None), |txn, owner| {
            requests::stop_task(txn, owner, &Key::default(), &request)
        });
        assert!(stopped.unwrap().is_some());
    }

    fn submit(&mut self, who: &Credentials, request: &Request) {
        let submission =
            Submission { key: &Key::default(), request, payload: None, may_redial: false };
        let submitted =
            self.caller.write_as(who, |txn, caller| requests::submit(txn, caller, submission));
        if let Ok(Submitted::Sent { made, waiter }) = submitted {
            self.waiting.push((made.command_id.unwrap(), waiter));
        }
    }
}

fn make_on(link: &mut Link, caller: &mut Machine, next: LinkMove) {
    match next {
        LinkMove::Connect => link.connect(caller),
        LinkMove::Partition => link.disconnect(caller),
        LinkMove::Send => link.send(caller),
        LinkMove::Deliver(which) => take(&mut link.in_flight, which)
            .into_iter()
            .for_each(|batch| link.deliver(caller, batch)),
        LinkMove::LoseAnswer(which) => {
            take(&mut link.in_flight, which)
                .into_iter()
                .for_each(|batch| drop(link.arrive(caller, &batch, 0)));
            link.disconnect(caller);
        }
        LinkMove::DeliverLate(which) => take(&mut link.sent, which)
            .into_iter()
            .for_each(|batch| drop(link.arrive(caller, &batch, 0))),
        LinkMove::Listen => link.listen(caller),
        LinkMove::Work(which) => {
            take(&mut link.host.workers, which).into_iter().for_each(|run| link.finish(run))
        }
        LinkMove::RestartHost => {
            link.host.restart();
            link.disconnect(caller);
        }
        LinkMove::Grant(access) => {
            let change = GrantChange { access: Some(access), ..GrantChange::default() };
            let request = ChangeGrant { peer: "caller".into(), change, if_revision: None };
            let changed =
                link.host.write_as(&local(None), |txn, owner| grants::change(txn, owner, &request));
            assert_eq!(changed.is_ok(), link.access.is_some());
            link.access = link.access.and(Some(access));
        }
        LinkMove::Revoke => {
            let request = RevokeGrant { peer: "caller".into() };
            link.host
                .write_as(&local(None), |txn, owner| grants::revoke(txn, owner, &request))
                .unwrap();
            link.access = None;
        }
    }
}

fn take<T>(from: &mut Vec<T>, which: Index) -> Option<T> {
    (!from.is_empty()).then(|| from.remove(which.index(from.len())))
}

/// The owner, or a client with this access.
fn local(client: Option<Access>) -> Credentials {
    let client = client.map(|access| ClientApproval { name: "client".parse().unwrap(), access });
    let says =
        Caller { folder: client.as_ref().map(|_| "/work".into()), client, ..Caller::default() };
    Credentials::Local { process: Process::Outside, says }
}

fn pair(caller: &Machine, host: &Machine, worker: Option<Worker>) {
    let (grant, known_as) = (Grant::new(Access::FullAccess), caller.peer.label.clone());
    let link = LinkRecord {
        peer: host.peer.clone(),
        addresses: Vec::new(),
        addresses_fixed: false,
        token: TOKEN.to_owned().into(),
        terms: Terms {
            knows_sandboxes: true,
            grant: grant.clone(),
            max_runtime_mode: None,
            known_as,
        },
        cursor: 0,
        contact: Contact::Unknown,
        last_reached_at: Some(caller.now),
        send_ignored: false,
        description: Some(description()),
        worker,
    };
    let grant = GrantRecord {
        peer: caller.peer.clone(),
        grant,
        token_hash: fingerprint(TOKEN),
        token_used: true,
        revoked: false,
        paired_at: host.now,
        earlier_token_hashes: Vec::new(),
        addresses: Vec::new(),
        offered_link: None,
        last_seen_at: None,
        given_up: false,
        expiry_logged: false,
    };
    let (calling, hosting) = (caller.store.tx(), host.store.tx());
    calling.begin().and_then(|()| hosting.begin()).unwrap();
    calling.peers.name(&link.peer).and_then(|()| calling.peers.put_link(&link)).unwrap();
    hosting.peers.name(&grant.peer).and_then(|()| hosting.peers.put_grant(&grant)).unwrap();
    calling.commit().and_then(|()| hosting.commit()).unwrap();
}
