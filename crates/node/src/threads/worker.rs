//! The tasks that drive providers: one for each thread that has a run under way or an agent's
//! process kept for its next.

use std::collections::HashMap;
use std::num::NonZeroU32;

use envlink_lifecycle::{Answer, Outcome, Phase, RunSpec};
use envlink_policy::{Code, Error, Modes, ThreadId};
use envlink_providers::{RunControl, Session};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::recorder::{Failure, Recorder};
use super::{runs, transcript};
use crate::code::{retention, worktrees};
use crate::node::Node;
use crate::output::pacing::Pacers;

pub(crate) struct Workers {
    /// Commands come from commits, a few to a run, so these queues need no bound of their own.
    queues: Mutex<HashMap<ThreadId, mpsc::UnboundedSender<Command>>>,
    /// An idle agent holds hundreds of megabytes, so no more are kept than may run at once.
    idle_places: Semaphore,
    tracker: TaskTracker,
    pub(crate) pool: Handle,
    pub(crate) pacers: Pacers,
}

pub(crate) enum Command {
    Begin(Box<Run>),
    Resume(Answer),
    ChangeModes(Modes),
    /// End the thread's processes, and then this run if it is waiting for that.
    Stop {
        run: u32,
    },
}

pub(crate) struct Run {
    pub(super) spec: RunSpec,
    pub(super) worksite: Option<worktrees::Needed>,
}

struct Worker {
    node: Node,
    thread: ThreadId,
    session: Session,
    has_worktree: bool,
    commands: mpsc::UnboundedReceiver<Command>,
}

impl Workers {
    pub(crate) fn new(max_running: NonZeroU32, pool: Handle) -> Self {
        let idle_places = Semaphore::new((max_running.get() as usize).min(Semaphore::MAX_PERMITS));
        let (queues, pacers) = Default::default();
        Self { queues, idle_places, tracker: TaskTracker::new(), pool, pacers }
    }

    pub(crate) fn command(&self, node: &Node, thread: ThreadId, command: Command) {
        let mut queues = self.queues.lock();
        let queue = queues.entry(thread.clone()).or_insert_with(|| {
            let (queue, commands) = mpsc::unbounded_channel();
            let span = tracing::error_span!("thread", %thread);
            let worker = Worker {
                node: node.clone(),
                thread,
                session: Session::new(node.processes.clone()),
                has_worktree: false,
                commands,
            };
            self.tracker.spawn_on(worker.serve().instrument(span), &self.pool);
            queue
        });
        if queue.send(command).is_err() {
            tracing::error!("a thread's worker is gone");
        }
    }

    pub(crate) fn threads(&self) -> Vec<ThreadId> {
        self.queues.lock().keys().cloned().collect()
    }

    /// Resolves once every worker has left, which they do when the node drains.
    pub(crate) async fn finished(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }
}

impl Worker {
    async fn serve(mut self) {
        while let Some(command) = self.next().await {
            match command {
                Command::Begin(run) => {
                    let number = run.spec.number;
                    let outcome = self.run(*run).await;
                    self.record_end(number, Some(outcome)).await;
                }
                Command::Stop { run } => {
                    self.session.close().await;
                    self.record_end(run, None).await;
                }
                // These were for a run that has ended meanwhile.
                Command::Resume(_) | Command::ChangeModes(_) => {}
            }
        }
        if self.has_worktree {
            retention::tidy_later(&self.node, self.thread);
        }
    }

    /// The next command, or `None` once the worker has closed its agent and left the table.
    async fn next(&mut self) -> Option<Command> {
        if let Ok(command) = self.commands.try_recv() {
            return Some(command);
        }
        if self.session.is_open()
            && let Ok(_place) = self.node.workers.idle_places.try_acquire()
        {
            let waiting = tokio::time::timeout(self.node.config.agent_idle, self.commands.recv());
            if let Some(Ok(command)) = self.node.draining.run_until_cancelled(waiting).await {
                return command;
            }
        }
        self.session.close().await;
        self.record_notes().await;
        // Under the lock, so that no command is left in a queue that nobody reads.
        let mut queues = self.node.workers.queues.lock();
        self.commands.try_recv().inspect_err(|_| drop(queues.remove(&self.thread))).ok()
    }

    async fn run(&mut self, Run { spec, worksite }: Run) -> Outcome {
        let in_scratch = spec.folder.starts_with(self.node.home.scratch());
        let made =
            if in_scratch { envlink_platform::private::folder(&spec.folder) } else { Ok(()) };
        if made.is_err() || (worksite.is_none() && !spec.folder.is_dir()) {
            let message = "the thread's folder is gone, or cannot be made";
            return Error::new(Code::ProjectNotFound, message).into();
        }
        let Some(provider) = self.node.catalog.get(&spec.provider) else {
            return Error::new(Code::ProviderUnavailable, "its provider is not configured").into();
        };

        let (control, handle) = RunControl::new(spec.modes);
        let recorder = Recorder::new(self.node.clone(), self.thread.clone(), spec.number, handle);
        let (done, mut has_started) = (CancellationToken::new(), false);
        let work = async {
            let _done = done.drop_guard_ref();
            if let Some(needed) = worksite {
                self.has_worktree = true;
                if let Err(outcome) = worktrees::prepare(&self.node, needed, &spec, &control).await
                {
                    return outcome;
                }
            }
            has_started = true;
            self.session.run(provider, spec, control).await
        };
        let (outcome, recorded) =
            tokio::join!(work, recorder.record_run(&mut self.commands, &done));
        if !recorded.as_ref().is_ok_and(|recorded| !recorded.was_stopped) {
            self.session.close().await;
        }
        match recorded {
            Ok(recorded) => Outcome { note: outcome.note.or(recorded.note), ..outcome },
            Err(failure) => {
                unrecorded(failure, provider.id().is_shell(), has_started, outcome.exit_code)
            }
        }
    }

    /// Writes what the closed agent left between turns, since no later run would know of it.
    async fn record_notes(&mut self) {
        for note in self.session.take_notes() {
            let id = self.thread.clone();
            // Tried once: the thread may have been removed, and the log has the note too.
            let written =
                self.node.step(move |step| transcript::note(step, &super::load(step, &id)?, &note));
            if let Err(error) = written.await {
                tracing::warn!(%error, "a note could not be added to its thread");
            }
        }
    }

    /// Writes how run `number` ended, or, without an outcome, that a stop has taken effect.
    ///
    /// It tries until the store takes it: otherwise the run would read as running for ever.
    async fn record_end(&self, number: u32, outcome: Option<Outcome>) {
        let has_process = self.session.is_open();
        let id = self.thread.clone();
        let written = self.node.insist(move |step| {
            let thread = super::load(step, &id)?;
            let outcome = match &thread.run().phase {
                _ if thread.run().number != number => None,
                // The stop is still in the queue, and ends the run once the process is gone.
                Phase::Stopping(_) if has_process => None,
                Phase::Stopping(halt) => Some(halt.clone().into()),
                _ => outcome,
            };
            outcome.map_or(Ok(()), |outcome| runs::end(step, thread, outcome))
        });
        written.await;
    }
}

/// The outcome of a run that the store failed to record. It says whether the work had begun.
fn unrecorded(
    failure: Failure,
    is_shell: bool,
    has_started: bool,
    exit_code: Option<i32>,
) -> Outcome {
    let (lost, error) = match failure {
        // A command is asked about before it starts.
        Failure::Approval(error) if is_shell => return error.into(),
        Failure::Output(error) if !has_started => return error.into(),
        Failure::Approval(error) => ("its request for approval", error),
        Failure::Output(error) => ("all of its output", error),
    };
    let ran = match (is_shell, exit_code) {
        (false, _) => "the agent ran".to_owned(),
        (true, None) => "the command ran until it was stopped".to_owned(),
        (true, Some(code)) => format!("the command ran and exited with status {code}"),
    };
    let message = format!("the node could not store {lost}: {}", error.message);
    Outcome::failed(Error { message, ..error }.after(&ran), exit_code)
}
