//! Reading tasks.

use envlink_api::{self as api, GetTask, ListTasks, Tasks};
use envlink_lifecycle::Task;
use envlink_policy::{Actor, TaskId};

use crate::failure::Result;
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
    let (tasks, next_cursor) = page::read(&request.page, fetch, |task| view(txn, &task).map(Some))?;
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
