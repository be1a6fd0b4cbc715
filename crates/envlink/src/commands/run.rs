//! `run`.

use envlink_client::Client;
use envlink_lifecycle::TaskSpec;
use envlink_policy::{ProviderId, Result};

use super::start::{AgentOptions, StartOptions};
use crate::input;
use crate::output::{self, Exit, Output};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  envlink run --on box --project app 'make the flaky upload test pass'
  envlink run --on box --provider codex --timeout 30m 'upgrade the toolchain'

Ctrl-C stops the task. Closing the terminal leaves it running. For a command, see `envlink exec`.")]
pub(crate) struct Run {
    /// What to do, in quotes, or - to read it from standard input
    task: String,
    #[command(flatten)]
    agent: AgentOptions,
    #[command(flatten)]
    options: StartOptions,
    /// If its machine's node crashes or restarts, resume the agent, up to 3 times
    #[arg(long)]
    resume: bool,
}

impl Run {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let Self { task, agent, options, resume } = self;
        let spec = TaskSpec { message: input::text(task)?, resume, ..agent.into_spec() };
        if options.is_for_several() {
            return options.start_each(spec, client, output).await;
        }
        let is_shell = spec.provider.as_deref() == Some(ProviderId::shell().as_str());
        let exit = match options.start(spec, client, output).await? {
            Some(follower) => follower.follow().await?,
            None => Exit::Done,
        };
        // At the end, by when the other side of a pipe has had time to write.
        if is_shell && envlink_platform::stdin::has_unread_bytes() {
            let note =
                "the command did not get the input that was piped in; `envlink exec` passes it on";
            output::attention("note", note);
        }
        Ok(exit)
    }
}
