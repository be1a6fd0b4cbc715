//! How whatever waits for a change hears of it, so that nothing polls.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use envlink_api::Event;
use envlink_engine::Topic;
use envlink_policy::EnvironmentId;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast};

/// Less than a person notices.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// A stream that falls further behind than this reads its events from the store.
const EVENTS: usize = 128;

#[derive(Clone, Default)]
pub(crate) struct Signals {
    listeners: Arc<Mutex<HashMap<Topic, Vec<Arc<Notify>>>>>,
    streams: Arc<Mutex<HashMap<EnvironmentId, broadcast::Sender<Box<Event>>>>>,
}

/// Hears of every change from the moment it is made. Make it before reading, or in the same write.
pub(crate) struct Subscription {
    signals: Signals,
    topics: Vec<Topic>,
    listener: Arc<Notify>,
}

impl Signals {
    pub(crate) fn subscribe(&self, topics: impl IntoIterator<Item = Topic>) -> Subscription {
        let (topics, listener) = (Vec::from_iter(topics), Arc::<Notify>::default());
        let mut listeners = self.listeners.lock();
        for topic in &topics {
            listeners.entry(topic.clone()).or_default().push(listener.clone());
        }
        Subscription { signals: self.clone(), topics, listener }
    }

    pub(crate) fn publish(&self, topic: &Topic) {
        self.listeners.lock().get(topic).into_iter().flatten().for_each(|one| one.notify_one());
    }

    /// The events for `peer` from now on, as they are committed.
    pub(crate) fn events(&self, peer: EnvironmentId) -> broadcast::Receiver<Box<Event>> {
        self.streams
            .lock()
            .entry(peer)
            .or_insert_with(|| broadcast::Sender::new(EVENTS))
            .subscribe()
    }

    pub(crate) fn emit(&self, peer: &EnvironmentId, event: Box<Event>) {
        let mut streams = self.streams.lock();
        if streams.get(peer).is_some_and(|stream| stream.send(event).is_err()) {
            streams.remove(peer);
        }
    }
}

impl Subscription {
    /// Resolves if anything has changed since the last call. Many changes count as one.
    pub(crate) async fn changed(&self) {
        self.listener.notified().await;
    }

    /// As [`Self::changed`], without waiting.
    pub(crate) fn has_changed(&self) -> bool {
        self.changed().now_or_never().is_some()
    }

    /// As [`Self::changed`], a moment later, so that a busy node repeats a costly read only so often.
    pub(crate) async fn debounced(&self) {
        self.changed().await;
        tokio::time::sleep(DEBOUNCE).await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut listeners = self.signals.listeners.lock();
        for topic in &self.topics {
            let Some(all) = listeners.get_mut(topic) else { continue };
            all.retain(|listener| !Arc::ptr_eq(listener, &self.listener));
            if all.is_empty() {
                listeners.remove(topic);
            }
        }
    }
}
