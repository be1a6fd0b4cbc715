//! How a caller is related to a thread or a task: the facts that the policy needs about the two.

use envlink_lifecycle::Task;
use envlink_policy::{Actor, Caller, Reach, StopPermit, ThreadFacts};

use crate::failure::Result;
use crate::projects;
use crate::txn::Txn;

/// For a thread on this machine.
pub(crate) fn reach<'a>(
    txn: &Txn<'a>,
    actor: &'a Actor,
    target: &'a ThreadFacts,
) -> Result<Reach<'a>> {
    let has_task = txn.db.tasks.latest_for(&actor.caller(), None, &target.id)?.is_some();
    let is_ancestor = actor.is_ancestor_of(txn.host(), target);
    Ok(Reach { actor, host: txn.host(), target, has_task, is_ancestor })
}

/// `Some` if `actor` may see and cancel `task`.
pub(crate) fn reach_task(txn: &Txn<'_>, actor: &Actor, task: &Task) -> Result<Option<StopPermit>> {
    let parent = match (&task.caller, actor) {
        (Caller::Thread(id), Actor::Thread { .. }) => txn.db.threads.get(id)?,
        _ => None,
    };
    let is_ancestor = parent.is_some_and(|parent| actor.is_ancestor_of(txn.host(), parent.facts()));
    Ok(actor.reach_task(&task.caller, is_ancestor))
}

pub(crate) fn may_read(txn: &Txn<'_>, actor: &Actor, thread: &ThreadFacts) -> Result<bool> {
    // A grant names projects, and a name that was removed or given to another folder covers nothing.
    let is_orphan = actor.guest().is_some()
        && thread.place.project.is_some()
        && projects::of_place(txn, &thread.place)?.is_none();
    Ok(!is_orphan && (actor.sees_thread(thread) || reach(txn, actor, thread)?.read().is_ok()))
}
