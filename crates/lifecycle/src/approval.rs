//! A run's question to a person.

use envlink_policy::{ApprovalId, EnvironmentId, Label, ThreadId, words};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// It never times out, and it dies with its run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    pub approval_id: ApprovalId,
    /// The machine on which it would happen.
    pub environment_id: EnvironmentId,
    pub label: Label,
    pub thread_id: ThreadId,
    pub kind: ApprovalKind,
    /// Exactly what would happen.
    pub detail: String,
    /// Whether the owner of the machine that holds this record may answer.
    pub answerable: bool,
    pub opened_at: Timestamp,
}

impl Approval {
    /// Whether the two are one question, seen by different ways. An id alone would not do: a peer can
    /// repeat one that it has seen, with other words.
    pub fn is_same(&self, other: &Self) -> bool {
        self.approval_id == other.approval_id && self.detail == other.detail
    }
}

words! {
    ApprovalKind, "a kind of approval" {
        Command = "command",
        Edit = "edit",
        Read = "read",
        Other = "other",
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Allow,
    Deny { message: Option<String> },
}
