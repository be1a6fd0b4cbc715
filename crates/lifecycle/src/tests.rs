//! A thread, its assignment and its task, moved together as a node moves them.

use envlink_policy::*;
use jiff::Timestamp;

use crate::*;

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

struct Job {
    host: Host,
    thread: Thread,
    assignment: Assignment,
    children: Children,
}

impl Job {
    fn running() -> Self {
        let mut job = Self::queued();
        assert_eq!(job.thread.admit(), Some(RunAction::Begin));
        job
    }

    fn queued() -> Self {
        let label = "box".parse().unwrap();
        let host = Host { environment_id: [1; 32].into(), label, max_runtime_mode: None };
        let provider = "agent".parse().unwrap();
        let request = Start {
            sandbox: false,
            id: [1; 10].into(),
            relation: Relation::Delegated,
            asked: Asked::default(),
            place: Place { project: None, folder: "work".into(), worktree: None },
            project_default: None,
            offer: &Offer { provider, runtime_modes: RuntimeMode::ALL.to_vec(), plan: true },
        };
        let permit = start(&Actor::Owner, &host, request).unwrap();
        let thread = Thread::new(&permit, "title".into(), String::new().into(), NOW);
        let from = host.environment_id.clone();
        let assignment = Assignment::new(from, [2; 10].into(), thread.id().clone(), 1, NOW);
        Self { host, thread, assignment, children: Children::default() }
    }

    fn reach(&self) -> Reach<'_> {
        let (host, target) = (&self.host, self.thread.facts());
        Reach { actor: &Actor::Owner, host, target, has_task: true, is_ancestor: false }
    }

    fn send_permit(&self) -> SendPermit {
        let Ok(SendAs::Message(permit)) = self.reach().send(false) else { panic!("refused") };
        permit
    }

    fn stop(&mut self) -> Option<RunAction> {
        let stop = StopReason::requested(&self.reach().stop().unwrap(), "stopped".into());
        self.assignment.stop(stop.clone(), &self.thread);
        self.thread.stop(stop, &self.children)
    }

    fn status(&mut self, wake_due: bool) -> Status {
        self.thread.queue_next_run(wake_due);
        self.assignment.observe(&self.thread, &self.children);
        self.assignment.state.status
    }
}

#[test]
fn a_task_stays_open_until_its_child_has_answered_after_its_own_children() {
    let mut job = Job::running();
    job.children.open = true;
    job.thread.end_run(Outcome::completed(None));
    assert_eq!(job.status(false), Status::Running);
    assert_eq!(job.thread.status(&job.children), Status::Idle);

    job.children.open = false;
    assert_eq!(job.status(true), Status::Queued);
    assert_eq!(job.thread.admit(), Some(RunAction::Begin));
    job.thread.end_run(Outcome::completed(None));
    assert_eq!(job.status(false), Status::Completed);
}

#[test]
fn a_stop_is_confirmed_only_when_the_processes_and_the_children_are_gone() {
    let mut job = Job::running();
    job.children = Children { question: None, open: true, stopping: true, approval: None };
    assert_eq!(job.stop(), Some(RunAction::Stop));
    assert_eq!(job.status(false), Status::CancelRequested);
    job.thread.end_run(Outcome::completed(Some(0)));
    assert_eq!(job.status(false), Status::CancelRequested);

    job.children = Children::default();
    assert_eq!(job.status(true), Status::Cancelled, "and the children's results wake nobody");
    assert_eq!(job.thread.run().number, 1);
}

#[test]
fn a_stop_before_the_start_starts_nothing() {
    let mut job = Job::queued();
    assert_eq!(job.stop(), None);
    assert_eq!(job.thread.admit(), None);
    assert_eq!(job.status(false), Status::Cancelled);
}

#[test]
fn a_message_right_after_a_stop_runs_and_the_stopped_task_still_ends_cancelled() {
    let mut job = Job::running();
    assert_eq!(job.stop(), Some(RunAction::Stop));
    assert_eq!(job.thread.enqueue(&job.send_permit(), 7), Ok(Delivery::Queued));
    job.thread.end_run(Outcome::completed(None));
    assert_eq!(job.status(false), Status::Cancelled);
    assert_eq!(job.thread.run().message, Some(7));
}

#[test]
fn a_restart_goes_before_queued_messages_and_keeps_the_task_open() {
    let mut job = Job::running();
    job.thread.enqueue(&job.send_permit(), 5).unwrap();
    let restarted = job.thread.restart(&job.send_permit(), 6);
    assert_eq!(restarted, Ok((Delivery::Restarted, Some(RunAction::Stop))));
    assert_eq!(job.status(false), Status::Running);
    job.thread.end_run(Outcome::completed(None));
    assert_eq!(job.status(false), Status::Queued);
    assert_eq!(job.thread.run().message, Some(6));
}

#[test]
fn a_task_ignores_states_that_are_old_late_or_about_another_child() {
    let mut job = Job::running();
    job.status(false);
    let running = job.assignment.state.clone();
    job.thread.end_run(Outcome::completed(Some(0)));
    job.status(false);
    let ended = job.assignment.state.clone();
    let mut stranger = ended.clone();
    stranger.child.as_mut().unwrap().thread_id = [9; 10].into();

    let mut task = Task::new([2; 10].into(), Caller::Owner, Relation::Delegated, "t".into(), NOW);
    let late = TaskState { revision: 99, ..running.clone() };
    let progress = [running.clone(), running, stranger, ended, late]
        .map(|state| task.update(state, Timestamp::UNIX_EPOCH));
    use Progress::*;
    assert_eq!(progress, [Moved, None, None, Ended, None]);
    assert_eq!(task.status(), Status::Completed);
}
