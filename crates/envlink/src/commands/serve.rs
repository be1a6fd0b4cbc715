//! `serve`.

use std::io::IsTerminal;

use envlink_node::{Config, Listen, Running};
use envlink_platform::{Home, signal};
use envlink_policy::{Code, Error, Label, Result};
use serde_json::json;
use tracing_subscriber::EnvFilter;

use crate::output::{Exit, Output};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  envlink serve --label box\n\nThe first start sets up everything. RUST_LOG chooses what is logged."
)]
pub(crate) struct Serve {
    /// The name that this machine suggests to others [default: the host name]
    #[arg(long)]
    label: Option<Label>,
    /// Where to take connections from other machines [default: 0.0.0.0:7341]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<Listen>,
}

impl Serve {
    pub(crate) async fn run(self, home: &Home, output: Output) -> Result<Exit> {
        let filter = EnvFilter::try_from_default_env()
            .unwrap_or_else(|_| EnvFilter::new("warn,envlink=info"));
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
        // A log that can no longer be written is no reason to stop serving.
        logs.log_internal_errors(false)
            .with_ansi(std::io::stderr().is_terminal())
            .with_writer(std::io::stderr)
            .init();

        let config = Config::load(home)?;
        let config = Config {
            label: self.label.or(config.label),
            listen: self.listen.unwrap_or(config.listen),
            ..config
        };
        let asked_to_end = signal::termination().map_err(|cause| {
            Error::new(Code::OrchestrationError, format!("cannot listen for signals: {cause}"))
        })?;
        let node = Running::start(home, config).await?;

        let (host, listen) = (node.host(), node.listening());
        let started =
            json!({ "environmentId": host.environment_id, "label": host.label, "listen": listen });
        output.result(&started, |_| {
            format!(
                "\"{}\" is listening on {listen}, with its home in {}.\nLeave this running. To let another machine in, run `envlink invite` in a second terminal.",
                host.label,
                home.path().display()
            )
        })?;
        asked_to_end.await;
        node.shut_down().await;
        Ok(Exit::Done)
    }
}
