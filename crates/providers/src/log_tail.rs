//! The end of what an agent printed besides the protocol, which often says why it failed.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::process::STDERR_TAIL;

#[derive(Debug, Clone, Default)]
pub(crate) struct LogTail(Arc<Mutex<Vec<u8>>>);

impl LogTail {
    pub(crate) fn push(&self, bytes: &[u8]) {
        let mut tail = self.0.lock();
        tail.extend(bytes);
        let excess = tail.len().saturating_sub(STDERR_TAIL);
        tail.drain(..excess);
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into_owned()
    }
}
