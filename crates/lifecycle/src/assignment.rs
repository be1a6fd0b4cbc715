//! A task as the machine that does it sees it, and the rule for when a task ends.

use envlink_policy::{EnvironmentId, TaskId, ThreadId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Below, Child, Halt, Outcome, Phase, Position, Status, TaskState, Thread};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    /// The machine that holds the task: a peer, or this one.
    pub from: EnvironmentId,
    pub task_id: TaskId,
    pub thread_id: ThreadId,
    /// What its caller was last told.
    pub state: TaskState,
    /// The stop that it is under, and the run that this cut off.
    halted: Option<(Halt, u32)>,
}

impl Assignment {
    /// `message` is the position of the message that it asks the thread to answer.
    pub fn new(
        from: EnvironmentId,
        task_id: TaskId,
        thread_id: ThreadId,
        message: Position,
        now: Timestamp,
    ) -> Self {
        let state = TaskState { first_position: message, ..TaskState::queued(now) };
        Self { from, task_id, thread_id, state, halted: None }
    }

    /// Whether a further message to the thread would be part of this task.
    pub fn takes_messages(&self) -> bool {
        !self.state.status.is_final() && self.halted.is_none()
    }

    /// Its thread was stopped. It ends so, whatever the thread is given to do next.
    pub fn halt(&mut self, halt: Halt, thread: &Thread) {
        self.halted.get_or_insert((halt, thread.run().number));
    }

    /// Brings the state up to date with the thread. Returns whether anything changed.
    ///
    /// The thread's next run, if one is due, must have been lined up first: a task ends when its
    /// child is idle with no open task and no wake due.
    pub fn observe(&mut self, thread: &Thread, below: &Below) -> bool {
        if self.state.status.is_final() {
            return false;
        }
        let mut state = self.state.clone();
        state.child = Some(Child::of(thread));
        state.last_activity_at = thread.last_activity_at;
        state.pending_approval = None;
        match (self.outcome(thread, below), &self.halted) {
            (Some(outcome), _) => state.end(outcome),
            (None, Some(_)) => state.status = Status::CancelRequested,
            (None, None) => {
                state.pending_approval =
                    thread.run().approval().or(below.approval.as_ref()).cloned();
                state.status = match thread.status(below) {
                    _ if state.pending_approval.is_some() => Status::Waiting,
                    Status::Queued => Status::Queued,
                    _ => Status::Running,
                };
            }
        }
        let changed = state != self.state;
        state.revision += u64::from(changed);
        self.state = state;
        changed
    }

    fn outcome(&self, thread: &Thread, below: &Below) -> Option<Outcome> {
        let run = thread.run();
        match &self.halted {
            Some((halt, cut_off)) => {
                let gone = run.number > *cut_off || matches!(run.phase, Phase::Ended(_));
                (gone && !below.stopping).then(|| halt.clone().into())
            }
            None => run.outcome().filter(|_| !below.open).cloned(),
        }
    }
}
