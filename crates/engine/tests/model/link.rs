//! One host of the model, and the caller's link to it.

use envlink_api::{Answers, Deliver, EventBatch, Part};
use envlink_engine::auth::Credentials;
use envlink_engine::peers::{delivery, receiver, sender, stream};
use envlink_engine::threads::{recording, settle};
use envlink_lifecycle::{Outcome, PeerCommand};
use envlink_policy::{Access, Claims, Class, Code, Error, Result, ThreadId};
use envlink_store::{Contact, LinkRecord};

use crate::machine::Machine;

pub(crate) const TOKEN: &str = "token";

pub(crate) struct Link {
    pub(crate) host: Machine,
    /// What the host's owner allows at this moment.
    pub(crate) access: Option<Access>,
    /// The host's place in the event stream, while the link is connected.
    pub(crate) stream: Option<u64>,
    pub(crate) in_flight: Vec<Vec<PeerCommand>>,
    /// The batch in flight came from the store, and goes alone.
    is_backlog: bool,
    pub(crate) sent: Vec<Vec<PeerCommand>>,
}

impl Link {
    pub(crate) fn to(host: Machine) -> Self {
        let (stream, in_flight, is_backlog, sent) = Default::default();
        Self { host, access: Some(Access::FullAccess), stream, in_flight, is_backlog, sent }
    }

    /// Does all that is due. Returns whether nothing was.
    pub(crate) fn heal(&mut self, caller: &mut Machine) -> bool {
        self.connect(caller);
        self.send(caller);
        let is_quiet = self.in_flight.is_empty()
            && self.host.workers.is_empty()
            && self.host.events.is_empty();
        while let Some(batch) = self.in_flight.pop() {
            self.deliver(caller, batch);
        }
        std::mem::take(&mut self.host.workers).into_iter().for_each(|run| self.finish(run));
        self.listen(caller);
        is_quiet && (self.stream.is_none() || !self.host.has_stored_events)
    }

    pub(crate) fn connect(&mut self, caller: &mut Machine) {
        let Some(link) = self.record(caller).filter(|_| self.stream.is_none()) else { return };
        let (_, request) = caller.write(|txn| receiver::subscription(txn, &link)).unwrap();
        let opening =
            self.host.write_as(&guest(caller), |txn, guest| stream::open(txn, guest, &request));
        let Some(opening) = self.unless_ended(caller, opening) else { return };
        self.host.write(settle::admit_runs).unwrap();
        self.stream = Some(opening.cursor);
        caller.backlogs.insert(link.peer.environment_id);
        self.receive(caller, EventBatch { opening: Some(opening), ..EventBatch::default() });
    }

    pub(crate) fn disconnect(&mut self, caller: &mut Machine) {
        (self.stream, self.in_flight) = Default::default();
        if let Some(link) = self.record(caller) {
            let error = Error::new(Code::LinkUnreachable, "it is down");
            caller.write(|txn| receiver::lost(txn, &link, error)).unwrap();
        }
    }

    /// As the outbox sender: a backlog waits for what is in flight, and then goes a batch at a time.
    pub(crate) fn send(&mut self, caller: &mut Machine) {
        let peer = &self.host.peer.environment_id;
        let goes_alone = self.is_backlog || caller.backlogs.contains(peer);
        if self.stream.is_none() || (goes_alone && !self.in_flight.is_empty()) {
            return;
        }
        let mut batch = caller.commands.remove(peer).unwrap_or_default();
        self.is_backlog = caller.backlogs.remove(peer);
        if self.is_backlog {
            let has_more;
            (batch, has_more) = caller.write(|txn| sender::take(txn, peer)).unwrap();
            caller.backlogs.extend(has_more.then(|| peer.clone()));
        }
        if !batch.is_empty() {
            self.sent.push(batch.clone());
            self.in_flight.push(batch);
        }
    }

    pub(crate) fn deliver(&mut self, caller: &mut Machine, batch: Vec<PeerCommand>) {
        let Some(link) = self.record(caller) else { return };
        let answers = self.arrive(caller, &batch, link.cursor);
        let Some(Answers { answers }) = self.unless_ended(caller, answers) else { return };
        caller.write(|txn| sender::store_answers(txn, &self.host.peer, &batch, answers)).unwrap();
    }

    pub(crate) fn arrive(
        &mut self,
        caller: &Machine,
        batch: &[PeerCommand],
        cursor: u64,
    ) -> Result<Answers> {
        let request = Deliver { orders: batch.iter().cloned().map(Part::Known).collect(), cursor };
        self.host.write_as(&guest(caller), |txn, guest| delivery::deliver(txn, guest, &request))
    }

    /// As the event stream: it passes on what it was handed, unless it has to read the store.
    pub(crate) fn listen(&mut self, caller: &mut Machine) {
        let mut events = std::mem::take(&mut self.host.events);
        let Some(cursor) = self.stream else { return };
        events.retain(|event| event.cursor > cursor);
        let news = match std::mem::take(&mut self.host.has_stored_events) {
            true => {
                self.host.write_as(&guest(caller), |txn, guest| stream::read(txn, guest, cursor))
            }
            false => Ok(EventBatch { events, ..EventBatch::default() }),
        };
        let Some(news) = self.unless_ended(caller, news) else { return };
        self.stream = Some(news.events.last().map_or(cursor, |event| event.cursor));
        self.receive(caller, news);
    }

    /// As a worker whose provider is done.
    pub(crate) fn finish(&mut self, (thread, run): (ThreadId, u32)) {
        let outcome = Some(Outcome::completed(Some(0)));
        self.host.write(|txn| recording::end(txn, &thread, run, outcome, false)).unwrap();
    }

    /// `None` once the link has ended, or has been removed.
    pub(crate) fn record(&self, caller: &Machine) -> Option<LinkRecord> {
        let link = caller.store.tx().peers.link(&self.host.peer.environment_id).unwrap();
        link.filter(|link| !matches!(link.contact, Contact::Ended(_)))
    }

    fn receive(&mut self, caller: &mut Machine, news: EventBatch) {
        let link = self.record(caller).unwrap();
        let load =
            Some(self.host.write(|txn| stream::load(txn, &caller.peer.environment_id)).unwrap());
        caller.write(|txn| receiver::store(txn, &link, vec![EventBatch { load, ..news }])).unwrap();
    }

    fn unless_ended<T>(&mut self, caller: &mut Machine, answer: Result<T>) -> Option<T> {
        let ended = |error: Error| {
            assert_eq!(error.code.class(), Class::Unlinked, "{error}");
            (self.stream, self.in_flight) = Default::default();
            let link = self.record(caller).unwrap();
            caller.write(|txn| receiver::ended(txn, &link, error)).unwrap();
        };
        answer.map_err(ended).ok()
    }
}

fn guest(caller: &Machine) -> Credentials {
    let (key, token) = (caller.peer.environment_id.clone(), Some(TOKEN.to_owned().into()));
    Credentials::Peer { key, token, claims: Claims::default() }
}
