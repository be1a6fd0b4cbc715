//! Limiting git: one job at a time in a folder, and a few at a time for a peer.

use std::path::{Path, PathBuf};
use std::time::Duration;

use envlink_engine::auth::Credentials;
use envlink_platform::limits;
use envlink_policy::{EnvironmentId, Result};

use crate::files::blocking;
use crate::queues::{Queues, Ticket};

/// How much git one peer can have at work here, however many calls it makes.
const PER_PEER: usize = 4;
/// Git, and the few helpers that it starts.
const GIT_PROCESSES: usize = 4;
/// Ten minutes in all. A stop of the run waits for this, so it has an end.
const SHORTAGE_TRIES: u32 = 3_000;
const SHORTAGE_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct GitLocks(Queues<Queue>);

#[derive(PartialEq, Eq, Hash)]
enum Queue {
    Folder(PathBuf),
    Peer(EnvironmentId),
}

/// The right to run git. Waiting for it can be given up, and what runs under it always finishes.
#[must_use]
pub(crate) struct GitLock(Vec<Ticket>);

impl GitLocks {
    /// For a mirror, a worktree or a caller's branches.
    pub(crate) async fn on(&self, folder: &Path) -> GitLock {
        self.wait(Queue::Folder(folder.to_owned()), 1).await
    }

    /// For what `who` asks, in `folder` if it changes one.
    pub(crate) async fn of(&self, who: Option<&Credentials>, folder: Option<&Path>) -> GitLock {
        let mut lock = match who.and_then(Credentials::key) {
            Some(key) => self.wait(Queue::Peer(key.clone()), PER_PEER).await,
            None => GitLock(Vec::new()),
        };
        if let Some(folder) = folder {
            lock.0.extend(self.on(folder).await.0);
        }
        lock
    }

    async fn wait(&self, queue: Queue, places: usize) -> GitLock {
        GitLock(vec![self.0.wait(queue, places).await])
    }
}

impl GitLock {
    /// Runs git off the runtime's threads.
    pub(crate) async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_and_keep(work).await.map(|(done, _lock)| done)
    }

    pub(crate) async fn run_and_keep<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<(T, Self)> {
        wait_for_resources().await;
        blocking(move || work().map(|done| (done, self))).await
    }
}

/// Git's work cannot simply be repeated if it fails halfway, so it waits before it begins.
async fn wait_for_resources() {
    for tries in 0..SHORTAGE_TRIES {
        let spare =
            limits::check_spare_files().and_then(|()| limits::check_spare_processes(GIT_PROCESSES));
        let Some(cause) = spare.err().filter(limits::is_shortage) else { return };
        if tries == 0 {
            tracing::warn!(%cause, "git waits for open files or processes to be freed");
        }
        tokio::time::sleep(SHORTAGE_PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use envlink_policy::Claims;
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_busy_peer_or_folder_holds_up_only_itself() {
        let peer = |key| Credentials::Peer {
            key: [key; 32].into(),
            token: None,
            claims: Claims::default(),
        };
        let (locks, folder) = (GitLocks::default(), Path::new("mirror"));
        let take = |key, folder| locks.of(Some(&peer(key)), folder).now_or_never();

        let held = [take(1, Some(folder)), take(1, None), take(1, None), take(1, None)];
        assert!(held.iter().all(Option::is_some));
        assert!(take(1, None).is_none() && take(2, Some(folder)).is_none());
        assert!(take(2, Some(Path::new("another"))).is_some());
        drop(held);
        assert!(take(1, Some(folder)).is_some());
    }
}
