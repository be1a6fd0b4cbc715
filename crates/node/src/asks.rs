//! The questions that a thread asks with envlink's own tool, on their way to its run's recorder.

use std::collections::HashMap;

use envlink_lifecycle::{Answer, Form};
use envlink_policy::ThreadId;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub(crate) struct Ask {
    pub(crate) form: Form,
    pub(crate) answer: oneshot::Sender<Answer>,
    /// The tool would rather not wait any longer. It still takes an answer that has been given.
    pub(crate) given_up: CancellationToken,
}

/// The way to each run that is under way.
#[derive(Default)]
pub(crate) struct Asks(Mutex<HashMap<ThreadId, mpsc::Sender<Ask>>>);

impl Asks {
    pub(crate) fn open(&self, thread: &ThreadId) -> mpsc::Receiver<Ask> {
        let (sender, receiver) = mpsc::channel(1);
        self.0.lock().insert(thread.clone(), sender);
        receiver
    }

    pub(crate) fn close(&self, thread: &ThreadId) {
        self.0.lock().remove(thread);
    }

    pub(crate) fn to_run_of(&self, thread: &ThreadId) -> Option<mpsc::Sender<Ask>> {
        self.0.lock().get(thread).cloned()
    }
}
