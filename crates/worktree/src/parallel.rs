//! Running git twice at once. Much of a small task's time is waiting for one process after another.

use std::thread;

use envlink_policy::Result;

use crate::confinement;
use crate::git::disk;

/// If both fail, the error is that of `first`.
pub(crate) fn both<A, B: Send>(
    first: impl FnOnce() -> Result<A>,
    second: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    let confined = confinement::current();
    let second = || confinement::within(confined, second);
    thread::scope(|scope| {
        let other = thread::Builder::new().spawn_scoped(scope, second).map_err(disk)?;
        let first = first();
        let second = other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((first?, second?))
    })
}
