//! `send`.

use std::path::PathBuf;

use envlink_api::{GetTask, SendMessage, Sent};
use envlink_client::Client;
use envlink_lifecycle::{Message, SendMode};
use envlink_policy::{Error, Result};

use super::follow::Follower;
use crate::input;
use crate::output::{self, Exit, Output};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  envlink send 3f9a --follow 'now add a test for it'
  envlink send 3f9a --steer 'leave the migrations alone'
  envlink send 3f9a --proceed")]
pub(crate) struct Send {
    /// The task's or thread's id
    id: String,
    /// The message, or - to read it from standard input
    #[arg(required_unless_present = "proceed")]
    message: Option<String>,
    /// The machine that the thread runs on, if it is not the thread of a task from here
    #[arg(long, value_name = "PEER")]
    on: Option<String>,
    /// Attach a file; repeat for up to 8
    #[arg(long = "attach", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Interrupt the current turn, instead of waiting for it to end
    #[arg(long)]
    restart: bool,
    /// Send it into the current turn, if the agent supports that
    #[arg(long, conflicts_with_all = ["restart", "sync", "proceed"])]
    steer: bool,
    /// Take the thread out of plan mode, to carry out its plan
    #[arg(long)]
    proceed: bool,
    /// Merge your newer edits into its worktree first; on a conflict nothing is changed or run
    #[arg(long)]
    sync: bool,
    /// Stream its task's output until that ends. Ctrl-C leaves it running
    #[arg(long)]
    follow: bool,
    /// Makes the command safe to repeat
    #[arg(long)]
    key: Option<String>,
}

impl Send {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let Self { id: target, on: environment, sync, proceed, key, .. } = self;
        let mode = match (self.restart, self.steer) {
            (true, _) => SendMode::Restart,
            (_, true) => SendMode::Steer,
            _ => SendMode::Auto,
        };
        let message = self.message.map_or_else(|| Ok(Message::GO_AHEAD.to_owned()), input::text)?;
        let files = input::paths(self.files);
        let sent = client
            .call(SendMessage { environment, target, message, mode, key, files, sync, proceed })
            .await?;
        if !self.follow {
            return output.result(&sent, describe);
        }
        let Some(id) = sent.task_id else {
            let error = Error::invalid(
                "there is no task to follow, since you did not delegate that thread",
            );
            return Err(error
                .after("the message was sent")
                .help("`envlink show THREAD --follow` streams the thread"));
        };
        sent.note
            .iter()
            .filter(|_| !output.is_json())
            .for_each(|note| output::attention("note", &output::with_flags(note)));
        let task = client
            .call(GetTask { task: id.to_string(), or_child: false, changes_so_far: false })
            .await?;
        Follower::new(client, output, task).follow().await
    }
}

fn describe(Sent { delivery, task_id, note }: &Sent) -> String {
    let note = note.as_ref().map(|note| format!(": {}", output::with_flags(note)));
    let task =
        task_id.as_ref().map(|id| format!(" `envlink show {id} --follow` streams the answer."));
    format!("Sent ({delivery}){}.{}", note.unwrap_or_default(), task.unwrap_or_default())
}
