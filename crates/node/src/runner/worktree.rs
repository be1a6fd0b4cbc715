//! Making a thread's worktree ready for a run.

use std::path::{Path, PathBuf};

use envlink_engine::WorktreeSetup;
use envlink_engine::threads::workspaces::{has_others, move_to};
use envlink_lifecycle::{Outcome, RunEvent, RunSpec, Status};
use envlink_policy::text::{abridged, one_line, quoted};
use envlink_policy::{Code, Error, InteractionMode, ProviderId, Result, ThreadId};
use envlink_providers::{RunControl, Session};
use envlink_store::Project;
use envlink_worktree::{Sharing, Worktree};

use super::sandbox;
use crate::code::workspaces;
use crate::node::Node;

/// How much of a setup command's output is kept in the transcript.
const SETUP_OUTPUT: usize = 4_000;
const LONGEST_TITLE: usize = 2_000;

/// Gets the worktree a workspace if it has none, points `spec` there, and runs the project's setup if that is
/// due. An error ends the run. `session` is closed if its agent may have read files that have changed.
pub(crate) async fn prepare(
    node: &Node,
    WorktreeSetup { site, key, project, follow_up, continues_task, sync }: WorktreeSetup,
    spec: &mut RunSpec,
    session: &mut Session,
    control: &RunControl,
) -> Result<(), Outcome> {
    let (worktree, lock) = workspaces::acquire(node, &site, &key).await?;
    let top = worktree.top().to_owned();
    if top != site.top {
        let (thread, top) = (spec.thread.clone(), top.clone());
        spec.folder = node.write(move |txn| move_to(txn, &thread, &top)).await?;
    }
    sandbox::mark_folder(spec, &top, Some(&site.mirror)).await?;
    if spec.sandbox.is_some() && sync.is_some() {
        session.close().await;
        check_alone(node, spec.thread.clone()).await?;
    }
    let plans = control.modes().interaction == InteractionMode::Plan;
    let setup = project.as_ref().and_then(|own| own.setup.clone()).filter(|_| !plans);
    let shared = |own: &Project| {
        Vec::from_iter(own.shared.iter().chain(&own.linked).map(|path| own.folder.join(path)))
    };
    let (own, folder, shared) =
        (worktree.clone(), spec.folder.clone(), project.as_ref().map(shared).unwrap_or_default());
    let may_be_busy = spec.sandbox.is_some() && sync.is_none();
    let begin = move |entering: &Worktree| {
        follow_up.map_or(Ok(()), |run| entering.begin_run(run, continues_task))?;
        let synced =
            follow_up.zip(sync).map(|(run, context)| entering.sync(&context, run)).transpose()?;
        // As for a sync, nothing is written among the files while a sandbox's processes may be there.
        let sharing = project.filter(|_| !(may_be_busy && entering.is_ready()));
        let unshared = enter(entering, &folder, sharing)?;
        let due = match setup {
            Some(command) if entering.begin_setup(&command)? => Some(command),
            _ => entering.mark_ready(false).map(|()| None)?,
        };
        Ok((synced.unwrap_or_default(), unshared, due))
    };
    let (synced, unshared, setup) = lock.run(move || own.confined(&shared, begin)).await?;
    if synced.has_changed_files {
        session.close().await;
    }
    if let Some(subjects) = synced.dropped.summary() {
        let warning = format!(
            "these of the child's commits conflict with yours, so their changes are uncommitted again: {subjects}"
        );
        control.emit(RunEvent::Warning(warning)).await;
    }
    for path in unshared {
        let path = quoted(&path.to_string_lossy());
        let note = format!("{path} is not shared: the project lacks it, or the tree has its own");
        control.emit(RunEvent::Note(note)).await;
    }

    let Some(prompt) = setup else { return Ok(()) };
    let command =
        RunSpec { provider: ProviderId::shell(), folder: top, prompt, exec: None, ..spec.clone() };
    let outcome = set_up(node, command, control).await;
    let (lock, has_succeeded) = (node.git.on(&workspaces::lock_name(&site)).await, outcome.is_ok());
    let end = move |worktree: &Worktree| {
        worktree.end_setup(has_succeeded).and_then(|()| worktree.mark_ready(true))
    };
    lock.run(move || worktree.confined(&[], end)).await?;
    outcome
}

/// A process that swapped a link meanwhile could have the node write to its own records of the worktree.
async fn check_alone(node: &Node, thread: ThreadId) -> Result<()> {
    if node.write(move |txn| has_others(txn, &thread)).await? {
        let message =
            "one of the child's own tasks is running in its sandbox, so nothing was synced or run";
        return Err(Error::new(Code::RequestConflict, message)
            .help("send the message without syncing, or when that has ended"));
    }
    Ok(())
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
    let catalog = node.catalog();
    let shell = catalog.get(&spec.provider).ok_or_else(|| Error::invalid("there is no shell"))?;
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
