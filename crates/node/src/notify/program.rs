//! Running a program that notifies.

use std::io::{Read, Seek, Write};
use std::process::Stdio;
use std::time::Duration;

use envlink_platform::process;
use envlink_policy::text::one_line;
use envlink_policy::{Code, Error, Result, duration};
use tokio::process::Command;

use crate::files::{disk_failure, temporary_file};
use crate::node::Node;

const PATIENCE: Duration = Duration::from_secs(10);
const COMPLAINT_BYTES: u64 = 300;

/// While it runs, the node takes it for the owner's, so it can look the task up.
/// Dropped before it has ended, at its time limit or at a shutdown, it takes its children with it.
struct Running<'a> {
    node: &'a Node,
    pid: Option<u32>,
    child: tokio::process::Child,
}

/// Its input and its errors are files, so that nothing which it leaves running keeps a pipe open.
pub(super) async fn run(node: &Node, mut command: Command, input: &str) -> Result<()> {
    let name = command.as_std().get_program().display().to_string();
    let failed = |what: String| Error::new(Code::CommandFailed, format!("{name} {what}"));
    let (mut stdin, mut stderr) =
        (temporary_file(&node.home).await?, temporary_file(&node.home).await?);
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).map_err(disk_failure)?;
    command.stdin(stdin).stdout(Stdio::null()).stderr(stderr.try_clone().map_err(disk_failure)?);
    command
        .env(envlink_providers::HOME_VARIABLE, node.home.path())
        .current_dir(node.home.path())
        .kill_on_drop(true);

    let child =
        command.spawn().map_err(|cause| failed(format!("could not be started: {cause}")))?;
    node.notifiers.lock().extend(child.id());
    let mut running = Running { node, pid: child.id(), child };
    let Ok(status) = tokio::time::timeout(PATIENCE, running.child.wait()).await else {
        return Err(failed(format!(
            "did not end within {}, and was stopped",
            duration::rough(PATIENCE)
        )));
    };
    let status = status.map_err(|cause| failed(format!("could not be waited for: {cause}")))?;
    if status.success() {
        return Ok(());
    }
    let mut said = Vec::new();
    stderr
        .rewind()
        .and_then(|()| stderr.take(COMPLAINT_BYTES).read_to_end(&mut said))
        .map_err(disk_failure)?;
    let said = one_line(&String::from_utf8_lossy(&said), COMPLAINT_BYTES as usize);
    Err(failed(format!(
        "ended with {status}{}{said}",
        if said.is_empty() { "" } else { ", and said: " }
    )))
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.child.id().into_iter().for_each(process::kill_descendants);
        self.node.notifiers.lock().retain(|pid| Some(*pid) != self.pid);
    }
}
