//! Noticing that a worker has left, or is lost.

use std::time::Duration;

use envlink_engine::{Topic, workers};
use envlink_policy::EnvironmentId;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::node::Node;

/// Lets whoever follows its last tasks ask for the end of their output.
const LINGER: Duration = Duration::from_secs(1);

/// Resolves once the link has been down for `lost_after`. Time that this machine sleeps does not count.
pub(super) async fn until_lost(mut is_up: watch::Receiver<bool>, lost_after: Duration) {
    while is_up.wait_for(|is_up| !is_up).await.is_ok() {
        if timeout(lost_after, is_up.wait_for(|is_up| *is_up)).await.is_err() {
            return;
        }
    }
}

/// Until it has said that it leaves, and all its results are here.
pub(super) async fn until_left(node: &Node, worker: &EnvironmentId) {
    let changes = node.signals.subscribe([Topic::Link(worker.clone())]);
    while !node.engine.loads.lock().get(worker).is_some_and(|load| load.leaving) {
        changes.changed().await;
    }
    loop {
        let worker = worker.clone();
        let is_done = node.read(move |txn| workers::is_done(txn, &worker)).await == Ok(true);
        sleep(LINGER).await;
        if is_done {
            return;
        }
    }
}
