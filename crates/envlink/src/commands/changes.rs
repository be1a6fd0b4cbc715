//! `diff` and `apply`. Git runs in this process, as whoever typed the command.

use std::io::{IsTerminal, stdout};

use envlink_api::{Changes, GetTask};
use envlink_client::Client;
use envlink_platform::{Home, real_path};
use envlink_policy::{Error, Result, words};
use envlink_worktree::Checkout;
use serde_json::json;

use crate::output::{self, Exit, Output};

#[derive(Debug, clap::Args)]
pub(crate) struct Of {
    id: String,
}

impl Of {
    pub(crate) async fn diff(self, client: &Client, output: Output) -> Result<Exit> {
        let (changes, checkout) = self.find(client).await?;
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

    pub(crate) async fn apply(self, home: &Home, client: &Client, output: Output) -> Result<Exit> {
        let (changes, checkout) = self.find(client).await?;
        let secret = real_path(home.path())
            .map_err(|cause| Error::invalid(format!("cannot find the node's home: {cause}")))?;
        let files = checkout.apply(&changes.base_commit, &changes.commit, &secret)?;
        output.result(&json!({ "changes": changes, "applied": files }), |_| match files.len() {
            0 => "The working tree has all of these changes already.".to_owned(),
            _ => format!("Changed in {}:\n  {}", checkout.top().display(), files.join("\n  ")),
        })
    }

    /// The checkout that this is run in, if it has the changes, and otherwise the one that they came to.
    async fn find(self, client: &Client) -> Result<(Changes, Checkout)> {
        // Not a wait, which would mark the task's result and reports as seen.
        let task = client.call(GetTask { task: self.id, or_child: true }).await?;
        let changes = task.changes.ok_or_else(|| {
            Error::invalid("that task has no changes")
                .help("only a task that ran in a worktree has, once it has ended")
        })?;
        let here = std::env::current_dir().ok().and_then(|folder| Checkout::holding(&folder).ok());
        let here = here.filter(|checkout| checkout.has(&changes.commit).unwrap_or(false));
        let checkout = here.unwrap_or_else(|| Checkout::at(&changes.checkout));
        Ok((changes, checkout))
    }
}

/// Where a task's changes are, and what to do with them.
pub(super) fn describe(changes: &Changes) -> String {
    let (Some(branch), Some(apply)) = (&changes.branch, &changes.apply_command) else {
        return "It changed nothing.".to_owned();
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
