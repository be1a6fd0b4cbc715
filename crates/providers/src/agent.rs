//! An agent's process, from its start to an open conversation, and its end.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use data_encoding::HEXLOWER;
use envlink_lifecycle::{Outcome, RunEvent, RunSpec};
use envlink_platform::process::ancestry;
use envlink_platform::supervisor::Input;
use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, Result};
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdin};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::acp::{Connection, Conversation, SessionOptions, ToolServer};
use crate::discovery::SearchPath;
use crate::driver::{Driver, Launch, LaunchContext, LaunchMode};
use crate::failure::{Failure, ProcessExit};
use crate::log_tail::LogTail;
use crate::process::{PIPE_DRAIN_TIMEOUT, ProcessTree};
use crate::sandbox::{self, Plan};
use crate::trust::Extensions;
use crate::{Processes, Provider, RunControl, shortage};

/// How many threads' failed loads a provider remembers.
const MAX_FAILED_LOADS: usize = 1_000;

/// A running agent with an open conversation.
pub(crate) struct Agent {
    pub(crate) setup: Setup,
    pub(crate) connection: Connection,
    pub(crate) conversation: Conversation,
    /// The mode of its own that it was put in.
    pub(crate) mode: Option<&'static str>,
    /// What it was started without.
    pub(crate) warnings: Vec<String>,
    /// The process behind its adapter, if the adapter would not report its death.
    pub(crate) worker: Option<u32>,
    /// The cost that it gave last. That of a conversation that it has loaded is unknown at first.
    pub(crate) cost: Option<f64>,
    process: Process,
}

/// What an agent is started for. A turn with another setup needs another process.
#[derive(Clone)]
pub(crate) struct Setup {
    pub(crate) provider: Arc<Provider>,
    pub(crate) driver: &'static Driver,
    pub(crate) launch_mode: LaunchMode,
    pub(crate) spec: RunSpec,
    pub(crate) extensions: Extensions,
    pub(crate) tools: ToolServer,
}

struct Process {
    tree: ProcessTree,
    log: LogTail,
    reading: AbortOnDropHandle<()>,
}

impl Agent {
    /// Starts the agent and opens the turn's conversation, or a new one. If that ends the turn, no
    /// process is left.
    pub(crate) async fn start(
        setup: Setup,
        processes: &Processes,
        control: &RunControl,
    ) -> Result<Self, Outcome> {
        let stop = &control.stop;
        let (launch, mut tree, stdin) = setup.spawn(processes, stop).await?;
        let (stdout, stderr) = tree.output().map_err(|cause| setup.not_started(cause))?;
        let process = Process::new(tree, stderr);
        let warnings = [&launch.warning, &setup.extensions.warning];
        let mut warnings = Vec::from_iter(warnings.into_iter().flatten().cloned());
        let (mode, mut connected) = (launch.mode, None);
        let opened = async {
            let connection = Connection::new(stdin, stdout, process.log.clone()).await?;
            setup.open(connected.insert(connection), launch).await
        };
        let timeout = setup.provider.settings.start_timeout();
        let opened = stop.run_until_cancelled(tokio::time::timeout(timeout, opened)).await;
        let was_loading = connected.as_ref().is_some_and(|connection| connection.is_loading);
        let failure = match (opened, connected) {
            (Some(Ok(Ok(conversation))), Some(connection)) => {
                setup.provider.failed_loads.lock().retain(|thread| *thread != setup.spec.thread);
                // Some adapters take the nearest of their models.
                if let Some((asked, taken)) = setup.spec.model.as_ref().zip(conversation.model())
                    && asked != taken
                {
                    warnings.push(format!(
                        "the agent chose {} for the requested model {}",
                        quoted(taken),
                        quoted(asked)
                    ));
                }
                let cost =
                    (conversation.is_new || setup.driver.counts_cost_by_process).then_some(0.0);
                return Ok(Self {
                    cost,
                    setup,
                    connection,
                    conversation,
                    mode,
                    warnings,
                    worker: None,
                    process,
                });
            }
            (Some(Ok(Err(failure))), _) => Some(failure),
            (Some(_), _) => Some(Failure::StartTimeout(timeout)),
            (None, _) => None,
        };
        let exit = process.ended().await;
        let error = setup.error(failure.ok_or(Outcome::stopped())?, exit);
        if !was_loading {
            return Err(error.into());
        }
        Self::after_failed_load(setup, error, processes, control).await
    }

    /// The first failure keeps the conversation: a hang or a crash may pass, and a transcript has less
    /// than the agent saved. The second in a row gives it up, so that the thread can go on.
    async fn after_failed_load(
        mut setup: Setup,
        error: Error,
        processes: &Processes,
        control: &RunControl,
    ) -> Result<Self, Outcome> {
        let message = format!("the thread's conversation could not be loaded: {}", error.message);
        if !setup.record_failed_load() {
            let retry = "send the message again: if loading fails again, the agent continues from \
                         the thread's transcript";
            let help =
                error.help.iter().fold(retry.to_owned(), |all, more| format!("{all}; {more}"));
            return Err(Error { message, ..error }.help(help).into());
        }
        setup.spec.conversation = None;
        let agent = Box::pin(Self::start(setup, processes, control)).await?;
        let warning = format!(
            "the agent continued from the transcript, because for the second time {message}"
        );
        control.emit(RunEvent::Note(warning.clone())).await;
        control.emit(RunEvent::Warning(warning)).await;
        Ok(agent)
    }

    /// Whether this process can run the turn of `setup` as it is.
    pub(crate) async fn can_run(&mut self, setup: &Setup) -> bool {
        self.connection.drain(Duration::ZERO).await;
        let (was, is) = (&self.setup.spec, &setup.spec);
        Arc::ptr_eq(&self.setup.provider, &setup.provider)
            && self.setup.launch_mode == setup.launch_mode
            && self.setup.extensions == setup.extensions
            && self.setup.tools == setup.tools
            && was.sandbox == is.sandbox
            && (&was.folder, &was.model, &was.effort) == (&is.folder, &is.model, &is.effort)
            && is.conversation.as_ref() == Some(&self.conversation.id)
            && self.connection.is_open()
            && !self.worker_has_died()
    }

    /// Whether `text` is what the agent says when a conversation opens, and so no reply.
    pub(crate) fn is_greeting(&self, text: &str) -> bool {
        let place = self.setup.driver.greeting;
        let greeting = place.and_then(|place| self.conversation.meta.pointer(place));
        greeting.is_some_and(|greeting| greeting == text)
    }

    pub(crate) fn supervisor(&self) -> u32 {
        self.process.tree.pid()
    }

    pub(crate) fn worker_has_died(&self) -> bool {
        let is_alive = |pid| ancestry(pid).is_some_and(|chain| chain.contains(&self.supervisor()));
        self.worker.is_some_and(|pid| !is_alive(pid))
    }

    /// Ends the process and all below it.
    pub(crate) async fn close(self) -> ProcessExit {
        drop(self.connection);
        self.process.ended().await
    }
}

impl Setup {
    pub(crate) fn new(
        provider: Arc<Provider>,
        driver: &'static Driver,
        spec: RunSpec,
        processes: &Processes,
    ) -> Result<Self> {
        let launch_mode = driver.launch_mode(spec.modes);
        let extensions = match launch_mode {
            LaunchMode::Unrestricted => Extensions::default(),
            _ => sandbox::reading_folder(&spec, &provider.home, || {
                Extensions::find(&spec.folder, &driver.extensions, &spec.trusted)
            })?,
        };
        // A project that could guess the server's name could put its own server in its place. The name
        // stays the same for a thread, whose conversation is full of it.
        let env = provider.thread_variables(&spec);
        let secret = digest(&SHA256, format!("{} {env:?}", spec.thread).as_bytes());
        let name = format!("envlink{}", HEXLOWER.encode(&secret.as_ref()[..6]));
        let tools =
            ToolServer { name, program: sandbox::envlink_for(&spec, &processes.program), env };
        Ok(Self { provider, driver, launch_mode, spec, extensions, tools })
    }

    fn not_started(&self, cause: io::Error) -> Error {
        Error::new(
            Code::ProviderError,
            format!("the provider \"{}\" could not be started: {cause}", self.provider.id),
        )
    }

    pub(crate) fn error(&self, failure: Failure, exit: ProcessExit) -> Error {
        failure.into_error(&self.provider.id, self.driver.login, exit)
    }

    /// Returns whether the thread's previous load failed too.
    fn record_failed_load(&self) -> bool {
        let mut failed = self.provider.failed_loads.lock();
        let is_repeat = failed.contains(&self.spec.thread);
        if !is_repeat {
            failed.insert(0, self.spec.thread.clone());
            failed.truncate(MAX_FAILED_LOADS);
        }
        is_repeat
    }

    async fn spawn(
        &self,
        processes: &Processes,
        stop: &CancellationToken,
    ) -> Result<(Launch, ProcessTree, ChildStdin), Outcome> {
        let Self { provider, driver, launch_mode, spec, extensions, tools } = self;
        let search = SearchPath::of(&provider.settings);
        let program = search.locate(&provider.id, driver, &provider.settings)?;
        let context = LaunchContext {
            settings: &provider.settings,
            home: &provider.home,
            agent_files: sandbox::agent_files(spec, &provider.home),
            spec,
            launch_mode: *launch_mode,
            tools,
            extensions,
        };
        let path = search.for_program(&program);
        let arguments = driver.command_with(&provider.settings).into_iter().skip(1);
        let start = Vec::from_iter([program].into_iter().chain(arguments));
        let plan = Plan::new(provider, spec, &path, &start)?;
        let prepare = || -> io::Result<_> {
            let launch = || driver.launch.map(|launch| launch(&context)).transpose();
            let launch = sandbox::reading_folder(spec, &provider.home, launch)
                .map_err(io::Error::other)??
                .unwrap_or_default();
            let words =
                Vec::from_iter(start.iter().map(OsString::from).chain(launch.args.iter().cloned()));
            let mut command =
                Processes::command(provider, spec, plan.as_ref(), &path, Input::Relayed, &words)?;
            command.envs(launch.env.iter().cloned());
            Ok((launch, command))
        };
        let failed = |cause| Outcome::from(self.not_started(cause));
        let Some(plan) = &plan else {
            let spawn = || {
                prepare().and_then(|(launch, command)| {
                    Ok((launch, processes.spawn(&spec.thread, command)?))
                })
            };
            let (launch, (tree, stdin)) =
                shortage::retry(stop, spawn).await.ok_or(Outcome::stopped())?.map_err(failed)?;
            return Ok((launch, tree, stdin));
        };
        let spawn = || {
            prepare().and_then(|(launch, command)| {
                Ok((launch, processes.spawn_command(&spec.thread, command)?))
            })
        };
        let (launch, (mut tree, control_pipe)) =
            shortage::retry(stop, spawn).await.ok_or(Outcome::stopped())?.map_err(failed)?;
        processes.open_sandbox(&spec.thread, &mut tree, &control_pipe, plan).await?;
        Ok((launch, tree, control_pipe.into_stdin().map_err(failed)?))
    }

    async fn open(
        &self,
        connection: &mut Connection,
        launch: Launch,
    ) -> Result<Conversation, Failure> {
        let Self { provider, spec, .. } = self;
        let tools = (!launch.has_tools).then(|| self.tools.clone());
        // The known agents find their own logins, and Gemini's `authenticate` replaces the owner's.
        let login_timeout =
            (!self.driver.is_known()).then(|| provider.settings.start_timeout() / 2);
        let options =
            SessionOptions { folder: spec.folder.clone(), tools, meta: launch.meta, login_timeout };
        let mut conversation = connection.open(&options, spec.conversation.as_deref()).await?;

        // A guest controls an agent in a sandbox, so what it reports is not kept for other threads.
        let is_trusted = spec.sandbox.is_none();
        if is_trusted {
            provider.steers.store(connection.steers, Ordering::Relaxed);
        }
        // A loaded conversation may have another model than the default, or list none.
        let listed = conversation.choices();
        if is_trusted
            && !listed.models.is_empty()
            && (conversation.is_new || provider.choices().models.is_empty())
        {
            *provider.choices.lock() = listed;
        }
        if let Some(model) = &spec.model {
            connection.set_model(&mut conversation, model).await.map_err(
                |failure| match failure {
                    Failure::Refused { .. } if failure.code() == Code::ProviderError => {
                        Failure::Invalid(provider.no_such_model(model).into())
                    }
                    other => other,
                },
            )?;
        }
        if let Some(effort) = &spec.effort {
            let efforts = conversation.choices().efforts;
            let known = efforts.iter().find(|own| own.eq_ignore_ascii_case(effort));
            let known = known.ok_or_else(|| {
                Failure::Invalid(provider.no_such_effort(effort, &efforts).into())
            })?;
            connection.set_effort(&mut conversation, known).await?;
        }
        // Last, because a change of model can change the mode.
        if let Some(mode) = launch.mode {
            connection.set_mode(&conversation.id, mode).await?;
        }
        Ok(conversation)
    }
}

impl Process {
    fn new(tree: ProcessTree, mut pipe: ChildStderr) -> Self {
        let log = LogTail::default();
        let tail = log.clone();
        let reading = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut chunk = vec![0; 8192];
            while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
                tail.push(&chunk[..length]);
            }
        }));
        Self { tree, log, reading }
    }

    /// Waits for the tree to end, as it does once its connection has been dropped.
    async fn ended(mut self) -> ProcessExit {
        let status = self.tree.ended().await;
        let _ = tokio::time::timeout(PIPE_DRAIN_TIMEOUT, self.reading).await;
        ProcessExit { status, stderr: self.log.text() }
    }
}
