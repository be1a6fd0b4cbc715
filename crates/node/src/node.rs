//! What a running node's parts share, and the ways into a transaction.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use envlink_mesh::{ConnectionLimiter, Identity, Relay};
use envlink_platform::Home;
use envlink_policy::{EnvironmentId, Host, Result};
use envlink_providers::{Catalog, Processes};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::Config;
use crate::credentials::{Asker, Credentials};
use crate::links::{Sessions, Unconfirmed};
use crate::signals::Signals;
use crate::step::Step;
use crate::tasks::Waiters;
use crate::threads::Workers;

/// How soon a step is tried again after the store refused it.
const STORE_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Node(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub(crate) host: Host,
    pub(crate) home: Home,
    pub(crate) config: Config,
    pub(crate) identity: Identity,
    pub(crate) listening: SocketAddr,
    pub(crate) relay: Option<Relay>,
    pub(crate) own_addresses: crate::links::addresses::OwnAddresses,
    pub(crate) gate: ConnectionLimiter,
    pub(crate) pairing_turns: crate::queues::Queues<EnvironmentId>,
    pub(crate) catalog: Catalog,
    pub(crate) store: crate::database::Database,
    pub(crate) clock: crate::clock::Clock,
    pub(crate) signals: Signals,
    pub(crate) sessions: Sessions,
    pub(crate) unconfirmed: Unconfirmed,
    pub(crate) waiters: Waiters,
    pub(crate) workers: Workers,
    pub(crate) git: crate::code::Turns,
    pub(crate) kept_worktrees: crate::code::retention::Kept,
    pub(crate) processes: Processes,
    /// Effects start tasks from the store's thread, which is outside the runtime.
    pub(crate) runtime: Handle,
    /// Cancelled when the node begins to shut down. No run begins after that.
    pub(crate) draining: CancellationToken,
}

impl Node {
    /// One transaction of the node's own: load, decide, write, and after the commit the effects.
    pub(crate) async fn step<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Step<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (node, after) = (self.clone(), self.clone());
        let committed = move |(value, effects): (T, Vec<_>)| {
            effects.into_iter().for_each(|effect: crate::step::Effect| effect.carry_out(&after));
            value
        };
        self.store.transact(move |tx| Step::take(&node, tx, work), committed).await
    }

    /// A step that nobody would ask for again. It is tried until the store takes it, or the node drains.
    pub(crate) async fn insist(
        &self,
        work: impl FnOnce(&mut Step<'_>) -> Result<()> + Clone + Send + 'static,
    ) {
        while self.step(work.clone()).await.is_err() && !self.draining.is_cancelled() {
            tokio::time::sleep(STORE_PAUSE).await;
        }
    }

    /// A step that reads for a caller, whose credentials are checked in that same step.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        who: &Credentials,
        work: impl FnOnce(&mut Step<'_>, &Asker) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (credentials, key) = (who.clone(), who.key());
        let checked = move |step: &mut Step<'_>| {
            let asker = credentials.check(step)?;
            work(step, &asker).map_err(|error| asker.refusal(step, error))
        };
        self.step_in_turn(key, checked).await
    }

    /// A step for whoever has `key`. All strangers together have one in the store's queue, and hanging
    /// up does not give its place back.
    pub(crate) async fn step_in_turn<T: Send + 'static>(
        &self,
        key: Option<&EnvironmentId>,
        work: impl FnOnce(&mut Step<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = match key {
            Some(key) => self.gate.throttle_unlinked(key).await,
            None => None,
        };
        self.step(move |step| {
            let _turn = turn;
            work(step)
        })
        .await
    }

    /// A step that writes for a caller. If it is refused, only the record of that is kept.
    pub(crate) async fn act<T: Send + 'static>(
        &self,
        who: &Credentials,
        work: impl FnOnce(&mut Step<'_>, &Asker) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.ask(who, |step, asker| step.attempt(asker, work)).await?
    }
}

impl Deref for Node {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}
