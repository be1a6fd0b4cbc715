//! The entries of a thread's transcript.

use envlink_policy::{ThreadId, words};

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
        /// From a newer peer.
        Unknown = "unknown",
    }
}

impl Item {
    /// The note that stands for missing output.
    pub fn gap(position: Position, missing_bytes: u64) -> Self {
        let text =
            format!("{missing_bytes} bytes of output are left out here: they are no longer stored");
        let (kind, content) = (ItemKind::Note, text.into_bytes());
        Self { position, kind, content, stderr: false, sender_thread_id: None, missing_bytes }
    }

    pub fn is_gap(&self) -> bool {
        self.missing_bytes > 0
    }

    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.content)
    }

    /// Joins the pieces in which a reply was streamed. Each whole takes its last piece's position,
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
        self.kind == ItemKind::Reply && next.kind == ItemKind::Reply && self.stderr == next.stderr
    }
}
