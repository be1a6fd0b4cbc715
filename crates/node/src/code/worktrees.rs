//! Making a thread's worktree ready for a run, and removing it when it holds nothing of worth.

use std::path::PathBuf;
use std::sync::Arc;

use envlink_policy::text::{abridged, quoted};
use envlink_policy::{Error, InteractionMode, Result, ThreadId, Worksite};
use envlink_providers::{Ending, Event, Reins, Session, Turn};
use envlink_store::Project;
use envlink_worktree::Worktree;
use tokio::sync::mpsc;

use crate::node::Node;

/// How much of a setup command's output is kept in the transcript.
const SETUP_OUTPUT: usize = 4_000;

/// Makes the worktree if it is missing, and runs the project's setup in it once. An error ends the run.
pub(crate) async fn prepare(
    node: &Node,
    site: &Worksite,
    project: Option<Project>,
    turn: &Turn,
    reins: &Reins,
) -> Result<(), Ending> {
    let (worktree, folder) = (Arc::new(Worktree::at(site)), turn.folder.clone());
    let (owners, shared, setup) =
        project.map(|project| (project.folder, project.shared, project.setup)).unwrap_or_default();
    let opening = Arc::clone(&worktree);
    let unshared = node.git.on(&site.top).await.run(move || {
        opening.open().and_then(|()| opening.enter(&folder))?;
        let missing =
            shared.into_iter().map(|path| Ok((!opening.share(&owners, &path)?).then_some(path)));
        missing.filter_map(Result::transpose).collect::<Result<Vec<PathBuf>>>()
    });
    for path in unshared.await? {
        let path = quoted(&path.to_string_lossy());
        say(
            reins,
            Event::Note(format!(
                "{path} is not shared: the project lacks it, or the tree has its own"
            )),
        )
        .await;
    }

    let plans = reins.modes.borrow().interaction == InteractionMode::Plan;
    if let Some(command) = setup.filter(|_| !plans && !worktree.is_set_up()) {
        set_up(node, Turn { folder: site.top.clone(), prompt: command, ..turn.clone() }, reins)
            .await?;
        worktree.mark_set_up()?;
    }
    Ok(())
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

/// Has the worktrees that are left from before a restart considered for removal.
pub(crate) fn tidy_all(node: &Node) {
    let folders = std::fs::read_dir(node.home.worktrees()).into_iter().flatten().flatten();
    folders
        .filter_map(|folder| folder.file_name().to_str()?.parse().ok())
        .for_each(|thread| tidy_later(node, thread));
}

/// Removes a thread's worktree after `worktree_idle`, if nothing has worked in it for that long and the
/// caller has stored all its changes. A follow-up makes it again.
pub(crate) fn tidy_later(node: &Node, thread: ThreadId) {
    let (node, idle) = (node.clone(), node.config.worktree_idle);
    node.runtime.clone().spawn(async move {
        tokio::time::sleep(idle).await;
        if let Err(cause) = tidy(&node, thread).await {
            tracing::warn!(%cause, "a worktree could not be removed");
        }
    });
}

async fn tidy(node: &Node, thread: ThreadId) -> Result<()> {
    let site = node.step(move |step| {
        Ok(step.tx.threads.get(&thread)?.and_then(|thread| thread.facts().place.worksite.clone()))
    });
    let Some(site) = site.await? else { return Ok(()) };
    // A run that begins after the check waits here for the removal, and makes the worktree again.
    let turn = node.git.on(&site.top).await;
    let top = site.top.clone();
    let is_in_use = node.step(move |step| {
        let owner = top.file_name().and_then(|name| name.to_str()?.parse().ok());
        let (mut in_use, busy) =
            (false, [step.tx.threads.unsettled()?, step.node.workers.threads()].concat());
        for id in busy.iter().chain(&owner) {
            let Some(thread) = step.tx.threads.get(id)? else { continue };
            let is_recent = step.now.duration_since(thread.last_activity_at).unsigned_abs()
                < step.node.config.worktree_idle;
            in_use |=
                thread.facts().place.folder.starts_with(&top) && (busy.contains(id) || is_recent);
        }
        Ok(in_use)
    });
    if is_in_use.await? {
        return Ok(());
    }
    turn.run(move || Worktree::at(&site).remove_if_stored()).await
}
