//! The calls that are waiting for a peer's answer to their order.

use std::collections::HashMap;

use envlink_lifecycle::Receipt;
use envlink_policy::{OrderId, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(super) type Waiter = oneshot::Receiver<Result<Receipt>>;

#[derive(Default)]
pub(crate) struct Waiters(Mutex<HashMap<OrderId, Vec<oneshot::Sender<Result<Receipt>>>>>);

impl Waiters {
    /// For the call that gave the order.
    pub(super) fn first(&self, order: &OrderId) -> Waiter {
        let (sender, waiter) = oneshot::channel();
        let mut waiting = self.0.lock();
        // Calls that gave up leave nothing behind, however long their link is down.
        waiting.retain(|_, senders| senders.iter().any(|sender| !sender.is_closed()));
        waiting.insert(order.clone(), vec![sender]);
        waiter
    }

    /// For a call that repeats it, while the first still waits.
    pub(super) fn join(&self, order: &OrderId) -> Option<Waiter> {
        let (sender, waiter) = oneshot::channel();
        self.0.lock().get_mut(order).filter(|senders| is_awaited(senders))?.push(sender);
        Some(waiter)
    }

    /// Whether every call for this order is still waiting, so that none has been told of a task.
    pub(crate) fn is_awaited(&self, order: &OrderId) -> bool {
        self.0.lock().get(order).is_some_and(|senders| is_awaited(senders))
    }

    pub(crate) fn answer(&self, order: &OrderId, answer: &Result<Receipt>) {
        for sender in self.0.lock().remove(order).into_iter().flatten() {
            // A call that has hung up needs no answer.
            let _ = sender.send(answer.clone());
        }
    }
}

fn is_awaited<T>(senders: &[oneshot::Sender<T>]) -> bool {
    senders.iter().all(|sender| !sender.is_closed())
}
