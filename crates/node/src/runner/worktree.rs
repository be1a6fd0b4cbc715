//! Making a thread's worktree ready for a run.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use envlink_engine::WorktreeSetup;
use envlink_lifecycle::{Outcome, RunEvent, RunSpec, Status};
use envlink_policy::text::{abridged, one_line, quoted};
use envlink_policy::{Error, InteractionMode, ProviderId, Result};
use envlink_providers::{RunControl, Session};
use envlink_store::Project;
use envlink_worktree::{Sharing, Worktree};

use crate::node::Node;

/// How much of a setup command's output is kept in the transcript.
const SETUP_OUTPUT: usize = 4_000;
const LONGEST_TITLE: usize = 2_000;

/// Makes the worktree if it is missing, and runs the project's setup in it once. An error ends the run.
pub(crate) async fn prepare(
    node: &Node,
    WorktreeSetup { site, project, follow_up, continues_task, sync }: WorktreeSetup,
    spec: &RunSpec,
    control: &RunControl,
) -> Result<(), Outcome> {
    let (worktree, folder) = (Arc::new(Worktree::at(&site)), spec.folder.clone());
    let (opening, setup) =
        (Arc::clone(&worktree), project.as_ref().and_then(|own| own.setup.clone()));
    let entered = node.git.on(&site.top).await.run(move || {
        opening.open()?;
        follow_up.map_or(Ok(()), |run| opening.begin_run(run, continues_task))?;
        let dropped =
            follow_up.zip(sync).map(|(run, context)| opening.sync(&context, run)).transpose()?;
        Ok((dropped, enter(&opening, &folder, project)?))
    });
    let (dropped, unshared) = entered.await?;
    if let Some(subjects) = dropped.and_then(|subjects| subjects.summary()) {
        let warning = format!(
            "these commits of the child's conflict with yours, so their changes are uncommitted again: {subjects}"
        );
        control.emit(RunEvent::Warning(warning)).await;
    }
    for path in unshared {
        let path = quoted(&path.to_string_lossy());
        let note = format!("{path} is not shared: the project lacks it, or the tree has its own");
        control.emit(RunEvent::Note(note)).await;
    }

    let plans = control.modes().interaction == InteractionMode::Plan;
    if let Some(command) = setup.filter(|_| !plans && !worktree.is_set_up()) {
        set_up(
            node,
            RunSpec {
                provider: ProviderId::shell(),
                folder: site.top.clone(),
                prompt: command,
                exec: None,
                ..spec.clone()
            },
            control,
        )
        .await?;
        worktree.mark_set_up()?;
    }
    Ok(node.git.on(&site.top).await.run(move || worktree.mark_prepared()).await?)
}

/// Returns the paths that could not be shared.
fn enter(worktree: &Worktree, folder: &Path, project: Option<Project>) -> Result<Vec<PathBuf>> {
    worktree.enter(folder)?;
    let Some(Project { folder, shared, linked, .. }) = project else { return Ok(Vec::new()) };
    let copies = shared.into_iter().map(|path| (path, Sharing::Copy));
    worktree.share_all(&folder, copies.chain(linked.into_iter().map(|path| (path, Sharing::Link))))
}

/// The setup may run code that was sent, so it is a command like any other: the shell asks about it unless
/// the thread has full access. Its output is a note, and no part of the task's result.
async fn set_up(node: &Node, spec: RunSpec, control: &RunControl) -> Result<(), Outcome> {
    let shell =
        node.catalog.get(&spec.provider).ok_or_else(|| Error::invalid("there is no shell"))?;
    let title = one_line(&format!("setup: {}", spec.prompt), LONGEST_TITLE);
    control.emit(RunEvent::ToolCall { id: control.next_id(), title }).await;
    let (own, mut events) = control.intercept();
    let listen = async {
        let mut output = String::new();
        while let Some(event) = events.recv().await {
            match event {
                RunEvent::Output { bytes, .. } => {
                    output = abridged(
                        &(output + &String::from_utf8_lossy(&bytes)),
                        SETUP_OUTPUT,
                        "\n…\n",
                    )
                }
                other => control.emit(other).await,
            }
        }
        output
    };
    let mut session = Session::new(node.processes.clone());
    let (outcome, output) = tokio::join!(session.run(shell, spec, own), listen);
    if !output.is_empty() {
        control.emit(RunEvent::Note(format!("the setup printed:\n{}", output.trim_end()))).await;
    }
    match outcome.error {
        Some(error) => {
            Err(Error { message: format!("in the project's setup, {}", error.message), ..error }
                .into())
        }
        None if outcome.status == Status::Completed => Ok(()),
        None => Err(outcome),
    }
}
