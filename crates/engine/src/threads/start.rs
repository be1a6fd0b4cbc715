//! Starting a thread.

use envlink_lifecycle::{Assignment, Position, Receipt, TaskSpec, Thread, TimeLimit};
use envlink_policy::{
    Action, Actor, EnvironmentId, ProjectName, Relation, Start, StartPermit, TaskId, ThreadId,
    ThreadRef, limits,
};

use super::{place, runs};
use crate::audit::{self, About};
use crate::auth::{self, Authenticated};
use crate::failure::Result;
use crate::txn::Txn;
use crate::{log, projects, providers, sandbox, transcript};

pub(super) fn start(
    txn: &mut Txn<'_>,
    caller: &Authenticated,
    relation: Relation,
    task: &TaskId,
    spec: &TaskSpec,
) -> Result<Receipt> {
    let permit = decide(txn, caller, relation, Some(task), spec)?;
    let (facts, actor, from) = (permit.thread(), &caller.actor, caller.machine(txn));
    // A local caller has been checked already, by its tasks on every machine.
    if let (Actor::Link { .. }, Some(starter)) = (actor, facts.lineage.starter()) {
        let root = &facts.lineage.root;
        check_tree(txn, root, txn.db.threads.count_open_from(starter, root)?)?;
    }
    let credential = auth::new_credential(txn, &facts.id)?;
    let mut thread = Thread::new(&permit, spec.title(), credential, txn.now);
    thread.model.clone_from(&spec.model);
    thread.effort.clone_from(&spec.effort);
    thread.exec.clone_from(&spec.exec);
    thread.time_limit = spec.timeout.map(TimeLimit::new);
    thread.resumes = if spec.resume { limits::RESUMES } else { 0 };
    runs::save(txn, &mut thread, None)?;
    assign(txn, from, task, &facts.id, Thread::FIRST_MESSAGE)?;
    let sender = facts.lineage.starter().map(|starter| &starter.thread_id);
    transcript::message(txn, &thread, &spec.message, sender, from, &spec.attachments)?;

    let project = facts.place.project.as_ref().map(ProjectName::to_string);
    let place = project.unwrap_or_else(|| facts.place.folder.display().to_string());
    let (provider, mode, title) = (&facts.provider, facts.modes.runtime, &thread.title);
    let extras = spec.exec.iter().flat_map(|exec| exec.extras());
    let sandbox = facts.sandboxed.then(|| "a sandbox".to_owned());
    let with =
        Vec::from_iter([mode.to_string()].into_iter().chain(sandbox).chain(extras)).join(", ");
    let what = format!("started {provider} in {place} with {with}, as task {task}: {title}");
    audit::record(txn, actor, Action::Started, About::thread(&facts.id), what)?;
    let (thread_id, task_id) = (facts.id.clone(), Some(task.clone()));
    Ok(Receipt { thread_id, delivery: None, task_id, state: None })
}

/// Gathers the facts for the policy. A dry run goes only this far, and has no task.
pub(crate) fn decide(
    txn: &Txn<'_>,
    caller: &Authenticated,
    relation: Relation,
    task: Option<&TaskId>,
    spec: &TaskSpec,
) -> Result<StartPermit> {
    let actor = &caller.actor;
    actor.may_write()?;
    spec.check()?;
    let id = txn.disk.thread_id(task)?;
    let place = place::choose(txn, caller, spec, &id)?;
    let project = projects::of_place(txn, &place)?;
    let provider = providers::choose(txn, actor, spec)?;

    let project_default = project.as_ref().and_then(|project| project.default_mode);
    let offer = provider.offer_to(actor, spec.sandbox);
    let request = Start {
        id,
        relation,
        asked: spec.asked,
        sandbox: spec.sandbox,
        place,
        project_default,
        offer,
    };
    let permit = envlink_policy::start(actor, txn.host(), request);
    let permit =
        permit.map_err(|error| providers::with_help_for_withheld_mode(error, actor, provider))?;
    if permit.thread().sandboxed {
        txn.disk.check_sandbox(sandbox::options(txn, actor.guest()), false)?;
    }
    providers::check_options(provider, [&spec.model, &spec.effort])?;
    providers::check_launch(txn, provider, permit.thread(), project)?;
    Ok(permit)
}

/// Refuses one more thread under `root`, for a caller with this many open children.
pub(crate) fn check_tree(txn: &Txn<'_>, root: &ThreadRef, open_children: usize) -> Result<()> {
    limits::OPEN_CHILDREN.check(open_children + 1)?;
    // The root is one of them.
    Ok(limits::THREADS_UNDER_ROOT.check(txn.db.threads.count_under(root)? + 2)?)
}

/// Accepts a task for a thread.
pub(super) fn assign(
    txn: &mut Txn<'_>,
    from: &EnvironmentId,
    task: &TaskId,
    thread: &ThreadId,
    message: Position,
) -> Result<()> {
    if from != txn.here() {
        limits::OPEN_TASKS_PER_LINK.check(txn.db.assignments.count_open_from(from)? + 1)?;
    }
    let assignment = Assignment::new(from.clone(), task.clone(), thread.clone(), message, txn.now);
    log::assignment(txn, &assignment, "accepted")?;
    Ok(txn.db.assignments.put(&assignment)?)
}
