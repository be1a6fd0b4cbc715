//! `serve --join`: a throwaway node that works for the machine that invited it.

use std::io::Read;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use envlink_node::{Config, Running};
use envlink_platform::Home;
use envlink_policy::{Access, Error, GrantChange, Result, duration};
use serde_json::json;

use crate::commands::grant_options::GrantOptions;
use crate::output::{Exit, Output};

/// Far more than an invite with all that `invite` says about it.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Worker options")]
pub(super) struct Options {
    /// Join as a worker of the machine that made the invite in this file, in a temporary home
    #[arg(long, value_name = "FILE", requires = "grant", conflicts_with = "listen")]
    join: Option<PathBuf>,
    /// What that machine may do here. It may send any repository, unless --no-new-repos is added
    #[arg(long, value_name = "ACCESS", requires = "join")]
    grant: Option<Access>,
    /// Exit after this long without work [default: never]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, requires = "join")]
    exit_when_idle: Option<Duration>,
    #[command(flatten)]
    options: GrantOptions,
}

pub(super) struct Worker {
    invite: String,
    grant: GrantChange,
    idle: Option<Duration>,
}

impl Options {
    /// `None` for an ordinary node.
    pub(super) fn read(self) -> Result<Option<Worker>> {
        let grant = self.options.with(self.grant);
        let Some(path) = self.join else {
            let stray = Error::invalid("`envlink serve` takes grant options only with --join")
                .help("add --join FILE --grant ACCESS, or leave them out");
            return if grant == GrantChange::default() { Ok(None) } else { Err(stray) };
        };
        let mut bytes = Vec::new();
        std::fs::File::open(envlink_platform::expand_tilde(&path))
            .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
            // What was typed is not repeated, since it may be the invite itself.
            .map_err(|cause| {
                Error::invalid(format!("cannot read the file that --join names: {cause}"))
                    .help("save what `envlink invite --workers` prints in a file, and pass its path to --join")
            })?;
        Ok(Some(Worker {
            invite: String::from_utf8_lossy(&bytes).into_owned(),
            grant,
            idle: self.exit_when_idle,
        }))
    }
}

impl Worker {
    pub(super) async fn run(
        self,
        config: Config,
        asked_to_end: impl Future<Output = ()>,
        output: Output,
    ) -> Result<Exit> {
        let unusable = |cause| {
            Error::invalid(format!("cannot make a temporary home: {cause}"))
                .help("set TMPDIR to a folder on a local disk")
        };
        let folder =
            tempfile::Builder::new().prefix("envlink-worker-").tempdir().map_err(unusable)?;
        let home = Home::at(&folder.path().join("home")).map_err(unusable)?;
        let config = Config {
            max_running: self.grant.max_running.flatten().unwrap_or(config.max_running),
            ..config
        };
        let node = Running::start(&home, config).await?;
        let served = self.serve(&node, &home, asked_to_end, output).await;
        node.shut_down().await;
        // A build may have left folders that are read-only.
        let _ = envlink_platform::files::remove_all(folder.path());
        served
    }

    async fn serve(
        self,
        node: &Running,
        home: &Home,
        asked_to_end: impl Future<Output = ()>,
        output: Output,
    ) -> Result<Exit> {
        let mut asked_to_end = pin!(asked_to_end);
        let membership = tokio::select! {
            joined = node.join(&self.invite, self.grant) => joined?,
            () = &mut asked_to_end => return Ok(Exit::NotCompleted),
        };
        let (caller, label, home) = (&membership.caller_label, &membership.known_as, home.path());
        let joined = json!({ "environmentId": node.host().environment_id, "label": label, "joined": caller, "home": home });
        let announced = output.result(&joined, |_| {
            format!(
                "Joined \"{caller}\" as \"{label}\", with a temporary home in {}.",
                home.display()
            )
        });
        membership.serve(self.idle, asked_to_end).await;
        announced
    }
}
