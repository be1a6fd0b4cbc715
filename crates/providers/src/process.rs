//! The processes that work for threads, each under a supervisor.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use envlink_lifecycle::RunSpec;
use envlink_platform::supervisor::{self, ControlPipe, Input};
use envlink_policy::ThreadId;
use parking_lot::{Mutex, RwLock};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use crate::{Inputs, Provider};

/// How long a silent pipe is waited for after the tree has ended. It stays open only if the
/// command handed it to a process outside the tree.
pub(crate) const PIPE_DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

/// Which thread each supervisor works for, to distinguish a thread's processes from the owner's.
#[derive(Debug, Clone, Default)]
pub struct Processes {
    /// The `envlink` binary, from which agents get their tools.
    pub(crate) program: PathBuf,
    pub inputs: Inputs,
    supervisors: Arc<Mutex<HashMap<u32, ThreadId>>>,
    /// Shared by the spawns that are under way, whose supervisors may be at work before they are known.
    spawning: Arc<RwLock<()>>,
}

/// A running process tree. It ends when its control pipe is dropped.
#[derive(Debug)]
pub(crate) struct ProcessTree {
    supervisor: Child,
    pid: u32,
    processes: Processes,
}

#[derive(Debug)]
pub(crate) struct Pipes {
    pub(crate) control_pipe: ChildStdin,
    pub(crate) stdout: ChildStdout,
    pub(crate) stderr: ChildStderr,
}

impl Processes {
    pub fn new(program: PathBuf) -> Self {
        Self { program, ..Self::default() }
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

    /// A command for `words` in the run's folder, with the provider's environment.
    pub(crate) fn command(
        provider: &Provider,
        spec: &RunSpec,
        input: Input,
        words: &[impl AsRef<OsStr>],
    ) -> io::Result<Command> {
        let mut command = Command::from(supervisor::command(input, words)?);
        command.env_clear().envs(provider.environment(spec.for_guest));
        command.current_dir(&spec.folder).env("PWD", &spec.folder);
        command.envs(provider.thread_variables(spec));
        Ok(command)
    }

    pub(crate) fn spawn(
        &self,
        thread: &ThreadId,
        command: Command,
    ) -> io::Result<(ProcessTree, Pipes)> {
        let mut tree = self.start(thread, command)?;
        let (stdout, stderr) = tree.output()?;
        let control_pipe = tree.supervisor.stdin.take().ok_or_else(no_pipes)?;
        Ok((tree, Pipes { control_pipe, stdout, stderr }))
    }

    /// For anything but an agent, whose input is [`Input::Relayed`].
    pub(crate) fn spawn_command(
        &self,
        thread: &ThreadId,
        mut command: Command,
    ) -> io::Result<(ProcessTree, ControlPipe)> {
        let (control_pipe, input) = ControlPipe::new()?;
        command.stdin(input);
        Ok((self.start(thread, command)?, control_pipe))
    }

    fn start(&self, thread: &ThreadId, mut command: Command) -> io::Result<ProcessTree> {
        let _spawning = self.spawning.read();
        let supervisor = command.spawn()?;
        let pid = supervisor.id().ok_or_else(no_pipes)?;
        self.supervisors.lock().insert(pid, thread.clone());
        Ok(ProcessTree { supervisor, pid, processes: self.clone() })
    }
}

fn no_pipes() -> io::Error {
    io::Error::other("the process has no pipes")
}

impl ProcessTree {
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
        self.pid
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
        let (processes, thread) = (Processes::default(), ThreadId::from([1; 10]));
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
