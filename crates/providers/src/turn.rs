//! One turn of a thread, as it passes between the node and a provider.

use std::collections::BTreeSet;
use std::path::PathBuf;

use envlink_policy::{Error, Modes, ThreadId};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

/// What a provider is asked to do.
#[derive(Debug, Clone)]
pub struct Turn {
    pub thread: ThreadId,
    /// Where the work happens, with every link resolved.
    pub folder: PathBuf,
    pub prompt: String,
    /// `None` is the provider's default.
    pub model: Option<String>,
    /// The conversation to go on with, as an earlier [`Event::Conversation`] named it.
    pub conversation: Option<String>,
    /// The thread came over a link.
    pub for_guest: bool,
    /// The digests of the agent configuration files that the owner accepted in this project.
    pub trusted: BTreeSet<String>,
    pub tools: ToolServer,
}

/// How a thread's processes reach envlink's tools as that thread.
#[derive(Debug, Clone)]
pub struct ToolServer {
    /// The `envlink` binary: `mcp` serves the tools over stdio, and `tool NAME JSON` calls one.
    pub program: PathBuf,
    /// The variables that point it at the node and carry the thread's credential.
    pub env: Vec<(String, String)>,
}

/// The node's hold on a turn while it runs.
#[derive(Debug)]
pub struct Reins {
    /// The modes to keep. The owner can change the runtime mode in the middle of a turn.
    pub modes: watch::Receiver<Modes>,
    /// Bounded, so that a provider that outruns the store is slowed down instead of buffered.
    pub events: mpsc::Sender<Event>,
    pub stop: CancellationToken,
}

impl Reins {
    pub(crate) async fn tell(&self, event: Event) {
        // The node listens until the turn has ended, unless it is going down itself.
        let _ = self.events.send(event).await;
    }

    /// Waits for a person, however long that takes. `None` if the turn is stopped first.
    pub(crate) async fn ask(&self, question: Question) -> Option<Answer> {
        let (reply, answer) = oneshot::channel();
        self.tell(Event::Question(question, reply)).await;
        self.stop.run_until_cancelled(answer).await?.ok()
    }
}

/// Something that happened during a turn.
#[derive(Debug)]
pub enum Event {
    /// More of the reply, or of the command's output. Text is never cut inside a character.
    Output(Stream, Vec<u8>),
    /// The agent used a tool. What it writes after the last one is its final reply.
    Tool(String),
    /// Something that the thread's reader should know, in envlink's own words.
    Note(String),
    /// Something that the caller should know. It goes into the task's note.
    Warning(String),
    /// The provider's name for this conversation, by which it can be taken up in a new process.
    Conversation(String),
    /// A new conversation is about to begin. The reply is what the thread said in earlier turns, to
    /// be put before the prompt; it is empty for a first turn.
    Handover(oneshot::Sender<String>),
    /// The turn cannot go on until a person has answered.
    Question(Question, oneshot::Sender<Answer>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Question {
    pub kind: QuestionKind,
    /// Exactly what would happen: the whole command, or the paths and the change.
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QuestionKind {
    Command,
    Edit,
    Read,
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    /// This once.
    Allow,
    /// With a message, the agent is told the reason and carries on.
    Deny { message: Option<String> },
}

/// How a turn ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ending {
    Completed {
        exit_code: Option<i32>,
    },
    Failed {
        error: Error,
        exit_code: Option<i32>,
    },
    /// It was told to stop, and none of its processes is left.
    Stopped,
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        Self::Failed { error, exit_code: None }
    }
}
