//! Handing a child's work to the machine that holds its task.

use std::io::Seek;

use async_stream::try_stream;
use envlink_api::{Acknowledged, ChangesPiece, ConfirmChanges, FetchChanges};
use envlink_lifecycle::Thread;
use envlink_policy::text::quoted;
use envlink_policy::{Result, TaskId, ThreadId, Worksite};
use envlink_worktree::{Harvest, Worktree};
use futures::Stream;
use tokio::io::AsyncReadExt;

use super::{no_worktree, worktrees};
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

/// The work is read when it is asked for, so it is there to be had however its run ended.
pub(super) fn pieces(
    node: Node,
    holder: Holder,
    task: TaskId,
) -> impl Stream<Item = Result<ChangesPiece>> {
    try_stream! {
        let (_, site) = site_of(&node, holder.clone(), task).await?;
        let turn = node.git.of(holder.as_ref(), Some(&site.top)).await;
        let mut pack = temporary_file(&node)?;
        let (Harvest { commit, nested }, pack) = turn.run(move || {
            let worktree = Worktree::at(&site);
            let harvest = worktree.harvest()?;
            if harvest.commit != site.base {
                worktree.pack(&harvest.commit, &mut pack)?;
            }
            pack.rewind().map(|()| (harvest, pack)).map_err(disk_failure)
        }).await?;

        let note = nested.map(|path| format!("{} is a repository of its own, so its files stayed in the worktree", quoted(&path)));
        yield ChangesPiece { commit: commit.clone(), note, bytes: Vec::new() };
        let mut pack = tokio::fs::File::from_std(pack);
        loop {
            let mut bytes = Vec::with_capacity(PIECE);
            if pack.read_buf(&mut bytes).await.map_err(disk_failure)? == 0 {
                break;
            }
            yield ChangesPiece { commit: commit.clone(), note: None, bytes };
        }
    }
}

/// The caller has this commit on a branch, so the worktree is no longer its only copy.
pub(super) async fn stored(
    node: &Node,
    holder: Holder,
    request: ConfirmChanges,
) -> Result<Acknowledged> {
    let (thread, site) = site_of(node, holder.clone(), request.task_id).await?;
    let turn = node.git.of(holder.as_ref(), Some(&site.top)).await;
    turn.run(move || Worktree::at(&site).mark_stored(&request.commit)).await?;
    worktrees::tidy_later(node, thread);
    Ok(Acknowledged {})
}

async fn site_of(node: &Node, holder: Holder, task: TaskId) -> Result<(ThreadId, Worksite)> {
    let thread = match holder {
        None => {
            node.step(move |step| thread_of(step, &step.node.host.environment_id, &task)).await?
        }
        Some(who) => {
            node.ask(&who, move |step, asker| {
                let thread = thread_of(step, asker.machine(step), &task)?;
                lookup::thread(step, &asker.actor, thread.id().as_str())
            })
            .await?
        }
    };
    let site = thread.facts().place.worksite.clone().ok_or_else(no_worktree)?;
    Ok((thread.id().clone(), site))
}

fn thread_of(
    step: &Step<'_>,
    from: &envlink_policy::EnvironmentId,
    task: &TaskId,
) -> Result<Thread> {
    let assignment = step.tx.assignments.get(from, task)?;
    let thread = assignment
        .map(|assignment| step.tx.threads.get(&assignment.thread_id))
        .transpose()?
        .flatten();
    thread.ok_or_else(|| lookup::no_task(task.as_str()))
}
