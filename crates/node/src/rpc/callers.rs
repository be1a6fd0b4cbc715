//! Sharing the node's open files among its local callers, each of which takes one.
//!
//! Only so many connections may wait for work to end. Any other that asks to is told that the node is
//! busy, and its client hangs up and tries again. That leaves files for the work itself, and for short
//! calls such as `status` and `stop`.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use envlink_api::{Replies, status};
use envlink_engine::auth::Process;
use envlink_policy::{Error, Result};
use futures::future::{BoxFuture, Shared};
use futures::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// For the store, the log, the links and the first few runs.
const OWN_FILES: u64 = 96;
const SANDBOX_FILES: u64 = 64;

/// A wait that is over this soon needs no slot.
const MOMENT: Duration = Duration::from_millis(250);
const FEW_REPLIES: usize = 6;

pub(super) struct Callers {
    connections: Arc<Semaphore>,
    waiting: Arc<Semaphore>,
}

/// One connection to the control socket.
pub(crate) struct Caller {
    pub(super) process: Trace,
    waiting: Arc<Semaphore>,
    /// Its slot among those that wait, which it keeps until it closes.
    slot: OnceLock<OwnedSemaphorePermit>,
    _connection: Option<OwnedSemaphorePermit>,
}

/// Whose process the caller is, once that is known. Every call waits for it first.
pub(super) type Trace = Shared<BoxFuture<'static, Process>>;

impl Callers {
    pub(super) fn within(open_files: Option<u64>) -> Self {
        let spare = open_files.unwrap_or(u64::MAX).saturating_sub(OWN_FILES).clamp(8, 1 << 24);
        let share = |quarters| Arc::new(Semaphore::new((spare / 4 * quarters) as usize));
        Self { connections: share(3), waiting: share(2) }
    }

    /// A sandbox has a share of its own, so that it cannot keep the owner out.
    pub(super) fn of_sandbox() -> Self {
        Self::within(Some(OWN_FILES + SANDBOX_FILES))
    }

    /// Waits until there is room for one more connection, and returns what makes its [`Caller`].
    pub(super) async fn room(&self) -> impl FnOnce(Trace) -> Arc<Caller> + use<> {
        let connection = Arc::clone(&self.connections).acquire_owned().await.ok();
        let waiting = Arc::clone(&self.waiting);
        |process| {
            Arc::new(Caller { process, waiting, slot: OnceLock::new(), _connection: connection })
        }
    }
}

impl Caller {
    /// Runs a call that only reads, and that waits unless its answer is ready.
    pub(super) async fn wait_for<T>(&self, answer: impl Future<Output = Result<T>>) -> Result<T> {
        let mut answer = pin!(answer);
        match timeout(MOMENT, &mut answer).await {
            Ok(answer) => answer,
            Err(_) if self.may_wait() => answer.await,
            Err(_) => Err(status::busy()),
        }
    }

    /// The same for a stream. Without a slot it is served only if it ends at once, as that of a task that
    /// is over does.
    pub(super) async fn follow<T: Send + 'static>(
        &self,
        replies: Replies<T, Error>,
    ) -> Result<Replies<T, Error>> {
        if self.may_wait() {
            return Ok(replies);
        }
        match timeout(MOMENT, replies.take(FEW_REPLIES).collect::<Vec<_>>()).await {
            Ok(all) if all.len() < FEW_REPLIES => Ok(stream::iter(all).boxed()),
            _ => Err(status::busy()),
        }
    }

    /// Takes a slot if it needs one.
    fn may_wait(&self) -> bool {
        // Those who have the slots may be waiting for this very thread.
        matches!(self.process.peek(), Some(Process::Below(_)))
            || self.slot.get().is_some()
            || Arc::clone(&self.waiting).try_acquire_owned().map(|slot| self.slot.set(slot)).is_ok()
    }
}
