//! Ending threads from outside: on request, when their access is gone, and around a restart.

use std::collections::BTreeSet;

use envlink_lifecycle::inbox::Standing;
use envlink_lifecycle::{Halt, Phase, Receipt, StopTarget, Thread};
use envlink_policy::text::one_line;
use envlink_policy::{Actor, Caller, Code, EnvironmentId, Reach, Result, limits};
use envlink_store::Action;

use super::{runs, settle, transcript};
use crate::step::{About, Step};
use crate::{links, lookup, tasks};

pub(super) fn stop(
    step: &mut Step<'_>,
    actor: &Actor,
    from: &EnvironmentId,
    target: &StopTarget,
    reason: Option<&str>,
) -> Result<Receipt> {
    reason.iter().try_for_each(|reason| limits::REASON.check_text(reason))?;
    let (thread, task_id) = match target {
        StopTarget::Thread(typed) => (lookup::thread(step, actor, typed)?, None),
        StopTarget::Task(task) => {
            let assignment = step
                .tx
                .assignments
                .get(from, task)?
                .ok_or_else(|| lookup::no_task(task.as_str()))?;
            (super::load(step, &assignment.thread_id)?, Some(task.clone()))
        }
    };
    let reach = lookup::reach(step, actor, thread.facts())?;
    let permit = Reach { holds_task: reach.holds_task || task_id.is_some(), ..reach }.stop()?;

    let thread_id = thread.id().clone();
    step.audit(
        actor,
        Action::Stopped,
        About::thread(&thread_id),
        format!("stopped thread {thread_id}"),
    )?;
    halt(step, thread, &Halt::requested(&permit, note(actor, reason)))?;
    Ok(Receipt { thread_id, delivery: None, task_id, state: None })
}

pub(crate) fn note(actor: &Actor, reason: Option<&str>) -> String {
    let reason = reason.map(|reason| format!(": {}", one_line(reason, limits::REASON.max)));
    format!("it was stopped by {actor}{}", reason.unwrap_or_default())
}

/// Stops a thread and everything that it delegated, on every machine.
pub(crate) fn halt(step: &mut Step<'_>, thread: Thread, halt: &Halt) -> Result<()> {
    let parent = Caller::Thread(thread.id().clone());
    halt_alone(step, thread, halt)?;
    for task in step.tx.tasks.children_of(&parent)? {
        tasks::stop::cancel(step, task, halt, Some("its parent was stopped"))?;
    }
    Ok(())
}

fn halt_alone(step: &mut Step<'_>, mut thread: Thread, halt: &Halt) -> Result<()> {
    let below = settle::below(step, &thread)?;
    if !thread.status(&below).is_final() && !matches!(thread.run().phase, Phase::Stopping(_)) {
        transcript::note(step, &thread, halt.note())?;
    }
    for mut assignment in step.tx.assignments.open_of(thread.id())? {
        assignment.halt(halt.clone(), &thread);
        step.tx.assignments.put(&assignment)?;
    }
    let effect = thread.stop(halt.clone(), &below);
    step.tx.inbox.park(thread.id(), Standing::Due)?;
    super::save(step, &mut thread, effect)
}

/// Interrupts the work of one link, or of all, that today's grants and projects no longer cover.
pub(crate) fn enforce(step: &mut Step<'_>, peer: Option<&EnvironmentId>) -> Result<()> {
    // A thread that has settled may still have an agent's process.
    let candidates: BTreeSet<_> =
        step.tx.threads.unsettled()?.into_iter().chain(step.node.workers.threads()).collect();
    for id in candidates {
        let thread = super::load(step, &id)?;
        let (mode, origin) =
            (thread.facts().modes.runtime, thread.facts().lineage.link_origin.as_ref());
        if origin.is_none() || peer.is_some_and(|peer| origin != Some(peer)) {
            continue;
        }
        recall_onward(step, &thread)?;
        let cause = match runs::held(step, &thread) {
            Ok(held) if held.permit.mode() == mode => continue,
            Ok(_) => Halt::forced(
                format!("it was interrupted, because its link's access no longer covers {mode}"),
                None,
            ),
            Err(error) if error.code == Code::OrchestrationError => return Err(error),
            Err(error) => {
                Halt::forced(format!("it was interrupted, because {}", error.message), Some(error))
            }
        };
        halt(step, thread, &cause)?;
    }
    Ok(())
}

/// Stops what a link's thread has delegated or launched on other machines, if the grant no longer covers it.
fn recall_onward(step: &mut Step<'_>, thread: &Thread) -> Result<()> {
    let origin = links::grants::origin_of(step, thread.facts()).ok().flatten();
    let ceiling =
        origin.filter(|guest| guest.grant.onward).and_then(|guest| guest.grant.access.mode());
    let reason = "the link that it came over no longer covers it";
    for task in step.tx.tasks.open_of(thread.id())? {
        let modes = task.state().child.as_ref().map_or(thread.facts().modes, |child| child.modes);
        if task.link.is_some() && ceiling < Some(modes.runtime) {
            tasks::stop::cancel(step, task, &Halt::forced(reason.into(), None), Some(reason))?;
        }
    }
    Ok(())
}

/// At shutdown. Returns how many runs were under way.
pub(crate) fn interrupt_all(step: &mut Step<'_>) -> Result<usize> {
    let cause = Halt::forced("it was interrupted, because its node was shut down".into(), None);
    let under_way = under_way(step)?;
    let count = under_way.len();
    for mut thread in under_way {
        transcript::note(step, &thread, cause.note())?;
        let effect = thread.halt_run(cause.clone());
        super::save(step, &mut thread, effect)?;
    }
    Ok(count)
}

/// At a start from a copy of the home. What it shows as still to do may have been done since, so no
/// queued run begins and no result wakes anyone. Work on other machines goes on.
pub(crate) fn distrust_all(step: &mut Step<'_>) -> Result<()> {
    let note =
        "it was interrupted, because its node was restored from a copy: it may have run already";
    let cause = Halt::forced(note.into(), None);
    for id in step.tx.threads.unsettled()? {
        halt_alone(step, super::load(step, &id)?, &cause)?;
    }
    Ok(())
}

/// At start. The processes of the last life ended with it, so its runs are over; queued ones go on.
pub(crate) fn recover(step: &mut Step<'_>) -> Result<()> {
    let cause = Halt::forced("it was interrupted, because its node restarted".into(), None);
    for thread in under_way(step)? {
        transcript::note(step, &thread, cause.note())?;
        runs::end(step, thread, cause.clone().into())?;
    }
    settle::admit_runs(step)
}

fn under_way(step: &Step<'_>) -> Result<Vec<Thread>> {
    let threads = step.tx.threads.unsettled()?.into_iter().map(|id| super::load(step, &id));
    threads
        .filter(|thread| thread.as_ref().map_or(true, |thread| thread.run().is_under_way()))
        .collect()
}
