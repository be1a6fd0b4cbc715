//! The processes that work for threads, each under a keeper.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use envlink_platform::keeper::{self, Input};
use envlink_policy::ThreadId;
use parking_lot::Mutex;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use crate::{Provider, Turn};

/// How much of the end of standard error goes with a failure.
pub(crate) const STDERR_TAIL: usize = 2_000;
/// How long a silent pipe is waited for after the tree has ended. It stays open only if the
/// command handed it to a process outside the tree.
pub(crate) const LAST_WORDS: Duration = Duration::from_millis(200);

/// Which thread each keeper works for, so that a process below one can be told from the owner's.
#[derive(Debug, Clone, Default)]
pub struct Processes(Arc<Mutex<HashMap<u32, ThreadId>>>);

/// A running process tree. It ends when its [`Pipes::lifeline`] is dropped.
#[derive(Debug)]
pub(crate) struct Tree {
    keeper: Child,
    pid: u32,
    processes: Processes,
}

#[derive(Debug)]
pub(crate) struct Pipes {
    pub(crate) lifeline: ChildStdin,
    pub(crate) stdout: ChildStdout,
    pub(crate) stderr: ChildStderr,
}

impl Processes {
    /// The thread whose keeper is among these processes.
    pub fn thread_among(&self, ancestry: &[u32]) -> Option<ThreadId> {
        let keepers = self.0.lock();
        ancestry.iter().find_map(|pid| keepers.get(pid).cloned())
    }

    /// A command for `words` in the turn's folder, with the provider's environment.
    pub(crate) fn command(
        provider: &Provider,
        turn: &Turn,
        input: Input,
        words: &[impl AsRef<OsStr>],
    ) -> io::Result<Command> {
        let mut command = Command::from(keeper::command(input, words)?);
        command.current_dir(&turn.folder).env("PWD", &turn.folder);
        command.envs(provider.settings.expanded_env()).envs(turn.tools.env.iter().cloned());
        Ok(command)
    }

    pub(crate) fn spawn(
        &self,
        thread: &ThreadId,
        mut command: Command,
    ) -> io::Result<(Tree, Pipes)> {
        // Held across the spawn, so that nothing below the keeper can call before it is known.
        let mut keepers = self.0.lock();
        let mut keeper = command.spawn()?;
        let (Some(pid), Some(lifeline), Some(stdout), Some(stderr)) =
            (keeper.id(), keeper.stdin.take(), keeper.stdout.take(), keeper.stderr.take())
        else {
            return Err(io::Error::other("the process has no pipes"));
        };
        keepers.insert(pid, thread.clone());
        Ok((Tree { keeper, pid, processes: self.clone() }, Pipes { lifeline, stdout, stderr }))
    }
}

impl Tree {
    /// Resolves, with the command's exit status, once no process of the tree is left.
    pub(crate) async fn ended(&mut self) -> Option<i32> {
        let code = self.keeper.wait().await.ok()?.code();
        if code.is_none() {
            keeper::end_orphans_of(self.pid);
        }
        code
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.processes.0.lock().remove(&self.pid);
    }
}
