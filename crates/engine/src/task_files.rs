//! Who may fetch files from a task's folder.

use std::path::PathBuf;

use envlink_policy::{Action, Actor, Error, RuntimeMode, TaskId, WorktreeInfo};
use jiff::Timestamp;

use crate::audit::{self, About};
use crate::auth::Authenticated;
use crate::failure::{Result, refuse};
use crate::links::Forward;
use crate::txn::Txn;
use crate::{lookup, threads};

/// A fetch, on the machine that asks.
pub struct Fetch {
    pub task: TaskId,
    pub actor: Actor,
    /// Where the caller works.
    pub folder: Option<PathBuf>,
    pub forward: Option<Forward>,
}

/// A task's folder, on the machine that did the work.
#[derive(Clone)]
pub struct TaskFolder {
    pub path: PathBuf,
    pub worktree: Option<WorktreeInfo>,
    pub began_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// A command that needed approval gives no way to the files that it did not write.
    pub only_written: bool,
}

pub fn plan(txn: &mut Txn<'_>, caller: &Authenticated, typed: &str) -> Result<Fetch> {
    caller.may_write()?;
    caller.may_direct("fetch files")?;
    let (task, forward) = lookup::accepted_task(txn, caller, typed)?;
    if let Some(forward) = &forward {
        audit::device_over_link(
            txn,
            caller,
            &forward.link.peer,
            Action::Fetched,
            &format!("asked for files of task {task}"),
        )?;
    }
    Ok(Fetch { task, actor: caller.actor.clone(), folder: caller.folder.clone(), forward })
}

/// For a peer's task, or one of this machine's that the caller may see.
pub fn folder(txn: &Txn<'_>, caller: &Authenticated, task: &TaskId) -> Result<TaskFolder> {
    let (assignment, thread) = lookup::assignment(txn, caller, task)?;
    let mode = threads::runs::reauthorize(txn, &thread)?.permit.mode();
    let Some(began_at) = assignment.began_at else {
        return refuse(Error::invalid("that task has not run, so it has no files"));
    };
    let facts = thread.facts();
    Ok(TaskFolder {
        path: facts.place.folder.clone(),
        worktree: facts.place.worktree.clone(),
        began_at,
        ended_at: (!assignment.is_open()).then_some(assignment.state.last_activity_at),
        only_written: facts.provider.is_shell()
            && mode != RuntimeMode::FullAccess
            && !caller.is_person(),
    })
}

/// As [`folder`], with an entry in the audit log.
pub fn begin_fetch(
    txn: &mut Txn<'_>,
    caller: &Authenticated,
    task: &TaskId,
    patterns: &str,
) -> Result<TaskFolder> {
    let (found, (_, thread)) = (folder(txn, caller, task)?, lookup::assignment(txn, caller, task)?);
    audit::record(
        txn,
        caller,
        Action::Fetched,
        About::thread(thread.id()),
        format!("asked for the files {patterns}"),
    )?;
    Ok(found)
}
