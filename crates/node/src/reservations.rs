//! Which idle workspaces are kept for a fetch, and the news that one may have become free.

use std::collections::HashMap;
use std::time::Duration;

use envlink_policy::{ThreadId, WorktreeInfo};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

/// How long a workspace waits for a caller that has said it will fetch files.
const RESERVATION: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(crate) struct Reservations {
    /// The worktrees whose files are about to be fetched, by their owners, and until when.
    reserved: Mutex<HashMap<ThreadId, Instant>>,
    freed: watch::Sender<()>,
}

impl Reservations {
    pub(crate) fn reserve(&self, site: &WorktreeInfo) {
        let (mut reserved, now) = (self.reserved.lock(), Instant::now());
        reserved.retain(|_, until| *until > now);
        reserved.insert(site.owner.clone(), now + RESERVATION);
    }

    pub(crate) fn release(&self, site: &WorktreeInfo) {
        self.reserved.lock().remove(&site.owner);
        self.announce();
    }

    /// Call when one may have become free.
    pub(crate) fn announce(&self) {
        self.freed.send_replace(());
    }

    pub(crate) fn announcements(&self) -> watch::Receiver<()> {
        self.freed.subscribe()
    }

    pub(crate) fn is_reserved(&self, owner: &ThreadId) -> bool {
        self.reserved.lock().get(owner).is_some_and(|until| *until > Instant::now())
    }
}
