//! A task as the machine that does it sees it, and the rule for when a task ends.

use envlink_policy::{EnvironmentId, TaskId, ThreadId};
use jiff::Timestamp;

use crate::{Child, Children, Outcome, Phase, Position, Status, StopReason, TaskState, Thread};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Assignment {
    /// The machine that delegated the task: a peer, or this one.
    pub from: EnvironmentId,
    pub task_id: TaskId,
    pub thread_id: ThreadId,
    /// What its caller was last told.
    pub state: TaskState,
    /// The positions of the first and the latest message that belong to it.
    pub messages: (Position, Position),
    /// How many reports it has had.
    pub reports: u64,
    /// The stop that it is under, and the run that this interrupted.
    pub stopping: Option<(StopReason, u32)>,
    /// The thread's last run that was a part of it, once it has ended.
    pub last_run: Option<u32>,
    /// When its work began. A command's begins once it is approved.
    pub began_at: Option<Timestamp>,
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
        let (state, messages) = (TaskState::queued(now), (message, message));
        Self {
            from,
            task_id,
            thread_id,
            state,
            messages,
            reports: 0,
            stopping: None,
            last_run: None,
            began_at: None,
        }
    }

    pub fn is_open(&self) -> bool {
        !self.state.status.is_final()
    }

    /// Whether it is the task that started its thread.
    pub fn is_first(&self) -> bool {
        self.messages.0 == Thread::FIRST_MESSAGE
    }

    pub fn join(&mut self, message: Position) {
        self.messages.1 = message;
    }

    /// Whether its first message still waits behind other work of the thread's.
    pub fn is_behind(&self, thread: &Thread) -> bool {
        thread.is_queued(self.messages.0)
    }

    /// Ends it with the run that has just ended, if no later run may speak for it: a failure is not to
    /// be covered by a wake or by someone else's message, nor a command's result by the next command.
    ///
    /// Call it before the thread's next run is queued. Returns whether it ended.
    pub fn end_with_run(&mut self, thread: &Thread) -> bool {
        let is_due = self.takes_messages()
            && !thread
                .queue
                .iter()
                .any(|queued| (self.messages.0..=self.messages.1).contains(queued));
        let Some(outcome) = thread.run().outcome().filter(|_| is_due) else { return false };
        let ends = matches!(outcome.status, Status::Failed | Status::Interrupted)
            || (thread.facts().provider.is_shell() && thread.has_queue());
        if ends {
            self.state.end(outcome.clone());
            self.last_run = Some(thread.run().number);
            (self.state.child, self.state.last_activity_at) =
                (Some(Child::of(thread)), thread.last_activity_at);
            self.state.revision += 1;
        }
        ends
    }

    /// Whether a further message to the thread would be part of this task.
    pub fn takes_messages(&self) -> bool {
        self.is_open() && self.stopping.is_none()
    }

    /// Its thread was stopped. It ends so, whatever the thread is given to do next.
    pub fn stop(&mut self, stop: StopReason, thread: &Thread) {
        self.stopping.get_or_insert((stop, thread.run().number));
    }

    /// Its caller waits for it, and has the state `seen`. If that is one which this record never had,
    /// the record is an older copy, and its revision moves past the caller's. Returns whether it did.
    pub fn advance_past(&mut self, seen: u64) -> bool {
        let own = self.state.revision;
        let is_behind = own < seen || (own == seen && self.state.status.is_final());
        if is_behind {
            // No task has had that many states, and the count must have room to go on.
            self.state.revision = seen.min(u32::MAX.into()) + 1;
        }
        is_behind
    }

    /// Brings the state up to date with the thread. Returns whether anything changed.
    ///
    /// The thread's next run, if one is due, must have been queued first: a task ends when its
    /// child is idle with no open task and no wake due.
    pub fn observe(&mut self, thread: &Thread, children: &Children) -> bool {
        if self.state.status.is_final() {
            return false;
        }
        let mut state = self.state.clone();
        state.child = Some(Child::of(thread));
        state.last_activity_at = thread.last_activity_at;
        (state.pending_approval, state.pending_question) = (None, None);
        match (self.outcome(thread, children), &self.stopping) {
            (Some(outcome), stopping) => {
                self.last_run =
                    Some(stopping.as_ref().map_or(thread.run().number, |(_, run)| *run));
                state.end(outcome);
            }
            (None, Some(_)) => state.status = Status::CancelRequested,
            (None, None) if self.is_behind(thread) => state.status = Status::Queued,
            (None, None) => {
                state.pending_approval =
                    thread.run().approval().or(children.approval.as_ref()).cloned();
                state.pending_question =
                    thread.run().question().or(children.question.as_ref()).cloned().map(Box::new);
                state.status = match thread.status(children) {
                    _ if state.pending_approval.is_some() || state.pending_question.is_some() => {
                        Status::Waiting
                    }
                    Status::Queued => Status::Queued,
                    _ => Status::Running,
                };
            }
        }
        if thread.facts().provider.is_shell() && thread.run().approval().is_some() {
            self.began_at = None;
        } else if state.status == Status::Running {
            self.began_at.get_or_insert(thread.last_activity_at);
        }
        let changed = state != self.state;
        state.revision += u64::from(changed);
        self.state = state;
        changed
    }

    fn outcome(&self, thread: &Thread, children: &Children) -> Option<Outcome> {
        let run = thread.run();
        match &self.stopping {
            Some((stop, interrupted)) => {
                let gone = run.number > *interrupted || matches!(run.phase, Phase::Ended(_));
                (gone && !children.stopping).then(|| stop.clone().into())
            }
            None => run.outcome().filter(|_| !children.open).cloned(),
        }
    }
}
