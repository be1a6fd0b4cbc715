//! The calls that are waiting for a peer's answer to their command.

use std::collections::HashMap;

use envlink_lifecycle::Receipt;
use envlink_policy::{CommandId, Result};
use futures::channel::oneshot;
use parking_lot::Mutex;

pub type Waiter = oneshot::Receiver<Result<Receipt>>;

#[derive(Default)]
pub(crate) struct Waiters(Mutex<HashMap<CommandId, Vec<oneshot::Sender<Result<Receipt>>>>>);

impl Waiters {
    /// For the call that made the command.
    pub(crate) fn first(&self, command: &CommandId) -> Waiter {
        let (sender, waiter) = oneshot::channel();
        let mut waiting = self.0.lock();
        // Calls that gave up make way before the map grows, however long their link is down.
        if waiting.len() == waiting.capacity() {
            waiting.retain(|_, senders| senders.iter().any(|sender| !sender.is_canceled()));
        }
        waiting.insert(command.clone(), vec![sender]);
        waiter
    }

    /// For a call that repeats it, while the first still waits.
    pub(crate) fn join(&self, command: &CommandId) -> Option<Waiter> {
        let (sender, waiter) = oneshot::channel();
        self.0.lock().get_mut(command).filter(|senders| all_wait(senders))?.push(sender);
        Some(waiter)
    }

    /// Whether every call for this command is still waiting, so that none has been told of a task.
    pub(crate) fn is_awaited(&self, command: &CommandId) -> bool {
        self.0.lock().get(command).is_some_and(|senders| all_wait(senders))
    }

    pub(crate) fn answer(&self, command: &CommandId, answer: &Result<Receipt>) {
        for sender in self.0.lock().remove(command).into_iter().flatten() {
            // A call that has hung up needs no answer.
            let _ = sender.send(answer.clone());
        }
    }
}

fn all_wait<T>(senders: &[oneshot::Sender<T>]) -> bool {
    senders.iter().all(|sender| !sender.is_canceled())
}
