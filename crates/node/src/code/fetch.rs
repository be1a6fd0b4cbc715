//! Fetching a child's changes. Its task ends only once they are a branch here, or cannot be.

use std::path::PathBuf;
use std::time::Duration;

use envlink_api::{CollectChanges, ConfirmChanges, GetTask, Task};
use envlink_engine::Topic;
use envlink_engine::auth::Credentials;
use envlink_engine::code::{self, Fetched, TaskCode};
use envlink_engine::queries::tasks;
use envlink_lifecycle::{Changes, CodeOrigin};
use envlink_platform::private;
use envlink_policy::text::one_line;
use envlink_policy::{Class, Error, Leftover, Listing, Result, TaskId};
use envlink_worktree::{Checkout, StoredChanges};

use super::changes;
use super::checkout::{confined, guarded, in_checkout};
use super::download::{Downloaded, download};
use crate::files::{blocking, disk_failure, entries, remove_folder};
use crate::node::Node;
use crate::remote::Remote;
use crate::signals::Subscription;

/// How soon a fetch is tried again if nothing is heard of its link.
const PAUSE: Duration = Duration::from_secs(5);
/// The same for a confirmation, which nobody waits for.
const LONG_PAUSE: Duration = Duration::from_mins(1);
/// The most characters that are kept of a name which a peer gives.
const LONGEST_NAME: usize = 1_024;

pub(crate) async fn run(node: Node, id: TaskId) {
    // The store has logged its own failure, and the next try starts from what it has.
    while fetch_and_store(&node, &id).await.is_err() {
        tokio::time::sleep(PAUSE).await;
    }
    confirm(node, id).await;
}

/// Sends the confirmations that were still due at the last shutdown.
pub(crate) async fn resume(node: Node) {
    let folder = node.home.fetches();
    let tasks = blocking(move || {
        Ok(Vec::from_iter(
            entries(&folder).filter_map(|own| own.file_name()?.to_str()?.parse().ok()),
        ))
    });
    tasks.await.into_iter().flatten().for_each(|id| node.spawn(|node| confirm(node, id)));
}

/// A task, and on request the changes that its child has made so far. They get no branch.
pub(crate) async fn get_task(node: &Node, who: &Credentials, request: GetTask) -> Result<Task> {
    let found = node.read_as(who, move |txn, caller| {
        let task = tasks::get(txn, caller, &request)?;
        let code =
            request.changes_so_far.then(|| code::in_progress(txn, &task.task_id)).transpose()?;
        Ok((task, code.flatten()))
    });
    let (task, code) = found.await?;
    let Some(code) = code else { return Ok(task) };
    let downloaded = download_now(node, &code, &task.task_id, false).await?;
    let Fetched { base, changes, .. } = store(node, &code, downloaded, None).await?;
    Ok(Task {
        changes: Some(code::view(&task.task_id, CodeOrigin { base, ..code.origin }, changes)),
        ..task
    })
}

/// Only on request: a peer that could replace an ended task's changes could do so after they were read.
pub(crate) async fn collect(
    node: &Node,
    who: &Credentials,
    request: CollectChanges,
) -> Result<Task> {
    let (id, code) =
        node.read_as(who, move |txn, caller| code::to_collect(txn, caller, &request.task)).await?;
    let fetched =
        store(node, &code, download_now(node, &code, &id, true).await?, Some(&id)).await?;
    let task =
        node.write_as(who, move |txn, caller| code::collected(txn, caller, &id, &fetched)).await?;
    node.spawn(|node| confirm(node, task.task_id.clone()));
    Ok(task)
}

/// For a caller that waits, so nothing is kept to go on from after an outage.
async fn download_now(
    node: &Node,
    code: &TaskCode,
    id: &TaskId,
    latest: bool,
) -> Result<Downloaded> {
    let (remote, staging) = (connect(node, code)?.0, node.staging());
    let folder = blocking(move || {
        private::folder(&staging).and_then(|()| tempfile::tempdir_in(staging)).map_err(disk_failure)
    })
    .await?;
    download(node, remote.as_ref(), id, folder.path(), latest).await
}

async fn fetch_and_store(node: &Node, id: &TaskId) -> Result<()> {
    loop {
        let task = id.clone();
        let Some(code) = node.read(move |txn| code::pending_fetch(txn, &task)).await? else {
            return Ok(());
        };
        let (remote, link) = connect(node, &code)?;
        let outcome = match download(node, remote.as_ref(), id, &folder_of(node, id), false).await {
            Ok(downloaded) => store(node, &code, downloaded, Some(id)).await,
            Err(error) if error.code.class() == Class::Unreachable => {
                let _ = tokio::time::timeout(PAUSE, link.changed()).await;
                continue;
            }
            Err(error) => Err(error),
        };
        let task = id.clone();
        return node.write(move |txn| code::fetched(txn, &task, outcome)).await;
    }
}

/// Tells the machine that did the work that its worktree may go. The task's folder here stays until it has
/// been told, or cannot be.
async fn confirm(node: Node, id: TaskId) {
    let mut repack = true;
    loop {
        let task = id.clone();
        let read = node.read(move |txn| {
            Ok((code::pending_fetch(txn, &task)?.is_some(), code::stored(txn, &task)?))
        });
        let (code, commit) = match read.await {
            Ok((true, _)) => return,
            Ok((false, Some(stored))) => stored,
            Ok((false, None)) | Err(_) => break,
        };
        if std::mem::take(&mut repack) && commit != code.origin.base {
            let CodeOrigin { checkout, base, .. } = code.origin.clone();
            let commit = commit.clone();
            let node = node.clone();
            // Its user's own git tries again if this fails.
            tokio::task::spawn_blocking(move || {
                in_checkout(&node, &checkout, |checkout, _| checkout.repack(&base, &commit))
            });
        }
        let request =
            ConfirmChanges { task_id: id.clone(), commit, remove_workspace: false, force: false };
        let Ok((remote, link)) = connect(&node, &code) else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        let told = match remote {
            Some(remote) => remote.call(request).await,
            None => changes::stored(&node, None, request).await,
        };
        if !told.is_err_and(|error| error.code.class() == Class::Unreachable) {
            break;
        }
        let _ = tokio::time::timeout(LONG_PAUSE, link.changed()).await;
    }
    let _ = remove_folder(folder_of(&node, &id)).await;
}

/// The task's link, if it has one, and news of that.
fn connect(node: &Node, code: &TaskCode) -> Result<(Option<Remote>, Subscription)> {
    let remote = code.forward.clone().map(|forward| Remote::new(node, forward)).transpose()?;
    let link = node.signals.subscribe(remote.iter().map(|own| Topic::Link(own.peer().clone())));
    Ok((remote, link))
}

fn folder_of(node: &Node, id: &TaskId) -> PathBuf {
    node.home.fetches().join(id.as_str())
}

/// Imports the changes. Those of a task that has `ended` go on a branch: a follow-up moves the first
/// task's on, unless a person has made that their own.
async fn store(
    node: &Node,
    code: &TaskCode,
    downloaded: Downloaded,
    ended: Option<&TaskId>,
) -> Result<Fetched> {
    let (Downloaded { heading, base, bundle }, own) = (downloaded, node.clone());
    if !code.origin.has_sent(&base) {
        return Err(Error::invalid("the changes are not based on the code that was sent"));
    }
    let bounded =
        |own: Leftover| Leftover { name: own.name.chars().take(LONGEST_NAME).collect(), ..own };
    let mut changes = Changes {
        branch: None,
        commit: heading.commit,
        files: Vec::new(),
        file_count: 0,
        filtered: Listing::default(),
        left_behind: heading.left_behind.into_iter().take(Listing::MOST).map(bounded).collect(),
        left_behind_count: heading.left_behind_count,
    };
    let (TaskCode { origin, subject, .. }, sent) = (code.clone(), base.clone());
    let branches = ended.map(|id| origin.branches_for(&subject, id));
    let lock = node.git.on(&origin.checkout).await;
    let changes = lock.run(move || {
        let commit = changes.commit.clone();
        if commit == sent {
            return Ok::<_, Error>(changes);
        }
        confined(&own, &origin.checkout, &[bundle.folder()], |_| {
            let checkout = guarded(Checkout::at(&origin.checkout), &own)?;
            checkout.import_changes(&bundle, &sent, &commit)?;
            Listing { paths: changes.files, count: changes.file_count } =
                Listing::from_iter(checkout.changed(&sent, &commit)?);
            if let Some(branches) = branches {
                let StoredChanges { branch, filtered } =
                    checkout.store_changes([&sent, &commit], &branches, &subject)?;
                (changes.branch, changes.filtered) = (Some(branch), filtered);
            }
            Ok(changes)
        })
    });
    let changes = changes.await?;
    let filtered = changes.filtered.summary().zip(ended).map(|(names, id)| {
        format!(
            "The branch leaves out the changes to {names}, since a filter of yours applies there. \
             `envlink apply {id}` applies them."
        )
    });
    let notes =
        filtered.into_iter().chain(heading.note.map(|note| one_line(&note, 2_000))).collect();
    Ok(Fetched { base, changes, notes })
}
