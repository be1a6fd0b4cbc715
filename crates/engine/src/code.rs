//! The transactions around code that travels with a task. Git runs between them, never in one.

use std::path::{Path, PathBuf};

use envlink_lifecycle::{Changes, CodeOrigin, Task, TaskSpec};
use envlink_policy::{
    Actor, EnvironmentId, Error, ForwardPermit, Relation, TaskId, ThreadId, WorktreeInfo,
};
use envlink_store::Project;
use jiff::Timestamp;

use crate::auth::Authenticated;
use crate::failure::Result;
use crate::links::Forward;
use crate::tasks::results;
use crate::txn::Txn;
use crate::{lookup, projects, threads};

/// Where a caller's code goes.
pub struct Import {
    /// The machine that it comes from.
    pub from: EnvironmentId,
    pub mirror: PathBuf,
    /// The caller's folder, if that is on this machine.
    pub caller_folder: Option<PathBuf>,
}

/// Where a task's changes are.
pub struct TaskWorktree {
    pub thread: ThreadId,
    pub site: WorktreeInfo,
    /// The last run that was a part of the task.
    pub last_run: Option<u32>,
}

/// The projects that a caller's repository may be matched to.
pub fn candidates(txn: &Txn<'_>, actor: &Actor, named: Option<&str>) -> Result<Vec<Project>> {
    match (named, actor) {
        (Some(name), _) => Ok(vec![projects::find(txn, actor, name)?]),
        (None, Actor::Link { .. }) => projects::visible(txn, actor),
        (None, _) => Ok(Vec::new()),
    }
}

/// Checks the task as if it were starting, so that no code is taken in for one that would be refused.
pub fn permit_import(txn: &Txn<'_>, caller: &Authenticated, spec: &TaskSpec) -> Result<Import> {
    let permit = threads::start::decide(txn, caller, Relation::Delegated, None, spec)?;
    let mirror = permit.thread().place.worktree.as_ref().ok_or_else(no_worktree)?.mirror.clone();
    Ok(Import { from: caller.machine(txn).clone(), mirror, caller_folder: caller.folder.clone() })
}

/// The worktree of a peer's task, or without a caller, of one of this machine's own.
pub fn task_worktree(
    txn: &Txn<'_>,
    caller: Option<&Authenticated>,
    task: &TaskId,
) -> Result<TaskWorktree> {
    let from = caller.map_or(txn.here(), |caller| caller.machine(txn));
    let assignment =
        txn.db.assignments.get(from, task)?.ok_or_else(|| lookup::no_task(task.as_str()))?;
    let thread = match caller {
        Some(caller) => lookup::thread(txn, &caller.actor, assignment.thread_id.as_str())?,
        None => lookup::load_thread(txn, &assignment.thread_id)?,
    };
    let site = thread.facts().place.worktree.clone().ok_or_else(no_worktree)?;
    Ok(TaskWorktree { thread: assignment.thread_id, site, last_run: assignment.last_run })
}

/// Where a task's changes go and the link that they come over, unless they are no longer wanted.
pub fn pending_fetch(txn: &Txn<'_>, id: &TaskId) -> Result<Option<(CodeOrigin, Option<Forward>)>> {
    let Some(task) = txn.db.tasks.get(id)?.filter(Task::is_fetching) else { return Ok(None) };
    let forward = |peer| Forward::new(ForwardPermit::for_own_task(), lookup::link_of(txn, peer)?);
    let forward = task.link.as_ref().map(forward).transpose()?;
    Ok(task.code_origin.map(|origin| (origin, forward)))
}

/// Ends a task whose changes have been fetched, with notes on what they lack, or could not be.
pub fn fetched(
    txn: &mut Txn<'_>,
    id: &TaskId,
    outcome: Result<(Changes, Vec<String>), Error>,
) -> Result<()> {
    let Some(mut task) = txn.db.tasks.get(id)? else { return Ok(()) };
    let changes = match outcome {
        Ok((changes, notes)) => {
            notes.iter().for_each(|note| task.add_remark(note));
            Ok(changes)
        }
        Err(error) => {
            let message = format!("its changes could not be brought back: {}", error.message);
            let help = "once that is fixed, a follow-up brings whatever is in the child's worktree";
            Err(Error { message, ..error }.after("the child has ended").help(help))
        }
    };
    let progress = task.finish_fetching(changes, txn.now);
    results::record(txn, &task, progress)
}

pub fn worktree_of(txn: &Txn<'_>, thread: &ThreadId) -> Result<Option<WorktreeInfo>> {
    Ok(txn.db.threads.get(thread)?.and_then(|thread| thread.facts().place.worktree.clone()))
}

/// When the worktree's thread last did anything. `None` while any thread works in it.
pub fn last_use(txn: &Txn<'_>, owner: &ThreadId, top: &Path) -> Result<Option<Timestamp>> {
    let mut active = txn.db.threads.active()?;
    active.extend(txn.engine.live_threads.lock().iter().cloned());
    for id in active {
        if txn.db.threads.get(&id)?.is_some_and(|own| own.facts().place.folder.starts_with(top)) {
            return Ok(None);
        }
    }
    Ok(txn.db.threads.get(owner)?.map(|thread| thread.last_activity_at))
}

pub fn is_mirror_used(txn: &Txn<'_>, mirror: &Path) -> Result<bool> {
    Ok(txn.db.history.uses_mirror(mirror)?)
}

pub fn no_worktree() -> Error {
    Error::invalid("the task has no worktree")
}
