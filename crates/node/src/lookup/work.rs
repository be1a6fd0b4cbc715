//! Tasks and threads, by id or the beginning of one.

use envlink_lifecycle::{Task, Thread};
use envlink_policy::text::quoted;
use envlink_policy::{Actor, Code, Error, Result, TaskId, ThreadId};

use super::{Route, link_of, may_read, prefix, reach_task, route, unique};
use crate::step::Step;

/// A thread on some machine, as a caller named it.
pub(crate) struct Target {
    named_route: Route,
    /// Its id, or, if only the far machine can tell, what was typed.
    thread: Option<String>,
    /// The task that was named, or the thread's latest task that the caller may see.
    pub(crate) task: Option<Task>,
    pub(crate) named_task: bool,
}

impl Target {
    /// A task outlives its link, so there may be no way to its thread any more.
    pub(crate) fn route(&self, step: &Step<'_>) -> Result<Route> {
        match self.task.as_ref().and_then(|task| task.link.as_ref()) {
            Some(peer) => Ok(Route::Link(link_of(step, peer)?.into())),
            None => Ok(self.named_route.clone()),
        }
    }

    pub(crate) fn thread(&self) -> Result<String> {
        self.thread.clone().ok_or_else(|| {
            Error::new(
                Code::ThreadNotFound,
                "that task has no thread, because it has not been accepted",
            )
            .help("its status and note say why")
        })
    }
}

/// A task by its id.
pub(crate) fn task(step: &Step<'_>, actor: &Actor, typed: &str) -> Result<Task> {
    let ids = step.tx.tasks.ids_with_prefix(&prefix(typed)?)?;
    let tasks = first_two(ids, |id| visible(step, actor, &id))?;
    unique(tasks, typed)?.ok_or_else(|| no_task(typed))
}

/// A task by its id, or the latest task of a thread.
pub(crate) fn task_or_child(step: &Step<'_>, actor: &Actor, typed: &str) -> Result<Task> {
    match target(step, actor, None, typed) {
        Err(error) if error.code == Code::ThreadNotFound => Err(no_task(typed)),
        found => found?.task.ok_or_else(|| without_task(typed)),
    }
}

/// A thread by its id or by that of a task. With no environment named, a child on another machine
/// is found through its task.
pub(crate) fn target(
    step: &Step<'_>,
    actor: &Actor,
    environment: Option<&str>,
    typed: &str,
) -> Result<Target> {
    let (named, id) = (route(step, actor, environment)?, prefix(typed)?);
    let is_there = |task: &Task| match (&named, &task.link) {
        (Route::Link(link), there) => {
            there.as_ref().is_some_and(|peer| peer.environment_id == link.peer.environment_id)
        }
        (Route::Here, there) => there.is_none() || environment.is_none(),
    };
    let task_there = |id: TaskId| Ok(visible(step, actor, &id)?.filter(is_there));
    let latest_there =
        |ids: Vec<TaskId>| ids.into_iter().find_map(|id| task_there(id).transpose()).transpose();

    let mut found = Vec::new();
    for task in first_two(step.tx.tasks.ids_with_prefix(&id)?, task_there)? {
        found.push((task.child_id().map(ThreadId::to_string), Some(task), true));
    }
    for task in first_two(step.tx.tasks.ids_by_child_prefix(&id)?, latest_there)? {
        found.push((task.child_id().map(ThreadId::to_string), Some(task), false));
    }
    if matches!(named, Route::Here) {
        for thread in threads(step, actor, &id)? {
            let id = Some(thread.id().to_string());
            if !found.iter().any(|(known, _, named_task)| *known == id && !named_task) {
                found.push((id, None, false));
            }
        }
    }

    let (thread, task, named_task) = match (unique(found, typed)?, &named) {
        (Some(found), _) => found,
        (None, Route::Link(_)) => (Some(id), None, false),
        (None, Route::Here) => return Err(Error::no_thread(typed)),
    };
    Ok(Target { named_route: named, thread, task, named_task })
}

/// A thread on this machine.
pub(crate) fn thread(step: &Step<'_>, actor: &Actor, typed: &str) -> Result<Thread> {
    unique(threads(step, actor, &prefix(typed)?)?, typed)?.ok_or_else(|| Error::no_thread(typed))
}

fn threads(step: &Step<'_>, actor: &Actor, id: &str) -> Result<Vec<Thread>> {
    first_two(step.tx.threads.ids_with_prefix(id)?, |id| match step.tx.threads.get(&id)? {
        Some(thread) if may_read(step, actor, thread.facts())? => Ok(Some(thread)),
        _ => Ok(None),
    })
}

fn visible(step: &Step<'_>, actor: &Actor, id: &TaskId) -> Result<Option<Task>> {
    let Some(task) = step.tx.tasks.get(id)? else { return Ok(None) };
    Ok(reach_task(step, actor, &task)?.map(|_| task))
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
