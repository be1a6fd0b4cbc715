//! Starting a node, and shutting it down.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use envlink_mesh::{Identity, Listener, Relay};
use envlink_platform::{Home, private, program, socket};
use envlink_policy::{Code, Error, Host, Label, ProviderId, Result};
use envlink_store::StoreError;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::database::Database;
use crate::links::Unconfirmed;
use crate::node::{Node, Parts};
use crate::step::Step;
use crate::threads::{self, Pool, Workers};
use crate::{Config, clock, code, links, pruning, restore, service};

/// How long runs get to end at shutdown. Their keepers see to the rest when the node is gone.
const DRAIN: Duration = Duration::from_secs(10);
/// How long the last events get to reach callers and peers.
const FAREWELL: Duration = Duration::from_millis(100);

/// A node that is serving.
pub struct Running {
    node: Node,
    services: JoinSet<()>,
    _pool: Pool,
    _lock: File,
}

impl Running {
    /// Sets up whatever `home` lacks, takes up the work that is stored there, and serves.
    pub async fn start(home: &Home, config: Config) -> Result<Self> {
        let (home, lock) = claim(home).map_err(|cause| unusable(home, &cause))?;
        let lock = lock.ok_or_else(|| {
            Error::invalid(format!("a node is already running in {}", home.path().display()))
                .help("`envlink status` shows it; for a second node, choose another --home")
        })?;
        let pool = Pool::start().map_err(|cause| {
            Error::new(Code::OrchestrationError, format!("cannot start: {cause}"))
        })?;
        let (node, peers) = assemble(home, config, pool.handle.clone()).await?;

        // Bound before any run begins, since a run may call its node at once.
        let control =
            socket::Listener::bind(&node.home).map_err(|cause| unusable(&node.home, &cause))?;
        log_withheld_variables(&node);
        node.step(recover).await?;
        links::addresses::look(&node);
        links::resume(&node).await?;
        code::landing::resume(&node).await?;
        code::retention::resume(&node);

        let mut services = JoinSet::new();
        services.spawn(service::serve_control(node.clone(), control));
        services.spawn(service::serve_peers(node.clone(), peers));
        services.spawn(links::grants::end_expired(node.clone()));
        services.spawn(pruning::run(node.clone()));
        services.spawn(restore::keep_fresh(node.clone()));
        services.spawn(Unconfirmed::outwait(node.clone()));
        services.spawn(crate::disk::keep_threads(node.clone()));
        services.spawn(links::addresses::watch(node.clone()));
        Ok(Self { node, services, _pool: pool, _lock: lock })
    }

    pub fn host(&self) -> &Host {
        &self.node.host
    }

    pub fn listening(&self) -> SocketAddr {
        self.node.listening
    }

    /// Begins no more runs, ends those under way as interrupted, and stops serving. Queued work stays
    /// for the next start.
    pub async fn shut_down(mut self) {
        self.node.draining.cancel();
        let interrupted = self.node.step(threads::interrupt_all).await;
        if tokio::time::timeout(DRAIN, self.node.workers.finished()).await.is_err() {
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
pub(crate) async fn assemble(home: Home, config: Config, pool: Handle) -> Result<(Node, Listener)> {
    let catalog = config.catalog(&home)?;

    let identity = Identity::load_or_create(&home.state())?;
    let store = open_store(&home)?;
    let peers = listen(&identity, &store, config.listen.0).await?;
    let relay = match &config.relay {
        Some(settings) => Some(Relay::join(settings, &home).await?),
        None => None,
    };
    let peers = peers.with_relay(relay.clone());

    let host = Host {
        environment_id: identity.id().clone(),
        label: config.label.clone().unwrap_or_else(host_name),
        max_runtime_mode: config.max_runtime_mode,
    };
    let node = Node(Arc::new(Parts {
        host,
        listening: peers.address().map_err(|cause| unusable(&home, &cause))?,
        gate: peers.limiter(),
        relay,
        own_addresses: Default::default(),
        pairing_turns: Default::default(),
        workers: Workers::new(config.max_running, pool),
        processes: envlink_providers::Processes::new(
            program::pin(&home).map_err(|cause| unusable(&home, &cause))?,
        ),
        home,
        config,
        identity,
        catalog,
        store,
        clock: Default::default(),
        signals: Default::default(),
        sessions: Default::default(),
        unconfirmed: Default::default(),
        waiters: Default::default(),
        git: Default::default(),
        kept_worktrees: Default::default(),
        runtime: Handle::current(),
        draining: Default::default(),
    }));
    Ok((node, peers))
}

/// The first step: puts right what the end of the last life left, and admits the first runs.
pub(crate) fn recover(step: &mut Step<'_>) -> Result<()> {
    clock::resume(step)?;
    step.tx.settings.set_last_port(step.node.listening.port())?;
    links::grants::admit_all(step)?;
    Unconfirmed::gather(step)?;
    restore::notice(step)?;
    threads::recover(step)
}

fn log_withheld_variables(node: &Node) {
    let shell = node.catalog.get(&ProviderId::shell());
    let mut names = shell.map(|shell| shell.withheld_variables()).unwrap_or_default();
    names.sort();
    if !names.is_empty() {
        let variables = names.join(", ");
        tracing::info!(%variables, "commands from other machines get these only if `pass_env` names them");
    }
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
        && let Some(port) = store.transact(|tx| Ok(tx.settings.last_port()?), |port| port).await?
        && let Ok(listener) = Listener::bind(identity, (address.ip(), port).into()).await
    {
        return Ok(listener);
    }
    Listener::bind(identity, address).await.map_err(|error| cannot_listen(address, &error))
}

pub(crate) fn cannot_listen(address: SocketAddr, error: &io::Error) -> Error {
    let cause = match error.kind() {
        ErrorKind::AddrInUse => "the port is already in use".to_owned(),
        ErrorKind::AddrNotAvailable => "this machine does not have that address".to_owned(),
        ErrorKind::PermissionDenied => "this user may not use that port".to_owned(),
        _ => error.to_string(),
    };
    Error::invalid(format!("cannot listen on {address}: {cause}"))
        .help("choose another address with `listen` in the config, or `serve --listen HOST:PORT`")
}

fn host_name() -> Label {
    let name = gethostname::gethostname().to_string_lossy().into_owned();
    Label::suggest(name.split('.').next().unwrap_or_default())
}
