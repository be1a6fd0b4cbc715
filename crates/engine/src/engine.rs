//! What transactions need that is not in the store. All of it ends with the process.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use envlink_api as api;
use envlink_lifecycle::Receipt;
use envlink_policy::{CommandId, EnvironmentId, Error, Load, TaskId, ThreadId};
use parking_lot::Mutex;

use crate::clock::Clock;
use crate::settings::Settings;
use crate::waiters::Waiters;

pub struct Engine {
    settings: Mutex<Arc<Settings>>,
    pub clock: Clock,
    /// The threads that have a worker, and so may have a process even between runs.
    pub live_threads: Mutex<HashSet<ThreadId>>,
    /// Where this machine can be reached.
    pub addresses: Mutex<Vec<String>>,
    /// The calls that wait for a peer's answer to their command, and for the end of the task that they made.
    pub answers: Waiters<CommandId, Result<Receipt, Error>>,
    pub results: Waiters<TaskId, Box<api::Task>>,
    /// How far the large transfers of code have come.
    pub transfers: Mutex<HashMap<TaskId, api::Transfer>>,
    /// How many event streams each peer has open here.
    pub subscribers: Mutex<HashMap<EnvironmentId, usize>>,
    /// The tasks that were open at the start, of the peers that have not been heard from since.
    pub(crate) unconfirmed: Mutex<HashMap<EnvironmentId, Vec<TaskId>>>,
    /// Those peers' runs are not begun, since a peer may know that they are done.
    pub(crate) waits_for_peers: AtomicBool,
    /// How busy each link's machine last said that it is.
    pub loads: Mutex<HashMap<EnvironmentId, Load>>,
    /// How many callers are waiting to restart the node. Meanwhile it begins no new work.
    pub drains: AtomicUsize,
    /// It is a worker that takes no more work.
    pub(crate) is_leaving: AtomicBool,
    pub(crate) is_shutting_down: AtomicBool,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings: Mutex::new(settings.into()),
            clock: Clock::default(),
            live_threads: Mutex::default(),
            addresses: Mutex::default(),
            answers: Waiters::new(),
            results: Waiters::new(),
            transfers: Mutex::default(),
            subscribers: Mutex::default(),
            unconfirmed: Mutex::default(),
            waits_for_peers: true.into(),
            loads: Mutex::default(),
            drains: 0.into(),
            is_leaving: false.into(),
            is_shutting_down: false.into(),
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.lock())
    }

    /// A transaction that is under way keeps the earlier ones.
    pub fn set_settings(&self, settings: Settings) {
        *self.settings.lock() = settings.into();
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.drains.load(Ordering::SeqCst) > 0
    }

    /// What `peer` said about its tasks is stored, so its runs may begin.
    pub fn confirm(&self, peer: &EnvironmentId) {
        self.unconfirmed.lock().remove(peer);
    }

    pub(crate) fn waits_for(&self, peer: &EnvironmentId) -> bool {
        self.waits_for_peers.load(Ordering::SeqCst) && self.unconfirmed.lock().contains_key(peer)
    }
}
