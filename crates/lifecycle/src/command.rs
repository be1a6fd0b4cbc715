//! What a caller's machine asks of the machine that does the work, which may be itself.

use std::time::Duration;

use envlink_policy::text::one_line;
use envlink_policy::{
    Asked, Claims, CommandId, Error, ObjectId, ProviderId, Relation, Result, TaskId, ThreadId,
    limits, words,
};

use crate::task::title_of;
use crate::{Attachment, Delivery, Exec, Isolation, Repository, TaskState};

/// An entry of a link's outbox. It is sent until it is answered, and executed once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PeerCommand {
    pub id: CommandId,
    pub claims: Claims,
    pub work: Work,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Work {
    Start { relation: Relation, task_id: TaskId, spec: TaskSpec },
    Send(Message),
    Stop { target: StopTarget, reason: Option<String> },
}

/// A thread to start. It says nothing of lineage, which the receiving node stamps.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TaskSpec {
    pub message: String,
    pub title: Option<String>,
    pub project: Option<String>,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub asked: Asked,
    pub attachments: Vec<Attachment>,
    /// Left out, it is a worktree if the project is on another machine and is the caller's repository.
    pub isolation: Option<Isolation>,
    pub source: Option<Box<Repository>>,
    /// The name for a worktree's changes. It stays with the caller's task.
    pub branch: Option<String>,
    /// What the calling thread runs on, for when no provider is named.
    pub parent_provider: Option<ProviderId>,
    pub parent_driver: Option<String>,
    pub exec: Option<Box<Exec>>,
    pub timeout: Option<Duration>,
    /// Its worktree gets a new workspace, with nothing of an earlier task's.
    pub fresh: bool,
    pub sandbox: bool,
    /// Its agent resumes if the node goes down during a run.
    pub resume: bool,
    /// Its code may go only to a project that contains the repository, even if the grant takes any.
    pub needs_project: bool,
}

/// A message for a thread that exists.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    /// An id, or a unique prefix of one.
    pub thread: String,
    pub message: String,
    pub mode: SendMode,
    pub attachments: Vec<Attachment>,
    pub hold: Option<SenderTask>,
    /// A newer snapshot of the sender's tree, to merge into the thread's worktree first.
    pub sync: Option<ObjectId>,
    /// It takes the thread out of plan mode.
    pub proceed: bool,
}

/// The sender's task for the thread that it sends to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SenderTask {
    /// The latest one.
    pub task_id: TaskId,
    /// The sender takes that task to be open. If it is, the message joins it.
    pub join: bool,
    /// The task that the message opens otherwise.
    pub next_task_id: TaskId,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StopTarget {
    /// The child of one of the sender's tasks.
    Task(TaskId),
    /// A thread, by its id or a unique prefix.
    Thread(String),
}

words! {
    /// What a message does to a run under way.
    SendMode, "a way to send" {
        Auto = "auto",
        Queue = "queue",
        Steer = "steer",
        Restart = "restart",
    }
}

words! {
    /// What a command can rely on that a node of another version may lack.
    Feature, "a feature" {
        Attachments = "attachments",
        Code = "code-bundles",
        Exec = "exec",
        Timeout = "timeout",
        Proceed = "proceed",
        Effort = "effort",
        Sandbox = "sandbox",
        Resume = "resume",
    }
}

/// The answer to a command that was executed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    pub thread_id: ThreadId,
    pub delivery: Option<Delivery>,
    /// The task that the command opened, joined or stopped.
    pub task_id: Option<TaskId>,
    /// That task as it stands when the answer is sent.
    pub state: Option<TaskState>,
}

impl Work {
    /// The task that cannot begin unless this work is executed.
    pub fn opens(&self) -> Option<&TaskId> {
        match self {
            Self::Start { task_id, .. } => Some(task_id),
            Self::Send(sent) => sent.hold.as_ref().map(|hold| &hold.next_task_id),
            Self::Stop { .. } => None,
        }
    }

    /// The task that the work belongs to if all goes as its sender expects.
    pub fn expected_task(&self) -> Option<&TaskId> {
        match self {
            Self::Send(Message { hold: Some(hold), .. }) if hold.join => Some(&hold.task_id),
            Self::Stop { target: StopTarget::Task(task), .. } => Some(task),
            _ => self.opens(),
        }
    }

    pub fn message(&self) -> &str {
        match self {
            Self::Start { spec, .. } => &spec.message,
            Self::Send(sent) => &sent.message,
            Self::Stop { .. } => "",
        }
    }

    pub fn attachments(&self) -> &[Attachment] {
        match self {
            Self::Start { spec, .. } => &spec.attachments,
            Self::Send(sent) => &sent.attachments,
            Self::Stop { .. } => &[],
        }
    }

    /// Whether files or code have to go ahead of it.
    pub fn has_payload(&self) -> bool {
        !self.attachments().is_empty() || self.has_code()
    }

    pub fn needs(&self) -> impl Iterator<Item = Feature> + use<> {
        let options = match self {
            Self::Start { spec, .. } => vec![
                (spec.exec.is_some(), Feature::Exec),
                (spec.timeout.is_some(), Feature::Timeout),
                (spec.effort.is_some(), Feature::Effort),
                (spec.sandbox, Feature::Sandbox),
                (spec.resume, Feature::Resume),
            ],
            Self::Send(sent) => vec![(sent.proceed, Feature::Proceed)],
            Self::Stop { .. } => Vec::new(),
        };
        let payload = [
            (!self.attachments().is_empty(), Feature::Attachments),
            (self.has_code(), Feature::Code),
        ];
        payload
            .into_iter()
            .chain(options)
            .filter_map(|(is_used, feature)| is_used.then_some(feature))
    }

    fn has_code(&self) -> bool {
        match self {
            Self::Start { spec, .. } => spec.source.is_some(),
            Self::Send(sent) => sent.sync.is_some(),
            Self::Stop { .. } => false,
        }
    }

    /// The thread or task that it names. It never overtakes an earlier command for that one.
    pub fn target(&self) -> Option<&str> {
        match self {
            Self::Send(Message { thread, .. })
            | Self::Stop { target: StopTarget::Thread(thread), .. } => Some(thread),
            Self::Stop { target: StopTarget::Task(task), .. } => Some(task.as_str()),
            Self::Start { .. } => None,
        }
    }

    pub fn concerns(&self, task: &TaskId) -> bool {
        [self.opens(), self.expected_task()].contains(&Some(task))
    }
}

impl TaskSpec {
    /// Checks it against the limits. Both machines do.
    pub fn check(&self) -> Result<()> {
        check_message(&self.message)?;
        Attachment::check_all(&self.attachments)?;
        self.source.iter().try_for_each(|source| source.check())?;
        self.exec.iter().try_for_each(|exec| exec.check(&self.message))?;
        if self.exec.is_some() && self.provider.as_deref() != Some(ProviderId::shell().as_str()) {
            return Err(Error::invalid("only the provider \"shell\" takes variables or input"));
        }
        if self.resume && self.provider.as_deref() == Some(ProviderId::shell().as_str()) {
            return Err(Error::invalid("a command is never run again, so it cannot be resumed")
                .help("only an agent's task can be resumed"));
        }
        if self.timeout.is_some_and(|length| length.is_zero()) {
            return Err(Error::invalid("the time limit is zero").help("leave it out for no limit"));
        }
        self.title.iter().try_for_each(|title| limits::TITLE.check_text(title))?;
        let names = [
            &self.project,
            &self.provider,
            &self.model,
            &self.effort,
            &self.parent_driver,
            &self.branch,
        ];
        names.into_iter().flatten().try_for_each(|name| limits::NAME.check_text(name))
    }

    /// The commit that stands for its worktree's code, if it is to have one.
    pub fn base(&self) -> Option<&ObjectId> {
        self.source
            .as_ref()
            .filter(|_| self.isolation == Some(Isolation::Worktree))
            .map(|source| &source.state)
    }

    pub fn title(&self) -> String {
        let given = self.title.as_deref().map(|title| one_line(title, limits::TITLE.max));
        given.filter(|title| !title.is_empty()).unwrap_or_else(|| title_of(&self.message))
    }
}

impl Message {
    /// For one that only lets a plan proceed.
    pub const GO_AHEAD: &str = "Go ahead with your plan.";

    /// Whether the text may be quoted as a report when it cannot be given as a message.
    pub fn is_reportable(mode: SendMode, message: &str) -> bool {
        matches!(mode, SendMode::Auto | SendMode::Queue) && !message.trim_start().starts_with('/')
    }
}

/// Refuses a task or message that is empty, too long, or could not be passed to a process.
pub fn check_message(text: &str) -> Result<()> {
    limits::MESSAGE.check_text(text)?;
    match text {
        _ if text.trim().is_empty() => Err(Error::invalid("the task or message is empty")),
        _ if text.contains('\0') => {
            Err(Error::invalid("the task or message contains a NUL character")
                .help("send text, encoded as UTF-8"))
        }
        _ => Ok(()),
    }
}
