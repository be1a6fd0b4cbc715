//! `get`.

use std::io::{IsTerminal, stderr};
use std::path::PathBuf;
use std::time::Duration;

use envlink_api::{FetchFiles, FetchedFiles, GetTask};
use envlink_client::Client;
use envlink_policy::{Listing, Result};

use crate::input;
use crate::output::{self, Exit, Output};

/// How often a terminal shows how far a fetch has come.
const REDRAW: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  envlink get 3f9a target/release/app
  envlink get 3f9a 'reports/**/*.xml' --to /tmp/reports")]
pub(crate) struct Get {
    /// The task's id
    id: String,
    /// Files, folders or quoted globs, relative to the folder in which the task ran
    #[arg(required = true)]
    paths: Vec<String>,
    /// Where to put them, under the same paths [default: this folder]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Also replace files that no earlier fetch wrote
    #[arg(long)]
    overwrite: bool,
}

impl Get {
    pub(crate) async fn run(self, client: &Client, output: Output) -> Result<Exit> {
        let to = input::paths(Vec::from_iter(self.to)).pop();
        let fetched = fetch(
            client,
            FetchFiles { task: self.id, patterns: self.paths, to, overwrite: self.overwrite },
        )
        .await?;
        output.result(&fetched, describe)
    }
}

/// Shows its progress on a terminal, and its note.
pub(super) async fn fetch(client: &Client, request: FetchFiles) -> Result<FetchedFiles> {
    let look = GetTask { task: request.task.clone(), or_child: true, changes_so_far: false };
    let (mut fetching, mut is_drawn) = (std::pin::pin!(client.call(request)), false);
    let fetched = loop {
        match tokio::time::timeout(REDRAW, &mut fetching).await {
            Ok(fetched) => break fetched,
            Err(_) if stderr().is_terminal() => {
                output::transfer(
                    client.call(look.clone()).await.ok().and_then(|task| task.transfer).as_ref(),
                );
                is_drawn = true;
            }
            Err(_) => {}
        }
    };
    if is_drawn {
        output::transfer(None);
    }
    fetched.inspect(|fetched| fetched.note.iter().for_each(|note| output::attention("note", note)))
}

pub(super) fn describe(FetchedFiles { folder, files, .. }: &FetchedFiles) -> String {
    let names = Listing::from_iter(files.iter().map(|file| file.path.clone())).summary();
    format!("Fetched {} into {}.", names.unwrap_or_default(), folder.display())
}
