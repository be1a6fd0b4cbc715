//! The entries of a thread's transcript.

use envlink_policy::{ThreadId, words};
use jiff::Timestamp;

/// An item's place in its thread, counted from 1.
pub type Position = u64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Item {
    pub position: Position,
    pub kind: ItemKind,
    /// Text, except that a command may print any bytes.
    pub content: Vec<u8>,
    /// A command wrote this to its standard error.
    pub stderr: bool,
    pub sender_thread_id: Option<ThreadId>,
    /// If not 0, this is a note that stands for so many bytes of output that are no longer stored.
    pub missing_bytes: u64,
    /// The run that was under way when it was added, or the latest.
    pub run: u32,
    /// Format 1 did not record it.
    pub at: Option<Timestamp>,
    /// Names a tool call in its run. The call's result and diff have it too.
    pub call_id: Option<u64>,
    /// This is the result of a call that failed.
    pub failed: bool,
    /// This is a message that waits for its turn.
    pub queued: bool,
}

words! {
    ItemKind, "a kind of item" {
        Message = "message",
        Reply = "reply",
        Tool = "tool",
        Approval = "approval",
        Notification = "notification",
        Report = "report",
        RefusedSend = "refused_send",
        Note = "note",
        ToolResult = "tool_result",
        Diff = "diff",
        Thought = "thought",
        Plan = "plan",
        Question = "question",
        /// From a newer peer.
        Unknown = "unknown",
    }
}

impl Item {
    /// The note that stands for missing output.
    pub fn gap(position: Position, run: u32, missing_bytes: u64) -> Self {
        let text =
            format!("{missing_bytes} bytes of output are left out here: they are no longer stored");
        let (kind, content) = (ItemKind::Note, text.into_bytes());
        Self {
            position,
            kind,
            content,
            stderr: false,
            sender_thread_id: None,
            missing_bytes,
            run,
            at: None,
            call_id: None,
            failed: false,
            queued: false,
        }
    }

    pub fn is_gap(&self) -> bool {
        self.missing_bytes > 0
    }

    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.content)
    }

    /// Joins the pieces in which a reply or a thought was streamed. Each whole takes its last piece's position,
    /// so that reading on from there repeats nothing.
    pub fn join_replies(items: Vec<Self>) -> Vec<Self> {
        let mut joined: Vec<Self> = Vec::new();
        for item in items {
            match joined.last_mut() {
                Some(last) if last.continues_in(&item) => {
                    last.content.extend(item.content);
                    last.position = item.position;
                }
                _ => joined.push(item),
            }
        }
        joined
    }

    fn continues_in(&self, next: &Self) -> bool {
        matches!(self.kind, ItemKind::Reply | ItemKind::Thought)
            && (self.kind, self.stderr) == (next.kind, next.stderr)
    }
}
