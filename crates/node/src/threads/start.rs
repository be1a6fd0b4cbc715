//! Starting a thread.

use envlink_lifecycle::{Assignment, Brief, Position, Receipt, Thread};
use envlink_mesh::crypto::random;
use envlink_policy::{
    Actor, EnvironmentId, Place, ProjectName, Relation, Result, Start, StartPermit, TaskId,
    ThreadId, ThreadRef, limits,
};
use envlink_store::Action;

use super::{place, provider, transcript};
use crate::credentials::{self, Asker};
use crate::owner::projects;
use crate::step::{About, Step};

pub(super) fn start(
    step: &mut Step<'_>,
    asker: &Asker,
    from: &EnvironmentId,
    relation: Relation,
    task_id: TaskId,
    brief: &Brief,
) -> Result<Receipt> {
    let (permit, actor) = (decide(step, asker, relation, brief)?, &asker.actor);
    let facts = permit.thread();
    // A caller here has been held to these already, by its tasks on every machine.
    if let (Actor::Link { .. }, Some(starter)) = (actor, facts.lineage.starter()) {
        let root = &facts.lineage.root;
        check_tree(step, root, step.tx.threads.count_open_from(starter, root)?)?;
    }
    let mut thread =
        Thread::new(&permit, brief.title(), credentials::issue(step.node, &facts.id)?, step.now);
    thread.model.clone_from(&brief.model);
    super::save(step, &mut thread, None)?;

    let sender = facts.lineage.starter().map(|starter| &starter.thread_id);
    let message =
        transcript::message(step, &thread, &brief.message, sender, from, &brief.attachments)?;
    assign(step, from, &task_id, &facts.id, message)?;

    let place = facts
        .place
        .project
        .as_ref()
        .map_or_else(|| facts.place.folder.display().to_string(), ProjectName::to_string);
    let what = format!(
        "started {} in {place} with {}, as task {task_id}: {}",
        facts.provider, facts.modes.runtime, thread.title
    );
    step.audit(actor, Action::Started, About::thread(&facts.id), what)?;
    Ok(Receipt { thread_id: facts.id.clone(), delivery: None, task_id: Some(task_id), state: None })
}

/// Refuses one more thread under `root`, for a caller with this many open children.
pub(crate) fn check_tree(step: &Step<'_>, root: &ThreadRef, open_children: usize) -> Result<()> {
    limits::OPEN_CHILDREN.check(open_children + 1)?;
    // The root is one of them.
    limits::THREADS_UNDER_ROOT.check(step.tx.threads.count_under(root)? + 2)
}

/// Takes on a task for a thread.
pub(super) fn assign(
    step: &mut Step<'_>,
    from: &EnvironmentId,
    task: &TaskId,
    thread: &ThreadId,
    message: Position,
) -> Result<()> {
    if *from != step.node.host.environment_id {
        limits::OPEN_TASKS_PER_LINK.check(step.tx.assignments.count_open_from(from)? + 1)?;
    }
    let assignment = Assignment::new(from.clone(), task.clone(), thread.clone(), message, step.now);
    crate::log::taken(step, &assignment, "accepted")?;
    Ok(step.tx.assignments.put(&assignment)?)
}

/// Gathers the facts for the policy. A dry run goes this far and no further.
pub(super) fn decide(
    step: &Step<'_>,
    asker: &Asker,
    relation: Relation,
    brief: &Brief,
) -> Result<StartPermit> {
    let actor = &asker.actor;
    actor.may_write()?;
    brief.check()?;
    let id: ThreadId = random()?.into();
    let place = place::choose(step, asker, brief, &id)?;
    let project = projects::holding(step, &place)?;
    let provider = provider::choose(step, actor, brief)?;

    let (project_default, offer) = (
        project.as_ref().and_then(|project| project.default_mode),
        provider.offer(actor.guest().is_some()),
    );
    let request = Start { id, relation, asked: brief.asked, place, project_default, offer: &offer };
    let permit = envlink_policy::start(actor, &step.node.host, request)?;

    let (facts, trusted) =
        (permit.thread(), project.map(|project| project.trusted).unwrap_or_default());
    provider.check_start(&facts.place.folder, facts.modes, brief.model.as_deref(), &trusted)?;
    Ok(permit)
}

/// Where a task would run, if it would be allowed to.
pub(crate) fn admissible(step: &Step<'_>, asker: &Asker, brief: &Brief) -> Result<Place> {
    Ok(decide(step, asker, Relation::Delegated, brief)?.thread().place.clone())
}
