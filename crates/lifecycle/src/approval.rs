//! A run's question to a person.

use envlink_policy::{ApprovalId, EnvironmentId, Label, Secret, ThreadId, words};
use jiff::Timestamp;
use serde::Serialize;

/// It never times out, and it dies with its run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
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
    /// Whether the owner of the machine that has this record may answer.
    pub answerable: bool,
    pub opened_at: Timestamp,
}

impl Approval {
    /// What its id is the hash of. So an id stands for these words on every machine, and no peer can
    /// show one question under the id of another.
    pub fn content(&self) -> String {
        let Self { environment_id, thread_id, kind, detail, opened_at, .. } = self;
        format!("{environment_id}\n{thread_id}\n{kind}\n{}\n{detail}", opened_at.as_nanosecond())
    }

    /// What to give `envlink approve` on the machine that asks. With an unknown kind, the id that was
    /// worked out here is not that machine's.
    pub fn id_to_answer(&self) -> &str {
        match self.kind {
            ApprovalKind::Unknown => self.thread_id.as_str(),
            _ => self.approval_id.as_str(),
        }
    }
}

words! {
    ApprovalKind, "a kind of approval" {
        Command = "command",
        Edit = "edit",
        Read = "read",
        Other = "other",
        /// From a newer peer.
        Unknown = "unknown",
    }
}

impl ApprovalKind {
    /// What is allowed from then on by approving one for its whole thread, if that can be done.
    pub fn for_thread(self) -> Option<&'static str> {
        match self {
            Self::Command => Some("this command"),
            Self::Edit => Some("edits in its folder"),
            Self::Read | Self::Other | Self::Unknown => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Allow,
    /// To a question: one for each of its fields.
    Fill(Vec<Secret>),
    /// With a message, an agent is told the reason and continues.
    Deny {
        message: Option<String>,
    },
}
