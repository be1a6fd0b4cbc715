//! Tasks and threads, by id or the beginning of one.

use envlink_lifecycle::{Assignment, Task, Thread};
use envlink_policy::text::quoted;
use envlink_policy::{Actor, Code, Error, TaskId, ThreadId};

use super::ids::{id_prefix, unique};
use super::peers::{Route, link_of, route};
use super::relations::{may_read, reach_task};
use crate::auth::Authenticated;
use crate::failure::{Result, refuse};
use crate::links::Forward;
use crate::txn::Txn;

/// A thread on some machine, as a caller named it.
pub(crate) struct Target {
    named_route: Route,
    /// Its id, or what was typed if only the far machine can tell.
    thread: Option<String>,
    /// The task that was named, or the thread's latest task that the caller may see.
    pub(crate) task: Option<Task>,
    pub(crate) named_task: bool,
}

impl Target {
    /// A task outlives its link, so its thread may be out of reach.
    pub(crate) fn route(&self, txn: &Txn<'_>) -> Result<Route> {
        match self.task.as_ref().and_then(|task| task.link.as_ref()) {
            Some(peer) => link_of(txn, peer).map(Some),
            None => Ok(self.named_route.clone()),
        }
    }

    pub(crate) fn thread(&self) -> Result<String, Error> {
        self.thread.clone().ok_or_else(|| {
            let message = "that task has no thread, because it has not been accepted";
            Error::new(Code::ThreadNotFound, message).help("its status and note say why")
        })
    }
}

/// A thread's id as far as this machine knows it, and permission to read it if it is elsewhere.
pub fn locate_thread(
    txn: &Txn<'_>,
    actor: &Actor,
    environment: Option<&str>,
    typed: &str,
) -> Result<(Option<Forward>, String)> {
    let target = target(txn, actor, environment, typed)?;
    let thread = target.thread()?;
    Ok((target.route(txn)?.map(|link| Forward::to_read(actor, link)).transpose()?, thread))
}

/// A task by its id.
pub(crate) fn task(txn: &Txn<'_>, actor: &Actor, typed: &str) -> Result<Task> {
    let ids = txn.db.tasks.ids_with_prefix(&id_prefix(txn, actor, typed)?)?;
    let tasks = first_two(ids, |id| visible(txn, actor, &id))?;
    Ok(unique(tasks, typed)?.ok_or_else(|| no_task(typed))?)
}

/// A task by its id, or the latest task of a thread.
pub(crate) fn task_or_child(txn: &Txn<'_>, actor: &Actor, typed: &str) -> Result<Task> {
    let target = find_target(txn, actor, None, typed)?.ok_or_else(|| no_task(typed))?;
    Ok(target.task.ok_or_else(|| without_task(typed))?)
}

/// A thread by its id or by that of a task. With no environment named, a child on another machine
/// is found through its task.
pub(crate) fn target(
    txn: &Txn<'_>,
    actor: &Actor,
    environment: Option<&str>,
    typed: &str,
) -> Result<Target> {
    Ok(find_target(txn, actor, environment, typed)?.ok_or_else(|| Error::no_thread(typed))?)
}

fn find_target(
    txn: &Txn<'_>,
    actor: &Actor,
    environment: Option<&str>,
    typed: &str,
) -> Result<Option<Target>> {
    let (named_route, id) = (route(txn, actor, environment)?, id_prefix(txn, actor, typed)?);
    let is_there = |task: &Task| match (&named_route, &task.link) {
        (Some(link), there) => {
            there.as_ref().is_some_and(|peer| peer.environment_id == link.peer.environment_id)
        }
        (None, there) => there.is_none() || environment.is_none(),
    };
    let task_there = |id: TaskId| Ok(visible(txn, actor, &id)?.filter(is_there));
    let latest_there =
        |ids: Vec<TaskId>| ids.into_iter().find_map(|id| task_there(id).transpose()).transpose();

    let mut found = Vec::new();
    for task in first_two(txn.db.tasks.ids_with_prefix(&id)?, task_there)? {
        found.push((task.child_id().map(ThreadId::to_string), Some(task), true));
    }
    for task in first_two(txn.db.tasks.ids_by_child_prefix(&id)?, latest_there)? {
        found.push((task.child_id().map(ThreadId::to_string), Some(task), false));
    }
    if named_route.is_none() {
        for thread in threads(txn, actor, &id)? {
            let id = Some(thread.id().to_string());
            if !found.iter().any(|(known, _, named_task)| *known == id && !named_task) {
                found.push((id, None, false));
            }
        }
    }
    let unknown_here = named_route.is_some().then_some((Some(id), None, false));
    let found = unique(found, typed)?.or(unknown_here);
    Ok(found.map(|(thread, task, named_task)| Target { named_route, thread, task, named_task }))
}

/// A thread on this machine.
pub(crate) fn thread(txn: &Txn<'_>, actor: &Actor, typed: &str) -> Result<Thread> {
    let found = unique(threads(txn, actor, &id_prefix(txn, actor, typed)?)?, typed)?;
    Ok(found.ok_or_else(|| Error::no_thread(typed))?)
}

/// By its whole id, for the node itself.
pub(crate) fn load_thread(txn: &Txn<'_>, id: &ThreadId) -> Result<Thread> {
    Ok(txn.db.threads.get(id)?.ok_or_else(|| Error::no_thread(id.as_str()))?)
}

pub(crate) fn load_task(txn: &Txn<'_>, id: &TaskId) -> Result<Task> {
    Ok(txn.db.tasks.get(id)?.ok_or_else(|| no_task(id.as_str()))?)
}

fn threads(txn: &Txn<'_>, actor: &Actor, id: &str) -> Result<Vec<Thread>> {
    first_two(txn.db.threads.ids_with_prefix(id)?, |id| match txn.db.threads.get(&id)? {
        Some(thread) if may_read(txn, actor, thread.facts())? => Ok(Some(thread)),
        _ => Ok(None),
    })
}

fn visible(txn: &Txn<'_>, actor: &Actor, id: &TaskId) -> Result<Option<Task>> {
    let Some(task) = txn.db.tasks.get(id)? else { return Ok(None) };
    Ok(reach_task(txn, actor, &task)?.map(|_| task))
}

/// Loads candidates until there are enough to tell one from several.
fn first_two<C, T>(candidates: Vec<C>, load: impl Fn(C) -> Result<Option<T>>) -> Result<Vec<T>> {
    candidates.into_iter().filter_map(|candidate| load(candidate).transpose()).take(2).collect()
}

pub(crate) fn no_task(typed: &str) -> Error {
    Error::new(Code::TaskNotFound, format!("there is no task {}", quoted(typed)))
        .help("list the tasks to see their ids")
}

/// The task of a thread that came over a link is on its caller's machine.
fn without_task(typed: &str) -> Error {
    let message = format!("{} is a thread, and you have no task for it here", quoted(typed));
    Error::new(Code::TaskNotFound, message).help(format!(
        "do this where it was delegated from, or follow it with `envlink show {typed} --follow`"
    ))
}

/// A task that its machine has taken on, and permission to call there on its behalf.
pub(crate) fn accepted_task(
    txn: &Txn<'_>,
    actor: &Actor,
    typed: &str,
) -> Result<(TaskId, Option<Forward>)> {
    let task = task_or_child(txn, actor, typed)?;
    if !task.is_accepted() {
        return refuse(
            Error::invalid("that task has not been accepted").help("its status and note say why"),
        );
    }
    let forward =
        task.link.as_ref().map(|peer| Forward::to_write(txn, actor, link_of(txn, peer)?, None));
    Ok((task.id, forward.transpose()?))
}

/// A task that this machine does for a caller which may write: a peer's own, or one from here.
pub(crate) fn assignment(
    txn: &Txn<'_>,
    caller: &Authenticated,
    task: &TaskId,
) -> Result<(Assignment, Thread)> {
    caller.may_write()?;
    let assignment =
        txn.db.assignments.get(caller.machine(txn), task)?.ok_or_else(|| no_task(task.as_str()))?;
    thread(txn, caller, assignment.thread_id.as_str()).map(|thread| (assignment, thread))
}
