//! `run`.

use envlink_client::Client;
use envlink_lifecycle::TaskSpec;
use envlink_policy::{Asked, InteractionMode, ProviderId, Result};

use super::start::StartOptions;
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
    /// An agent, or "shell" to run the task as a command [default: that machine's default agent]
    #[arg(long)]
    provider: Option<String>,
    /// The agent's model
    #[arg(long)]
    model: Option<String>,
    /// Plan, and change nothing
    #[arg(long)]
    plan: bool,
    #[command(flatten)]
    options: StartOptions,
}

impl Run {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let Self { task, provider, model, plan, options } = self;
        let is_shell = provider.as_deref() == Some(ProviderId::shell().as_str());
        let asked = Asked { runtime: None, interaction: plan.then_some(InteractionMode::Plan) };
        let message = input::text(task)?;
        let spec = TaskSpec { message, provider, model, asked, ..TaskSpec::default() };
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
