//! The user's own shell, and the `PATH` of a login in it. A service manager gives a node a bare one.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use envlink_lifecycle::RunSpec;
use envlink_platform::shell;
use envlink_platform::supervisor::{self, Input};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use crate::process::ProcessTree;
use crate::provider::Login;
use crate::{Processes, Provider, shortage};

/// A profile that takes longer is waiting for something that will not come.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// Only the first call starts a login, since a profile can take a second.
pub(super) async fn of<'a>(
    provider: &'a Provider,
    processes: &Processes,
    spec: &RunSpec,
) -> io::Result<&'a Login> {
    let find = || async {
        let shell = shell::of_user();
        // A `PATH` in the config is all that the owner wants.
        let is_fixed = provider.settings.env.contains_key("PATH");
        let Some(words) = shell::login_environment(&shell).filter(|_| !is_fixed) else {
            return Ok(Login { shell, path: Vec::new() });
        };
        let start = || {
            let mut command = Command::from(supervisor::command(Input::Nothing, &words)?);
            // Every later command gets the answer, so nothing of this task may shape it: not even its folder.
            command.env_clear().envs(provider.environment(true)).current_dir("/");
            processes.spawn_command(&spec.thread, command)
        };
        // To stop, the caller drops this future.
        let started = shortage::retry(&CancellationToken::new(), start).await;
        let (tree, _control_pipe) = started.ok_or(io::ErrorKind::Interrupted)??;
        let printed = tokio::time::timeout(TIMEOUT, read_path(tree)).await;
        let path = printed.unwrap_or(Ok(None))?.unwrap_or_else(|| {
            tracing::warn!(shell = %shell.display(), "a login did not give its PATH");
            Vec::new()
        });
        Ok(Login { shell, path })
    };
    provider.login.get_or_try_init(find).await
}

async fn read_path(mut tree: ProcessTree) -> io::Result<Option<Vec<PathBuf>>> {
    let ((stdout, mut stderr), mut printed) = (tree.output()?, Vec::new());
    let (mut stdout, mut nowhere) = (stdout.take(MAX_OUTPUT_BYTES), tokio::io::sink());
    tokio::try_join!(stdout.read_to_end(&mut printed), tokio::io::copy(&mut stderr, &mut nowhere))?;
    tree.ended().await;

    let printed = String::from_utf8_lossy(&printed);
    let path = printed.lines().rev().find_map(|line| line.strip_prefix("PATH="));
    // A relative entry would be read from the thread's folder.
    Ok(path.map(|path| std::env::split_paths(path).filter(|entry| entry.is_absolute()).collect()))
}
