//! How a caller stands to a thread or a task: the facts that the policy needs about the two.

use envlink_lifecycle::Task;
use envlink_policy::{Actor, Caller, Reach, Result, StopPermit, ThreadFacts};

use crate::owner::projects;
use crate::step::Step;

/// How `actor` stands to a thread on this machine.
pub(crate) fn reach<'a>(
    step: &'a Step<'_>,
    actor: &'a Actor,
    target: &'a ThreadFacts,
) -> Result<Reach<'a>> {
    let holds_task = step.tx.tasks.latest_for(&actor.caller(), None, &target.id)?.is_some();
    let is_ancestor = actor.is_ancestor_of(&step.node.host, target);
    Ok(Reach { actor, host: &step.node.host, target, holds_task, is_ancestor })
}

/// `Some` if `actor` may see and cancel `task`.
pub(crate) fn reach_task(
    step: &Step<'_>,
    actor: &Actor,
    task: &Task,
) -> Result<Option<StopPermit>> {
    let caller = match (&task.caller, actor) {
        (Caller::Thread(id), Actor::Thread { .. }) => step.tx.threads.get(id)?,
        _ => None,
    };
    let above = caller.is_some_and(|caller| actor.is_ancestor_of(&step.node.host, caller.facts()));
    Ok(actor.reach_task(&task.caller, above))
}

pub(crate) fn may_read(step: &Step<'_>, actor: &Actor, thread: &ThreadFacts) -> Result<bool> {
    // A grant names projects, and a name that was removed or given to another folder covers nothing.
    let is_orphan = actor.guest().is_some()
        && thread.place.project.is_some()
        && projects::holding(step, &thread.place)?.is_none();
    Ok(!is_orphan && (actor.sees_thread(thread) || reach(step, actor, thread)?.read().is_ok()))
}
