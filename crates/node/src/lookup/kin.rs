//! How a caller stands to a thread or a task: the facts that the policy needs about the two.

use envlink_lifecycle::Task;
use envlink_policy::{Actor, Caller, Reach, Result, StopPermit, ThreadFacts};

use crate::step::Step;

/// How `actor` stands to a thread on this machine.
pub(crate) fn reach<'a>(
    step: &'a Step<'_>,
    actor: &'a Actor,
    target: &'a ThreadFacts,
) -> Result<Reach<'a>> {
    let holds_task = step.tx.tasks.latest_for(&actor.caller(), None, &target.id)?.is_some();
    let is_ancestor = is_ancestor(step, actor, target)?;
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
    let above = caller.map(|caller| is_ancestor(step, actor, caller.facts())).transpose()?;
    Ok(actor.reach_task(&task.caller, above == Some(true)))
}

/// Follows the parents of `thread` as far as this machine knows them.
fn is_ancestor(step: &Step<'_>, actor: &Actor, thread: &ThreadFacts) -> Result<bool> {
    let host = &step.node.host;
    let Some(asking) = actor.thread_ref(host) else { return Ok(false) };
    let mut parent = thread.lineage.delegated_from.clone();
    while let Some(next) = parent.take_if(|parent| *parent != asking) {
        if next.environment_id == host.environment_id {
            let thread = step.tx.threads.get(&next.thread_id)?;
            parent = thread.and_then(|thread| thread.facts().lineage.delegated_from.clone());
        }
    }
    Ok(parent.is_some())
}
