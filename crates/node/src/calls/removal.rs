//! `rm` and `clean`: removing finished tasks with their branches and workspaces. The records go last, so that what
//! a crash leaves can be removed again.

use std::time::Duration;

use envlink_api::{ConfirmChanges, Removal, Removals, RemoveTasks};
use envlink_engine::auth::Credentials;
use envlink_engine::links::Forward;
use envlink_engine::removal::{self, Finished};
use envlink_lifecycle::{CodeOrigin, Task};
use envlink_policy::{Code, Error, InteractionMode, Leftover, ObjectId, Result, WorktreeInfo};
use envlink_store::Contact;
use envlink_worktree::{BranchState, Checkout};

use crate::code::retention::{self, Reason};
use crate::files::blocking;
use crate::maintenance;
use crate::node::Node;
use crate::remote::Remote;

/// Code that has come since may be for a task that is about to start.
const RECENT_CODE: Duration = Duration::from_hours(1);

/// A branch that can go.
struct Branch {
    name: String,
    origin: CodeOrigin,
    commit: ObjectId,
}

pub(crate) async fn remove(
    node: &Node,
    who: &Credentials,
    request: RemoveTasks,
) -> Result<Removals> {
    let asked = request.clone();
    let (found, next_cursor) =
        node.read_as(who, move |txn, caller| removal::find(txn, caller, &asked)).await?;
    let (mut result, mut cleared) = (Removals { next_cursor, ..Removals::default() }, Vec::new());
    for one in found {
        match clear(node, &one, &request).await {
            Ok(removal) => {
                cleared.push(one);
                result.removed.push(removal);
            }
            Err(error) if request.all => {
                result.kept.push(about(&one, Vec::new(), Some(error.message)))
            }
            Err(error) => return Err(error),
        }
    }
    if !request.dry_run {
        let all = cleared.clone();
        let are_gone =
            node.write_as(who, move |txn, caller| removal::remove(txn, caller, &all)).await?;
        for ((one, removal), is_gone) in
            cleared.iter().zip(std::mem::take(&mut result.removed)).zip(are_gone)
        {
            if !is_gone {
                result
                    .kept
                    .push(Removal { note: Some("its thread is running again".into()), ..removal });
                continue;
            }
            for thread in &one.threads {
                maintenance::remove_files_of(node, thread).await?;
            }
            result.removed.push(removal);
        }
    }
    if request.all && result.next_cursor.is_none() {
        let age = request.older_than.unwrap_or_default();
        result.workspaces = retention::remove_guests(node, age, request.dry_run).await?;
        if !request.dry_run {
            maintenance::prune_mirrors(node, node.cutoff(age.max(RECENT_CODE))).await?;
        }
    }
    node.usage.outdate();
    Ok(result)
}

/// Removes all but its records and its threads' folders. An error says why it has to stay.
async fn clear(node: &Node, found: &Finished, request: &RemoveTasks) -> Result<Removal> {
    let mut branches = Vec::new();
    for (task, _) in &found.latest {
        branches.extend(examine(node, task, request.force).await?);
    }
    let (names, mut notes) =
        (branches.iter().map(|branch| branch.name.clone()).collect(), Vec::new());
    if request.dry_run {
        return Ok(about(found, names, None));
    }
    retention::close_agents(node, found.threads.clone()).await?;
    for site in &found.worktrees {
        discard_here(node, site, request.force).await?;
    }
    for (task, forward) in &found.latest {
        notes.extend(discard_there(node, task, forward.clone(), request.force).await);
    }
    for Branch { name, origin, commit } in branches {
        let lock = node.git.on(&origin.checkout).await;
        lock.run(move || {
            Checkout::at(&origin.checkout).offline().delete_branch([&origin.base, &commit], &name)
        })
        .await?;
    }
    Ok(about(found, names, notes.into_iter().reduce(|first, second| format!("{first}; {second}"))))
}

/// Refuses a task whose work would be lost, unless that is `forced`.
async fn examine(node: &Node, task: &Task, forced: bool) -> Result<Option<Branch>> {
    let Some(origin) = task.code_origin.clone() else { return Ok(None) };
    let lost = |message: String| if forced { Ok(()) } else { Err(unapplied(message)) };
    let Some(changes) = task.changes() else {
        let could_change = task
            .state()
            .child
            .as_ref()
            .is_some_and(|own| own.modes.interaction != InteractionMode::Plan);
        return if could_change {
            lost(format!("the changes of task {} were never fetched", task.id)).map(|()| None)
        } else {
            Ok(None)
        };
    };
    let work = Vec::from_iter(changes.left_behind.iter().filter(|left| left.is_work()).cloned());
    if let Some(left) = Leftover::summary(&work, work.len() as u64) {
        lost(format!("task {} left {left} in its workspace", task.id))?;
    }
    // A checkout in the home is a thread's, and goes with that.
    let Some(name) =
        changes.branch.clone().filter(|_| !origin.checkout.starts_with(node.home.path()))
    else {
        return Ok(None);
    };
    let branch = Branch { name, origin, commit: changes.commit.clone() };
    let (state, branch) = blocking(move || {
        let Branch { name, origin, commit } = &branch;
        let state = match origin.checkout.exists() {
            true => Checkout::at(&origin.checkout)
                .offline()
                .branch_state([&origin.base, commit], name)?,
            false => BranchState::Gone,
        };
        Ok((state, branch))
    })
    .await?;
    if state == BranchState::Unapplied {
        lost(format!("its changes on the branch {} have not been applied", branch.name))?;
    }
    Ok(matches!(state, BranchState::Applied | BranchState::Unapplied).then_some(branch))
}

async fn discard_here(node: &Node, site: &WorktreeInfo, force: bool) -> Result<()> {
    let reason = if force { Reason::Forced } else { Reason::Unwanted };
    if retention::discard(node, site, reason).await? {
        return Ok(());
    }
    let top = site.top.display();
    if force || node.reservations.is_reserved(&site.owner) {
        let message = format!("the workspace {top} is in use by another task or a fetch of files");
        return Err(Error::new(Code::RequestConflict, message).help("try again in a few minutes"));
    }
    Err(unapplied(format!("the workspace {top} has work that is not saved anywhere else")))
}

/// Returns a note if the workspace stays on its machine.
async fn discard_there(
    node: &Node,
    task: &Task,
    forward: Option<Forward>,
    force: bool,
) -> Option<String> {
    let (origin, forward) =
        (task.code_origin.as_ref()?, forward.filter(|_| task.child_id().is_some())?);
    let commit = task.changes().map_or(&origin.base, |changes| &changes.commit).clone();
    let (label, is_up) =
        (forward.link.peer.label.clone(), forward.link.contact == Contact::Reached);
    let request =
        ConfirmChanges { task_id: task.id.clone(), commit, remove_workspace: true, force };
    let is_gone = match Remote::new(node, forward) {
        Ok(remote) if is_up => remote
            .call(request)
            .await
            .map_or_else(|error| error.code == Code::TaskNotFound, |told| told.workspace_removed),
        _ => false,
    };
    (!is_gone).then(|| format!("its workspace stays on \"{label}\" until that machine removes it"))
}

fn unapplied(message: String) -> Error {
    Error::new(Code::RequestConflict, message)
        .help("apply or copy that work first, or add --force to discard it")
}

fn about(found: &Finished, branches: Vec<String>, note: Option<String>) -> Removal {
    Removal { task_id: found.top().id.clone(), title: found.top().title.clone(), branches, note }
}
