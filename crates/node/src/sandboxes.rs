//! The sandboxes that are running: the way to their ports, and the hosts that they were refused.

use std::collections::HashMap;
use std::sync::Arc;

use envlink_platform::sandbox::Loopback;
use envlink_policy::{AllowedHost, ThreadId};
use parking_lot::Mutex;

/// How many refused hosts are recorded for one run.
const MAX_REFUSALS: usize = 16;

#[derive(Default)]
pub(crate) struct Sandboxes {
    loopbacks: Mutex<HashMap<ThreadId, Arc<Loopback>>>,
    refused: Mutex<HashMap<ThreadId, Vec<AllowedHost>>>,
}

impl Sandboxes {
    /// Has `loopback` as the thread's until `serving` ends.
    pub(crate) async fn with_loopback(
        &self,
        thread: &ThreadId,
        loopback: Loopback,
        serving: impl Future,
    ) {
        let loopback = Arc::new(loopback);
        self.loopbacks.lock().insert(thread.clone(), Arc::clone(&loopback));
        serving.await;
        // The thread may have its next sandbox by now.
        self.loopbacks.lock().retain(|_, own| !Arc::ptr_eq(own, &loopback));
    }

    pub(crate) fn loopback(&self, thread: &ThreadId) -> Option<Arc<Loopback>> {
        self.loopbacks.lock().get(thread).cloned()
    }

    /// Returns whether it is to be recorded.
    pub(crate) fn add_refusal(&self, thread: &ThreadId, host: &AllowedHost) -> bool {
        let mut all = self.refused.lock();
        let refused = all.entry(thread.clone()).or_default();
        let is_new = refused.len() < MAX_REFUSALS && !refused.contains(host);
        refused.extend(is_new.then(|| host.clone()));
        is_new
    }

    pub(crate) fn take_refusals(&self, thread: &ThreadId) -> Vec<AllowedHost> {
        self.refused.lock().remove(thread).unwrap_or_default()
    }
}
