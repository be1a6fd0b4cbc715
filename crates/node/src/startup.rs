//! Starting a node, and shutting it down.

use std::fs::{File, TryLockError};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use envlink_api::Channel;
use envlink_crypto::{fingerprint, new_secret};
use envlink_engine::{Engine, recovery};
use envlink_mesh::{Identity, Listener, Relay};
use envlink_platform::{Home, private, program, socket};
use envlink_policy::{Code, Error, GrantChange, Host, ProviderId, Result};
use envlink_providers::Processes;
use envlink_store::{OutputFolder, StoreError};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::config::{Config, cannot_listen};
use crate::database::Database;
use crate::disk::Disk;
use crate::joining::Membership;
use crate::node::{Node, Parts};
use crate::pacing::Pacers;
use crate::runner::{Pool, Workers};
use crate::signals::Signals;
use crate::terminals::Terminals;
use crate::{
    addresses, code, effects, files, maintenance, notify, peers, placement, restore, rpc, settings,
};

/// How long runs get to end at shutdown. Their supervisors see to the rest when the node is gone.
const DRAIN: Duration = Duration::from_secs(10);
/// How long the last events get to reach callers and peers.
const FAREWELL: Duration = Duration::from_millis(100);

/// A node that is serving.
pub struct Running {
    node: Node,
    workers: Arc<Workers>,
    services: JoinSet<()>,
    _pool: Pool,
    _lock: File,
}

impl Running {
    /// Sets up whatever `home` lacks, resumes the work that is stored there, and serves.
    pub async fn start(home: &Home, config: Config) -> Result<Self> {
        files::check_local(home)?;
        let (home, lock) = claim(home).map_err(|cause| unusable(home, &cause))?;
        let lock = lock.ok_or_else(|| {
            Error::invalid(format!("a node is already running in {}", home.path().display()))
                .help("`envlink status` shows it; for a second node, choose another --home")
        })?;
        let pool = Pool::start().map_err(|cause| {
            Error::new(Code::OrchestrationError, format!("cannot start: {cause}"))
        })?;
        let (opens, sandboxes) = mpsc::unbounded_channel();
        let processes =
            Processes::new(program::pin(&home).map_err(|cause| unusable(&home, &cause))?, opens);
        let (node, listener) = assemble(home, config, processes, pool.handle.clone()).await?;

        // Bound before any run begins, since a run may call its node at once.
        let control =
            socket::Listener::bind(&node.home).map_err(|cause| unusable(&node.home, &cause))?;
        log_withheld_variables(&node);
        let workers = Workers::new(node.clone());
        let performers = (node.clone(), Arc::clone(&workers));
        node.perform.get_or_init(|| {
            Box::new(move |effect| effects::perform(&performers.0, &performers.1, effect))
        });
        addresses::refresh(&node).await?;
        let debris = code::retention::set_aside_debris(&node.home).await?;
        let port = node.listening.port();
        restore::renew(&node, move |txn, markers| recovery::recover(txn, port, markers)).await?;

        let mut services = JoinSet::new();
        services.spawn(rpc::serve_control(node.clone(), control, sandboxes));
        services.spawn(rpc::serve_peers(node.clone(), listener));
        services.spawn(maintenance::expire_grants(node.clone()));
        services.spawn(maintenance::prune(node.clone()));
        services.spawn(maintenance::keep_threads(node.clone()));
        services.spawn(code::retention::run(node.clone(), debris));
        services.spawn(code::fetch::resume(node.clone()));
        services.spawn(restore::keep_fresh(node.clone()));
        services.spawn(peers::stream::wait_for_peers(node.clone()));
        services.spawn(addresses::watch(node.clone()));
        services.spawn(maintenance::save_presence(node.clone()));
        services.spawn(peers::revoker::run(node.clone()));
        services.spawn(placement::run(node.clone()));
        services.spawn(maintenance::watch_queue(node.clone()));
        for &channel in Channel::ALL {
            services.spawn(notify::run(node.clone(), channel));
        }
        Ok(Self { node, workers, services, _pool: pool, _lock: lock })
    }

    /// Makes it a worker of the machine that made the invite in `text`, with that access here.
    pub async fn join(&self, text: &str, grant: GrantChange) -> Result<Membership> {
        Membership::begin(self.node.clone(), text, grant).await
    }

    pub fn host(&self) -> Host {
        self.node.host()
    }

    pub fn listening(&self) -> SocketAddr {
        self.node.listening
    }

    /// Begins no more runs, ends those under way as interrupted, and stops serving. Queued work stays
    /// for the next start.
    pub async fn shut_down(mut self) {
        self.node.shutdown.cancel();
        let interrupted = self.node.write(recovery::shut_down).await;
        if tokio::time::timeout(DRAIN, self.workers.finished()).await.is_err() {
            tracing::warn!("some runs did not end in time");
        }
        if interrupted.is_ok_and(|runs| runs > 0) {
            tokio::time::sleep(FAREWELL).await;
        }
        self.services.shutdown().await;
        restore::leave(&self.node).await;
        if let Some(relay) = &self.node.relay {
            relay.leave().await;
        }
    }
}

/// A node that does nothing yet, and the port that it will serve.
async fn assemble(
    home: Home,
    config: Config,
    processes: Processes,
    pool: Handle,
) -> Result<(Node, Listener)> {
    let catalog = Arc::new(config.catalog(&home)?);
    let identity = Identity::load_or_create(&home.state())?;
    let database = open_store(&home)?;
    let engine = Engine::new(settings::of(&home, &config, identity.id(), &catalog));
    let listener = listen(&identity, &database, config.listen.0).await?;
    let relay = match &config.relay {
        Some(settings) => Some(Relay::join(settings, &home).await?),
        None => None,
    };
    let (listener, signals) = (listener.with_relay(relay.clone()), Signals::default());

    let node = Node(Arc::new(Parts {
        listening: listener.address().map_err(|cause| unusable(&home, &cause))?,
        limiter: listener.limiter(),
        owner_token_hash: fingerprint(owner_token(&home)?),
        disk: Disk::new(home.clone(), catalog, processes.clone()),
        callbacks: listener.callbacks(),
        call_out: listener.call_out(),
        usage: Default::default(),
        blocked: Default::default(),
        transfers: Default::default(),
        has_received: Default::default(),
        reloading: Default::default(),
        sandboxes: Default::default(),
        processes,
        output: OutputFolder::beside(&home.store()),
        pacers: Pacers::new(signals.clone()),
        terminals: Terminals::new(signals.clone()),
        notify_failures: Default::default(),
        notifiers: Default::default(),
        has_queue: false.into(),
        runtime: Handle::current(),
        perform: Default::default(),
        connections: Default::default(),
        pairings: Default::default(),
        git: Default::default(),
        reservations: Default::default(),
        asks: Default::default(),
        arrived: Default::default(),
        readers: Default::default(),
        audited_ports: Default::default(),
        shutdown: Default::default(),
        home,
        config: Arc::new(config).into(),
        engine,
        database,
        signals,
        identity,
        relay,
        pool,
    }));
    Ok((node, listener))
}

fn log_withheld_variables(node: &Node) {
    let shell = node.catalog().get(&ProviderId::shell()).cloned();
    let mut names = shell.map(|shell| shell.withheld_variables()).unwrap_or_default();
    names.sort();
    if !names.is_empty() {
        let variables = names.join(", ");
        tracing::info!(%variables, "commands from other machines get these only if `pass_env` names them");
    }
}

/// It stays the same from start to start, since a client reads it once.
fn owner_token(home: &Home) -> Result<String> {
    if let Some(token) =
        std::fs::read_to_string(home.owner_token()).ok().filter(|token| !token.is_empty())
    {
        return Ok(token);
    }
    let token = new_secret()?.expose().to_owned();
    private::write(&home.owner_token(), token.as_bytes())
        .map(|()| token)
        .map_err(|cause| unusable(home, &cause))
}

fn open_store(home: &Home) -> Result<Database> {
    let path = home.store();
    if restore::has_been_used(home) && path.metadata().is_ok_and(|file| file.len() == 0) {
        return Err(StoreError::Damaged("it is empty".into()).into());
    }
    // SQLite gives its journal the permissions of this file.
    private::file(&path).map_err(|cause| unusable(home, &cause))?;
    Ok(Database::open(&path)?)
}

fn unusable(home: &Home, cause: &io::Error) -> Error {
    Error::invalid(format!("cannot use {} as the node's home: {cause}", home.path().display()))
        .help("choose another folder with --home")
}

/// Makes the home's folders, and takes its lock unless another node has it.
fn claim(home: &Home) -> io::Result<(Home, Option<File>)> {
    if !home.path().exists() {
        private::folder(home.path())?;
    }
    let home = Home::at(&envlink_platform::real_path(home.path())?)?;
    private::folder(&home.run())?;
    let lock = private::file(&home.lock())?;
    match lock.try_lock() {
        Ok(()) => private::folder(&home.state()).map(|()| (home, Some(lock))),
        Err(TryLockError::WouldBlock) => Ok((home, None)),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Port 0 is any free port, and that of the last start if possible, since links hold that one.
async fn listen(identity: &Identity, store: &Database, address: SocketAddr) -> Result<Listener> {
    if address.port() == 0
        && let Some(port) = store.read(recovery::last_port).await?
        && let Ok(listener) = Listener::bind(identity, (address.ip(), port).into()).await
    {
        return Ok(listener);
    }
    Listener::bind(identity, address).await.map_err(|error| cannot_listen(address, &error))
}
