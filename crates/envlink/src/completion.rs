//! Completing a command line. The shell's script calls this program, which asks the node for names and ids.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use clap::builder::StyledStr;
use clap::{Arg, Command, CommandFactory};
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate};
use envlink_api::{Caller, ListProjects, ListTasks, Overview, WatchOverview};
use envlink_client::Client;
use envlink_platform::Home;
use envlink_policy::Result;
use envlink_policy::text::one_line;
use futures::StreamExt;

use crate::args::Args;
use crate::commands::reference::COMPLETION_VARIABLE;

/// A node that does not answer must not hold the prompt up.
const PATIENCE: Duration = Duration::from_secs(1);

type Found = Vec<(String, String)>;

/// Exits once it has printed the completions.
pub(crate) fn run_if_asked() {
    CompleteEnv::with_factory(|| {
        let mut command = Args::command();
        command.build();
        with_candidates(command)
    })
    .var(COMPLETION_VARIABLE)
    .complete();
}

fn with_candidates(command: Command) -> Command {
    let add = |argument: Arg| {
        let look: fn() -> Vec<CompletionCandidate> =
            match argument.get_value_names().unwrap_or_default() {
                [name] if name == "PEER" => || ask(peers),
                [name] if name == "PROJECT" => || ask(projects),
                [name] if name == "TAG" => || ask(tags),
                [name] if name == "ID" => || ask(ids),
                _ => return argument,
            };
        argument.add(ArgValueCandidates::new(look))
    };
    command.mut_args(add).mut_subcommands(with_candidates)
}

/// Without a node there are none.
fn ask(look: impl AsyncFnOnce(&Client) -> Result<Found>) -> Vec<CompletionCandidate> {
    let found = || {
        let named = std::env::args_os().skip_while(|word| word != "--home").nth(1);
        let named = named.or_else(|| std::env::var_os(envlink_node::HOME_VARIABLE));
        let home =
            named.map_or_else(Home::at_default, |folder| Home::at(Path::new(&folder))).ok()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
        runtime.block_on(async {
            tokio::time::timeout(PATIENCE, look(&Client::new(home, Caller::default())))
                .await
                .ok()?
                .ok()
        })
    };
    let candidate = |(value, help): (String, String)| {
        CompletionCandidate::new(value)
            .help((!help.is_empty()).then(|| StyledStr::from(one_line(&help, 60))))
    };
    found().unwrap_or_default().into_iter().map(candidate).collect()
}

async fn peers(client: &Client) -> Result<Found> {
    let Some(Overview { links, grants, .. }) = overview(client).await? else {
        return Ok(Vec::new());
    };
    Ok(names(
        links.into_iter().map(|link| link.label).chain(grants.into_iter().map(|grant| grant.label)),
    ))
}

async fn projects(client: &Client) -> Result<Found> {
    let here = client.call(ListProjects { environment: None }).await?.projects.into_iter();
    let there = descriptions(client).await?.into_iter().flat_map(|machine| machine.projects);
    Ok(names(here.map(|project| project.name).chain(there)))
}

async fn tags(client: &Client) -> Result<Found> {
    Ok(names(descriptions(client).await?.iter().flat_map(|machine| machine.all_tags())))
}

async fn ids(client: &Client) -> Result<Found> {
    let tasks = client
        .call(ListTasks { all_callers: true, ..ListTasks::default() })
        .await?
        .tasks
        .into_iter();
    let last = ("last".to_owned(), "the latest task from this folder".to_owned());
    Ok(tasks
        .map(|task| (task.task_id.to_string(), format!("{}: {}", task.status, task.title)))
        .chain([last])
        .collect())
}

async fn descriptions(client: &Client) -> Result<Vec<envlink_policy::Description>> {
    let links = overview(client).await?.into_iter().flat_map(|overview| overview.links);
    Ok(links.filter_map(|link| link.machine).collect())
}

/// Unlike the list of links, it dials nobody.
async fn overview(client: &Client) -> Result<Option<Overview>> {
    client.stream(WatchOverview {}).await?.next().await.transpose()
}

fn names(all: impl Iterator<Item: ToString>) -> Found {
    BTreeSet::from_iter(all.map(|name| (name.to_string(), String::new()))).into_iter().collect()
}
