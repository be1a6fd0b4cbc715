//! One conversation with a provider, and the rules for its runs.

use std::collections::{BTreeMap, VecDeque};

use envlink_policy::{
    AnswerPermit, ConfigurePermit, Limit, ModePermit, ObjectId, ProceedPermit, ProviderId, Result,
    Secret, SendPermit, StartPermit, ThreadFacts, ThreadId, ThreadRef, limits, words,
};
use jiff::Timestamp;

use crate::{
    Answer, Approval, Exec, Outcome, Phase, Position, Question, Run, Slot, Status, StopReason,
    TimeLimit,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Thread {
    pub facts: ThreadFacts,
    pub limited_by: Vec<Limit>,
    /// The run under way, or the latest.
    pub run: Run,
    /// Messages that wait for it to end.
    pub queue: VecDeque<Position>,
    /// Those of them that bring a newer snapshot for its worktree.
    pub syncs: Vec<(Position, ObjectId)>,
    /// A stop disarms wakes, and the next message arms them again.
    pub stopped: bool,
    pub title: String,
    pub model: Option<String>,
    pub effort: Option<String>,
    /// The provider's name for the conversation, by which a new process loads it.
    pub conversation: Option<String>,
    /// What the thread's processes show in order to act as it.
    pub credential: Secret,
    /// What needs no second approval, each with whether the owner of this machine gave the first: the
    /// digests of commands, and a word for all edits.
    pub allowed: BTreeMap<String, bool>,
    /// How its first command is started.
    pub exec: Option<Box<Exec>>,
    /// That of its first task.
    pub time_limit: Option<TimeLimit>,
    /// How often it may still resume by itself after its node went down during a run.
    pub resumes: u32,
    pub created_at: Timestamp,
    pub last_activity_at: Timestamp,
}

/// What a thread's provider must be told, once the change has been committed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum RunAction {
    Begin,
    Resume(Answer),
    /// End the thread's processes, and report when they are gone.
    Stop,
}

/// The state of the tasks that a thread has delegated.
#[derive(Debug, Clone, Default)]
pub struct Children {
    pub open: bool,
    /// One of them was told to stop and has not confirmed it.
    pub stopping: bool,
    pub approval: Option<Approval>,
    pub question: Option<Question>,
}

words! {
    /// What became of a message.
    Delivery, "a delivery" {
        Started = "started",
        Queued = "queued",
        Steered = "steered",
        Restarted = "restarted",
        Reported = "reported",
        /// From a newer peer.
        Unknown = "unknown",
    }
}

impl Thread {
    /// The position of the message that a thread begins with.
    pub const FIRST_MESSAGE: Position = 1;

    pub fn new(permit: &StartPermit, title: String, credential: Secret, now: Timestamp) -> Self {
        Self {
            facts: permit.thread().clone(),
            limited_by: permit.limited_by().to_vec(),
            run: Run::queued(1, Some(Self::FIRST_MESSAGE)),
            queue: VecDeque::new(),
            syncs: Vec::new(),
            stopped: false,
            title,
            model: None,
            effort: None,
            conversation: None,
            credential,
            allowed: BTreeMap::new(),
            exec: None,
            time_limit: None,
            resumes: 0,
            created_at: now,
            last_activity_at: now,
        }
    }

    pub fn id(&self) -> &ThreadId {
        &self.facts.id
    }

    pub fn facts(&self) -> &ThreadFacts {
        &self.facts
    }

    pub fn limited_by(&self) -> &[Limit] {
        &self.limited_by
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Whether its processes may start and change things: only during a run, and not after a stop.
    pub fn may_act(&self) -> bool {
        matches!(
            self.run.phase,
            Phase::Running | Phase::Waiting(_) | Phase::Asking(_) | Phase::Approved
        )
    }

    pub(crate) fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn is_queued(&self, message: Position) -> bool {
        self.queue.contains(&message)
    }

    /// Whether its run is part of work that has begun: it was approved, or a thread here started it.
    /// Finishing trees before beginning more keeps the number of processes that only wait small.
    pub fn goes_first(&self) -> bool {
        let lineage = &self.facts.lineage;
        let from_peer =
            |starter: &ThreadRef| Some(&starter.environment_id) == lineage.link_origin.as_ref();
        self.run.is_under_way() || lineage.starter().is_some_and(|starter| !from_peer(starter))
    }

    /// A shell's input is a command, so nothing but a message can start its next run.
    pub fn can_be_woken(&self) -> bool {
        !self.stopped && !self.facts.provider.is_shell()
    }

    pub fn status(&self, children: &Children) -> Status {
        match &self.run.phase {
            Phase::Queued | Phase::Approved => Status::Queued,
            Phase::Running => Status::Running,
            Phase::Waiting(_) | Phase::Asking(_) => Status::Waiting,
            Phase::Stopping(_) if self.stopped => Status::CancelRequested,
            Phase::Stopping(_) => Status::Running,
            Phase::Ended(_) if self.stopped && children.stopping => Status::CancelRequested,
            Phase::Ended(_) if children.open => Status::Idle,
            Phase::Ended(outcome) => outcome.status,
        }
    }

    /// Takes a message, to be answered after those before it.
    pub fn enqueue(&mut self, _permit: &SendPermit, message: Position) -> Result<Delivery> {
        limits::QUEUED_MESSAGES.check(self.queue.len() + 1)?;
        let idle = self.run.outcome().is_some() && self.queue.is_empty();
        self.queue.push_back(message);
        self.stopped = false;
        Ok(if idle { Delivery::Started } else { Delivery::Queued })
    }

    /// Takes a message in place of the run under way. The thread's own tasks go on.
    pub fn restart(
        &mut self,
        permit: &SendPermit,
        message: Position,
    ) -> Result<(Delivery, Option<RunAction>)> {
        let delivery = self.enqueue(permit, message)?;
        if delivery == Delivery::Started {
            return Ok((delivery, None));
        }
        self.queue.rotate_right(1);
        Ok((Delivery::Restarted, self.stop_run(StopReason::for_restart())))
    }

    /// Takes a message for the run under way. Until the provider has [taken it](Self::mark_steered) it is
    /// in the queue, so that it gets a run of its own if this one ends first.
    pub fn steer(&mut self, permit: &SendPermit, message: Position) -> Result<Delivery> {
        let delivery = self.enqueue(permit, message)?;
        Ok(if self.may_act() { Delivery::Steered } else { delivery })
    }

    pub fn mark_steered(&mut self, message: Position) {
        self.queue.retain(|queued| *queued != message);
    }

    /// Queues the next run if the last has ended and there is cause for one. Returns whether it did.
    pub fn queue_next_run(&mut self, wake_due: bool) -> bool {
        let wake = wake_due && self.can_be_woken();
        let cause = self.run.outcome().is_some() && (wake || !self.queue.is_empty());
        if cause {
            self.run = Run::queued(self.run.number + 1, self.queue.pop_front());
        }
        cause
    }

    /// The snapshot that the run's message brings. If that went ahead of others, theirs are outdated.
    pub fn take_sync(&mut self) -> Option<ObjectId> {
        let own = self.syncs.iter().position(|(message, _)| Some(*message) == self.run.message)?;
        self.syncs.drain(..=own).next_back().map(|(_, context)| context)
    }

    /// How the run's command is started, if it is the first. Its variables are not kept, since they may
    /// be secrets.
    pub fn take_exec(&mut self) -> Option<Exec> {
        let kept = self.exec.as_deref_mut()?;
        let exec = Exec { variables: std::mem::take(&mut kept.variables), ..kept.clone() };
        (self.run.message == Some(Self::FIRST_MESSAGE)).then_some(exec)
    }

    /// The scheduler has a slot for the run.
    pub fn admit(&mut self) -> Option<RunAction> {
        self.run.slot = Slot::Held;
        let effect = match self.run.phase {
            Phase::Queued => RunAction::Begin,
            Phase::Approved => RunAction::Resume(Answer::Allow),
            _ => return None,
        };
        self.run.phase = Phase::Running;
        Some(effect)
    }

    /// The run has started or stopped waiting for its tasks.
    pub fn set_blocked(&mut self, is_blocked: bool) {
        self.run.slot = match (is_blocked, self.run.slot) {
            (true, _) => Slot::Released,
            (false, Slot::Held) => Slot::Held,
            (false, Slot::Released | Slot::Wanted) => Slot::Wanted,
        };
    }

    /// Whether the run under way would resume after a restart. A command never runs again.
    pub fn can_resume(&self) -> bool {
        self.resumes > 0 && self.may_act() && self.can_be_woken()
    }

    /// Puts the message that resumes it ahead of all others.
    pub fn resume_with(&mut self, message: Position) {
        self.resumes -= 1;
        self.queue.push_front(message);
    }

    /// The run needs a person. Returns false if it is being stopped, and so will not get one.
    pub fn ask(&mut self, approval: Approval) -> bool {
        self.pause(Phase::Waiting(approval))
    }

    /// The same, for a question to its caller.
    pub fn put_question(&mut self, question: Question) -> bool {
        self.pause(Phase::Asking(question.into()))
    }

    fn pause(&mut self, phase: Phase) -> bool {
        let is_running = self.run.phase == Phase::Running;
        if is_running {
            self.run.phase = phase;
        }
        is_running
    }

    /// Closes the open question. The run goes on once it has a slot again.
    pub fn close_question(&mut self, _permit: &SendPermit) {
        if self.run.question().is_some() {
            self.run.phase = Phase::Approved;
        }
    }

    /// The provider no longer wants an answer. Returns false if one is on its way already.
    pub fn withdraw(&mut self) -> bool {
        let is_open = matches!(self.run.phase, Phase::Waiting(_) | Phase::Asking(_));
        if is_open {
            self.run.phase = Phase::Running;
        }
        is_open
    }

    /// Closes the open approval. A denial needs no slot, since it lets nothing run.
    pub fn answer(&mut self, _permit: &AnswerPermit, answer: Answer) -> Option<RunAction> {
        self.run.approval()?;
        let (phase, effect) = match answer {
            Answer::Allow => (Phase::Approved, None),
            denial => (Phase::Running, Some(RunAction::Resume(denial))),
        };
        self.run.phase = phase;
        effect
    }

    pub fn count_report(&mut self) -> Result<()> {
        limits::REPORTS_PER_RUN.check(self.run.reports + 1)?;
        self.run.reports += 1;
        Ok(())
    }

    /// Drops the queued messages, disarms wakes and ends the thread's processes.
    pub fn stop(&mut self, stop: StopReason, children: &Children) -> Option<RunAction> {
        let settled = self.status(children).is_final() && self.queue.is_empty();
        self.queue.clear();
        self.syncs.clear();
        self.stopped = true;
        match self.run.phase {
            // Its outcome stands. An agent that is kept for a next turn still has to go.
            Phase::Ended(_) if settled => Some(RunAction::Stop),
            Phase::Ended(_) | Phase::Stopping(_) => {
                self.run.phase = Phase::Stopping(stop);
                Some(RunAction::Stop)
            }
            _ => self.stop_run(stop),
        }
    }

    /// Ends the run alone. Queued messages and wakes stay.
    pub fn stop_run(&mut self, stop: StopReason) -> Option<RunAction> {
        let (phase, effect) = match self.run.phase {
            Phase::Ended(_) | Phase::Stopping(_) => return None,
            Phase::Queued if self.run.number == 1 => (Phase::Ended(stop.into()), None),
            _ => (Phase::Stopping(stop), Some(RunAction::Stop)),
        };
        self.run.phase = phase;
        effect
    }

    /// The provider is done with the run. If it was told to stop, that is how it ended.
    pub fn end_run(&mut self, outcome: Outcome) {
        self.run.phase = match &self.run.phase {
            Phase::Ended(_) => return,
            Phase::Stopping(stop) => Phase::Ended(stop.clone().into()),
            _ => Phase::Ended(outcome),
        };
    }

    pub fn set_mode(&mut self, permit: ModePermit) {
        if self.facts.modes.runtime != permit.mode() {
            self.facts.modes.runtime = permit.mode();
            self.limited_by.clear();
        }
    }

    pub fn proceed(&mut self, permit: ProceedPermit) {
        self.facts.modes = permit.modes();
    }

    pub fn configure(
        &mut self,
        _permit: &ConfigurePermit,
        provider: ProviderId,
        model: Option<String>,
        effort: Option<String>,
    ) {
        self.facts.provider = provider;
        (self.model, self.effort) = (model, effort);
    }
}
