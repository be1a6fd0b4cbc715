//! Fetching a child's changes. Its task ends only once they are a branch here, or cannot be.

use std::fs::File;
use std::io::Seek;
use std::time::Duration;

use envlink_api::{ChangesPiece, ConfirmChanges, FetchChanges};
use envlink_engine::{Topic, code};
use envlink_lifecycle::{Changes, CodeOrigin};
use envlink_platform::Home;
use envlink_policy::text::one_line;
use envlink_policy::{Class, Error, Leftover, Listing, Result, TaskId, limits};
use envlink_worktree::{Checkout, FetchedChanges};
use futures::StreamExt;
use tokio::io::AsyncWriteExt;

use super::changes;
use super::checkout::guarded;
use crate::files::{disk_failure, temporary_file};
use crate::node::Node;
use crate::remote::Remote;

/// How soon a fetch is tried again if nothing is heard of its link.
const PAUSE: Duration = Duration::from_secs(5);
/// The most characters that are kept of a name which a peer gives.
const LONGEST_NAME: usize = 1_024;

pub(crate) async fn run(node: Node, id: TaskId) {
    // The store has logged its own failure, and the next try starts from what it has.
    while fetch_and_store(&node, &id).await.is_err() {
        tokio::time::sleep(PAUSE).await;
    }
}

async fn fetch_and_store(node: &Node, id: &TaskId) -> Result<()> {
    loop {
        let task = id.clone();
        let Some((origin, forward)) = node.read(move |txn| code::pending_fetch(txn, &task)).await?
        else {
            return Ok(());
        };
        let remote = forward.map(|forward| Remote::new(node, forward)).transpose()?;
        let link = node.signals.subscribe(remote.iter().map(|own| Topic::Link(own.peer().clone())));
        let outcome = fetch(node, remote.as_ref(), id, origin).await;
        if outcome.as_ref().is_err_and(|error| error.code.class() == Class::Unreachable) {
            let _ = tokio::time::timeout(PAUSE, link.changed()).await;
            continue;
        }

        let commit = outcome.as_ref().ok().map(|(changes, _)| changes.commit.clone());
        let (confirm, task) =
            (commit.map(|commit| ConfirmChanges { task_id: id.clone(), commit }), id.clone());
        node.write(move |txn| code::fetched(txn, &task, outcome)).await?;
        // If this is lost, the worktree stays, which does no harm.
        let _ = match (confirm, remote) {
            (Some(confirm), Some(remote)) => remote.call(confirm).await,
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
    origin: CodeOrigin,
) -> Result<(Changes, Vec<String>)> {
    let mut pieces = match remote {
        Some(remote) => remote.stream(FetchChanges { task_id: id.clone() }).await?,
        None => changes::pieces(node.clone(), None, id.clone()).boxed(),
    };
    let (mut pack, mut size) = (tokio::fs::File::from_std(temporary_file(&node.home).await?), 0);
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

    let (own_branch, home) = (CodeOrigin::branch_of(id), node.home.clone());
    let note = heading.note.as_ref().map(|note| one_line(note, 2_000));
    let lock = node.git.on(&origin.checkout).await;
    let changes = lock.run(move || store(&home, origin, own_branch, pack, heading)).await?;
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
    CodeOrigin { checkout, base, tracked, branch }: CodeOrigin,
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
