//! A run gives up its slot while a call of its own waits for its tasks, and gets one again before that returns.

use std::time::Duration;

use envlink_engine::Topic;
use envlink_engine::auth::Credentials;
use envlink_engine::threads::slots;
use envlink_policy::{Result, ThreadId};
use tokio::time::{Instant, timeout, timeout_at};

use crate::node::Node;

/// A call that is over this soon has not waited.
const MOMENT: Duration = Duration::from_millis(20);

/// One call that waits.
pub(super) struct Blocked {
    node: Node,
    thread: ThreadId,
}

/// Runs `wait` with the calling thread's slot released. At the `deadline` it returns even if it has no slot
/// yet, since the caller would otherwise time out.
pub(super) async fn without_slot<T>(
    node: &Node,
    who: &Credentials,
    deadline: Option<Instant>,
    wait: impl Future<Output = T>,
) -> T {
    let mut wait = std::pin::pin!(wait);
    if !who.may_be_thread() {
        return wait.await;
    }
    if let Ok(value) = timeout(MOMENT, &mut wait).await {
        return value;
    }
    let blocked = Blocked::begin(node, who).await;
    let value = wait.await;
    until(deadline, Blocked::end(blocked)).await;
    value
}

pub(super) async fn until(deadline: Option<Instant>, event: impl Future<Output = ()>) {
    match deadline {
        Some(deadline) => drop(timeout_at(deadline, event).await),
        None => event.await,
    }
}

impl Blocked {
    /// `None` unless a thread is calling.
    pub(super) async fn begin(node: &Node, who: &Credentials) -> Option<Self> {
        who.may_be_thread().then_some(())?;
        let thread = node
            .read_as(who, |_, caller| Ok(caller.caller().thread_id().cloned()))
            .await
            .ok()??;
        *node.blocked.lock().entry(thread.clone()).or_default() += 1;
        let blocked = Self { node: node.clone(), thread };
        store(node.clone(), blocked.thread.clone()).await.ok().map(|()| blocked)
    }

    /// Resolves once the run has a slot again, or another of its calls still waits.
    pub(super) async fn end(blocked: Option<Self>) {
        let Some((node, thread)) = blocked.map(|own| (own.node.clone(), own.thread.clone())) else {
            return;
        };
        let changes = node.signals.subscribe([Topic::Thread(thread.clone())]);
        let is_wanted = |thread: ThreadId| node.read(move |txn| slots::is_wanted(txn, &thread));
        if store(node.clone(), thread.clone()).await.is_ok() {
            while is_wanted(thread.clone()).await == Ok(true) {
                changes.changed().await;
            }
        }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let mut all = self.node.blocked.lock();
        all.entry(self.thread.clone()).and_modify(|calls| *calls -= 1);
        all.retain(|_, calls| *calls > 0);
        self.node.spawn(|node| store(node, self.thread.clone()));
    }
}

/// The count is read in the transaction, so the order of several does not matter.
async fn store(node: Node, thread: ThreadId) -> Result<()> {
    let own = node.clone();
    node.write(move |txn| {
        let is_blocked = own.blocked.lock().contains_key(&thread);
        slots::set_blocked(txn, &thread, is_blocked)
    })
    .await
}
