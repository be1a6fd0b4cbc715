//! `--apply` and `--fetch`: what is fetched when a command has ended.

use envlink_api::{FetchFiles, Task};
use envlink_client::Client;
use envlink_lifecycle::Status;
use envlink_platform::{Home, signal};
use envlink_policy::{Code, Result, TaskId};
use serde::Serialize;

use super::task::get_task;
use crate::commands::changes::{self, Found};
use crate::commands::{get, prompt};
use crate::output::{self, Exit, Output, cannot_listen};

#[derive(Debug, clap::Args)]
pub(super) struct Results {
    /// Copy these files from its folder to this one at the end, also after a failure; repeat for more
    #[arg(long = "fetch", value_name = "GLOB", conflicts_with = "detach")]
    patterns: Vec<String>,
    /// Merge its changes into your working tree at the end; implies --worktree
    #[arg(long, conflicts_with_all = ["detach", "shared"])]
    apply: bool,
}

impl Results {
    pub(super) fn applies(&self) -> bool {
        self.apply
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.fetches() { envlink_node::check_fetch_patterns(&self.patterns) } else { Ok(()) }
    }

    pub(super) fn fetches(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// `exit` is how the command ended. It is returned, unless it is a success and the apply or fetch failed.
    pub(super) async fn bring(
        self,
        exit: Exit,
        home: &Home,
        client: &Client,
        id: &TaskId,
        output: Output,
    ) -> Result<Exit> {
        if !self.apply && !self.fetches() {
            return Ok(exit);
        }
        let task = get_task(client, id).await?;
        let code = task.error.as_ref().map(|error| error.code);
        let has_exited = task.status == Status::Completed || code == Some(Code::CommandFailed);
        let fetches = self.fetches() && (has_exited || code == Some(Code::TimedOut));

        let bring = async {
            let mut failures = Vec::new();
            if self.apply {
                failures.extend(apply(task, has_exited, home, output).await.err());
            }
            if fetches {
                failures.extend(fetch(client, id, self.patterns, output).await.err());
            }
            failures
        };
        // The listener that stopped the command is gone, and Ctrl-C no longer ends this process by itself.
        let mut interrupts = signal::interrupts().map_err(cannot_listen)?;
        let terminated = signal::terminated().map_err(cannot_listen)?;
        let failures = tokio::select! {
            failures = bring => failures,
            _ = interrupts.recv() => return Ok(Exit::INTERRUPTED),
            () = terminated => return Ok(Exit::OWN_FAILURE),
        };
        for failure in &failures {
            output.error(failure);
        }
        Ok(match exit {
            Exit::Status(0) if !failures.is_empty() => Exit::OWN_FAILURE,
            exit => exit,
        })
    }
}

/// A command that was cut short may have left a file half written, so its changes are listed and not applied.
async fn apply(task: Task, has_exited: bool, home: &Home, output: Output) -> Result<()> {
    if !has_exited {
        let changes = task.changes.iter().filter(|changes| changes.branch.is_some());
        changes.for_each(|changes| output::progress(&changes::describe(changes)));
        return Ok(());
    }
    let found = Found::of(task)?;
    if found.changes.branch.is_none() {
        return Ok(());
    }
    let agrees = match found.warning()? {
        Some(warning) => prompt::confirm(&warning, "Apply its changes?").await,
        None => true,
    };
    let (result, text) = found.apply_unread(home, agrees)?;
    tell(output, &result, &text)
}

async fn fetch(client: &Client, id: &TaskId, patterns: Vec<String>, output: Output) -> Result<()> {
    let request = FetchFiles { task: id.to_string(), patterns, to: None, overwrite: false };
    let fetched = get::fetch(client, request).await?;
    tell(output, &fetched, &get::describe(&fetched))
}

/// Standard output is the command's, unless it is JSON.
fn tell(output: Output, result: &impl Serialize, text: &str) -> Result<()> {
    if output.is_json() {
        return output.result(result, |_| String::new()).map(|_| ());
    }
    output::progress(text);
    Ok(())
}
