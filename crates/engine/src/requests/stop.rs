//! Stopping a task or a thread, on whichever machine it runs.

use envlink_api::Stop;
use envlink_lifecycle::{StopReason, Task};
use envlink_policy::{Action, Actor, TaskId};
use envlink_store::Request;

use super::keys::Key;
use crate::audit::{self, About};
use crate::failure::{CatchRefusal, Result};
use crate::links;
use crate::lookup::{self, Target};
use crate::threads::stop;
use crate::txn::Txn;

pub struct StoppedTask {
    pub id: TaskId,
    /// The caller named the task, and not its thread.
    pub was_named: bool,
    /// A confirmation can be expected soon.
    pub is_reachable: bool,
    /// A later task of the same thread that is still open.
    pub follow_up: Option<TaskId>,
}

/// Stops the target through the caller's task for it, if there is one. That is never refused, and it
/// needs no link to be up.
pub fn stop_task(
    txn: &mut Txn<'_>,
    actor: &Actor,
    key: &Key,
    request: &Stop,
) -> Result<Option<StoppedTask>> {
    let (target, reason) = (target(txn, actor, request)?, request.reason.as_deref());
    // Launching a thread gives no right to stop it.
    let task = target.task.clone().filter(|task| task.is_delegated() || actor.is_person());
    let Some(task) = task else { return Ok(None) };
    let Some(permit) = lookup::reach_task(txn, actor, &task)? else { return Ok(None) };

    let route = target.route(txn).catch_refusal()?;
    let is_reachable =
        route.is_ok_and(|link| link.is_none_or(|link| links::outage(&link, txn.now).is_none()));
    let link = task.link.as_ref().map(|peer| &peer.environment_id);
    let child = task.child_id().filter(|_| !task.is_open());
    let latest =
        child.map_or(Ok(None), |child| txn.db.tasks.latest_for(&task.caller, link, child))?;
    let follow_up = latest.filter(Task::is_open).map(|next| next.id);
    let (id, was_named) = (task.id.clone(), target.named_task);

    // A task that has ended is left alone, though its thread may be at work for someone else.
    if key.recall(txn, actor)?.is_none() && (task.is_open() || !was_named) {
        let about = About { peer: task.link.as_ref(), thread: task.child_id(), code: None };
        audit::record(txn, actor, Action::Stopped, about, format!("stopped task {id}"))?;
        stop::cancel(
            txn,
            task,
            &StopReason::requested(&permit, stop::note(actor, reason)),
            reason,
        )?;
    }
    key.remember(txn, actor, &Request::default())?;
    Ok(Some(StoppedTask { id, was_named, is_reachable, follow_up }))
}

pub(super) fn target(txn: &Txn<'_>, actor: &Actor, request: &Stop) -> Result<Target> {
    lookup::target(txn, actor, request.environment.as_deref(), &request.target)
}
