//! The event stream that a peer holds on this machine.

use async_stream::try_stream;
use envlink_api::{Event, News, Opening, Part, Subscribe};
use envlink_policy::{Actor, Error, Guest, Result, Terms, limits};
use futures::Stream;

use super::{addresses, grants, mutual, resync};
use crate::credentials::Credentials;
use crate::node::Node;
use crate::signals::Topic;
use crate::step::Step;
use crate::threads;

const BATCH_BYTES: usize = 1 << 20;

/// Each batch checks the credentials again, so the stream ends when the grant does.
pub(crate) fn subscribe(
    node: Node,
    who: Credentials,
    request: Subscribe,
) -> impl Stream<Item = Result<News>> {
    try_stream! {
        let (changes, opening) = node.ask(&who, move |step, asker| {
            let guest = guest(&asker.actor)?;
            let topics = [Topic::Events(guest.peer.environment_id.clone()), Topic::Grants, Topic::Addresses];
            Ok((step.node.signals.subscribe(topics), open(step, guest, &request)?))
        }).await?;
        node.step(threads::admit_runs).await?;

        let (mut cursor, mut opening) = (opening.cursor, Some(opening));
        let (mut told_terms, mut told_addresses) = (None, None);
        loop {
            let ((terms, events), addresses, latest) = node.ask(&who, move |step, asker| {
                let guest = guest(&asker.actor)?;
                let addresses = addresses::told_to(step, &guest.peer.environment_id)?;
                Ok((after(step, guest, cursor)?, addresses, step.tx.events.latest()?))
            }).await?;
            let terms = if_new(terms, &mut told_terms);
            let addresses = if_new(addresses, &mut told_addresses).unwrap_or_default();
            let last = events.last().map(|event| event.cursor);
            if terms.is_some() || !addresses.is_empty() || last.is_some() {
                yield News { opening: opening.take(), terms, addresses, events };
            }
            cursor = last.unwrap_or(cursor);
            if last.is_none_or(|last| last == latest) {
                changes.changed().await;
            }
        }
    }
}

pub(crate) fn open(step: &mut Step<'_>, guest: &Guest, request: &Subscribe) -> Result<Opening> {
    request.greeting.agree().ok_or_else(Error::incompatible)?;
    // A message that was to join a task may stand for a second one.
    limits::OPEN_TASKS_PER_LINK.check(request.open_tasks.len() / 2)?;
    resync::notice(step, &guest.peer, &request.greeting, false)?;
    mutual::subscribed(step, &guest.peer.environment_id, &request.addresses)?;

    // A cursor from the future means that this store is a copy. States are whole and reports are
    // numbered, so starting over is safe, and waiting would be for ever.
    let cursor = if request.cursor <= step.tx.events.latest()? { request.cursor } else { 0 };
    let unknown_tasks =
        resync::reconcile(step, &guest.peer.environment_id, cursor, &request.open_tasks)?;
    Ok(Opening { greeting: resync::greeting(step)?, cursor, unknown_tasks })
}

/// The terms as they stand, and the next batch of events.
pub(crate) fn after(step: &Step<'_>, guest: &Guest, cursor: u64) -> Result<(Terms, Vec<Event>)> {
    let events = step.tx.events.after(&guest.peer.environment_id, cursor, BATCH_BYTES)?;
    let terms = grants::terms(step, guest.peer.label.clone(), guest.grant.clone());
    Ok((terms, events.into_iter().map(event).collect()))
}

fn if_new<T: Clone + PartialEq>(value: T, told: &mut Option<T>) -> Option<T> {
    Some(value).filter(|value| told.replace(value.clone()).as_ref() != Some(value))
}

fn guest(actor: &Actor) -> Result<&Guest> {
    actor.guest().ok_or_else(|| Error::denied("only a linked machine has an event stream"))
}

fn event(envlink_store::Event { cursor, task_id, state, report }: envlink_store::Event) -> Event {
    Event { cursor, task_id, state: state.map(Part::Known), report }
}
