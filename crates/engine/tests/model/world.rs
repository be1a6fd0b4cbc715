//! The two machines of the model, and the link between them.

use std::collections::HashMap;
use std::sync::LazyLock;

use envlink_api::{
    Answers, Caller, ChangeGrant, ClientApproval, Deliver, EventBatch, Part, RevokeGrant,
    SendMessage, Stop,
};
use envlink_crypto::{fingerprint, random};
use envlink_engine::auth::{Credentials, Process};
use envlink_engine::owner::grants;
use envlink_engine::peers::{delivery, receiver, sender, stream};
use envlink_engine::requests::{self, Key, Request, Start, Submission, Submitted};
use envlink_engine::threads::recording;
use envlink_engine::{Waiter, recovery};
use envlink_lifecycle::{Outcome, PeerCommand, SendMode, TaskSpec};
use envlink_policy::{
    Access, Asked, Claims, Class, Code, CommandId, Error, Grant, GrantChange, Relation, Result,
    RuntimeMode, TaskId, Terms, limits,
};
use envlink_store::{Contact, GrantRecord, LinkRecord};
use jiff::Timestamp;
use proptest::sample::Index;
use tempfile::TempDir;

use crate::machine::Machine;

const TOKEN: &str = "token";

#[derive(Debug, Clone)]
pub(crate) enum Move {
    /// By the owner, or by a client with this access.
    Delegate(Option<Access>, Option<RuntimeMode>),
    FollowUp(Index),
    Stop(Index),
    /// A caller that waits for an answer goes away, or runs out of patience.
    HangUp(Index),
    StopWaiting(Index),
    Connect,
    /// The batches in flight may still arrive, late.
    Partition,
    /// The link has been down for longer than an unsent task waits.
    LongOutage,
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
    RestartCaller,
    RestartHost,
    Grant(Access),
    Revoke,
}

pub(crate) struct World {
    pub(crate) caller: Machine,
    pub(crate) host: Machine,
    /// The host's place in the event stream, while the link is connected.
    stream: Option<u64>,
    in_flight: Vec<Vec<PeerCommand>>,
    /// The batch in flight came from the store, and goes alone.
    is_backlog: bool,
    sent: Vec<Vec<PeerCommand>>,
    pub(crate) waiting: Vec<(CommandId, Waiter)>,
    /// What the host's owner allows at this moment.
    pub(crate) access: Option<Access>,
    /// The broadest mode that each thread's caller could have given it, by its title.
    pub(crate) ceilings: HashMap<String, Option<RuntimeMode>>,
    _folder: TempDir,
}

/// The files of two paired stores. Copying them is quicker than making them for each game.
static PAIRED: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    let (folder, now) = (tempfile::tempdir().unwrap(), Timestamp::now());
    let [caller, host] =
        ["caller", "host"].map(|name| Machine::start(name, folder.path().join(name), now));
    pair(&caller, &host);
    drop((caller, host));
    ["caller", "host"].map(|name| std::fs::read(folder.path().join(name)).unwrap())
});

impl World {
    pub(crate) fn new() -> Self {
        let (folder, now) = (tempfile::tempdir().unwrap(), Timestamp::now());
        let [caller, host] = [("caller", &PAIRED[0]), ("host", &PAIRED[1])].map(|(name, file)| {
            std::fs::write(folder.path().join(name), file).unwrap();
            Machine::start(name, folder.path().join(name), now)
        });
        let (stream, in_flight, is_backlog, sent, waiting, ceilings) = Default::default();
        let access = Some(Access::FullAccess);
        Self {
            caller,
            host,
            stream,
            in_flight,
            is_backlog,
            sent,
            waiting,
            access,
            ceilings,
            _folder: folder,
        }
    }

    pub(crate) fn make(&mut self, next: Move) {
        match next {
            Move::Delegate(client, mode) => self.delegate(client, mode),
            Move::FollowUp(which) => take(&mut self.caller.tasks(), which)
                .into_iter()
                .for_each(|task| self.follow_up(&task.id)),
            Move::Stop(which) => take(&mut self.caller.tasks(), which)
                .into_iter()
                .for_each(|task| self.stop(&task.id)),
            Move::HangUp(which) => drop(take(&mut self.waiting, which)),
            Move::StopWaiting(which) => {
                let Some((command, waiter)) = take(&mut self.waiting, which) else { return };
                let peer = &self.host.peer;
                self.caller
                    .write(|txn| requests::stop_waiting(txn, peer, &command, waiter, true))
                    .unwrap();
            }
            Move::Connect => self.connect(),
            Move::Partition => self.disconnect(),
            Move::LongOutage => {
                // The first leap may be a jump of the clock, which expires nothing.
                self.caller.now += limits::UNSENT_LIFE * 2;
                self.caller.write(recovery::save_clock).unwrap();
                self.caller.now += limits::UNSENT_LIFE * 2;
                self.disconnect();
            }
            Move::Send => self.send(),
            Move::Deliver(which) => {
                take(&mut self.in_flight, which).into_iter().for_each(|batch| self.deliver(batch))
            }
            Move::LoseAnswer(which) => {
                take(&mut self.in_flight, which)
                    .into_iter()
                    .for_each(|batch| drop(self.arrive(&batch, 0)));
                self.disconnect();
            }
            Move::DeliverLate(which) => take(&mut self.sent, which)
                .into_iter()
                .for_each(|batch| drop(self.arrive(&batch, 0))),
            Move::Listen => self.listen(),
            Move::Work(which) => {
                take(&mut self.host.workers, which).into_iter().for_each(|run| self.finish(run))
            }
            Move::RestartCaller => {
                self.caller.restart();
                (self.stream, self.in_flight, self.waiting) = Default::default();
            }
            Move::RestartHost => {
                self.host.restart();
                self.disconnect();
            }
            Move::Grant(access) => {
                let change = GrantChange { access: Some(access), ..GrantChange::default() };
                let request = ChangeGrant { peer: "caller".into(), change, if_revision: None };
                let changed = self
                    .host
                    .write_as(&local(None), |txn, owner| grants::change(txn, owner, &request));
                assert_eq!(changed.is_ok(), self.access.is_some());
                self.access = self.access.and(Some(access));
            }
            Move::Revoke => {
                let request = RevokeGrant { peer: "caller".into() };
                self.host
                    .write_as(&local(None), |txn, owner| grants::revoke(txn, owner, &request))
                    .unwrap();
                self.access = None;
            }
        }
    }

    pub(crate) fn heal(&mut self) {
        for _ in 0..200 {
            self.connect();
            self.send();
            let is_quiet = self.in_flight.is_empty()
                && self.host.workers.is_empty()
                && self.host.events.is_empty();
            while let Some(batch) = self.in_flight.pop() {
                self.deliver(batch);
            }
            std::mem::take(&mut self.host.workers).into_iter().for_each(|run| self.finish(run));
            self.listen();
            if is_quiet && (self.stream.is_none() || !self.host.has_stored_events) {
                return;
            }
        }
        panic!("the machines do not come to rest");
    }

    fn delegate(&mut self, client: Option<Access>, runtime: Option<RuntimeMode>) {
        let title = format!("task {}", self.ceilings.len());
        self.ceilings.insert(title.clone(), client.unwrap_or(Access::FullAccess).mode());
        let spec = TaskSpec {
            message: title,
            project: Some("scratch".into()),
            provider: Some("shell".into()),
            asked: Asked { runtime, interaction: None },
            ..TaskSpec::default()
        };
        let (task_id, environment) = (random().unwrap().into(), Some("host".into()));
        let start = Start {
            task_id,
            relation: Relation::Delegated,
            environment,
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
        if let Ok(Submitted::Sent { made, waiter, .. }) = submitted {
            self.waiting.push((made.command_id.unwrap(), waiter));
        }
    }

    fn connect(&mut self) {
        if self.stream.is_some() || matches!(self.link().contact, Contact::Ended(_)) {
            return;
        }
        let link = self.link();
        let (_, request) = self.caller.write(|txn| receiver::subscription(txn, &link)).unwrap();
        let opening =
            self.host.write_as(&self.guest(), |txn, guest| stream::open(txn, guest, &request));
        let Some(opening) = self.unless_ended(opening) else { return };
        self.host.write(stream::admit_runs).unwrap();
        (self.stream, self.caller.has_backlog) = (Some(opening.cursor), true);
        self.receive(EventBatch {
            opening: Some(opening),
            terms: None,
            addresses: Vec::new(),
            events: Vec::new(),
        });
    }

    fn disconnect(&mut self) {
        (self.stream, self.in_flight) = Default::default();
        let (link, error) = (self.link(), Error::new(Code::LinkUnreachable, "it is down"));
        if !matches!(link.contact, Contact::Ended(_)) {
            self.caller.write(|txn| receiver::lost(txn, &link, error)).unwrap();
        }
    }

    /// As the outbox sender: a backlog waits for what is in flight, and then goes a batch at a time.
    fn send(&mut self) {
        let goes_alone = self.is_backlog || self.caller.has_backlog;
        if self.stream.is_none() || (goes_alone && !self.in_flight.is_empty()) {
            return;
        }
        let mut batch = Vec::from(std::mem::take(&mut self.caller.commands));
        self.is_backlog = self.caller.has_backlog;
        if self.is_backlog {
            let peer = &self.host.peer.environment_id;
            (batch, self.caller.has_backlog) =
                self.caller.write(|txn| sender::take(txn, peer)).unwrap();
        }
        if !batch.is_empty() {
            self.sent.push(batch.clone());
            self.in_flight.push(batch);
        }
    }

    fn deliver(&mut self, batch: Vec<PeerCommand>) {
        let answers = self.arrive(&batch, self.link().cursor);
        let Some(Answers { answers }) = self.unless_ended(answers) else { return };
        self.caller
            .write(|txn| sender::store_answers(txn, &self.host.peer, &batch, answers))
            .unwrap();
    }

    fn arrive(&mut self, batch: &[PeerCommand], cursor: u64) -> Result<Answers> {
        let request = Deliver { orders: batch.iter().cloned().map(Part::Known).collect(), cursor };
        self.host.write_as(&self.guest(), |txn, guest| delivery::deliver(txn, guest, &request))
    }

    /// As the event stream: it passes on what it was handed, unless it has to read the store.
    fn listen(&mut self) {
        let mut events = std::mem::take(&mut self.host.events);
        let Some(cursor) = self.stream else { return };
        events.retain(|event| event.cursor > cursor);
        let news = match std::mem::take(&mut self.host.has_stored_events) {
            true => {
                self.host.write_as(&self.guest(), |txn, guest| stream::read(txn, guest, cursor))
            }
            false => Ok(EventBatch { opening: None, terms: None, addresses: Vec::new(), events }),
        };
        let Some(news) = self.unless_ended(news) else { return };
        self.stream = Some(news.events.last().map_or(cursor, |event| event.cursor));
        self.receive(news);
    }

    fn receive(&mut self, news: EventBatch) {
        let link = self.link();
        self.caller.write(|txn| receiver::store(txn, &link, vec![news])).unwrap();
    }

    fn unless_ended<T>(&mut self, answer: Result<T>) -> Option<T> {
        let ended = |error: Error| {
            assert_eq!(error.code.class(), Class::Unlinked, "{error}");
            (self.stream, self.in_flight) = Default::default();
            let link = self.link();
            self.caller.write(|txn| receiver::ended(txn, &link, error)).unwrap();
        };
        answer.map_err(ended).ok()
    }

    /// As a worker whose provider is done.
    fn finish(&mut self, (thread, run): (envlink_policy::ThreadId, u32)) {
        let outcome = Some(Outcome::completed(Some(0)));
        self.host.write(|txn| recording::end(txn, &thread, run, outcome, false)).unwrap();
    }

    fn link(&self) -> LinkRecord {
        self.caller.store.tx().peers.link(&self.host.peer.environment_id).unwrap().unwrap()
    }

    fn guest(&self) -> Credentials {
        let (key, token) = (self.caller.peer.environment_id.clone(), Some(TOKEN.to_owned().into()));
        Credentials::Peer { key, token, claims: Claims::default() }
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

fn pair(caller: &Machine, host: &Machine) {
    let (grant, known_as) = (Grant::new(Access::FullAccess), caller.peer.label.clone());
    let link = LinkRecord {
        send_ignored: false,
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
