//! What the node has to do once a transaction is committed. Nothing learns of a change before that.

use std::path::PathBuf;

use envlink_api::{self as api, Event};
use envlink_lifecycle::{Answer, PeerCommand, Receipt, RunSpec, Status, Steer};
use envlink_policy::{
    AttachmentId, Code, CommandId, EnvironmentId, Error, Label, Modes, ObjectId, TaskId, ThreadId,
    WorktreeInfo,
};
use envlink_store::{LinkRecord, Project};

#[derive(Debug)]
pub enum Effect {
    Publish(Topic),
    Worker(ThreadId, WorkerCommand),
    /// Send this command over the link. It is in the outbox too, marked as sent.
    Send(EnvironmentId, Box<PeerCommand>),
    /// Put this event on the peer's stream. It is in the store too.
    Emit(EnvironmentId, Box<Event>),
    /// Wake [`Engine::answers`](crate::Engine::answers) with a command's answer.
    Answer(CommandId, Box<Result<Receipt, Error>>),
    /// Pass the peer to [`Engine::confirm`](crate::Engine::confirm).
    Confirm(EnvironmentId),
    /// Wake [`Engine::results`](crate::Engine::results) with a task that has ended.
    Ended(Box<api::Task>),
    /// Whether runs are waiting for a slot.
    HasQueue(bool),
    /// Stop the thread when the time of its first task is up.
    KeepTimeLimit(ThreadId),
    Log(TaskLog),
    /// Remove a staged file that came from this machine.
    Unstage(EnvironmentId, AttachmentId),
    /// Remove these files of a refused message from their thread's folder.
    Detach(Vec<PathBuf>),
    FetchChanges(TaskId),
    Connect(Box<LinkRecord>),
    Disconnect(EnvironmentId),
    /// If the link is down, dial it now.
    Redial(EnvironmentId),
    SetAddresses(EnvironmentId, Vec<String>),
    /// Whether connections with this key are a guest's, or a stranger's.
    SetGuest(EnvironmentId, bool),
}

/// Something that can change, and be waited for.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    Task(TaskId),
    /// The task has ended, has reported, or needs a person.
    Attention(TaskId),
    /// Its state or its transcript.
    Thread(ThreadId),
    /// The thread has no process any more.
    Closed(ThreadId),
    /// The reader that sets the pace of the thread's run has moved on, or left.
    Pace(ThreadId),
    /// Runs have begun to wait for a slot.
    Queue,
    /// Any thread or task, and so the open approvals.
    Work,
    /// A link's state, after every attempt to connect it.
    Link(EnvironmentId),
    /// A link's outbox has commands that did not come as [`Effect::Send`].
    Outbox(EnvironmentId),
    /// It has commands whose files or code have to be uploaded first.
    Uploads(EnvironmentId),
    /// A peer has events that did not come as [`Effect::Emit`].
    Events(EnvironmentId),
    /// How busy any link's machine is.
    Loads,
    /// A task has no machine, or one that waits may get one now.
    Placements,
    /// The node's config, or its projects.
    Settings,
    /// Any grant.
    Grants,
    /// This machine's own addresses.
    Addresses,
    /// A peer has opened its event stream.
    Subscribed(EnvironmentId),
    /// Any peer has opened or closed its event stream.
    Presence,
    /// A machine has not been notified of an unlink yet.
    Revocations,
    /// A terminal has stopped showing something.
    Terminals,
    Audit,
}

/// For the worker that drives a thread's provider.
#[derive(Debug)]
pub enum WorkerCommand {
    Begin(Box<Run>),
    /// The answer to the run's open approval.
    Answer(Answer),
    /// The answer to its question, to give in place of the next [`Self::Answer`]. The store may not have it.
    HoldAnswer(Answer),
    Steer(Steer),
    SetModes(Modes),
    /// End the thread's processes, and then this run if it is waiting for that.
    Stop {
        run: u32,
    },
}

#[derive(Debug)]
pub struct Run {
    pub spec: RunSpec,
    pub worktree: Option<WorktreeSetup>,
}

/// The worktree that a run needs.
#[derive(Debug)]
pub struct WorktreeSetup {
    pub site: WorktreeInfo,
    /// A workspace passes only between runs that have the same.
    pub key: String,
    pub project: Option<Project>,
    /// The run's number, if it answers a further message to the worktree's own thread. An earlier task's
    /// changes may not have been fetched yet.
    pub follow_up: Option<u32>,
    /// A task that began in an earlier run is still open.
    pub continues_task: bool,
    /// A newer snapshot to merge in first.
    pub sync: Option<ObjectId>,
}

/// A line of the log about a task.
#[derive(Debug)]
pub struct TaskLog {
    pub what: &'static str,
    pub task: TaskId,
    pub link: Option<Label>,
    pub thread: Option<ThreadId>,
    pub status: Status,
    pub code: Option<Code>,
}
