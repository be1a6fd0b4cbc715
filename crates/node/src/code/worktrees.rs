//! Making a thread's worktree ready for a run.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use envlink_policy::text::{abridged, quoted};
use envlink_policy::{Error, InteractionMode, Result, Worksite};
use envlink_providers::{Ending, Event, Reins, Session, Turn};
use envlink_store::Project;
use envlink_worktree::{Sharing, Worktree};
use tokio::sync::mpsc;

use crate::node::Node;

/// How much of a setup command's output is kept in the transcript.
const SETUP_OUTPUT: usize = 4_000;

/// The worktree that a run needs.
pub(crate) struct Needed {
    pub(crate) site: Worksite,
    /// It says how to set the worktree up.
    pub(crate) project: Option<Project>,
    /// The run's number, if it answers a further message to the worktree's own thread. An earlier task's
    /// changes may not have been fetched yet.
    pub(crate) follow_up: Option<u32>,
}

/// Makes the worktree if it is missing, and runs the project's setup in it once. An error ends the run.
pub(crate) async fn prepare(
    node: &Node,
    Needed { site, project, follow_up }: Needed,
    turn: &Turn,
    reins: &Reins,
) -> Result<(), Ending> {
    let (worktree, folder) = (Arc::new(Worktree::at(&site)), turn.folder.clone());
    let (opening, setup) =
        (Arc::clone(&worktree), project.as_ref().and_then(|own| own.setup.clone()));
    let unshared =
        node.git.on(&site.top).await.run(move || open(&opening, &folder, project, follow_up));
    for path in unshared.await? {
        let path = quoted(&path.to_string_lossy());
        let note = format!("{path} is not shared: the project lacks it, or the tree has its own");
        say(reins, Event::Note(note)).await;
    }

    let plans = reins.modes.borrow().interaction == InteractionMode::Plan;
    if let Some(command) = setup.filter(|_| !plans && !worktree.is_set_up()) {
        set_up(node, Turn { folder: site.top.clone(), prompt: command, ..turn.clone() }, reins)
            .await?;
        worktree.mark_set_up()?;
    }
    Ok(node.git.on(&site.top).await.run(move || worktree.mark_prepared()).await?)
}

/// Returns the paths that could not be shared.
fn open(
    worktree: &Worktree,
    folder: &Path,
    project: Option<Project>,
    follow_up: Option<u32>,
) -> Result<Vec<PathBuf>> {
    worktree.open()?;
    follow_up.map_or(Ok(()), |run| worktree.begin_run(run))?;
    worktree.enter(folder)?;
    let Some(Project { folder, shared, linked, .. }) = project else { return Ok(Vec::new()) };
    let copies = shared.into_iter().map(|path| (path, Sharing::Copy));
    worktree.share_all(&folder, copies.chain(linked.into_iter().map(|path| (path, Sharing::Link))))
}

/// The setup may run code that was sent, so it is a command like any other: the shell asks about it unless
/// the thread has full access. Its output is a note, and no part of the task's result.
async fn set_up(node: &Node, turn: Turn, reins: &Reins) -> Result<(), Ending> {
    let shell = node
        .catalog
        .get(&envlink_policy::ProviderId::shell())
        .ok_or_else(|| Error::invalid("there is no shell"))?;
    say(reins, Event::Tool(format!("setup: {}", turn.prompt))).await;
    let (events, mut heard) = mpsc::channel(1);
    let own = Reins { modes: reins.modes.clone(), events, stop: reins.stop.clone() };
    let listen = async {
        let mut output = String::new();
        while let Some(event) = heard.recv().await {
            match event {
                Event::Output(_, bytes) => {
                    output = abridged(
                        &(output + &String::from_utf8_lossy(&bytes)),
                        SETUP_OUTPUT,
                        "\n…\n",
                    )
                }
                other => say(reins, other).await,
            }
        }
        output
    };
    let mut session = Session::new(node.processes.clone());
    let (ending, output) = tokio::join!(session.run(shell, turn, own), listen);
    if !output.is_empty() {
        say(reins, Event::Note(format!("the setup printed:\n{}", output.trim_end()))).await;
    }
    match ending {
        Ending::Completed { .. } => Ok(()),
        Ending::Failed { error, .. } => {
            Err(Error { message: format!("in the project's setup, {}", error.message), ..error }
                .into())
        }
        Ending::Stopped => Err(Ending::Stopped),
    }
}

async fn say(reins: &Reins, event: Event) {
    // The recorder listens until the run has ended, unless the store has failed.
    let _ = reins.events.send(event).await;
}
