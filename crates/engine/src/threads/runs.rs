//! The beginning and the end of a run, and storing a thread.

use envlink_crypto::fingerprint;
use envlink_lifecycle::inbox::{self, EntryState};
use envlink_lifecycle::schedule::Activity;
use envlink_lifecycle::{
    ItemKind, Outcome, Position, RunAction, RunSpec, SandboxSpec, Status, Thread,
};
use envlink_policy::{Code, Error, Guest, Lineage, ModePermit, Offer, ThreadFacts};
use envlink_store::Project;

use crate::effect::{Effect, Run, WorkerCommand, WorktreeSetup};
use crate::failure::{CatchRefusal, Result, refuse};
use crate::txn::Txn;
use crate::{grants, projects, sandbox, transcript};

/// What a thread may run with now.
pub(crate) struct Authorized<'a> {
    pub(crate) permit: ModePermit,
    pub(crate) project: Option<Project>,
    pub(crate) origin: Option<Guest>,
    pub(crate) offer: &'a Offer,
}

/// Checks a thread against the current grant, ceiling, project and provider.
pub(crate) fn reauthorize<'a>(txn: &Txn<'a>, thread: &Thread) -> Result<Authorized<'a>> {
    let facts = thread.facts();
    let (origin, project) =
        (grants::origin_of(txn, facts)?, projects::of_place(txn, &facts.place)?);
    if origin.is_some() && project.is_none() && !facts.place.is_new_repository() {
        return refuse(Error::new(Code::ProjectNotFound, "its project has been removed"));
    }
    let provider = txn.settings.provider(&facts.provider).ok_or_else(|| {
        let message = format!("the provider \"{}\" is no longer configured", facts.provider);
        Error::new(Code::ProviderUnavailable, message)
            .help("switch the thread to another with thread_configure")
    })?;
    let offer = provider.offer_for(facts);
    let permit = envlink_policy::reauthorize(facts, origin.as_ref(), txn.host(), offer)?;
    Ok(Authorized { permit, project, origin, offer })
}

/// Stores a thread that has changed, and tells its worker what the change calls for.
pub(crate) fn save(
    txn: &mut Txn<'_>,
    thread: &mut Thread,
    effect: Option<RunAction>,
) -> Result<()> {
    let command = match effect {
        Some(RunAction::Begin) => begin(txn, thread)?,
        Some(RunAction::Resume(answer)) => Some(WorkerCommand::Answer(answer)),
        Some(RunAction::Stop) => Some(WorkerCommand::Stop { run: thread.run().number }),
        None => None,
    };
    txn.effects.extend(command.map(|command| Effect::Worker(thread.id().clone(), command)));
    thread.last_activity_at = txn.now;
    let activity = Activity::of(thread.run(), txn.db.tasks.count_open_of(thread.id())? > 0);
    txn.db.threads.put(thread, activity, thread.goes_first())?;
    txn.dirty.insert(thread.id().clone());
    Ok(())
}

/// Prepares a run that has been admitted, or fails it if it may no longer run.
fn begin(txn: &mut Txn<'_>, thread: &mut Thread) -> Result<Option<WorkerCommand>> {
    let Authorized { permit, project, origin, .. } =
        match reauthorize(txn, thread).catch_refusal()? {
            Ok(authorized) => authorized,
            Err(error) => {
                txn.db.inbox.park(thread.id(), EntryState::Due)?;
                return conclude(txn, thread, Outcome::failed(error, None)).map(|()| None);
            }
        };
    let (before, now) = (thread.facts().modes.runtime, permit.mode());
    if now != before {
        let note = format!(
            "the mode stepped down from {before} to {now}, which is all that is allowed now"
        );
        transcript::note(txn, thread, &note)?;
        thread.set_mode(permit);
    }

    if thread.time_limit.as_mut().is_some_and(|limit| limit.begin(txn.now)) {
        txn.after_commit(Effect::KeepTimeLimit(thread.id().clone()));
    }
    let exec = thread.take_exec();
    let sync = thread.take_sync();
    let (prompt, facts, run) = (prompt(txn, thread)?, thread.facts(), thread.run());
    let continues_task = facts.place.worktree.is_some()
        && txn.db.assignments.open_of(&facts.id)?.iter().any(|task| {
            task.takes_messages() && !task.is_behind(thread) && Some(task.messages.0) != run.message
        });
    let worktree = facts.place.worktree.clone().map(|site| {
        let is_own = site.owner == facts.id;
        let follow_up = (is_own && run.number > 1 && run.message.is_some()).then_some(run.number);
        let key = workspace_key(facts, project.as_ref());
        WorktreeSetup { site, key, project: project.clone(), follow_up, continues_task, sync }
    });
    let linked = project.iter().flat_map(|own| own.linked.iter().map(|path| own.folder.join(path)));
    let sandbox = facts.sandboxed.then(|| SandboxSpec {
        options: sandbox::options(txn, origin.as_ref()),
        top: facts.place.top().to_owned(),
        readable: linked.collect(),
        kept: None,
        cache: fingerprint(machines(facts))[..32].to_owned(),
    });
    let spec = RunSpec {
        thread: facts.id.clone(),
        number: run.number,
        provider: facts.provider.clone(),
        folder: facts.place.folder.clone(),
        prompt,
        exec,
        model: thread.model.clone(),
        effort: thread.effort.clone(),
        conversation: thread.conversation.clone(),
        modes: facts.modes,
        for_guest: facts.lineage.link_origin.is_some(),
        trusted: project.map(|project| project.trusted).unwrap_or_default(),
        credential: thread.credential.clone(),
        sandbox,
    };
    Ok(Some(WorkerCommand::Begin(Box::new(Run { spec, worktree }))))
}

/// Stands for all that decides who could write a workspace's leftover files, and what of the project's is
/// among them. Such files can run.
fn workspace_key(facts: &ThreadFacts, project: Option<&Project>) -> String {
    let (machines, modes, folder) = (machines(facts), facts.modes, facts.place.original_folder());
    // A setup that began in a warm workspace would not read all that it depends on.
    let shares = project.map(|project| (&project.shared, &project.linked, &project.setup));
    fingerprint(format!("{machines} {} {} {folder:?} {shares:?}", modes.runtime, modes.interaction))
}

/// Stands for the machines that a thread's work came through.
fn machines(facts: &ThreadFacts) -> String {
    let Lineage { link_origin, path, .. } = &facts.lineage;
    let machines = link_origin.iter().chain(path.iter().map(|peer| &peer.environment_id));
    format!("{:?}", Vec::from_iter(machines.map(|id| id.as_str())))
}

/// The run's message, and what is in the thread's inbox.
fn prompt(txn: &mut Txn<'_>, thread: &Thread) -> Result<String> {
    let entries = txn.db.inbox.receive(thread.id(), inbox::BATCH)?;
    let notification = (!entries.is_empty()).then(|| inbox::notification(&entries));
    if let Some(text) = &notification {
        transcript::add(txn, thread, ItemKind::Notification, text, None)?;
    }
    let Some(position) = thread.run().message else { return Ok(notification.unwrap_or_default()) };
    if notification.is_none() && needs_separator(txn, thread, position)? {
        transcript::note(txn, thread, "the next turn begins")?;
    }
    let message = txn.db.items.get(thread.id(), position)?.map(|item| item.text().into_owned());
    // The message goes first: what a child wrote must not be the first thing in a prompt, nor may the
    // message pass for a part of the notification.
    Ok(Vec::from_iter(message.into_iter().chain(notification)).join("\n\n"))
}

/// Whether a reader would take an agent's reply to `message` for more of the reply before it: the
/// message was queued, or joins a task that is already being followed.
fn needs_separator(txn: &Txn<'_>, thread: &Thread, message: Position) -> Result<bool> {
    if thread.facts().provider.is_shell() || thread.run().number <= 1 {
        return Ok(false);
    }
    let open = txn.db.assignments.open_of(thread.id())?;
    Ok(transcript::last_item(txn, thread.id())?.is_some_and(|item| item.kind == ItemKind::Reply)
        || open.iter().any(|task| (1..message).contains(&task.state.first_position)))
}

pub(crate) fn end(txn: &mut Txn<'_>, mut thread: Thread, outcome: Outcome) -> Result<()> {
    conclude(txn, &mut thread, outcome)?;
    txn.has_ended_run = true;
    save(txn, &mut thread, None)
}

/// If the run did not complete, the next one gets the same inbox entries again.
fn conclude(txn: &mut Txn<'_>, thread: &mut Thread, outcome: Outcome) -> Result<()> {
    thread.end_run(outcome);
    match thread.run().outcome().map(|outcome| outcome.status) {
        Some(Status::Completed) => Ok(txn.db.inbox.remove_received(thread.id())?),
        Some(_) => Ok(txn.db.inbox.park(thread.id(), EntryState::Received)?),
        None => Ok(()),
    }
}
