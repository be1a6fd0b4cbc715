//! The latest bytes of a run's output, which its reader need not have been sent yet.

use std::collections::VecDeque;

use envlink_lifecycle::Position;

/// A window is measured in steps of at least this size.
const STEP: u64 = 64 << 10;

pub(super) struct Window {
    pub(super) limit: u64,
    /// The last position and the size of each step.
    steps: VecDeque<(Position, u64)>,
    bytes: u64,
    /// The last position before the window.
    pub(super) due: Position,
}

impl Window {
    pub(super) fn new(limit: u64) -> Self {
        Self { limit, steps: VecDeque::new(), bytes: 0, due: 0 }
    }

    pub(super) fn extend(&mut self, position: Position, bytes: u64) {
        match self.steps.back_mut().filter(|(_, size)| *size < STEP) {
            Some(last) => *last = (position, last.1 + bytes),
            None => self.steps.push_back((position, bytes)),
        }
        self.bytes += bytes;
        while self.bytes > self.limit
            && let Some((position, size)) = self.steps.pop_front()
        {
            (self.due, self.bytes) = (position, self.bytes - size);
        }
    }
}
