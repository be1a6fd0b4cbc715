//! What passes between a node and a provider: a spec starts a run, events come out of it, and commands
//! go in while it runs. It ends with an [`Outcome`](crate::Outcome).

use std::collections::BTreeSet;
use std::path::PathBuf;

use envlink_policy::{Modes, ProviderId, Sandbox, Secret, ThreadId};

use crate::{Answer, ApprovalKind, Exec, Form, ItemKind, Position, Usage};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunSpec {
    pub thread: ThreadId,
    pub number: u32,
    pub provider: ProviderId,
    /// Where the work happens, with every symbolic link resolved.
    pub folder: PathBuf,
    pub prompt: String,
    /// How the shell is to start `prompt`. It was asked for, and approved, with that text alone.
    pub exec: Option<Exec>,
    /// `None` is the provider's default.
    pub model: Option<String>,
    pub effort: Option<String>,
    /// The conversation to continue, as an earlier [`RunEvent::Conversation`] named it.
    pub conversation: Option<String>,
    pub modes: Modes,
    /// The thread came over a link.
    pub for_guest: bool,
    /// The digests of the agent configuration files that the owner accepted in this project.
    pub trusted: BTreeSet<String>,
    /// Identifies the run's processes to the node as its thread.
    pub credential: Secret,
    pub sandbox: Option<SandboxSpec>,
}

/// The sandbox that a run's processes are in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SandboxSpec {
    pub options: Sandbox,
    /// The workspace or scratch folder that it can write.
    pub top: PathBuf,
    /// What that folder has links to, and borrows objects from.
    pub readable: Vec<PathBuf>,
    /// A folder that stays with `top`, once the node has made that ready.
    pub kept: Option<PathBuf>,
    /// Names the package cache, which only the work of one link shares.
    pub cache: String,
}

/// Names a tool call or a request, so that a later event or command can refer to it. Unique in its run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventId(pub u64);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RunEvent {
    /// More of the reply, or of the command's output. Text is never cut inside a character.
    Output { bytes: Vec<u8>, stderr: bool },
    /// What the agent writes after its last tool call is its final reply.
    ToolCall { id: EventId, title: String },
    /// How that call ended, and what it printed.
    ToolResult { id: EventId, failed: bool, text: String },
    /// What that call changed.
    Diff { id: EventId, text: String },
    /// More of the agent's reasoning.
    Thought(String),
    /// The agent's whole list of steps, as it stands.
    Plan(String),
    /// What one of its prompts has spent.
    Usage(Usage),
    /// It is at work, with nothing to show yet.
    Activity,
    /// For the thread's reader, in envlink's own words.
    Note(String),
    /// For the caller. It goes into the task's note.
    Warning(String),
    /// The provider's id for this conversation, by which a new process can load it.
    Conversation(String),
    /// Several can be open at once. Each waits for a [`RunCommand::Answer`].
    ApprovalRequested(ApprovalRequest),
    /// The same for a question.
    Asked { id: EventId, form: Form },
    /// The provider no longer needs that answer.
    Withdrawn { id: EventId },
    /// The turn under way has taken that message.
    Steered(Position),
    /// A new conversation is about to begin, and waits for [`RunCommand::History`].
    HistoryRequested,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApprovalRequest {
    pub id: EventId,
    pub kind: ApprovalKind,
    /// Exactly what would happen: the whole command, or the paths and the change.
    pub detail: String,
    /// An earlier decision can answer it: it is a command that runs in the thread's folder exactly as
    /// `detail` reads, or an edit of ordinary files there.
    pub is_ordinary: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RunCommand {
    /// Ignored if the request has been withdrawn.
    Answer {
        id: EventId,
        answer: Answer,
    },
    /// Ignored if the turn cannot take it any more.
    Steer(Steer),
    SetModes(Modes),
    /// What the thread said in earlier runs, to put before the prompt. Empty for a first run.
    History(String),
    Stop,
}

/// A message for the turn under way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Steer {
    pub message: Position,
    pub text: String,
}

/// A transcript item that has no position yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ItemDraft {
    pub kind: ItemKind,
    pub content: Vec<u8>,
    pub stderr: bool,
    pub call_id: Option<u64>,
    pub failed: bool,
}

impl ItemDraft {
    pub fn new(kind: ItemKind, content: impl Into<Vec<u8>>) -> Self {
        Self { kind, content: content.into(), stderr: false, call_id: None, failed: false }
    }
}

impl RunEvent {
    /// The transcript item that records this event. An event that is not an item is handed back.
    pub fn into_item(self) -> Result<ItemDraft, Self> {
        let of_call = |EventId(id), kind, text: String| ItemDraft {
            call_id: Some(id),
            ..ItemDraft::new(kind, text)
        };
        Ok(match self {
            Self::Output { bytes, stderr } => {
                ItemDraft { stderr, ..ItemDraft::new(ItemKind::Reply, bytes) }
            }
            Self::ToolCall { id, title } => of_call(id, ItemKind::Tool, title),
            Self::ToolResult { id, failed, text } => {
                ItemDraft { failed, ..of_call(id, ItemKind::ToolResult, text) }
            }
            Self::Diff { id, text } => of_call(id, ItemKind::Diff, text),
            Self::Thought(text) => ItemDraft::new(ItemKind::Thought, text),
            Self::Plan(text) => ItemDraft::new(ItemKind::Plan, text),
            Self::Note(text) => ItemDraft::new(ItemKind::Note, text),
            other => return Err(other),
        })
    }
}
