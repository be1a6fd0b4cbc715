//! How whatever waits for a change hears of it, so that nothing polls.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use envlink_policy::{EnvironmentId, TaskId, ThreadId};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Something in the store that can change.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    Task(TaskId),
    /// Its state or its transcript.
    Thread(ThreadId),
    /// The reader that sets the pace of its run has moved on, or left.
    Pace(ThreadId),
    /// Runs have begun to wait for room.
    Queue,
    /// Any thread or task, and so the open approvals.
    Work,
    /// A link's contact, after every attempt to make it.
    Link(EnvironmentId),
    /// A link's orders that can go.
    Outbox(EnvironmentId),
    /// Those whose files or code have to go first.
    Cargo(EnvironmentId),
    /// What a peer has to be told about its tasks.
    Events(EnvironmentId),
    /// Any grant.
    Grants,
    /// This machine's own addresses.
    Addresses,
    /// A peer has opened its event stream.
    Subscribed(EnvironmentId),
    Audit,
}

/// Less than a person notices.
const BURST: Duration = Duration::from_millis(100);

type Listeners = Arc<Mutex<HashMap<Topic, Vec<Arc<Notify>>>>>;

#[derive(Default)]
pub(crate) struct Signals(Listeners);

/// Hears of every change from the moment it is made. Make it before reading, or in the same step.
pub(crate) struct Subscription {
    listeners: Listeners,
    topics: Vec<Topic>,
    bell: Arc<Notify>,
}

impl Signals {
    pub(crate) fn subscribe(&self, topics: impl IntoIterator<Item = Topic>) -> Subscription {
        let (topics, bell) = (Vec::from_iter(topics), Arc::new(Notify::new()));
        let mut listeners = self.0.lock();
        for topic in &topics {
            listeners.entry(topic.clone()).or_default().push(bell.clone());
        }
        Subscription { listeners: self.0.clone(), topics, bell }
    }

    pub(crate) fn publish(&self, topic: &Topic) {
        self.0.lock().get(topic).into_iter().flatten().for_each(|bell| bell.notify_one());
    }
}

impl Subscription {
    /// Resolves if anything has changed since the last call. Many changes count as one.
    pub(crate) async fn changed(&self) {
        self.bell.notified().await;
    }

    /// As [`Self::changed`], a moment later, so that a busy node has a costly read to do only so often.
    pub(crate) async fn settled(&self) {
        self.changed().await;
        tokio::time::sleep(BURST).await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut listeners = self.listeners.lock();
        for topic in &self.topics {
            let Some(bells) = listeners.get_mut(topic) else { continue };
            bells.retain(|bell| !Arc::ptr_eq(bell, &self.bell));
            if bells.is_empty() {
                listeners.remove(topic);
            }
        }
    }
}
