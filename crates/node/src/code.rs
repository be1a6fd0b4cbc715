//! Code that travels with a task, and the changes that come back.
//!
//! On the caller's side, `outbound` records its tree and ships it, and `landing` fetches the changes
//! before the task is allowed to end. On the other side, `inbound` takes the code in, `worktrees` makes
//! and removes the folders, and `changes` hands the work over. Git runs between steps, never in one.

pub(crate) mod changes;
pub(crate) mod inbound;
pub(crate) mod landing;
pub(crate) mod outbound;
pub(crate) mod worktrees;

use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use envlink_policy::{Code, Error, Result};
use tokio::sync::{Mutex, MutexGuard};

/// Lets one thing at a time happen to a mirror, a worktree or a caller's branches. Folders share a few
/// locks, so nobody holds two.
#[derive(Default)]
pub(crate) struct Locks {
    locks: [Mutex<()>; 16],
    hasher: RandomState,
}

impl Locks {
    async fn on(&self, folder: &Path) -> MutexGuard<'_, ()> {
        self.locks[self.hasher.hash_one(folder) as usize % self.locks.len()].lock().await
    }
}

/// Runs git off the runtime's threads, alone on `folder`. It finishes even if its caller hangs up.
async fn alone_on<T: Send + 'static>(
    node: &crate::node::Node,
    folder: &Path,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (node, folder) = (node.clone(), folder.to_owned());
    let done = tokio::spawn(async move {
        let _turn = node.code_locks.on(&folder).await;
        crate::attachments::blocking(work).await
    });
    done.await.map_err(|_| Error::new(Code::OrchestrationError, "git was interrupted"))?
}

fn no_worktree() -> Error {
    Error::invalid("the task has no worktree")
}
