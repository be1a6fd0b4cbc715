//! An agent's reply and thoughts, gathered from token-sized pieces into events worth storing.

use std::time::Duration;

use envlink_lifecycle::RunEvent;
use tokio::time::Instant;

use crate::RunControl;

/// Short enough to read as live.
const DELAY: Duration = Duration::from_millis(80);
const LARGEST_EVENT: usize = 64 << 10;
/// Enough of the end to include an agent's error message.
const TAIL: usize = 1_000;

#[derive(Debug, Default)]
pub(crate) struct Reply {
    unsent: String,
    due: Option<Instant>,
    /// The end of what was said since the last tool call, and where its last piece begins.
    tail: String,
    last_piece: usize,
    /// The id of the latest message that had one.
    message: Option<String>,
    /// The next text begins another message.
    has_ended: bool,
    /// The unsent text is a thought.
    is_thinking: bool,
    has_sent: bool,
}

impl Reply {
    /// Adds to the message `id`, or without one to the latest. A blank line separates messages.
    pub(crate) async fn push(&mut self, text: &str, id: Option<String>, control: &RunControl) {
        self.turn_to(false, control).await;
        let is_another =
            id.is_some_and(|id| self.message.replace(id.clone()).is_some_and(|last| last != id));
        if (std::mem::take(&mut self.has_ended) || is_another) && !self.tail.is_empty() {
            let breaks = self.tail.bytes().rev().take(2).take_while(|byte| *byte == b'\n').count();
            self.unsent.push_str(&"\n\n"[breaks..]);
            self.tail.clear();
        }
        self.tail.push_str(text);
        self.tail.drain(..self.tail.floor_char_boundary(self.tail.len().saturating_sub(TAIL)));
        self.last_piece = self.tail.len().saturating_sub(text.len());

        self.gather(text, control).await;
    }

    pub(crate) async fn push_thought(&mut self, text: &str, control: &RunControl) {
        self.turn_to(true, control).await;
        self.gather(text, control).await;
    }

    async fn turn_to(&mut self, is_thinking: bool, control: &RunControl) {
        if self.is_thinking != is_thinking {
            self.flush(control).await;
            (self.is_thinking, self.has_sent) = (is_thinking, false);
        }
    }

    /// The first words go at once.
    async fn gather(&mut self, text: &str, control: &RunControl) {
        self.unsent.push_str(text);
        self.due.get_or_insert_with(|| Instant::now() + DELAY);
        if self.unsent.len() >= LARGEST_EVENT || !std::mem::replace(&mut self.has_sent, true) {
            self.flush(control).await;
        }
    }

    /// Resolves when there is text that has waited long enough.
    pub(crate) async fn due(&self) {
        match self.due {
            Some(due) => tokio::time::sleep_until(due).await,
            None => std::future::pending().await,
        }
    }

    pub(crate) async fn flush(&mut self, control: &RunControl) {
        self.due = None;
        let unsent = std::mem::take(&mut self.unsent);
        let mut rest = unsent.as_str();
        while !rest.is_empty() {
            let (event, more) = rest.split_at(rest.floor_char_boundary(LARGEST_EVENT));
            let event = match self.is_thinking {
                true => RunEvent::Thought(event.into()),
                false => RunEvent::Output { bytes: event.into(), stderr: false },
            };
            control.emit(event).await;
            rest = more;
        }
    }

    /// Marks the text so far as not the final reply.
    pub(crate) fn interrupt(&mut self) {
        self.tail.clear();
        self.last_piece = 0;
    }

    /// Keeps whatever is said next from running on from what has been said.
    pub(crate) fn end_message(&mut self) {
        self.has_ended = true;
    }

    /// The same, but only for an agent that does not say where its messages end.
    pub(crate) fn end_unnamed_message(&mut self) {
        self.has_ended |= self.message.is_none();
    }

    /// The last line and the last piece: an agent's error need not begin a line.
    pub(crate) fn last_text(&self) -> [&str; 2] {
        let line = self.tail.trim_end().lines().last();
        [line, self.tail.get(self.last_piece..)].map(|words| words.unwrap_or_default().trim())
    }
}
