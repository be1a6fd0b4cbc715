//! The processes that work for threads, each under a supervisor.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use envlink_lifecycle::RunSpec;
use envlink_platform::Home;
use envlink_platform::sandbox::{PROGRAMS, Sandbox, Sockets, diagnose};
use envlink_platform::supervisor::{self, ControlPipe, Input, Spare};
use envlink_policy::{self as policy, Error, Result, ThreadId};
use parking_lot::{Mutex, RwLock};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::sandbox::{self, Plan};
use crate::{Inputs, ModelService, Provider};

/// How long a silent pipe is waited for after the tree has ended. It stays open only if the
/// command handed it to a process outside the tree.
pub(crate) const PIPE_DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

/// Which thread each supervisor works for, to distinguish a thread's processes from the owner's.
#[derive(Debug, Clone)]
pub struct Processes {
    /// The `envlink` binary, from which agents get their tools.
    pub(crate) program: PathBuf,
    pub inputs: Inputs,
    supervisors: Arc<Mutex<HashMap<u32, ThreadId>>>,
    /// Shared by the spawns that are under way, whose supervisors may be at work before they are known.
    spawning: Arc<RwLock<()>>,
    spare: Arc<Mutex<Spare>>,
    sandboxes: mpsc::UnboundedSender<OpenSandbox>,
}

/// A sandbox whose sockets the node has to serve until it is `closed`.
pub struct OpenSandbox {
    pub thread: ThreadId,
    pub sockets: Sockets,
    pub models: Vec<ModelService>,
    pub closed: CancellationToken,
}

/// A running process tree. It ends when its control pipe is dropped.
#[derive(Debug)]
pub(crate) struct ProcessTree {
    supervisor: Child,
    pid: u32,
    processes: Processes,
    /// The id of a sandbox's first process, which is the supervisor. The child is then bubblewrap.
    sandbox: Option<(u32, DropGuard)>,
}

impl Processes {
    pub fn new(program: PathBuf, sandboxes: mpsc::UnboundedSender<OpenSandbox>) -> Self {
        let (inputs, supervisors, spawning, spare) = Default::default();
        Self { program, inputs, supervisors, spawning, spare, sandboxes }
    }

    /// Starts a real sandbox with these options, and nothing of anyone's in it.
    pub async fn try_sandbox(&self, options: &policy::Sandbox, home: &Home) -> Result<()> {
        let sandbox = sandbox::granted(options, home)?;
        let (thread, words) = ("trial".parse()?, [&format!("{PROGRAMS}/envlink"), "--version"]);
        let started = supervisor::command_in(&sandbox, Input::Nothing, &words)
            .and_then(|command| self.spawn_command(&thread, command.into()));
        let (mut tree, control_pipe) = started.map_err(|cause| no_sandbox(&cause.to_string()))?;
        let _sockets = tree.open(&control_pipe, &sandbox).await?;
        match tree.ended().await {
            Some(0) => Ok(()),
            _ => Err(no_sandbox(&tree.read_stderr().await)),
        }
    }

    /// Lets the program of a tree that was started by `plan` begin.
    pub(crate) async fn open_sandbox(
        &self,
        thread: &ThreadId,
        tree: &mut ProcessTree,
        control_pipe: &ControlPipe,
        plan: &Plan,
    ) -> Result<()> {
        let (sockets, closed) =
            (tree.open(control_pipe, &plan.sandbox).await?, CancellationToken::new());
        tree.sandbox = Some((sockets.first_process, closed.clone().drop_guard()));
        // If the node is shutting down, the sandbox has no network for its last moments.
        let _ = self.sandboxes.send(OpenSandbox {
            thread: thread.clone(),
            sockets,
            models: plan.models.clone(),
            closed,
        });
        Ok(())
    }

    /// The thread whose supervisor is among these processes.
    pub fn thread_among(&self, ancestry: &[u32]) -> Option<ThreadId> {
        let find = || ancestry.iter().find_map(|pid| self.supervisors.lock().get(pid).cloned());
        // A spawn can be slow, so only a process that may be below its supervisor waits for it.
        find().or_else(|| {
            let _spawned = ancestry.contains(&std::process::id()).then(|| self.spawning.write())?;
            find()
        })
    }

    /// A command for `words` in the run's folder, with the provider's environment and this `path`. With a
    /// `plan`, it needs [`Self::spawn_command`] and [`Self::open_sandbox`].
    pub(crate) fn command(
        provider: &Provider,
        spec: &RunSpec,
        plan: Option<&Plan>,
        path: &OsStr,
        input: Input,
        words: &[impl AsRef<OsStr>],
    ) -> io::Result<Command> {
        let mut command;
        if let Some(Plan { sandbox, variables, .. }) = plan {
            command = Command::from(supervisor::command_in(sandbox, input, words)?);
            command.envs(variables.iter().cloned());
        } else {
            command = Command::from(supervisor::command(input, words)?);
            command
                .env_clear()
                .envs(provider.environment(spec.for_guest))
                .env("PATH", path)
                .current_dir(&spec.folder);
        }
        command.env("PWD", &spec.folder).envs(provider.thread_variables(spec));
        Ok(command)
    }

    pub(crate) fn spawn(
        &self,
        thread: &ThreadId,
        command: Command,
    ) -> io::Result<(ProcessTree, ChildStdin)> {
        let mut tree = self.start(thread, command)?;
        let control_pipe = tree.supervisor.stdin.take().ok_or_else(no_pipes)?;
        Ok((tree, control_pipe))
    }

    /// For a command, or whatever is in a sandbox.
    pub(crate) fn spawn_command(
        &self,
        thread: &ThreadId,
        mut command: Command,
    ) -> io::Result<(ProcessTree, ControlPipe)> {
        let (control_pipe, input) = ControlPipe::new()?;
        command.stdin(input);
        Ok((self.start(thread, command)?, control_pipe))
    }

    /// As [`Self::spawn_command`] but sooner, for a command with neither a sandbox nor a terminal.
    pub(crate) fn spawn_plain_command(
        &self,
        thread: &ThreadId,
        command: Command,
    ) -> io::Result<(ProcessTree, ControlPipe)> {
        let spawning = self.spawning.read();
        let started = self.spare.lock().run(command.as_std());
        if let Some((supervisor, control_pipe)) = started {
            return Ok((self.register(thread, supervisor)?, control_pipe));
        }
        drop(spawning);
        self.spawn_command(thread, command)
    }

    fn start(&self, thread: &ThreadId, mut command: Command) -> io::Result<ProcessTree> {
        let _spawning = self.spawning.read();
        self.register(thread, command.spawn()?)
    }

    fn register(&self, thread: &ThreadId, supervisor: Child) -> io::Result<ProcessTree> {
        let pid = supervisor.id().ok_or_else(no_pipes)?;
        self.supervisors.lock().insert(pid, thread.clone());
        Ok(ProcessTree { supervisor, pid, processes: self.clone(), sandbox: None })
    }
}

fn no_pipes() -> io::Error {
    io::Error::other("the process has no pipes")
}

fn no_sandbox(said: &str) -> Error {
    sandbox::unavailable(diagnose(said))
}

impl ProcessTree {
    async fn open(&mut self, control_pipe: &ControlPipe, sandbox: &Sandbox) -> Result<Sockets> {
        match control_pipe.open_sandbox(sandbox).await {
            Ok(sockets) => Ok(sockets),
            Err(cause) => {
                self.ended().await;
                let has_died = cause.kind() == io::ErrorKind::UnexpectedEof;
                Err(no_sandbox(&if has_died {
                    self.read_stderr().await
                } else {
                    cause.to_string()
                }))
            }
        }
    }

    /// What a tree that has ended wrote to its standard error.
    async fn read_stderr(&mut self) -> String {
        let mut said = String::new();
        if let Some(stderr) = &mut self.supervisor.stderr {
            let _ = stderr.read_to_string(&mut said).await;
        }
        said
    }

    /// Its standard output and standard error, unless they are a terminal.
    pub(crate) fn output(&mut self) -> io::Result<(ChildStdout, ChildStderr)> {
        self.supervisor.stdout.take().zip(self.supervisor.stderr.take()).ok_or_else(no_pipes)
    }

    /// On Windows a write of input that the command does not read keeps the control pipe open.
    pub(crate) fn end_despite_input(&mut self) {
        if cfg!(windows) {
            // It may have exited by now.
            let _ = self.supervisor.start_kill();
        }
    }

    /// The supervisor's.
    pub(crate) fn pid(&self) -> u32 {
        self.sandbox.as_ref().map_or(self.pid, |(pid, _)| *pid)
    }

    /// Resolves, with the command's exit status, once no process of the tree is left.
    pub(crate) async fn ended(&mut self) -> Option<i32> {
        let code = self.supervisor.wait().await.ok()?.code();
        if code.is_none() {
            supervisor::kill_orphans_of(self.pid);
        }
        code
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        self.processes.supervisors.lock().remove(&self.pid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_below_the_node_waits_for_a_spawn_to_learn_its_thread() {
        let (processes, thread) =
            (Processes::new(PathBuf::new(), mpsc::unbounded_channel().0), ThreadId::from([1; 10]));
        let (supervisor, stranger, node) = (u32::MAX, u32::MAX - 1, std::process::id());
        let spawning = processes.spawning.read();
        assert_eq!(processes.thread_among(&[stranger]), None);

        std::thread::scope(|scope| {
            let early = scope.spawn(|| processes.thread_among(&[supervisor, node]));
            while !processes.spawning.is_locked_exclusive() && !early.is_finished() {
                std::thread::yield_now();
            }
            processes.supervisors.lock().insert(supervisor, thread.clone());
            drop(spawning);
            assert_eq!(early.join().unwrap(), Some(thread));
        });
    }
}
