//! A bounded queue between the threads that log and standard error, so that logging never blocks.
//!
//! `tracing-appender` has such a queue, but when its reader is stuck at exit it prints a complaint on
//! standard output, which must contain only the command's result.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// About 1,500 lines. Lines are dropped while this much is waiting.
const MAX_BYTES: usize = 256 << 10;
/// Lines that come within this time share one write, and do not have to wake the writer.
const BATCH_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    dropped: u64,
    is_writing: bool,
}

impl Queue {
    /// Starts the thread that writes the queue to standard error.
    pub(super) fn start(before_write: impl Fn() + Send + 'static) -> io::Result<Arc<Self>> {
        let queue = Arc::<Self>::default();
        let shared = queue.clone();
        std::thread::Builder::new()
            .name("log".into())
            .spawn(move || shared.write_forever(before_write))?;
        Ok(queue)
    }

    /// Waits until every line is written, or for `timeout`.
    pub(super) fn flush(&self, timeout: Duration) {
        let is_busy = |state: &mut State| state.is_writing || !state.lines.is_empty();
        self.changed.wait_while_for(&mut self.state.lock(), is_busy, timeout);
    }

    fn write_forever(&self, before_write: impl Fn()) -> ! {
        loop {
            let mut state = self.state.lock();
            self.changed.wait_while(&mut state, |state| state.lines.is_empty());
            let State { lines, dropped, .. } =
                std::mem::replace(&mut *state, State { is_writing: true, ..State::default() });
            drop(state);
            if dropped > 0 {
                tracing::warn!(
                    dropped,
                    "log lines were dropped: standard error was read too slowly"
                );
            }
            before_write();
            // A log that can no longer be written is no reason to stop serving.
            let _ = io::stderr().write_all(&lines);
            self.state.lock().is_writing = false;
            self.changed.notify_all();
            std::thread::sleep(BATCH_INTERVAL);
        }
    }
}

/// The subscriber writes each line in one call, so a line is queued whole or dropped whole.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        if state.lines.len() < MAX_BYTES {
            state.lines.extend_from_slice(line);
            self.changed.notify_all();
        } else {
            state.dropped += 1;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
