//! The calls that are waiting for a value, such as a peer's answer to their command.

use std::collections::HashMap;
use std::hash::Hash;
use std::iter::repeat_n;

use envlink_lifecycle::Receipt;
use envlink_policy::Result;
use futures::channel::oneshot;
use parking_lot::Mutex;

pub type Waiter<T = Result<Receipt>> = oneshot::Receiver<T>;

pub struct Waiters<K, T>(Mutex<HashMap<K, Vec<oneshot::Sender<T>>>>);

impl<K: Eq + Hash, T: Clone> Waiters<K, T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    /// For the call that made the command or the task.
    pub fn first(&self, id: K) -> Waiter<T> {
        let (sender, waiter) = oneshot::channel();
        let mut waiting = self.0.lock();
        // Calls that gave up make way before the map grows, however long their link is down.
        if waiting.len() == waiting.capacity() {
            waiting.retain(|_, senders| senders.iter().any(|sender| !sender.is_canceled()));
        }
        waiting.insert(id, vec![sender]);
        waiter
    }

    /// For a call that repeats it, while the first still waits.
    pub(crate) fn join(&self, id: &K) -> Option<Waiter<T>> {
        let (sender, waiter) = oneshot::channel();
        self.0.lock().get_mut(id).filter(|senders| all_wait(senders))?.push(sender);
        Some(waiter)
    }

    /// Whether a call waits for it, and none has given up.
    pub(crate) fn is_awaited(&self, id: &K) -> bool {
        self.0.lock().get(id).is_some_and(|senders| all_wait(senders))
    }

    pub fn wake(&self, id: &K, value: T) {
        let senders = self.0.lock().remove(id).unwrap_or_default();
        for (value, sender) in repeat_n(value, senders.len()).zip(senders) {
            // A call that has hung up needs no answer.
            let _ = sender.send(value);
        }
    }
}

fn all_wait<T>(senders: &[oneshot::Sender<T>]) -> bool {
    senders.iter().all(|sender| !sender.is_canceled())
}
