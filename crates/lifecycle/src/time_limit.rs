//! How long a thread's first task may take.

use std::time::Duration;

use envlink_policy::{Code, Error};
use jiff::{SignedDuration, Timestamp};

use crate::{Status, StopReason};

const STOPPED: &str = "it was stopped at its time limit of";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TimeLimit {
    pub length: Duration,
    /// When the task left the queue.
    pub began_at: Option<Timestamp>,
}

impl TimeLimit {
    pub fn new(length: Duration) -> Self {
        Self { length, began_at: None }
    }

    /// Starts the clock. Returns false if it was running already.
    pub fn begin(&mut self, now: Timestamp) -> bool {
        let is_new = self.began_at.is_none();
        self.began_at.get_or_insert(now);
        is_new
    }

    /// `None` until the clock has started.
    pub fn left(&self, now: Timestamp) -> Option<Duration> {
        let spent = now.duration_since(self.began_at?).try_into().unwrap_or_default();
        Some(self.length.saturating_sub(spent))
    }

    /// Whether a transcript's note is that of a [`Self::stop_reason`].
    pub fn is_note(text: &str) -> bool {
        text.starts_with(STOPPED)
    }

    pub fn stop_reason(&self) -> StopReason {
        let length = SignedDuration::try_from(self.length).unwrap_or(SignedDuration::MAX);
        let note = format!("{STOPPED} {length:#}");
        let error = Error::new(Code::TimedOut, note.clone()).help("give it a longer limit");
        StopReason { status: Status::Failed, note, error: Some(error) }
    }
}
