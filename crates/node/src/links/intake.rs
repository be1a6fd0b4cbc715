//! Asking for a link's news, and taking it in.

use envlink_api::{News, OpenTask, Opening, Part, Subscribe};
use envlink_lifecycle::Halt;
use envlink_policy::{Caller, Error, Result, Terms};
use envlink_store::{Contact, LinkRecord};

use super::{addresses, resync};
use crate::signals::Topic;
use crate::step::Step;
use crate::tasks::{self, results};

/// Says where the stream left off, and which tasks this machine still waits for.
pub(crate) fn request(step: &Step<'_>, link: &LinkRecord) -> Result<Subscribe> {
    let peer = &link.peer.environment_id;
    let open_tasks = step.tx.tasks.awaited_on(peer)?.into_iter();
    Ok(Subscribe {
        cursor: link.cursor,
        greeting: resync::greeting(step)?,
        addresses: addresses::told_to(step, peer)?,
        open_tasks: open_tasks.map(|(task_id, revision)| OpenTask { task_id, revision }).collect(),
    })
}

/// The cursor moves in the same commit as what it stands for, so no event is lost or taken twice.
pub(crate) fn take_in(step: &mut Step<'_>, link: &mut LinkRecord, news: News) -> Result<()> {
    if link.contact != Contact::Reached {
        tracing::info!(link = %link.peer.label, "the link is up");
        change_contact(step, link, Contact::Reached);
    }
    link.last_reached_at = step.now;
    if let Some(opening) = news.opening {
        begin(step, link, opening)?;
    }
    if let Some(terms) = news.terms {
        change_terms(step, link, terms)?;
    }
    addresses::learn(step, link, &news.addresses);
    for event in news.events {
        link.cursor = event.cursor;
        if let Some(report) = &event.report {
            results::report(step, Some(link), &event.task_id, report)?;
        }
        match event.state {
            Some(Part::Known(state)) => results::update(step, Some(link), &event.task_id, state)?,
            Some(Part::Unknown) => results::unreadable(step, link, &event.task_id)?,
            None => {}
        }
    }
    Ok(())
}

fn begin(step: &mut Step<'_>, link: &mut LinkRecord, opening: Opening) -> Result<()> {
    let has_lost = opening.cursor < link.cursor || !opening.unknown_tasks.is_empty();
    resync::notice(step, &link.peer, &opening.greeting, has_lost)?;
    link.cursor = opening.cursor;
    opening.unknown_tasks.iter().try_for_each(|task| results::forgotten(step, link, task))
}

fn change_terms(step: &mut Step<'_>, link: &mut LinkRecord, terms: Terms) -> Result<()> {
    link.terms = terms;
    step.publish(Topic::Link(link.peer.environment_id.clone()));
    step.publish(Topic::Work);
    // Who may answer an approval there is part of what the callers of these threads are told.
    for task in step.tx.tasks.waiting_elsewhere()? {
        if let Caller::Thread(thread) = task.caller {
            step.stirred.insert(thread);
        }
    }
    Ok(())
}

/// An attempt to reach the peer has failed, or the connection has.
pub(crate) fn lose(step: &mut Step<'_>, link: &mut LinkRecord, error: Error) -> Result<()> {
    if !matches!(link.contact, Contact::Lost(_)) {
        tracing::info!("{}", error.message);
    }
    tasks::outbox::expire_unsent(step, link, &error)?;
    change_contact(step, link, Contact::Lost(error));
    Ok(())
}

/// The peer has revoked the link, or it has expired.
pub(crate) fn end(step: &mut Step<'_>, link: &mut LinkRecord, error: Error) -> Result<()> {
    abandon_work(step, link, &error)?;
    change_contact(step, link, Contact::Ended(error));
    Ok(())
}

fn change_contact(step: &mut Step<'_>, link: &mut LinkRecord, contact: Contact) {
    if link.contact == Contact::Reached {
        link.last_reached_at = step.now;
    }
    link.contact = contact;
    step.publish(Topic::Link(link.peer.environment_id.clone()));
}

/// Ends the link's open tasks as interrupted, and empties its outbox.
pub(super) fn abandon_work(step: &mut Step<'_>, link: &LinkRecord, error: &Error) -> Result<()> {
    let (peer, halt) =
        (&link.peer.environment_id, Halt::forced(error.message.clone(), Some(error.clone())));
    while let Some(order) = step.tx.outbox.first(peer)? {
        tasks::outbox::withdraw(step, &order, error, halt.clone().into())?;
    }
    for task in step.tx.tasks.open_on(peer)? {
        results::abandon(step, &task, halt.clone().into())?;
    }
    step.publish(Topic::Link(peer.clone()));
    Ok(())
}
