//! One turn of a thread.

use envlink_policy::{Error, StopPermit};

use crate::{Approval, Position, Question, Status};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    /// Counted from 1 in each thread.
    pub number: u32,
    /// The message that it answers. A wake has none.
    pub message: Option<Position>,
    pub phase: Phase,
    pub reports: usize,
    pub slot: Slot,
}

envlink_policy::words! {
    /// Whether a run that is under way counts against `max_running`.
    Slot, "a state of a slot" {
        Held = "held",
        /// It is blocked in a call that waits for its tasks.
        Released = "released",
        /// That call is over, and returns once the run has a slot again.
        Wanted = "wanted",
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Phase {
    /// Not yet begun, and waiting for a slot.
    Queued,
    Running,
    /// It gives its slot up while a person decides.
    Waiting(Approval),
    /// The same, while its caller does.
    Asking(Box<Question>),
    /// The person said yes, or its question is answered, and it waits for a slot again.
    Approved,
    /// Its processes were told to end, and it lasts until they have.
    Stopping(StopReason),
    Ended(Outcome),
}

/// Why work is being ended from outside.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StopReason {
    pub status: Status,
    pub note: String,
    pub error: Option<Error>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outcome {
    pub status: Status,
    pub exit_code: Option<i32>,
    pub error: Option<Error>,
    pub note: Option<String>,
}

impl Run {
    pub(crate) fn queued(number: u32, message: Option<Position>) -> Self {
        Self { number, message, phase: Phase::Queued, reports: 0, slot: Slot::Held }
    }

    /// Whether a provider is in the middle of it.
    pub fn is_under_way(&self) -> bool {
        !matches!(self.phase, Phase::Queued | Phase::Ended(_))
    }

    pub fn approval(&self) -> Option<&Approval> {
        match &self.phase {
            Phase::Waiting(approval) => Some(approval),
            _ => None,
        }
    }

    pub fn question(&self) -> Option<&Question> {
        match &self.phase {
            Phase::Asking(question) => Some(question),
            _ => None,
        }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.phase {
            Phase::Ended(outcome) => Some(outcome),
            _ => None,
        }
    }
}

impl StopReason {
    /// Someone who may stop the work did.
    pub fn requested(_permit: &StopPermit, note: String) -> Self {
        Self { status: Status::Cancelled, note, error: None }
    }

    /// The node itself ends the work: its access is gone, or the node is going down.
    pub fn forced(note: String, error: Option<Error>) -> Self {
        Self { status: Status::Interrupted, note, error }
    }

    pub(crate) fn for_restart() -> Self {
        Self { status: Status::Cancelled, note: "restarted with a new message".into(), error: None }
    }

    pub fn note(&self) -> &str {
        &self.note
    }
}

impl Outcome {
    pub fn completed(exit_code: Option<i32>) -> Self {
        Self { status: Status::Completed, exit_code, error: None, note: None }
    }

    pub fn failed(error: Error, exit_code: Option<i32>) -> Self {
        Self { status: Status::Failed, exit_code, error: Some(error), note: None }
    }

    /// The provider was told to stop, and none of its processes is left.
    pub fn stopped() -> Self {
        StopReason::forced("its provider stopped".into(), None).into()
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self::failed(error, None)
    }
}

impl From<StopReason> for Outcome {
    fn from(StopReason { status, note, error }: StopReason) -> Self {
        Self { status, exit_code: None, error, note: Some(note) }
    }
}
