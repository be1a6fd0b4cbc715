//! The end of what a command or an agent printed besides its result, which often says why it failed.

use std::sync::Arc;

use parking_lot::Mutex;

/// How much of the end of standard error goes with a failure.
const STDERR_TAIL: usize = 2_000;

#[derive(Debug, Clone, Default)]
pub(crate) struct LogTail(Arc<Mutex<Vec<u8>>>);

impl LogTail {
    pub(crate) fn push(&self, bytes: &[u8]) {
        let mut tail = self.0.lock();
        tail.extend(&bytes[bytes.len().saturating_sub(STDERR_TAIL)..]);
        let excess = tail.len().saturating_sub(STDERR_TAIL);
        tail.drain(..excess);
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into_owned()
    }
}
