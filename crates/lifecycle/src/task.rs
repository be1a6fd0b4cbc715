//! A caller's record of work that it handed to a thread, here or over a link.

use std::path::PathBuf;

use envlink_policy::text::{abridged, one_line};
use envlink_policy::{
    Caller, Error, InteractionMode, Limit, Modes, ObjectId, PeerRef, ProjectName, ProviderId,
    Relation, TaskId, ThreadId, ThreadRef, limits,
};
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    Approval, Changes, CodeOrigin, Outcome, Position, Question, SentFiles, Status, Thread, Usage,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Task {
    pub id: TaskId,
    pub caller: Caller,
    /// A launch is recorded as a task too, so that it is delivered once and can report back. It is
    /// never listed, never wakes its caller and is not stopped with it.
    pub relation: Relation,
    pub title: String,
    /// Its caller gave the title, which is otherwise made from the task's text.
    pub is_title_chosen: bool,
    /// Where its caller worked.
    pub folder: Option<PathBuf>,
    /// `None` for work on this machine, and while it waits for a machine to be chosen.
    pub link: Option<PeerRef>,
    /// The root whose count of threads its child on another machine adds to. A follow-up adds to none.
    pub root: Option<ThreadRef>,
    pub created_at: Timestamp,
    /// When this machine learned of its end, by this machine's clock.
    pub ended_at: Option<Timestamp>,
    pub state: TaskState,
    /// A later state has come that this version cannot read.
    pub has_missed_state: bool,
    pub cancel_requested: bool,
    /// The latest few.
    pub reports: Vec<Report>,
    /// How many have come after its end.
    pub late_reports: usize,
    /// The latest report that a wait has returned to its caller.
    pub last_report_seen: u64,
    /// What its caller should know about the folder that it got, and about what came back.
    pub remark: Option<String>,
    /// Set if its child works in a worktree.
    pub code_origin: Option<CodeOrigin>,
    /// Set if it took a tree along, which a follow-up does only to sync.
    pub sent: Option<SentFiles>,
    /// The final state, held back until the child's changes are here.
    pub final_state: Option<Box<TaskState>>,
    pub changes: Option<Changes>,
}

/// What the machine that does a task says about it. Each is whole, so a missed one costs nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TaskState {
    /// Rises with every change, so that a late state cannot undo a newer one.
    pub revision: u64,
    pub status: Status,
    pub child: Option<Child>,
    pub pending_approval: Option<Approval>,
    pub summary: Option<String>,
    pub exit_code: Option<i32>,
    pub error: Option<Error>,
    pub note: Option<String>,
    pub last_activity_at: Timestamp,
    /// The task's part of the child's transcript. The beginning is 0 until its turn has come, and
    /// the end is known once it has ended.
    pub first_position: Position,
    pub last_position: Option<Position>,
    /// Of its child's own turns so far.
    pub usage: Option<Usage>,
    pub pending_question: Option<Box<Question>>,
}

/// The thread that does a task.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Child {
    pub thread_id: ThreadId,
    pub project: Option<ProjectName>,
    pub provider: ProviderId,
    pub model: Option<String>,
    pub modes: Modes,
    pub limited_by: Vec<Limit>,
    pub sandboxed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Report {
    /// Counted from 1 in each task, so that one that comes again is known.
    pub number: u64,
    pub text: String,
    pub at: Timestamp,
}

/// What a state did to a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    None,
    Moved,
    /// Its child is done, and its changes have to be fetched.
    Fetching,
    Ended,
}

impl Task {
    /// The note of a task whose child has ended.
    pub const FETCHING: &str = "Fetching its changes.";

    pub fn new(
        id: TaskId,
        caller: Caller,
        relation: Relation,
        title: String,
        now: Timestamp,
    ) -> Self {
        Self {
            id,
            caller,
            relation,
            title,
            is_title_chosen: false,
            folder: None,
            link: None,
            root: None,
            created_at: now,
            ended_at: None,
            state: TaskState::queued(now),
            has_missed_state: false,
            cancel_requested: false,
            reports: Vec::new(),
            late_reports: 0,
            last_report_seen: 0,
            remark: None,
            code_origin: None,
            sent: None,
            final_state: None,
            changes: None,
        }
    }

    /// A new task for the same caller and the same child.
    pub fn follow_up(&self, id: TaskId, message: &str, now: Timestamp) -> Self {
        let mut next = Self::new(id, self.caller.clone(), self.relation, title_of(message), now);
        next.link.clone_from(&self.link);
        next.folder.clone_from(&self.folder);
        next.code_origin.clone_from(&self.code_origin);
        next.state.child.clone_from(&self.state.child);
        // They still stand if it ends without having reached its child.
        next.changes.clone_from(&self.changes);
        next
    }

    pub fn state(&self) -> &TaskState {
        &self.state
    }

    pub fn reports(&self) -> &[Report] {
        &self.reports
    }

    pub fn child_id(&self) -> Option<&ThreadId> {
        self.state.child.as_ref().map(|child| &child.thread_id)
    }

    pub fn is_delegated(&self) -> bool {
        self.relation == Relation::Delegated
    }

    /// Whether this is `caller`'s record of having delegated the child.
    pub fn is_delegated_by(&self, caller: &Caller) -> bool {
        self.is_delegated() && self.caller == *caller
    }

    pub fn is_open(&self) -> bool {
        !self.state.status.is_final()
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        self.ended_at
    }

    /// Whether the machine that does it has taken it on.
    pub fn is_accepted(&self) -> bool {
        self.state.revision > 0
    }

    /// Whether it is for another machine, and none is chosen. Work here is accepted as it is made.
    pub fn is_unplaced(&self) -> bool {
        self.link.is_none() && self.state.child.is_none()
    }

    /// A request to cancel shows until the far side confirms how the task ended.
    pub fn status(&self) -> Status {
        if self.cancel_requested && self.is_open() {
            Status::CancelRequested
        } else {
            self.state.status
        }
    }

    pub fn pending_approval(&self) -> Option<&Approval> {
        self.state.pending_approval.as_ref().filter(|_| self.status() == Status::Waiting)
    }

    pub fn pending_question(&self) -> Option<&Question> {
        self.state.pending_question.as_deref().filter(|_| self.status() == Status::Waiting)
    }

    pub fn is_waiting(&self) -> bool {
        self.pending_approval().is_some() || self.pending_question().is_some()
    }

    /// Whether a wait for it is over: it has ended, needs an answer, or has a report that its caller has not seen.
    pub fn needs_attention(&self, last_report_seen: u64) -> bool {
        !self.is_open() || self.latest_report() > last_report_seen || self.is_waiting()
    }

    /// Takes in a state. One that is old, that follows the end, or that names another child than
    /// before changes nothing.
    pub fn update(&mut self, state: TaskState, now: Timestamp) -> Progress {
        let child = state.child.as_ref().map(|child| &child.thread_id);
        let same_child =
            child.is_some() && self.child_id().is_none_or(|known| Some(known) == child);
        if !self.is_open()
            || self.is_fetching()
            || state.revision <= self.state.revision
            || !same_child
        {
            return Progress::None;
        }
        (self.has_missed_state, self.changes) = (false, None);
        let plans = state
            .child
            .as_ref()
            .is_some_and(|child| child.modes.interaction == InteractionMode::Plan);
        if state.status.is_final() && self.code_origin.is_some() && !plans {
            let (revision, first_position, child) =
                (state.revision, state.first_position, state.child.clone());
            let meanwhile = TaskState::queued(state.last_activity_at);
            self.state =
                TaskState { revision, status: Status::Running, child, first_position, ..meanwhile };
            self.final_state = Some(state.into());
            return Progress::Fetching;
        }
        self.state = state;
        if self.is_open() { Progress::Moved } else { self.ended(now) }
    }

    pub fn miss_state(&mut self) {
        self.has_missed_state = true;
    }

    pub fn has_missed_state(&self) -> bool {
        self.has_missed_state
    }

    fn ended(&mut self, now: Timestamp) -> Progress {
        self.ended_at = Some(now);
        Progress::Ended
    }

    pub fn is_fetching(&self) -> bool {
        self.final_state.is_some()
    }

    pub fn changes(&self) -> Option<&Changes> {
        self.changes.as_ref().filter(|_| !self.is_open())
    }

    /// Adds to what its caller should know.
    pub fn add_remark(&mut self, text: &str) {
        self.remark = Some(
            self.remark.as_ref().map_or_else(|| text.to_owned(), |own| format!("{own} {text}")),
        );
    }

    /// Ends it with its changes and their base. Without them it has not done its job, whatever its child said.
    pub fn finish_fetching(
        &mut self,
        changes: Result<(ObjectId, Changes), Error>,
        now: Timestamp,
    ) -> Progress {
        let Some(state) = self.final_state.take() else { return Progress::None };
        self.state = *state;
        match changes {
            Ok((base, changes)) => self.set_changes(base, changes),
            Err(error) if self.state.status == Status::Completed => {
                (self.state.status, self.state.error) = (Status::Failed, Some(error))
            }
            Err(error) => self.add_remark(&error.to_string()),
        }
        self.ended(now)
    }

    pub fn set_changes(&mut self, base: ObjectId, changes: Changes) {
        if let Some(origin) = &mut self.code_origin {
            origin.set_latest(&base);
            origin.base = base;
            changes.branch.iter().for_each(|branch| origin.branch.clone_from(branch));
        }
        self.changes = Some(changes);
    }

    /// Ends it from this side, because it cannot be delivered or its link is gone.
    pub fn abandon(&mut self, outcome: Outcome, now: Timestamp) -> Progress {
        if !self.is_open() {
            return Progress::None;
        }
        self.state.summary = self.final_state.take().and_then(|state| state.summary);
        self.state.end(outcome);
        self.state.last_activity_at = now;
        self.ended(now)
    }

    pub fn request_cancel(&mut self) {
        self.cancel_requested = true;
    }

    pub fn latest_report(&self) -> u64 {
        self.reports.last().map_or(0, |report| report.number)
    }

    /// Whether a report may wake its caller now. A child that is given more to do after the task's end
    /// may still report, but not without end, and not once the task has been given up.
    pub fn lets_reports_wake(&self) -> bool {
        let is_given_up = self.cancel_requested || self.state.status == Status::Interrupted;
        !is_given_up && self.late_reports <= limits::REPORTS_PER_RUN.max
    }

    /// Returns whether the report is new.
    pub fn add_report(&mut self, Report { number, text, at }: &Report) -> bool {
        if *number <= self.latest_report() {
            return false;
        }
        self.late_reports += usize::from(!self.is_open());
        if self.reports.len() >= limits::REPORTS_PER_RUN.max {
            self.reports.remove(0);
        }
        self.reports.push(Report {
            number: *number,
            text: abridged(text, limits::SUMMARY, TaskState::MORE),
            at: *at,
        });
        true
    }
}

impl TaskState {
    /// Stands for what was left out of a summary or a report.
    pub const MORE: &str =
        "\n[... truncated: there is more here, which thread_read or `envlink show` gives ...]\n";

    pub(crate) fn queued(now: Timestamp) -> Self {
        Self {
            revision: 0,
            status: Status::Queued,
            child: None,
            pending_approval: None,
            summary: None,
            exit_code: None,
            error: None,
            note: None,
            last_activity_at: now,
            first_position: 0,
            last_position: None,
            usage: None,
            pending_question: None,
        }
    }

    pub(crate) fn end(&mut self, Outcome { status, exit_code, error, note }: Outcome) {
        (self.status, self.exit_code, self.error, self.note) = (status, exit_code, error, note);
        (self.pending_approval, self.pending_question) = (None, None);
    }
}

impl Child {
    pub(crate) fn of(thread: &Thread) -> Self {
        let facts = thread.facts();
        Self {
            thread_id: facts.id.clone(),
            project: facts.place.project.clone(),
            provider: facts.provider.clone(),
            model: thread.model.clone(),
            modes: facts.modes,
            limited_by: thread.limited_by().to_vec(),
            sandboxed: facts.sandboxed,
        }
    }
}

pub(crate) fn title_of(message: &str) -> String {
    one_line(message.trim().lines().next().unwrap_or_default(), 80)
}
