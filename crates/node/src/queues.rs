//! Waiting for one of a few places, with a queue for each key.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A queue lasts only while someone holds a place in it, or waits for one.
pub(crate) struct Queues<K>(Mutex<HashMap<K, Weak<Semaphore>>>);

/// Given up when it is dropped.
#[must_use]
pub(crate) struct Ticket {
    _permit: Option<OwnedSemaphorePermit>,
}

impl<K: Eq + Hash> Queues<K> {
    /// Every caller names the same number of `places` for one key.
    pub(crate) async fn wait(&self, key: K, places: usize) -> Ticket {
        let semaphore = {
            let mut queues = self.0.lock();
            queues.retain(|_, semaphore| semaphore.strong_count() > 0);
            let known = queues.get(&key).and_then(Weak::upgrade);
            let semaphore = known.unwrap_or_else(|| Arc::new(Semaphore::new(places)));
            queues.insert(key, Arc::downgrade(&semaphore));
            semaphore
        };
        // Nothing closes it.
        Ticket { _permit: semaphore.acquire_owned().await.ok() }
    }
}

impl<K> Default for Queues<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
