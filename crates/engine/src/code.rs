//! The transactions around code that travels with a task. Git runs between them, never in one.

use std::path::{Path, PathBuf};

use envlink_api::{self as api, BeginApply, SyncCode};
use envlink_lifecycle::{Changes, CodeOrigin, Task, TaskSpec};
use envlink_policy::{
    Action, Actor, Code, EnvironmentId, Error, ForwardPermit, InteractionMode, ObjectId, Relation,
    TaskId, ThreadId, WorktreeInfo,
};
use envlink_store::Project;

use crate::audit::{self, About};
use crate::auth::Authenticated;
use crate::effect::Topic;
use crate::failure::{Result, refuse};
use crate::links::Forward;
pub use crate::tasks::view::changes as view;
use crate::tasks::{results, view};
use crate::txn::Txn;
use crate::{lookup, projects, threads};

/// Where a caller's code goes.
pub struct Import {
    /// The machine that it comes from.
    pub from: EnvironmentId,
    pub mirror: PathBuf,
    /// The commit that stands for all of it.
    pub context: ObjectId,
    /// The caller's folder, if that is on this machine.
    pub caller_folder: Option<PathBuf>,
}

/// Where a task's changes go, and the link that they come over.
#[derive(Clone)]
pub struct TaskCode {
    pub origin: CodeOrigin,
    pub subject: String,
    pub forward: Option<Forward>,
}

/// A task's changes, the working tree that they are measured from, and notes on what they lack.
pub struct Fetched {
    pub base: ObjectId,
    pub changes: Changes,
    pub notes: Vec<String>,
}

/// Where a task's changes are.
pub struct TaskWorktree {
    pub site: WorktreeInfo,
    /// The last run that was a part of the task.
    pub last_run: Option<u32>,
    pub is_open: bool,
    /// `envlink exec` started its thread.
    pub is_exec: bool,
    /// Its thread has a run, for whatever task.
    pub is_at_work: bool,
    /// The number of its thread's latest run.
    pub run: u32,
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
    let WorktreeInfo { mirror, base: context, .. } =
        permit.thread().place.worktree.clone().ok_or_else(no_worktree)?;
    Ok(Import {
        from: caller.machine(txn).clone(),
        mirror,
        context,
        caller_folder: caller.folder.clone(),
    })
}

/// The message that the code is for is checked when it comes.
pub fn permit_sync(txn: &Txn<'_>, caller: &Authenticated, sync: &SyncCode) -> Result<Import> {
    caller.may_write()?;
    let mirror = task_worktree(txn, Some(caller), &sync.task_id)?.site.mirror;
    Ok(Import {
        from: caller.machine(txn).clone(),
        mirror,
        context: sync.context.clone(),
        caller_folder: None,
    })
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
    let (is_open, is_exec) = (assignment.is_open(), thread.exec.is_some());
    let is_at_work = thread.run().outcome().is_none();
    Ok(TaskWorktree {
        site,
        last_run: assignment.last_run,
        is_open,
        is_exec,
        is_at_work,
        run: thread.run().number,
    })
}

/// The task's caller has been sent what its thread's later runs have changed, up to `run`.
pub fn note_collected(
    txn: &mut Txn<'_>,
    from: Option<&EnvironmentId>,
    task: &TaskId,
    run: u32,
) -> Result<()> {
    let Some(mut assignment) = txn.db.assignments.get(from.unwrap_or(txn.here()), task)? else {
        return Ok(());
    };
    assignment.last_run = assignment.last_run.map(|last| last.max(run));
    txn.publish(Topic::Thread(assignment.thread_id.clone()));
    Ok(txn.db.assignments.put(&assignment)?)
}

/// `None` if the changes are no longer wanted.
pub fn pending_fetch(txn: &Txn<'_>, id: &TaskId) -> Result<Option<TaskCode>> {
    task_code(txn, txn.db.tasks.get(id)?.filter(Task::is_fetching))
}

/// `None` unless the task is open, and has a child that can have changed something.
pub fn in_progress(txn: &Txn<'_>, id: &TaskId) -> Result<Option<TaskCode>> {
    let plans = |task: &Task| {
        task.state
            .child
            .as_ref()
            .is_none_or(|child| child.modes.interaction == InteractionMode::Plan)
    };
    task_code(
        txn,
        txn.db.tasks.get(id)?.filter(|task| task.is_open() && task.is_accepted() && !plans(task)),
    )
}

/// With the commit of the task's changes, if they have come back.
pub fn stored(txn: &Txn<'_>, id: &TaskId) -> Result<Option<(TaskCode, ObjectId)>> {
    let task = txn.db.tasks.get(id)?;
    let commit = task.as_ref().and_then(Task::changes).map(|changes| changes.commit.clone());
    Ok(task_code(txn, task)?.zip(commit))
}

/// The latest task of the thread that `typed` stands for, if its changes can be fetched again.
pub fn to_collect(txn: &Txn<'_>, actor: &Actor, typed: &str) -> Result<(TaskId, TaskCode)> {
    actor.person("collect a thread's later changes")?;
    actor.may_direct("fetch changes")?;
    let named = lookup::task_or_child(txn, actor, typed)?;
    let link = named.link.as_ref().map(|peer| &peer.environment_id);
    let latest =
        named.child_id().map_or(Ok(None), |child| txn.db.tasks.latest_given(link, child))?;
    let task = latest.unwrap_or(named);
    if task.is_open() {
        return refuse(
            Error::invalid("that task has not ended").help("its changes come back when it does"),
        );
    }
    let id = task.id.clone();
    Ok((id, task_code(txn, Some(task))?.ok_or_else(no_worktree)?))
}

pub fn collected(
    txn: &mut Txn<'_>,
    actor: &Actor,
    id: &TaskId,
    fetched: &Fetched,
) -> Result<api::Task> {
    let mut task = lookup::load_task(txn, id)?;
    task.set_changes(fetched.base.clone(), fetched.changes.clone());
    results::save(txn, &task)?;
    let about = About { peer: task.link.as_ref(), thread: task.child_id(), code: None };
    audit::record(
        txn,
        actor,
        Action::Fetched,
        about,
        format!("collected the changes of task {id} again"),
    )?;
    view::view(txn, &task)
}

/// The console applies changes itself, once this has let it.
pub fn begin_apply(txn: &mut Txn<'_>, actor: &Actor, request: &BeginApply) -> Result<api::Task> {
    actor.person("apply changes from the console")?;
    actor.may_direct("apply changes")?;
    let task = lookup::task(txn, actor, &request.task)?;
    if task.changes().is_none_or(|changes| changes.commit != request.commit) {
        let error = Error::new(
            Code::RequestConflict,
            "that task's changes are no longer those that were shown",
        );
        return refuse(error.help("read them again; nothing was changed"));
    }
    let act = if request.undo { "undo" } else { "apply" };
    let what = format!("asked to {act} the changes of task {}", task.id);
    audit::record(
        txn,
        actor,
        Action::Applied,
        About { thread: task.child_id(), ..About::default() },
        what,
    )?;
    view::view(txn, &task)
}

pub fn origin_of(txn: &Txn<'_>, id: &TaskId) -> Result<Option<CodeOrigin>> {
    Ok(txn.db.tasks.get(id)?.and_then(|task| task.code_origin))
}

fn task_code(txn: &Txn<'_>, task: Option<Task>) -> Result<Option<TaskCode>> {
    let Some(Task { code_origin: Some(origin), title, link, state, .. }) = task else {
        return Ok(None);
    };
    let subject =
        CodeOrigin::subject(&title, state.child.is_some_and(|child| child.provider.is_shell()));
    let forward = |peer| Forward::new(ForwardPermit::for_own_task(), lookup::link_of(txn, peer)?);
    Ok(Some(TaskCode { origin, subject, forward: link.as_ref().map(forward).transpose()? }))
}

/// Ends a task whose changes have been fetched, or could not be.
pub fn fetched(txn: &mut Txn<'_>, id: &TaskId, outcome: Result<Fetched, Error>) -> Result<()> {
    let Some(mut task) = txn.db.tasks.get(id)? else { return Ok(()) };
    let changes = match outcome {
        Ok(Fetched { base, changes, notes }) => {
            notes.iter().for_each(|note| task.add_remark(note));
            Ok((base, changes))
        }
        Err(error) => {
            let message = format!("its changes could not be fetched: {}", error.message);
            let help =
                "fix that, then send the child a follow-up message to fetch its changes again";
            Err(Error { message, ..error }.after("the child has ended").help(help))
        }
    };
    let progress = task.finish_fetching(changes, txn.now);
    results::record(txn, &task, progress)
}

/// The threads whose worktrees use a mirror, each with the commit that it began with.
pub fn threads_of_mirror(txn: &Txn<'_>, mirror: &Path) -> Result<Vec<(ThreadId, ObjectId)>> {
    Ok(txn.db.history.threads_of_mirror(mirror)?)
}

pub(crate) fn no_worktree() -> Error {
    Error::invalid("the task has no worktree")
}
