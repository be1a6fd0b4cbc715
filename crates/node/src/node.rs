//! What a running node's parts share, and the ways to run a transaction.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use envlink_api::Channel;
use envlink_engine::auth::{Authenticated, Credentials};
use envlink_engine::disk::DiskFacts;
use envlink_engine::{self as engine, Effect, Engine, Failure, Txn};
use envlink_mesh::{Address, CallOut, Callbacks, ConnectionLimiter, Dialer, Identity, Relay};
use envlink_platform::Home;
use envlink_policy::{EnvironmentId, Error, Host, Result, TaskId, ThreadId};
use envlink_providers::{Catalog, Processes};
use envlink_store::{OutputFolder, Tx};
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::arrived::Arrived;
use crate::asks::Asks;
use crate::config::Config;
use crate::connections::Connections;
use crate::database::Database;
use crate::disk::Disk;
use crate::git_locks::GitLocks;
use crate::pacing::Pacers;
use crate::queues::Queues;
use crate::reservations::Reservations;
use crate::sandboxes::Sandboxes;
use crate::signals::Signals;
use crate::staging;
use crate::terminals::Terminals;
use crate::usage::UsageMeter;

/// How soon a transaction is tried again after the store has failed.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A request needs at most a folder, the providers, a launch check and its attachments, each of which may
/// follow from the last. More tries than this mean that the store keeps changing under it.
const MOST_TRIES: usize = 16;

#[derive(Clone)]
pub(crate) struct Node(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub(crate) home: Home,
    pub(crate) config: Mutex<Arc<Config>>,
    /// Held during a reload.
    pub(crate) reloading: tokio::sync::Mutex<()>,
    pub(crate) engine: Engine,
    pub(crate) database: Database,
    /// Performs an effect, on the store's thread. It is set before the first transaction.
    pub(crate) perform: OnceLock<Box<dyn Fn(Effect) + Send + Sync>>,
    pub(crate) signals: Signals,
    pub(crate) disk: Arc<Disk>,

    pub(crate) identity: Identity,
    pub(crate) listening: SocketAddr,
    pub(crate) relay: Option<Relay>,
    pub(crate) limiter: ConnectionLimiter,
    pub(crate) connections: Connections,
    pub(crate) pairings: Queues<EnvironmentId>,

    pub(crate) callbacks: Callbacks,
    pub(crate) call_out: CallOut,
    pub(crate) usage: UsageMeter,
    /// How many calls of each thread are waiting for its tasks.
    pub(crate) blocked: Mutex<HashMap<ThreadId, usize>>,
    /// The output, files and code that are being read or received, for which a worker stays.
    pub(crate) transfers: TaskTracker,
    /// Whether part of a task's code or files has arrived since a worker last checked.
    pub(crate) has_received: AtomicBool,
    pub(crate) processes: Processes,
    pub(crate) output: OutputFolder,
    pub(crate) pacers: Pacers,
    pub(crate) asks: Asks,
    pub(crate) terminals: Terminals,
    /// The channels whose last notification failed, and the processes that are sending one.
    pub(crate) notify_failures: Mutex<HashMap<Channel, Error>>,
    pub(crate) notifiers: Mutex<Vec<u32>>,
    pub(crate) sandboxes: Sandboxes,
    pub(crate) owner_token_hash: String,
    /// Whether runs are waiting for a slot.
    pub(crate) has_queue: AtomicBool,
    pub(crate) git: GitLocks,
    pub(crate) reservations: Reservations,
    pub(crate) arrived: Arrived,

    /// Turns to read a task's files, for each peer and for this machine's own callers.
    pub(crate) readers: Queues<Option<EnvironmentId>>,
    /// The forwarded ports that the audit log has, so that it does not get an entry for each connection.
    pub(crate) audited_ports: Mutex<HashSet<(Option<EnvironmentId>, TaskId, u16)>>,

    /// The runtime that serves the sockets, and the one that drives providers.
    pub(crate) runtime: Handle,
    pub(crate) pool: Handle,
    /// Cancelled when the node begins to shut down.
    pub(crate) shutdown: CancellationToken,
}

type SharedFacts = Arc<Mutex<DiskFacts>>;

// Work and futures are boxed, so that the code which runs them is not compiled again for every use.
type Write<T> = Box<dyn FnOnce(&mut Txn<'_>) -> engine::Result<T> + Send>;
type Read<T> = Box<dyn FnOnce(&Txn<'_>) -> engine::Result<T> + Send>;
type Try<'a, T> = BoxFuture<'a, engine::Result<T>>;
/// Kept by a caller's transaction, so that hanging up does not give it back.
type Turn = Box<dyn Send>;

impl Node {
    /// One transaction of the node's own, and then its effects.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Txn<'_>) -> engine::Result<T> + Send + 'static,
    ) -> Result<T> {
        Ok(self.write_with(SharedFacts::default(), Box::new(work)).await?)
    }

    /// Retries until the transaction commits or the node shuts down.
    pub(crate) async fn retry(
        &self,
        work: impl FnOnce(&mut Txn<'_>) -> engine::Result<()> + Clone + Send + 'static,
    ) {
        while self.write(work.clone()).await.is_err() && !self.shutdown.is_cancelled() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Txn<'_>) -> engine::Result<T> + Send + 'static,
    ) -> Result<T> {
        Ok(self.read_with(SharedFacts::default(), Box::new(work)).await?)
    }

    /// Writes for a caller, who is authenticated in the same transaction. A refusal is audited.
    pub(crate) async fn write_as<T: Send + 'static>(
        &self,
        who: &Credentials,
        work: impl Fn(&mut Txn<'_>, &Authenticated) -> engine::Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let request = Arc::new((who.clone(), work));
        let attempt = |facts, turn| {
            let request = Arc::clone(&request);
            let work = move |txn: &mut Txn<'_>| {
                let _turn = turn;
                txn.write_as(&request.0, &request.1)
            };
            self.write_with(facts, Box::new(work))
        };
        self.with_facts(who, &attempt).await?
    }

    /// The same for a read.
    pub(crate) async fn read_as<T: Send + 'static>(
        &self,
        who: &Credentials,
        work: impl Fn(&Txn<'_>, &Authenticated) -> engine::Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let request = Arc::new((who.clone(), work));
        let attempt = |facts, turn| {
            let request = Arc::clone(&request);
            let work = move |txn: &Txn<'_>| {
                let _turn = turn;
                txn.read_as(&request.0, &request.1)
            };
            self.read_with(facts, Box::new(work))
        };
        match self.with_facts(who, &attempt).await? {
            Ok(value) => Ok(value),
            Err(refusal) => Err(self.audited(who, refusal).boxed().await),
        }
    }

    /// Records a refusal that was made outside a write.
    pub(crate) async fn audited(&self, who: &Credentials, refusal: Error) -> Error {
        let refuse = move |_: &mut Txn<'_>, _: &_| Err::<Infallible, _>(refusal.clone().into());
        let Err(error) = self.write_as(who, refuse).await;
        error
    }

    /// Repeats a caller's transaction with the facts that it asks for, until it has them all.
    fn with_facts<'a, 'b: 'a, T: 'a>(
        &'a self,
        who: &'a Credentials,
        attempt: &'a (dyn Fn(SharedFacts, Turn) -> Try<'b, T> + Sync),
    ) -> BoxFuture<'a, Result<T>> {
        Box::pin(async move {
            let facts = Arc::new(Mutex::new(self.disk.known()));
            for _ in 0..MOST_TRIES {
                // All strangers together have one transaction in the queue at a time.
                let turn = who.key().map(|key| self.limiter.throttle_unlinked(key));
                let turn = Box::new(OptionFuture::from(turn).await);
                match attempt(Arc::clone(&facts), turn).await {
                    Err(Failure::NeedsFacts) => {}
                    outcome => return Ok(outcome?),
                }
                self.disk.answer_all(&facts).await?;
            }
            Err(Failure::NeedsFacts.into())
        })
    }

    fn write_with<T: Send + 'static>(&self, facts: SharedFacts, work: Write<T>) -> Try<'_, T> {
        let (node, after) = (self.clone(), self.clone());
        let committed = move |(value, effects): (T, Vec<Effect>)| {
            if let Some(perform) = after.perform.get() {
                effects.into_iter().for_each(perform);
            }
            value
        };
        let run = move |db: &Tx<'_>| {
            Txn::new(&node.engine, &node.engine.settings(), db, &facts.lock(), Timestamp::now())
                .run(work)
        };
        self.database.write(run, committed).boxed()
    }

    fn read_with<T: Send + 'static>(&self, facts: SharedFacts, work: Read<T>) -> Try<'_, T> {
        let node = self.clone();
        let run = move |db: &Tx<'_>| {
            work(&Txn::new(
                &node.engine,
                &node.engine.settings(),
                db,
                &facts.lock(),
                Timestamp::now(),
            ))
        };
        self.database.read(run).boxed()
    }

    /// Starts a task from any thread.
    pub(crate) fn spawn<F: Future<Output: Send> + Send + 'static>(
        &self,
        work: impl FnOnce(Self) -> F,
    ) {
        self.runtime.spawn(work(self.clone()));
    }

    /// Keeps a worker from leaving while a task's code or files arrive, and before the next call.
    pub(crate) fn receiving(&self) -> impl Sized + use<> {
        self.has_received.store(true, Ordering::Relaxed);
        self.transfers.token()
    }

    pub(crate) fn host(&self) -> Host {
        self.engine.settings().host.clone()
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        Arc::clone(&self.config.lock())
    }

    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        self.disk.catalog()
    }

    pub(crate) fn id(&self) -> &EnvironmentId {
        self.identity.id()
    }

    /// Where this machine's own files are staged.
    pub(crate) fn staging(&self) -> PathBuf {
        staging::folder(&self.home, self.id())
    }

    /// Whatever is dated before the result is older than `age`.
    pub(crate) fn cutoff(&self, age: Duration) -> Timestamp {
        self.engine.clock.cutoff(Timestamp::now(), age)
    }

    pub(crate) fn dialer(&self, peer: &EnvironmentId, addresses: Vec<Address>) -> Result<Dialer> {
        Ok(Dialer::new(&self.identity, peer.clone(), addresses)?.with_relay(self.relay.clone()))
    }
}

impl Deref for Node {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}
