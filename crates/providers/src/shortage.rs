//! Starting a process when the node is short of descriptors or processes.

use std::io;
use std::time::Duration;

use envlink_platform::limits;
use tokio_util::sync::CancellationToken;

const PAUSE: Duration = Duration::from_millis(200);

/// Calls `start` until it fails for another reason or succeeds. `None` if the turn is stopped first.
pub(crate) async fn retry<T>(
    stop: &CancellationToken,
    mut start: impl FnMut() -> io::Result<T>,
) -> Option<io::Result<T>> {
    let mut is_logged = false;
    loop {
        match limits::check_spare_files().and_then(|()| start()) {
            Err(cause) if limits::is_shortage(&cause) => {
                if !std::mem::replace(&mut is_logged, true) {
                    tracing::warn!(%cause, "a run waits for open files or processes to be freed");
                }
            }
            other => return Some(other),
        }
        stop.run_until_cancelled(tokio::time::sleep(PAUSE)).await?;
    }
}
