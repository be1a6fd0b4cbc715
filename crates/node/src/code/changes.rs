//! Handing a child's work to the machine that holds its task.

use std::io::Seek;

use async_stream::try_stream;
use envlink_api::{Acknowledged, ChangesPiece, ConfirmChanges, FetchChanges};
use envlink_lifecycle::Thread;
use envlink_policy::{Leftover, Listing, Result, TaskId, ThreadId, Worksite};
use envlink_worktree::{CollectedChanges, Worktree};
use futures::Stream;
use tokio::io::AsyncReadExt;

use super::{no_worktree, retention};
use crate::credentials::Credentials;
use crate::disk::{disk_failure, temporary_file};
use crate::lookup;
use crate::node::Node;
use crate::step::Step;

const PIECE: usize = 512 << 10;

/// Who asks for a task's changes: a peer, or this machine for a task of its own.
pub(super) type Holder = Option<Credentials>;

pub(crate) fn fetch(
    node: Node,
    who: Credentials,
    request: FetchChanges,
) -> impl Stream<Item = Result<ChangesPiece>> {
    pieces(node, Some(who), request.task_id)
}

pub(crate) async fn confirm(
    node: &Node,
    who: &Credentials,
    request: ConfirmChanges,
) -> Result<Acknowledged> {
    stored(node, Some(who.clone()), request).await
}

/// The work is read when it is asked for, so it is there to be had however its run ended. If a later
/// message has set the thread to work again, it was read just before that.
pub(super) fn pieces(
    node: Node,
    holder: Holder,
    task: TaskId,
) -> impl Stream<Item = Result<ChangesPiece>> {
    try_stream! {
        let (_, site, run) = site_of(&node, holder.clone(), task).await?;
        let (turn, top) = (node.git.of(holder.as_ref(), Some(&site.top)).await, site.top.clone());
        let mut pack = temporary_file(&node)?;
        let (CollectedChanges { commit, mut leftovers }, pack) = turn.run(move || {
            let worktree = Worktree::at(&site);
            let harvest = worktree.collect_changes_after(run)?;
            if harvest.commit != site.base {
                worktree.pack(&harvest.commit, &mut pack)?;
            }
            pack.rewind().map(|()| (harvest, pack)).map_err(disk_failure)
        }).await?;

        let left_behind_count = leftovers.len() as u64;
        let note = Leftover::summary(&leftovers, left_behind_count).map(|names| {
            let kept = retention::promise(&node, &leftovers);
            format!("Left in the child's worktree: {names}. That is kept in {} {kept}.", top.display())
        });
        leftovers.truncate(Listing::MOST);
        let piece = ChangesPiece { commit, note: None, left_behind: Vec::new(), left_behind_count: 0, bytes: Vec::new() };
        yield ChangesPiece { note, left_behind: leftovers, left_behind_count, ..piece.clone() };
        let mut pack = tokio::fs::File::from_std(pack);
        loop {
            let mut bytes = Vec::with_capacity(PIECE);
            if pack.read_buf(&mut bytes).await.map_err(disk_failure)? == 0 {
                break;
            }
            yield ChangesPiece { bytes, ..piece.clone() };
        }
    }
}

/// The caller has this commit on a branch, so the worktree is no longer its only copy.
pub(super) async fn stored(
    node: &Node,
    holder: Holder,
    request: ConfirmChanges,
) -> Result<Acknowledged> {
    let (thread, site, _) = site_of(node, holder.clone(), request.task_id).await?;
    let turn = node.git.of(holder.as_ref(), Some(&site.top)).await;
    turn.run(move || Worktree::at(&site).mark_stored(&request.commit)).await?;
    retention::tidy_later(node, thread);
    Ok(Acknowledged {})
}

/// The task's thread, its worktree, and the last run that was a part of the task.
async fn site_of(
    node: &Node,
    holder: Holder,
    task: TaskId,
) -> Result<(ThreadId, Worksite, Option<u32>)> {
    let (thread, run) = match holder {
        None => {
            node.step(move |step| thread_of(step, &step.node.host.environment_id, &task)).await?
        }
        Some(who) => {
            node.ask(&who, move |step, asker| {
                let (thread, run) = thread_of(step, asker.machine(step), &task)?;
                Ok((lookup::thread(step, &asker.actor, thread.id().as_str())?, run))
            })
            .await?
        }
    };
    let site = thread.facts().place.worksite.clone().ok_or_else(no_worktree)?;
    Ok((thread.id().clone(), site, run))
}

fn thread_of(
    step: &Step<'_>,
    from: &envlink_policy::EnvironmentId,
    task: &TaskId,
) -> Result<(Thread, Option<u32>)> {
    let missing = || lookup::no_task(task.as_str());
    let assignment = step.tx.assignments.get(from, task)?.ok_or_else(missing)?;
    Ok((step.tx.threads.get(&assignment.thread_id)?.ok_or_else(missing)?, assignment.last_run))
}
