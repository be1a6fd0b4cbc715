//! The two nodes of the model, and what lies between them.

mod checks;

use std::collections::HashMap;

use envlink_api::{
    Caller, ChangeGrant, ClientApproval, Delegate, Deliver, News, Part, RevokeGrant, SendMessage,
    Stop,
};
use envlink_lifecycle::{Brief, Order, Outcome, SendMode, Task, Thread};
use envlink_mesh::crypto::fingerprint;
use envlink_platform::{Home, private};
use envlink_policy::{
    Access, Asked, Claims, Class, Code, Error, Grant, GrantChange, PeerRef, Result, RuntimeMode,
    Terms, limits,
};
use envlink_store::{Contact, Cursor, GrantRecord, LinkRecord};
use jiff::Timestamp;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

use super::Move;
use crate::credentials::{Credentials, Process};
use crate::links::{courier, grants, intake, news};
use crate::node::Node;
use crate::step::Step;
use crate::{Config, startup, tasks, threads};

const TOKEN: &str = "token";

pub(super) struct World {
    caller: Node,
    host: Node,
    /// The host's place in the event stream, while that is open.
    stream: Option<u64>,
    /// Every batch of orders that has been sent.
    sent: Vec<Vec<Order>>,
    /// What the host's owner allows at this moment.
    access: Option<Access>,
    /// The broadest mode that each thread's caller could have given it, by its title.
    ceilings: HashMap<String, Option<RuntimeMode>>,
    runtime: Runtime,
    /// The nodes' workers are spawned on this. It is never driven, so no process starts.
    _idle: Runtime,
    folder: TempDir,
}

impl World {
    pub(super) fn new() -> Self {
        let [runtime, idle] =
            [(); 2].map(|()| Builder::new_current_thread().enable_all().build().unwrap());
        let folder = tempfile::tempdir().unwrap();
        let [caller, host] = ["caller", "host"].map(|label| {
            let home = Home::at(&folder.path().join(label)).unwrap();
            private::folder(&home.state()).unwrap();
            let config = format!("label = '{label}'\nlisten = '127.0.0.1:0'\nmax_running = 2");
            let config: Config = toml::from_str(&config).unwrap();
            idle.block_on(startup::assemble(home, config, idle.handle().clone())).unwrap().0
        });
        let (stream, sent, ceilings) = Default::default();
        let access = Some(Access::FullAccess);
        let world =
            Self { caller, host, stream, sent, access, ceilings, runtime, _idle: idle, folder };
        world.pair();
        world
    }

    fn pair(&self) {
        let (grant, now) = (Grant::new(Access::FullAccess), Timestamp::now());
        let link = LinkRecord {
            peer: peer(&self.host),
            addresses: Vec::new(),
            addresses_fixed: false,
            token: TOKEN.to_owned().into(),
            terms: Terms {
                grant: grant.clone(),
                max_runtime_mode: None,
                known_as: peer(&self.caller).label,
            },
            cursor: 0,
            contact: Contact::Unknown,
            last_reached_at: now,
        };
        let grant = GrantRecord {
            peer: peer(&self.caller),
            grant,
            token_hash: fingerprint(TOKEN),
            token_used: true,
            revoked: false,
            paired_at: now,
            earlier_token_hashes: Vec::new(),
            addresses: Vec::new(),
            offered_link: None,
        };
        self.on(&self.caller, move |step| {
            Ok(step.tx.peers.name(&link.peer).and_then(|()| step.tx.peers.put_link(&link))?)
        });
        self.on(&self.host, move |step| {
            Ok(step.tx.peers.name(&grant.peer).and_then(|()| step.tx.peers.put_grant(&grant))?)
        });
    }

    pub(super) fn make(&mut self, next: Move) {
        match next {
            Move::Delegate(client, mode) => self.delegate(client, mode),
            Move::FollowUp(which) | Move::Stop(which) => {
                let tasks = self.tasks();
                let Some(task) = (!tasks.is_empty()).then(|| which.get(&tasks)) else { return };
                self.address(task.id.to_string(), matches!(next, Move::Stop(_)));
            }
            Move::Connect => self.connect(),
            Move::Partition => self.stream = None,
            Move::LongOutage => self.outlast(),
            Move::Deliver => self.deliver(),
            Move::LoseAnswer | Move::Delay => {
                let orders = self.take_orders();
                if matches!(next, Move::LoseAnswer) {
                    drop(self.arrive(&orders, 0));
                }
                self.stream = None;
            }
            Move::DeliverLate(which) if !self.sent.is_empty() => {
                drop(self.arrive(&which.get(&self.sent).clone(), 0))
            }
            Move::DeliverLate(_) => {}
            Move::Listen => self.listen(),
            Move::Work(which) => {
                let under_way = self.under_way();
                if !under_way.is_empty() {
                    self.finish(which.get(&under_way).clone());
                }
            }
            Move::RestartCaller | Move::RestartHost => {
                let node =
                    if matches!(next, Move::RestartHost) { &self.host } else { &self.caller };
                self.on(node, startup::recover);
                self.stream = None;
            }
            Move::Grant(access) => {
                let change = GrantChange { access: Some(access), ..GrantChange::default() };
                let request = ChangeGrant { peer: "caller".into(), change, if_revision: None };
                let changed = self.runtime.block_on(grants::change(&self.host, &owner(), request));
                assert_eq!(changed.is_ok(), self.access.is_some());
                self.access = self.access.and(Some(access));
            }
            Move::Revoke => {
                let request = RevokeGrant { peer: "caller".into() };
                self.runtime.block_on(grants::revoke(&self.host, &owner(), request)).unwrap();
                self.access = None;
            }
        }
    }

    fn delegate(&mut self, client: Option<Access>, runtime: Option<RuntimeMode>) {
        let title = format!("task {}", self.ceilings.len());
        self.ceilings.insert(title.clone(), client.unwrap_or(Access::FullAccess).mode());
        let client =
            client.map(|access| ClientApproval { name: "client".parse().unwrap(), access });
        let says = Caller { folder: Some(self.folder.path().into()), client, credential: None };
        let brief = Brief {
            message: title,
            project: Some("scratch".into()),
            provider: Some("shell".into()),
            asked: Asked { runtime, interaction: None },
            ..Brief::default()
        };
        let environment = Some("host".into());
        let request = Delegate { environment, brief, ..Delegate::default() };
        let who = Credentials::Local { process: Process::Outside, says };
        allowed_or_refused(self.runtime.block_on(tasks::start::delegate(
            &self.caller,
            &who,
            request,
        )));
    }

    fn address(&self, target: String, is_stop: bool) {
        let (environment, key) = (None, None);
        if is_stop {
            let request = Stop { environment, target, reason: None, key };
            return drop(
                self.runtime.block_on(tasks::stop::stop(&self.caller, &owner(), request)).unwrap(),
            );
        }
        let (message, mode, files) = ("more".into(), SendMode::Queue, Vec::new());
        let request = SendMessage { environment, target, message, mode, files, key };
        allowed_or_refused(self.runtime.block_on(tasks::send::send(
            &self.caller,
            &owner(),
            request,
        )));
    }

    fn connect(&mut self) {
        if self.stream.is_some() || matches!(self.link().contact, Contact::Ended(_)) {
            return;
        }
        let request = self.on_link(|step, link| intake::request(step, link));
        let opening = self.as_guest(move |step, guest| news::open(step, guest, &request));
        let Some(opening) = self.unless_ended(opening) else { return };
        self.on(&self.host, threads::admit_runs);
        self.stream = Some(opening.cursor);
        self.take_in(News {
            opening: Some(opening),
            terms: None,
            addresses: Vec::new(),
            events: Vec::new(),
        });
    }

    fn outlast(&mut self) {
        self.stream = None;
        self.on_link(|step, link| {
            // The first leap may be a jump of the clock, which expires nothing.
            step.now += limits::UNSENT_LIFE * 2;
            crate::clock::save(step)?;
            step.now += limits::UNSENT_LIFE * 2;
            match link.contact {
                Contact::Ended(_) => Ok(()),
                _ => intake::lose(step, link, Error::new(Code::LinkUnreachable, "it is down")),
            }
        });
    }

    fn listen(&mut self) {
        let Some(cursor) = self.stream else { return };
        let batch = self.as_guest(move |step, guest| news::after(step, guest, cursor));
        let Some((terms, events)) = self.unless_ended(batch) else { return };
        self.stream = Some(events.last().map_or(cursor, |event| event.cursor));
        self.take_in(News { opening: None, terms: Some(terms), addresses: Vec::new(), events });
    }

    /// The link is left as not yet reached, so that no call waits for the moves that answer it.
    fn take_in(&self, news: News) {
        self.on_link(|step, link| {
            intake::take_in(step, link, news).map(|()| link.contact = Contact::Unknown)
        });
    }

    fn deliver(&mut self) {
        if self.stream.is_none() {
            return;
        }
        let orders = self.take_orders();
        let answers = self.arrive(&orders, self.link().cursor);
        let Some(answers) = self.unless_ended(answers) else { return };
        let answered = orders.into_iter().zip(answers.answers).collect();
        self.on_link(|step, link| courier::take_answers(step, &link.peer, answered));
    }

    fn take_orders(&mut self) -> Vec<Order> {
        let orders =
            self.stream.map(|_| self.on_link(|step, link| courier::take(step, &link.peer)));
        let orders = orders.unwrap_or_default();
        self.sent.extend(Some(orders.clone()).filter(|orders| !orders.is_empty()));
        orders
    }

    fn arrive(&self, orders: &[Order], cursor: u64) -> Result<envlink_api::Answers> {
        let request = Deliver { orders: orders.iter().cloned().map(Part::Known).collect(), cursor };
        self.runtime.block_on(threads::orders::deliver(&self.host, &self.guest(), request))
    }

    fn unless_ended<T>(&mut self, answer: Result<T>) -> Option<T> {
        let ended = |error: Error| {
            assert_eq!(error.code.class(), Class::Unlinked, "{error}");
            self.stream = None;
            self.on_link(|step, link| intake::end(step, link, error));
        };
        answer.map_err(ended).ok()
    }

    /// Does what a thread's worker does when its provider is done.
    fn finish(&self, thread: Thread) {
        self.on(&self.host, |step| threads::runs::end(step, thread, Outcome::completed(Some(0))));
    }

    pub(super) fn heal(&mut self) {
        for _ in 0..=self.tasks().len() {
            self.connect();
            self.deliver();
            self.under_way().into_iter().for_each(|thread| self.finish(thread));
            self.listen();
            if self.tasks().iter().all(|task| !task.is_open()) && self.under_way().is_empty() {
                break;
            }
        }
    }

    pub(super) fn tasks(&self) -> Vec<Task> {
        let page =
            self.on(&self.caller, |step| Ok(step.tx.tasks.page(None, Cursor::MAX, u32::MAX)?));
        page.into_iter().map(|(_, task)| task).collect()
    }

    fn threads(&self) -> Vec<Thread> {
        let page =
            self.on(&self.host, |step| Ok(step.tx.threads.page(None, Cursor::MAX, u32::MAX)?));
        page.into_iter().map(|(_, thread)| thread).collect()
    }

    fn under_way(&self) -> Vec<Thread> {
        self.threads().into_iter().filter(|thread| thread.run().is_under_way()).collect()
    }

    fn link(&self) -> LinkRecord {
        self.on_link(|_, link| Ok(link.clone()))
    }

    fn guest(&self) -> Credentials {
        let (key, token) = (peer(&self.caller).environment_id, Some(TOKEN.to_owned().into()));
        Credentials::Peer { key, token, claims: Claims::default() }
    }

    fn as_guest<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Step<'_>, &envlink_policy::Guest) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.runtime.block_on(
            self.host.ask(&self.guest(), |step, asker| work(step, asker.actor.guest().unwrap())),
        )
    }

    fn on_link<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Step<'_>, &mut LinkRecord) -> Result<T> + Send + 'static,
    ) -> T {
        self.on(&self.caller, |step| {
            let mut link = step.tx.peers.links()?.remove(0);
            let value = work(step, &mut link)?;
            Ok(step.tx.peers.put_link(&link).map(|()| value)?)
        })
    }

    fn on<T: Send + 'static>(
        &self,
        node: &Node,
        work: impl FnOnce(&mut Step<'_>) -> Result<T> + Send + 'static,
    ) -> T {
        self.runtime.block_on(node.step(work)).unwrap()
    }
}

fn peer(node: &Node) -> PeerRef {
    PeerRef { environment_id: node.host.environment_id.clone(), label: node.host.label.clone() }
}

fn owner() -> Credentials {
    Credentials::Local { process: Process::Outside, says: Caller::default() }
}

fn allowed_or_refused<T>(answer: Result<T>) {
    assert!(answer.as_ref().err().is_none_or(|error| error.code.class() != Class::Failed));
}
