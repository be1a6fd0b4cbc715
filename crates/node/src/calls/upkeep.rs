//! Reloading a changed config, and draining the node before a restart.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_stream::try_stream;
use envlink_api::{Drain, Draining, Reload, Reloaded};
use envlink_engine::auth::Credentials;
use envlink_engine::queries::threads;
use envlink_engine::threads::settle;
use envlink_engine::{Topic, owner};
use envlink_policy::{Code, Error, Result};
use futures::Stream;

use crate::config::Config;
use crate::files::blocking;
use crate::node::Node;
use crate::settings;

pub(crate) async fn reload(node: &Node, who: &Credentials, _: Reload) -> Result<Reloaded> {
    node.read_as(who, |_, caller| Ok(caller.owner("reload the config")?)).await?;
    // A worker's home has no config, so this would replace its limits with the defaults.
    if node.config().is_borrowed {
        return Err(Error::invalid("a worker cannot reload its config")
            .help("stop it, and run `envlink serve --join` again"));
    }
    // Once begun, it has to finish even if the caller hangs up.
    let reloading = tokio::spawn(load_config(node.clone()));
    reloading.await.map_err(|cause| Error::new(Code::OrchestrationError, cause.to_string()))?
}

async fn load_config(node: Node) -> Result<Reloaded> {
    let (_turn, own) = (node.reloading.lock().await, node.clone());
    let read = blocking(move || {
        let (config, in_use) = (Config::load(&own.home)?, own.config());
        let (changes, config) = (config.changes_from(&in_use), config.replacing(&in_use));
        let catalog = config.catalog(&own.home)?.keeping(&own.catalog());
        let mut settings = settings::of(&own.home, &config, own.id(), &catalog);
        settings.host.label = own.host().label;
        Ok((changes, config, catalog, settings))
    });
    let (changes, config, catalog, settings) = read
        .await
        .map_err(|error| Error { message: error.message.clone() + Error::UNCHANGED, ..error })?;
    *node.config.lock() = Arc::new(config);
    node.disk.set_catalog(catalog);
    node.engine.set_settings(settings);
    if !changes.changed.is_empty() {
        let changed = changes.changed.clone();
        if changed.iter().any(|key| key == "notify") {
            node.notify_failures.lock().clear();
        }
        node.reservations.announce();
        node.retry(move |txn| owner::config::reloaded(txn, &changed)).await;
    }
    Ok(changes)
}

pub(crate) fn drain(
    node: Node,
    who: Credentials,
    _: Drain,
) -> impl Stream<Item = Result<Draining>> {
    try_stream! {
        node.read_as(&who, |_, caller| Ok(caller.owner("drain the node")?)).await?;
        let (_drain, changes) = (Drained::new(&node), node.signals.subscribe([Topic::Work]));
        loop {
            // On the writing connection, so that it sees a run that has just begun.
            let threads = node.write_as(&who, |txn, caller| threads::under_way(txn, caller)).await?;
            yield Draining { threads };
            changes.debounced().await;
        }
    }
}

/// The node begins no new work for as long as one exists.
struct Drained(Node);

impl Drained {
    fn new(node: &Node) -> Self {
        node.engine.drains.fetch_add(1, Ordering::SeqCst);
        node.signals.publish(&Topic::Work);
        Self(node.clone())
    }
}

impl Drop for Drained {
    fn drop(&mut self) {
        self.0.engine.drains.fetch_sub(1, Ordering::SeqCst);
        self.0.signals.publish(&Topic::Work);
        self.0.spawn(|node| async move { node.retry(settle::admit_runs).await });
    }
}
