//! Bringing a child's changes home. Its task ends only once they are a branch here, or cannot be.

use std::fs::File;
use std::io::Seek;
use std::time::Duration;

use envlink_api::{ChangesPiece, ConfirmChanges, FetchChanges};
use envlink_lifecycle::{Changes, Departure, Task};
use envlink_platform::Home;
use envlink_policy::text::one_line;
use envlink_policy::{Class, Error, Leftover, Listing, Result, TaskId, limits};
use envlink_worktree::{Checkout, FetchedChanges};
use futures::StreamExt;
use tokio::io::AsyncWriteExt;

use super::{changes, guarded};
use crate::disk::{disk_failure, temporary_file};
use crate::links::Remote;
use crate::lookup;
use crate::node::Node;
use crate::signals::Topic;
use crate::tasks::results;

/// How soon a fetch is tried again if nothing is heard of its link.
const PAUSE: Duration = Duration::from_secs(5);
/// The most characters that are kept of a name which a peer gives.
const LONGEST_NAME: usize = 1_024;

/// Takes up the landings that a restart cut off.
pub(crate) async fn resume(node: &Node) -> Result<()> {
    node.step(|step| Ok(step.tx.tasks.landing()?))
        .await?
        .into_iter()
        .for_each(|task| begin(node, task));
    Ok(())
}

pub(crate) fn begin(node: &Node, id: TaskId) {
    let node = node.clone();
    node.runtime.clone().spawn(async move {
        // The store has logged its own failure, and the next try starts from what it holds.
        while land(&node, &id).await.is_err() {
            tokio::time::sleep(PAUSE).await;
        }
    });
}

async fn land(node: &Node, id: &TaskId) -> Result<()> {
    loop {
        let task_id = id.clone();
        let (task, remote, contact) = node
            .step(move |step| {
                let task = step.tx.tasks.get(&task_id)?.filter(Task::is_landing);
                let peer = task.as_ref().and_then(|task| task.link.clone());
                let remote = peer
                    .as_ref()
                    .map(|peer| Remote::for_own_task(step, lookup::link_of(step, peer)?))
                    .transpose()?;
                Ok((
                    task,
                    remote,
                    step.node.signals.subscribe(peer.map(|peer| Topic::Link(peer.environment_id))),
                ))
            })
            .await?;
        let Some(departure) = task.and_then(|task| task.departure) else { return Ok(()) };

        let outcome = fetch(node, remote.as_ref(), id, departure).await;
        if outcome.as_ref().is_err_and(|error| error.code.class() == Class::Unreachable) {
            let _ = tokio::time::timeout(PAUSE, contact.changed()).await;
            continue;
        }
        let confirm = outcome.as_ref().ok().map(|(changes, _)| ConfirmChanges {
            task_id: id.clone(),
            commit: changes.commit.clone(),
        });
        let task_id = id.clone();
        node.step(move |step| results::landed(step, &task_id, outcome)).await?;
        // If this is lost, the worktree stays, which is the safe way to be wrong.
        let _ = match (confirm, remote) {
            (Some(confirm), Some(remote)) => remote.call(confirm, Duration::ZERO).await,
            (Some(confirm), None) => changes::stored(node, None, confirm).await,
            (None, _) => return Ok(()),
        };
        return Ok(());
    }
}

async fn fetch(
    node: &Node,
    remote: Option<&Remote>,
    id: &TaskId,
    departure: Departure,
) -> Result<(Changes, Vec<String>)> {
    let mut pieces = match remote {
        Some(remote) => remote.stream(FetchChanges { task_id: id.clone() }).await?,
        None => changes::pieces(node.clone(), None, id.clone()).boxed(),
    };
    let (mut pack, mut size) = (tokio::fs::File::from_std(temporary_file(node)?), 0);
    let mut heading = None;
    while let Some(piece) = pieces.next().await.transpose()? {
        size += piece.bytes.len();
        limits::CODE_BYTES.check(size)?;
        pack.write_all(&piece.bytes).await.map_err(disk_failure)?;
        heading.get_or_insert(piece);
    }
    let heading = heading.ok_or_else(|| Error::invalid("no changes were sent"))?;
    pack.flush().await.map_err(disk_failure)?;
    let pack = Some(pack.into_std().await).filter(|_| size > 0);

    let (own_branch, home) = (Departure::branch_of(id), node.home.clone());
    let note = heading.note.as_ref().map(|note| one_line(note, 2_000));
    let turn = node.git.on(&departure.checkout).await;
    let changes = turn.run(move || store(&home, departure, own_branch, pack, heading)).await?;
    let filtered = changes.filtered.summary().map(|names| {
        format!(
            "The branch leaves out the changes to {names}, since a filter of yours applies there. \
             `envlink apply {id}` brings them."
        )
    });
    Ok((changes, filtered.into_iter().chain(note).collect()))
}

/// A follow-up moves the first task's branch on, unless a person has made that branch their own.
fn store(
    home: &Home,
    Departure { checkout, base, tracked, branch }: Departure,
    own_branch: String,
    mut pack: Option<File>,
    ChangesPiece { commit, left_behind, left_behind_count, .. }: ChangesPiece,
) -> Result<Changes> {
    let bounded =
        |own: Leftover| Leftover { name: own.name.chars().take(LONGEST_NAME).collect(), ..own };
    let unchanged = Changes {
        branch: None,
        commit: commit.clone(),
        files: Vec::new(),
        file_count: 0,
        filtered: Listing::default(),
        left_behind: left_behind.into_iter().take(Listing::MOST).map(bounded).collect(),
        left_behind_count,
    };
    if commit == base {
        return Ok(unchanged);
    }
    pack.iter_mut().try_for_each(File::rewind).map_err(disk_failure)?;
    let checkout = guarded(Checkout::at(&checkout), home)?;
    let bases = [&base, tracked.as_ref().unwrap_or(&base)];
    let FetchedChanges { branch, filtered } =
        checkout.fetch_changes(pack, bases, &commit, &[branch, own_branch])?;
    let Listing { paths: files, count: file_count } = checkout.changed(&base, &commit)?;
    Ok(Changes { branch: Some(branch), files, file_count, filtered, ..unchanged })
}
