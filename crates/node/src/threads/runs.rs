//! The beginning and the end of a run.

use envlink_lifecycle::inbox::{self, Standing};
use envlink_lifecycle::{ItemKind, Outcome, Position, RunSpec, Status, Thread};
use envlink_policy::{Code, Error, Guest, ModePermit, Offer, Result, hold};
use envlink_store::Project;

use super::transcript;
use super::worker::{Command, Run};
use crate::code::worktrees::Needed;
use crate::links;
use crate::owner::projects;
use crate::step::Step;

/// What a thread would run with today.
pub(super) struct Held {
    pub(super) permit: ModePermit,
    pub(super) project: Option<Project>,
    pub(super) origin: Option<Guest>,
    pub(super) offer: Offer,
}

/// Holds a thread against today's grant, ceiling, project and provider.
pub(super) fn held(step: &Step<'_>, thread: &Thread) -> Result<Held> {
    let facts = thread.facts();
    let (origin, project) =
        (links::grants::origin_of(step, facts)?, projects::holding(step, &facts.place)?);
    if origin.is_some() && project.is_none() && !facts.place.is_new_repository() {
        return Err(Error::new(Code::ProjectNotFound, "its project has been removed"));
    }
    let provider = step.node.catalog.get(&facts.provider).ok_or_else(|| {
        Error::new(
            Code::ProviderUnavailable,
            format!("the provider \"{}\" is no longer configured", facts.provider),
        )
        .help("switch the thread to another with thread_configure")
    })?;
    let offer = provider.offer(origin.is_some());
    let permit = hold(facts, origin.as_ref(), &step.node.host, &offer)?;
    Ok(Held { permit, project, origin, offer })
}

/// Prepares a run that has been admitted, or fails it if it may no longer run.
pub(super) fn begin(step: &mut Step<'_>, thread: &mut Thread) -> Result<Option<Command>> {
    let Held { permit, project, .. } = match held(step, thread) {
        Ok(held) => held,
        Err(error) if error.code == Code::OrchestrationError => return Err(error),
        Err(error) => {
            step.tx.inbox.park(thread.id(), Standing::Due)?;
            return conclude(step, thread, Outcome::failed(error, None)).map(|()| None);
        }
    };
    let (before, now) = (thread.facts().modes.runtime, permit.mode());
    if now != before {
        transcript::note(
            step,
            thread,
            &format!(
                "the mode stepped down from {before} to {now}, which is all that is allowed now"
            ),
        )?;
        thread.set_mode(permit);
    }

    let mut parts = Vec::new();
    let entries = step.tx.inbox.receive(thread.id(), inbox::BATCH)?;
    if !entries.is_empty() {
        let notification = inbox::notification(&entries);
        transcript::add_from(step, thread, ItemKind::Notification, &notification, None)?;
        parts.push(notification);
    }
    if let Some(position) = thread.run().message {
        if parts.is_empty() && would_run_on(step, thread, position)? {
            transcript::note(step, thread, "the next turn begins")?;
        }
        let message =
            step.tx.items.get(thread.id(), position)?.map(|item| item.text().into_owned());
        // The message goes first: what a child wrote must not be the first thing in a prompt, nor
        // may the message pass for a part of the notification.
        parts.splice(..0, message);
    }

    let worksite = thread.facts().place.worksite.clone().map(|site| {
        let (run, is_own) = (thread.run(), site.top.ends_with(thread.id().as_str()));
        let follow_up = (is_own && run.number > 1 && run.message.is_some()).then_some(run.number);
        Needed { site, project: project.clone(), follow_up }
    });
    let facts = thread.facts();
    let spec = RunSpec {
        thread: facts.id.clone(),
        number: thread.run().number,
        provider: facts.provider.clone(),
        folder: facts.place.folder.clone(),
        prompt: parts.join("\n\n"),
        model: thread.model.clone(),
        conversation: thread.conversation.clone(),
        modes: facts.modes,
        for_guest: facts.lineage.link_origin.is_some(),
        trusted: project.map(|project| project.trusted).unwrap_or_default(),
        credential: thread.credential.clone(),
    };
    Ok(Some(Command::Begin(Box::new(Run { spec, worksite }))))
}

/// Whether a reader would take an agent's reply to `message` for more of the reply before it: the
/// message was queued, or joins a task that is already being followed.
fn would_run_on(step: &Step<'_>, thread: &Thread, message: Position) -> Result<bool> {
    if thread.facts().provider.is_shell() || thread.run().number <= 1 {
        return Ok(false);
    }
    let (items, open) = (&step.tx.items, step.tx.assignments.open_of(thread.id())?);
    let last = items.get(thread.id(), items.last_position(thread.id())?)?;
    Ok(last.is_some_and(|item| item.kind == ItemKind::Reply)
        || open.iter().any(|task| (1..message).contains(&task.state.first_position)))
}

pub(crate) fn end(step: &mut Step<'_>, mut thread: Thread, outcome: Outcome) -> Result<()> {
    conclude(step, &mut thread, outcome)?;
    super::save(step, &mut thread, None)
}

/// What the run received is spent only if it completed. Otherwise it rides with the next.
fn conclude(step: &Step<'_>, thread: &mut Thread, outcome: Outcome) -> Result<()> {
    thread.end_run(outcome);
    let Some(outcome) = thread.run().outcome() else { return Ok(()) };
    if outcome.status == Status::Completed {
        return Ok(step.tx.inbox.spend_received(thread.id())?);
    }
    Ok(step.tx.inbox.park(thread.id(), Standing::Received)?)
}
