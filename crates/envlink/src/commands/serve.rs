//! `serve`.

use std::net::SocketAddr;

use envlink_api::{Caller, GetEnvironment};
use envlink_client::Client;
use envlink_console::Console;
use envlink_node::{Config, ConsoleTable, Listen, LogFormat, Running};
use envlink_platform::{Home, program, signal};
use envlink_policy::{Code, Error, Label, Result};
use futures::TryFutureExt;
use futures::future::OptionFuture;
use serde_json::json;

use crate::log;
use crate::output::{self, Exit, Output};

mod join;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  envlink serve --label box\n  envlink serve --join gpu.invite --grant full-access --exit-when-idle 5m\n\nThe first start sets up everything. RUST_LOG chooses what is logged."
)]
pub(crate) struct Serve {
    /// The name that this machine suggests to others [default: the host name]
    #[arg(long)]
    label: Option<Label>,
    /// The address to listen on for other machines [default: 0.0.0.0:7341]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<Listen>,
    /// How to write the log on standard error: text or json [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    /// Exit with 0 if a node already runs in this home, for a service that may be started twice
    #[arg(long, hide = true)]
    unless_running: bool,
    #[command(flatten)]
    worker: join::Options,
}

impl Serve {
    pub(crate) async fn run(self, home: &Home, output: Output) -> Result<Exit> {
        let client = Client::new(home.clone(), Caller::default());
        if self.unless_running && client.call(GetEnvironment { environment: None }).await.is_ok() {
            return Ok(Exit::Done);
        }
        let cannot_start =
            |cause| Error::new(Code::OrchestrationError, format!("cannot start: {cause}"));
        program::prepare_to_serve().map_err(cannot_start)?;
        let (config, worker) = (Config::load(home)?, self.worker.read()?);
        let config = if worker.is_some() { config.for_worker(home) } else { config };
        let config = Config {
            label: self.label.or(config.label),
            listen: self.listen.unwrap_or(config.listen),
            ..config
        };
        let _log = log::start(self.log_format.unwrap_or(config.log_format), home.log())
            .map_err(cannot_start)?;
        let asked_to_end = signal::termination().map_err(output::cannot_listen)?;
        if let Some(worker) = worker {
            return worker.run(config, asked_to_end, output).await;
        }
        let devices = config.console.clone();
        let node = Running::start(home, config).await?;
        let console = match OptionFuture::from(devices.map(|table| open_console(home, table)))
            .await
            .transpose()
        {
            Ok(console) => console,
            Err(error) => {
                node.shut_down().await;
                return Err(error);
            }
        };
        // Leave the starting folder, which may be removed or unmounted. No task depends on the node's
        // folder.
        let _ = std::env::set_current_dir(home.path());

        let (host, listen) = (node.host(), node.listening());
        let started = json!({ "environmentId": host.environment_id, "label": host.label, "listen": listen, "console": console });
        let announced = output.result(&started, |_| {
            format!(
                "\"{}\" is listening on {listen}, with its home in {}.\nLeave this running. To give another machine access, run `envlink invite` in a second terminal.",
                host.label,
                home.path().display()
            )
        });
        if announced.is_ok() {
            asked_to_end.await;
        }
        node.shut_down().await;
        announced
    }
}

/// Serves the console to devices for as long as the process lasts. Returns where.
async fn open_console(
    home: &Home,
    ConsoleTable { public_url, listen }: ConsoleTable,
) -> Result<SocketAddr> {
    let console =
        Console::for_devices(Client::new(home.clone(), Caller::default()), listen, public_url)
            .await?;
    let address = console.listening()?;
    tokio::spawn(console.serve().inspect_err(|cause| tracing::error!("{cause}")));
    Ok(address)
}
