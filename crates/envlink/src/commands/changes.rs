//! `diff` and `apply`. Git runs in this process, as whoever typed the command.

use std::io::{IsTerminal, stdout};

use envlink_api::{Changes, GetTask, Task};
use envlink_client::Client;
use envlink_lifecycle::SentFiles;
use envlink_platform::{Home, real_path};
use envlink_policy::{Error, InteractionMode, Result, words};
use envlink_worktree::{Applied, Checkout};
use serde_json::json;

use crate::output::{self, Exit, Output};

#[derive(Debug, clap::Args)]
pub(crate) struct Diff {
    id: String,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  envlink apply 3f9a
  envlink apply --undo

On a conflict, nothing is changed. If it is interrupted, run it again or undo it.")]
pub(crate) struct Apply {
    #[arg(required_unless_present = "undo")]
    id: Option<String>,
    /// Put back the files that the latest apply in this working tree changed
    #[arg(long)]
    undo: bool,
}

impl Diff {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let (changes, checkout) = find(client, self.id).await?;
        let is_terminal = stdout().is_terminal();
        let patch = checkout.diff(&changes.base_commit, &changes.commit, !is_terminal)?;
        if !(is_terminal || output.is_json()) {
            output::relay(&patch)?;
            return Ok(Exit::Done);
        }
        // Not relayed: a carriage return or a dropped escape sequence would hide a part of the change.
        let text = String::from_utf8_lossy(&patch);
        output.result(&json!({ "changes": changes, "diff": text }), |_| text.to_string())
    }
}

impl Apply {
    pub(crate) async fn run(self, home: &Home, client: &Client, output: Output) -> Result<Exit> {
        let Some(id) = self.id else { return undo(&here()?, None, output) };
        let (changes, checkout) = find(client, id).await?;
        if self.undo {
            return undo(&checkout, Some(&changes), output);
        }
        let secret = real_path(home.path())
            .map_err(|cause| Error::invalid(format!("cannot find the node's home: {cause}")))?;
        let Applied { files, saved } = match &changes.branch {
            Some(branch) => {
                checkout.apply([&changes.base_commit, &changes.commit], branch, &secret)?
            }
            None => Applied::default(),
        };
        let result = json!({ "changes": changes, "applied": files, "saved": saved });
        output.result(&result, |_| match files.len() {
            0 => "The working tree has all of these changes already.".to_owned(),
            _ => format!(
                "{}\n`envlink apply --undo` takes that back.",
                listed("Changed", &checkout, &files)
            ),
        })
    }
}

fn undo(checkout: &Checkout, of: Option<&Changes>, output: Output) -> Result<Exit> {
    let files = checkout.undo(of.map(|changes| &changes.commit))?;
    let result = json!({ "checkout": checkout.top().to_string_lossy(), "restored": files });
    output.result(&result, |_| match files.len() {
        0 => "The working tree is as it was before that already.".to_owned(),
        _ => listed("Put back", checkout, &files),
    })
}

fn listed(what: &str, checkout: &Checkout, files: &[String]) -> String {
    format!("{what} in {}:\n  {}", checkout.top().display(), files.join("\n  "))
}

/// The checkout that this is run in, if it has the changes, and otherwise the one that they came to.
async fn find(client: &Client, id: String) -> Result<(Changes, Checkout)> {
    // Not a wait, which would mark the task's result and reports as seen.
    let mut task = client.call(GetTask { task: id, or_child: true }).await?;
    let changes = task.changes.take().ok_or_else(|| why_no_changes(&task))?;
    let here = here().ok().filter(|checkout| checkout.has(&changes.commit).unwrap_or(false));
    let checkout = here.unwrap_or_else(|| Checkout::at(&changes.checkout));
    Ok((changes, checkout))
}

fn here() -> Result<Checkout> {
    let folder = std::env::current_dir()
        .map_err(|cause| Error::invalid(format!("cannot find the current folder: {cause}")))?;
    Checkout::containing(&folder).map_err(|error| error.help("run this in the working tree"))
}

fn why_no_changes(task: &Task) -> Error {
    let (id, status) = (&task.task_id, task.status);
    if !task.in_worktree {
        Error::invalid("that task has no changes to bring back, since it has no worktree")
            .help("`envlink run --worktree` brings a task's changes back")
    } else if !status.is_final() {
        Error::invalid(format!(
            "that task is {status}, and its changes come back when it has ended"
        ))
        .help(format!("`envlink wait {id}` waits for that"))
    } else if task.interaction_mode == Some(InteractionMode::Plan) {
        Error::invalid("that task only made a plan")
    } else {
        Error::invalid(format!("that task is {status}, and no changes have come back from it"))
            .help(format!(
                "`envlink show {id}` says why; an earlier task of its thread keeps its own"
            ))
    }
}

/// Names the untracked files that were sent.
pub(super) fn describe_sent(sent: &SentFiles) -> Option<String> {
    sent.untracked.summary().map(|names| format!("Untracked files go along: {names}."))
}

/// Where a task's changes are, and what to do with them.
pub(super) fn describe(changes: &Changes) -> String {
    let (Some(branch), Some(apply)) = (&changes.branch, &changes.apply_command) else {
        return match changes.left_behind_count {
            0 => "It changed nothing.".to_owned(),
            _ => "No changes came back.".to_owned(),
        };
    };
    let files = match changes.file_count {
        0 => "no file".to_owned(),
        1..=5 => words::list(&changes.files, "and"),
        count => format!("{count} files"),
    };
    format!(
        "It changed {files}, on the branch {branch}.\n`{apply}` brings that into your working tree."
    )
}
