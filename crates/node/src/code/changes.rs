//! Giving a child's changes to the machine that delegated its task.

use std::io::{Seek, SeekFrom};

use async_stream::try_stream;
use envlink_api::{Acknowledged, ChangesPiece, ConfirmChanges, FetchChanges};
use envlink_crypto::measure;
use envlink_engine::auth::Credentials;
use envlink_engine::code::{self, TaskWorktree};
use envlink_policy::{Code, Error, Leftover, LeftoverKind, Listing, ObjectId, Result, TaskId};
use envlink_worktree::{CollectedChanges, Mirror, Worktree};
use futures::Stream;
use tokio::io::AsyncReadExt;

use super::retention::{self, Reason};
use super::workspaces::lock_name;
use crate::files::{disk_failure, temporary_file};
use crate::node::Node;

const PIECE: usize = 512 << 10;
const STARTED_OVER: &str =
    "The child's worktree was deleted and made again, so it may lack the changes of earlier tasks.";

/// Who asks for a task's changes: a peer, or this machine for a task of its own.
pub(super) type Requester = Option<Credentials>;

pub(crate) fn fetch(
    node: Node,
    who: Credentials,
    request: FetchChanges,
) -> impl Stream<Item = Result<ChangesPiece>> {
    pieces(node, Some(who), request)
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
    requester: Requester,
    request: FetchChanges,
) -> impl Stream<Item = Result<ChangesPiece>> {
    try_stream! {
        let TaskWorktree { site, last_run, is_open, is_exec, is_at_work, run } =
            find(&node, requester.as_ref(), request.task_id.clone()).await?;
        if request.latest && is_at_work {
            Err(Error::new(Code::RequestConflict, "that thread is still running").help("try again when it has ended"))?;
        }
        let last_run = last_run.filter(|_| !request.latest);
        let (lock, top) = (node.git.of(requester.as_ref(), Some(&lock_name(&site))).await, site.top.clone());
        let mut file = temporary_file(&node.home).await?;
        let (CollectedChanges { base, commit, mut leftovers, .. }, mut file, (size, sha256), has_started_over) = lock.run(move || {
            let worktree = Worktree::at(&site);
            let changes = worktree.confined(&[], |worktree| {
                let changes = if is_open { worktree.changes_so_far()? } else { worktree.collect_changes_after(last_run)? };
                worktree.bundle(&changes, &mut file).map(|()| changes)
            })?;
            let measured = file.rewind().and_then(|()| measure(&file)).map_err(disk_failure)?;
            Ok((changes, file, measured, worktree.has_started_over()))
        }).await?;
        let sha256 = Some(sha256.parse::<ObjectId>()?);
        let offset = if request.sha256 == sha256 { request.offset.min(size) } else { 0 };
        file.seek(SeekFrom::Start(offset)).map_err(disk_failure)?;

        let left_behind_count = leftovers.len() as u64;
        // Ignored files are what a build is for.
        let is_news = !is_exec || leftovers.iter().any(|left| left.kind != LeftoverKind::Ignored);
        let note = Leftover::summary(&leftovers, left_behind_count).filter(|_| is_news).map(|names| {
            let kept = retention::kept_for(&node, &leftovers);
            format!("Left in the child's worktree: {names}. That is kept in {} {kept}.", top.display())
        });
        let notes = has_started_over.then(|| STARTED_OVER.to_owned()).into_iter().chain(note);
        let note = notes.reduce(|first, second| format!("{first} {second}"));
        leftovers.truncate(Listing::MOST);
        let piece = ChangesPiece {
            commit, base: None, note: None, left_behind: Vec::new(), left_behind_count: 0, sha256: None, size, offset, bytes: Vec::new(),
        };
        yield ChangesPiece { base: Some(base), note, left_behind: leftovers, left_behind_count, sha256, ..piece.clone() };
        let mut file = tokio::fs::File::from_std(file);
        loop {
            let mut bytes = Vec::with_capacity(PIECE);
            if file.read_buf(&mut bytes).await.map_err(disk_failure)? == 0 {
                break;
            }
            yield ChangesPiece { bytes, ..piece.clone() };
        }
        if request.latest {
            let from = requester.and_then(|who| who.key().cloned());
            node.write(move |txn| code::note_collected(txn, from.as_ref(), &request.task_id, run)).await?;
        }
    }
}

/// The caller has this commit on a branch, so the worktree is no longer its only copy.
pub(super) async fn stored(
    node: &Node,
    requester: Requester,
    request: ConfirmChanges,
) -> Result<Acknowledged> {
    let TaskWorktree { site, .. } = find(node, requester.as_ref(), request.task_id).await?;
    let lock = node.git.of(requester.as_ref(), Some(&lock_name(&site))).await;
    let (mirror, own) = (site.mirror.clone(), site.clone());
    lock.run(move || {
        Worktree::at(&own).confined(&[], |worktree| worktree.mark_stored(&request.commit))
    })
    .await?;
    node.reservations.announce();
    if request.remove_workspace {
        retention::close_agents(node, vec![site.owner.clone()]).await?;
        let reason = if request.force { Reason::Abandoned } else { Reason::Unwanted };
        return Ok(Acknowledged {
            workspace_removed: retention::discard(node, &site, reason).await?,
        });
    }
    // Now, when no task waits for it.
    node.spawn(|node| async move {
        let lock = node.git.on(&mirror).await;
        let _ = lock
            .run(move || {
                Mirror::at(&mirror).repack();
                Ok(())
            })
            .await;
    });
    Ok(Acknowledged { workspace_removed: false })
}

async fn find(node: &Node, requester: Option<&Credentials>, task: TaskId) -> Result<TaskWorktree> {
    match requester {
        None => node.read(move |txn| code::task_worktree(txn, None, &task)).await,
        Some(who) => {
            node.read_as(who, move |txn, caller| code::task_worktree(txn, Some(caller), &task))
                .await
        }
    }
}
