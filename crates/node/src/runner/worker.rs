//! The tasks that drive providers: one for each thread that has a run under way or an agent's
//! process kept for its next.

use std::collections::HashMap;
use std::sync::Arc;

use envlink_engine::threads::recording;
use envlink_engine::{Run, Topic, WorkerCommand as Command};
use envlink_lifecycle::{Outcome, RunSpec};
use envlink_policy::{Code, Error, Result, ThreadId};
use envlink_providers::{RunControl, Session};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::recorder::{Failure, Recorder};
use super::{sandbox, worktree};
use crate::code::workspaces;
use crate::disk::FOLDER_PATIENCE;
use crate::node::Node;

pub(crate) struct Workers {
    node: Node,
    /// Commands come from commits, a few to a run, so these queues need no bound of their own.
    queues: Mutex<HashMap<ThreadId, mpsc::UnboundedSender<Command>>>,
    /// An idle agent uses hundreds of megabytes, so no more are kept than may run at once.
    idle: TaskTracker,
    tracker: TaskTracker,
}

struct Worker {
    node: Node,
    workers: Arc<Workers>,
    thread: ThreadId,
    session: Session,
    has_worktree: bool,
    commands: mpsc::UnboundedReceiver<Command>,
}

impl Workers {
    pub(crate) fn new(node: Node) -> Arc<Self> {
        let (queues, idle, tracker) = Default::default();
        Arc::new(Self { node, queues, idle, tracker })
    }

    /// Starts a worker for the thread if it has none.
    pub(crate) fn send(self: &Arc<Self>, thread: ThreadId, command: Command) {
        let node = &self.node;
        let mut queues = self.queues.lock();
        let queue = queues.entry(thread.clone()).or_insert_with(|| {
            let (queue, commands) = mpsc::unbounded_channel();
            let span = tracing::error_span!("thread", %thread);
            node.engine.live_threads.lock().insert(thread.clone());
            let worker = Worker {
                node: node.clone(),
                workers: Arc::clone(self),
                thread,
                session: Session::new(node.processes.clone()),
                has_worktree: false,
                commands,
            };
            self.tracker.spawn_on(worker.serve().instrument(span), &node.pool);
            queue
        });
        if queue.send(command).is_err() {
            tracing::error!("a thread's worker is gone");
        }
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
                Command::Answer(_)
                | Command::HoldAnswer(_)
                | Command::Steer(_)
                | Command::SetModes(_) => {}
            }
        }
        if self.has_worktree {
            self.node.reservations.announce();
        }
    }

    /// The next command, or `None` once the worker has closed its agent and left the table.
    async fn next(&mut self) -> Option<Command> {
        if let Ok(command) = self.commands.try_recv() {
            return Some(command);
        }
        if self.session.is_open()
            && self.workers.idle.len() < self.node.config().max_running.get() as usize
        {
            let _idle = self.workers.idle.token();
            let waiting = tokio::time::timeout(self.node.config().agent_idle, self.commands.recv());
            if let Some(Ok(command)) = self.node.shutdown.run_until_cancelled(waiting).await {
                return command;
            }
        }
        self.session.close().await;
        self.record_notes().await;
        self.node.sandboxes.take_refusals(&self.thread);
        // Under the lock, so that no command is left in a queue that nobody reads.
        let mut queues = self.workers.queues.lock();
        let command = self.commands.try_recv().ok();
        if command.is_none() {
            queues.remove(&self.thread);
            self.node.engine.live_threads.lock().remove(&self.thread);
            self.node.signals.publish(&Topic::Closed(self.thread.clone()));
        }
        command
    }

    async fn run(&mut self, Run { mut spec, worktree }: Run) -> Outcome {
        if worktree.is_none()
            && let Err(error) = check_folder(&self.node, &mut spec).await
        {
            return error.into();
        }
        let catalog = self.node.catalog();
        let Some(provider) = catalog.get(&spec.provider) else {
            return Error::new(Code::ProviderUnavailable, "its provider is not configured").into();
        };

        let awaits_fetch = spec.exec.as_ref().is_some_and(|exec| exec.awaits_fetch);
        let site = worktree.as_ref().map(|setup| setup.site.clone());
        // The node writes to a sandbox's worktree only while no process is in it.
        let keeps_agent =
            spec.sandbox.is_none() || site.as_ref().is_none_or(|site| site.owner == self.thread);
        let (control, handle) = RunControl::new(spec.modes);
        let recorder = Recorder::new(self.node.clone(), self.thread.clone(), spec.number, handle);
        let (done, mut has_started) = (CancellationToken::new(), false);
        let work = async {
            let _done = done.drop_guard_ref();
            if let Some(setup) = worktree {
                self.has_worktree = true;

                if let Err(outcome) =
                    worktree::prepare(&self.node, setup, &mut spec, &mut self.session, &control)
                        .await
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
        } else if let Some(site) =
            site.as_ref().filter(|_| awaits_fetch && outcome.exit_code.is_some())
        {
            self.node.reservations.reserve(site);
        }
        if !keeps_agent {
            self.session.close().await;
        }
        let may_have_changed_modes = recorded.as_ref().map_or(true, |own| own.has_changed_modes);
        if let Some(site) = site.filter(|_| may_have_changed_modes) {
            workspaces::retire(&self.node, site).await;
        }
        match recorded {
            Ok(recorded) => {
                let notes = outcome
                    .note
                    .or(recorded.note)
                    .into_iter()
                    .chain(sandbox::refusals(&self.node, &self.thread).await);
                Outcome {
                    note: notes.reduce(|first, second| format!("{first}; {second}")),
                    ..outcome
                }
            }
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
            let written = self.node.write(move |txn| recording::note(txn, &id, &note));
            if let Err(error) = written.await {
                tracing::warn!(%error, "a note could not be added to its thread");
            }
        }
    }

    /// Retries until it commits: otherwise the run would read as running for ever.
    async fn record_end(&self, number: u32, outcome: Option<Outcome>) {
        let (id, has_process) = (self.thread.clone(), self.session.is_open());
        self.node.retry(move |txn| recording::end(txn, &id, number, outcome, has_process)).await;
    }
}

/// Makes the run's folder if it is a scratch folder, and otherwise checks that it is there.
async fn check_folder(node: &Node, spec: &mut RunSpec) -> Result<()> {
    let folder = &spec.folder.clone();
    let is_there = match folder.starts_with(node.home.scratch()) {
        true => envlink_platform::private::folder(folder).is_ok(),
        false => node.disk.is_folder(folder, FOLDER_PATIENCE).await?,
    };
    let gone = || {
        Error::new(
            Code::ProjectNotFound,
            "the thread's folder no longer exists, or cannot be created",
        )
    };
    is_there.then_some(()).ok_or_else(gone)?;
    sandbox::mark_folder(spec, folder, None).await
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
