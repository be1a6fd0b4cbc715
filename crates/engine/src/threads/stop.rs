//! Ending threads from outside: on request, when their access is gone, and around a restart.

use std::collections::BTreeSet;

use envlink_lifecycle::inbox::EntryState;
use envlink_lifecycle::{
    PeerCommand, Phase, Receipt, Status, StopReason, StopTarget, Task, Thread, Work,
};
use envlink_policy::text::one_line;
use envlink_policy::{
    Action, Actor, Caller, Code, EnvironmentId, Error, ForwardPermit, Reach, ThreadId, limits,
};
use envlink_store::Contact;

use super::{resume, runs, view};
use crate::audit::{self, About};
use crate::auth::Authenticated;
use crate::effect::Effect;
use crate::failure::{CatchRefusal, Result};
use crate::tasks::{outbox, results};
use crate::txn::Txn;
use crate::{grants, lookup, transcript};

pub(super) fn stop(
    txn: &mut Txn<'_>,
    caller: &Authenticated,
    target: &StopTarget,
    reason: Option<&str>,
) -> Result<Receipt> {
    reason.iter().try_for_each(|reason| limits::REASON.check_text(reason))?;
    let actor = &caller.actor;
    let (thread, task_id) = match target {
        StopTarget::Thread(typed) => (lookup::thread(txn, actor, typed)?, None),
        StopTarget::Task(task) => {
            let assignment = txn.db.assignments.get(caller.machine(txn), task)?;
            let assignment = assignment.ok_or_else(|| lookup::no_task(task.as_str()))?;
            (lookup::load_thread(txn, &assignment.thread_id)?, Some(task.clone()))
        }
    };
    let reach = lookup::reach(txn, actor, thread.facts())?;
    let permit = Reach { has_task: reach.has_task || task_id.is_some(), ..reach }.stop()?;
    let (thread_id, what) = (thread.id().clone(), format!("stopped thread {}", thread.id()));
    audit::record(txn, actor, Action::Stopped, About::thread(&thread_id), what)?;
    stop_tree(txn, thread, &StopReason::requested(&permit, note(actor, reason)))?;
    Ok(Receipt { thread_id, delivery: None, task_id, state: None })
}

pub(crate) fn note(actor: &Actor, reason: Option<&str>) -> String {
    let reason = reason.map(|reason| format!(": {}", one_line(reason, limits::REASON.max)));
    format!("it was stopped by {actor}{}", reason.unwrap_or_default())
}

/// Stops a thread and everything that it delegated, on every machine.
pub(crate) fn stop_tree(txn: &mut Txn<'_>, thread: Thread, why: &StopReason) -> Result<()> {
    let parent = Caller::Thread(thread.id().clone());
    stop_alone(txn, thread, why)?;
    for task in txn.db.tasks.children_of(&parent)? {
        cancel(txn, task, why, Some("its parent was stopped"))?;
    }
    Ok(())
}

pub(crate) fn stop_alone(txn: &mut Txn<'_>, mut thread: Thread, why: &StopReason) -> Result<()> {
    let children = view::children(txn, &thread)?;
    if !thread.status(&children).is_final() && !matches!(thread.run().phase, Phase::Stopping(_)) {
        transcript::note(txn, &thread, why.note())?;
    }
    for mut assignment in txn.db.assignments.open_of(thread.id())? {
        assignment.stop(why.clone(), &thread);
        txn.db.assignments.put(&assignment)?;
    }
    let effect = thread.stop(why.clone(), &children);
    txn.db.inbox.park(thread.id(), EntryState::Due)?;
    runs::save(txn, &mut thread, effect)
}

/// Stops a task's child, and so everything below it. The task stays open until that is confirmed.
pub(crate) fn cancel(
    txn: &mut Txn<'_>,
    task: Task,
    why: &StopReason,
    reason: Option<&str>,
) -> Result<()> {
    if task.is_unplaced() {
        let placement = txn.db.placements.get(&task.id)?;
        return placement.map_or(Ok(()), |placement| take_back(txn, &placement.command(), why));
    }
    let Some(peer) = task.link.clone().map(|peer| peer.environment_id) else {
        let child = task.child_id().map_or(Ok(None), |id| txn.db.threads.get(id))?;
        return child.map_or(Ok(()), |child| stop_tree(txn, child, why));
    };
    // What the peer cannot have seen is taken back.
    for command in txn.db.outbox.unsent_for(&peer, &task.id, task.child_id())? {
        take_back(txn, &command, why)?;
    }
    let Some(mut task) = txn.db.tasks.get(&task.id)? else { return Ok(()) };
    let link = txn.db.peers.link(&peer)?.filter(|link| !matches!(link.contact, Contact::Ended(_)));
    let is_due = task.status() != Status::CancelRequested && (task.is_open() || task.is_accepted());
    let Some(link) = link.filter(|_| is_due) else { return Ok(()) };
    task.request_cancel();
    results::save(txn, &task)?;
    let work = Work::Stop { target: StopTarget::Task(task.id), reason: reason.map(String::from) };
    outbox::add(txn, &link, ForwardPermit::for_own_task(), work)?;
    txn.after_commit(Effect::Redial(peer));
    Ok(())
}

fn take_back(txn: &mut Txn<'_>, command: &PeerCommand, why: &StopReason) -> Result<()> {
    let Some(opened) = command.work.opens() else { return Ok(()) };
    results::abandon(txn, opened, why.clone().into())?;
    let error = Error::new(Code::TaskNotFound, "the task was stopped before this was sent");
    outbox::withdraw(txn, command, &error, why.clone().into())
}

/// Interrupts the work that is above the machine's own ceiling.
pub(crate) fn enforce_ceiling(txn: &mut Txn<'_>) -> Result<()> {
    let Some(ceiling) = txn.host().max_runtime_mode else { return Ok(()) };
    let why = interrupted(&format!("its machine now allows at most {ceiling}"), None);
    for id in with_processes(txn)? {
        let thread = lookup::load_thread(txn, &id)?;
        if thread.facts().modes.runtime > ceiling {
            stop_tree(txn, thread, &why)?;
        }
    }
    Ok(())
}

/// Interrupts the work of one link, or of all, that the current grants and projects no longer cover.
pub(crate) fn enforce(txn: &mut Txn<'_>, peer: Option<&EnvironmentId>) -> Result<()> {
    for id in with_processes(txn)? {
        let thread = lookup::load_thread(txn, &id)?;
        let (mode, origin) = (thread.facts().modes.runtime, &thread.facts().lineage.link_origin);
        if origin.is_none() || peer.is_some_and(|peer| origin.as_ref() != Some(peer)) {
            continue;
        }
        cancel_onward(txn, &thread)?;
        let (cause, error) = match runs::reauthorize(txn, &thread).catch_refusal()? {
            Ok(authorized) if authorized.permit.mode() == mode => continue,
            Ok(_) => (format!("its link's access no longer covers {mode}"), None),
            Err(error) => (error.message.clone(), Some(error)),
        };
        stop_tree(txn, thread, &interrupted(&cause, error))?;
    }
    Ok(())
}

/// Interrupts the work of a link whose sandbox allows less than it did.
pub(crate) fn end_sandboxes(txn: &mut Txn<'_>, peer: &EnvironmentId) -> Result<()> {
    for id in with_processes(txn)? {
        let thread = lookup::load_thread(txn, &id)?;
        if thread.facts().lineage.link_origin.as_ref() == Some(peer) {
            stop_tree(txn, thread, &interrupted("its link's sandbox was changed", None))?;
        }
    }
    Ok(())
}

/// A thread with no run may still have an agent's process.
fn with_processes(txn: &Txn<'_>) -> Result<BTreeSet<ThreadId>> {
    let mut threads = BTreeSet::from_iter(txn.db.threads.active()?);
    threads.extend(txn.engine.live_threads.lock().iter().cloned());
    Ok(threads)
}

/// Stops what a link's thread has started on other machines, if the grant no longer covers it.
fn cancel_onward(txn: &mut Txn<'_>, thread: &Thread) -> Result<()> {
    let grant = grants::active_origin(txn, thread.facts())?;
    let ceiling = grant.filter(|grant| grant.onward).and_then(|grant| grant.access.mode());
    let reason = "the link that it came over no longer covers it";
    for task in txn.db.tasks.open_of(thread.id())? {
        let modes = task.state().child.as_ref().map_or(thread.facts().modes, |child| child.modes);
        if (task.link.is_some() || task.is_unplaced()) && ceiling < Some(modes.runtime) {
            cancel(txn, task, &StopReason::forced(reason.into(), None), Some(reason))?;
        }
    }
    Ok(())
}

/// At shutdown. Returns how many runs were under way.
pub(crate) fn interrupt_runs(txn: &mut Txn<'_>) -> Result<usize> {
    let (why, mut running) = (interrupted("its node was shut down", None), under_way(txn)?);
    for thread in &mut running {
        transcript::note(txn, thread, why.note())?;
        resume::queue(txn, thread)?;
        let effect = thread.stop_run(why.clone());
        runs::save(txn, thread, effect)?;
    }
    Ok(running.len())
}

/// At start. The processes of the node's last run ended with it, so their runs are over.
pub(crate) fn end_lost_runs(txn: &mut Txn<'_>) -> Result<()> {
    let why = interrupted("its node restarted", None);
    for mut thread in under_way(txn)? {
        transcript::note(txn, &thread, why.note())?;
        resume::queue(txn, &mut thread)?;
        runs::end(txn, thread, why.clone().into())?;
    }
    Ok(())
}

pub(crate) fn interrupted(cause: &str, error: Option<Error>) -> StopReason {
    StopReason::forced(format!("it was interrupted, because {cause}"), error)
}

pub(crate) fn under_way(txn: &Txn<'_>) -> Result<Vec<Thread>> {
    let mut running = Vec::new();
    for id in txn.db.threads.active()? {
        running.extend(txn.db.threads.get(&id)?.filter(|thread| thread.run().is_under_way()));
    }
    Ok(running)
}
