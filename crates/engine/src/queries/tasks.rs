//! Reading tasks.

use envlink_api::{self as api, GetTask, ListTasks, Tasks, ThreadFilter};
use envlink_lifecycle::Task;
use envlink_policy::{Actor, TaskId};

use crate::failure::{CatchRefusal, Result, refuse};
use crate::tasks::view::view;
use crate::txn::Txn;
use crate::{lookup, page};

pub fn get(txn: &Txn<'_>, actor: &Actor, request: &GetTask) -> Result<api::Task> {
    let find = if request.or_child { lookup::task_or_child } else { lookup::task };
    view(txn, &find(txn, actor, &request.task)?)
}

pub fn list(txn: &Txn<'_>, actor: &Actor, request: &ListTasks) -> Result<Tasks> {
    let is_all = request.all_callers && actor.is_person();
    let caller = (!is_all).then(|| actor.caller());
    let fetch = |before, limit| txn.db.tasks.page(caller.as_ref(), before, limit);
    let named = request.environment.as_deref();
    // A task outlives its link, and keeps the label that it had.
    let route =
        named.map(|name| lookup::route(txn, actor, Some(name)).catch_refusal()).transpose()?;
    if let (Some(name), Some(Err(unknown))) = (named, &route)
        && !(is_all && txn.db.tasks.any_went_to(name)?)
    {
        return refuse(unknown.clone());
    }
    let is_there = |task: &Task| match (&route, &task.link) {
        (None, _) => true,
        (Some(Ok(Some(link))), Some(peer)) => link.peer.environment_id == peer.environment_id,
        (Some(Ok(None)), None) => !task.is_unplaced(),
        (Some(Err(_)), Some(peer)) => {
            named.is_some_and(|name| peer.label.as_str().eq_ignore_ascii_case(name))
        }
        _ => false,
    };
    let is_wanted = |task: &Task| {
        let project = task.state().child.as_ref().and_then(|child| child.project.as_ref());
        let matches = |filter: &ThreadFilter| {
            filter.matches(task.id.as_str(), &task.title, task.status(), project)
        };
        is_there(task) && request.filter.as_ref().is_none_or(matches)
    };
    let show = |task| is_wanted(&task).then(|| view(txn, &task)).transpose();
    let (tasks, next_cursor) = page::read(&request.page, fetch, show)?;
    Ok(Tasks { tasks, next_cursor })
}

/// A task that a caller has named.
pub fn find(txn: &Txn<'_>, actor: &Actor, typed: &str) -> Result<Task> {
    lookup::task(txn, actor, typed)
}

/// A task that its reader has found before, as it is stored and as it is shown.
pub fn reload(txn: &Txn<'_>, id: &TaskId) -> Result<(Task, api::Task)> {
    let task = lookup::load_task(txn, id)?;
    view(txn, &task).map(|shown| (task, shown))
}
