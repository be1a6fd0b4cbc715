//! The event stream that a peer holds on this machine.

use async_stream::try_stream;
use envlink_api::{Event, News, Subscribe};
use envlink_policy::{Actor, Error, Result};
use futures::Stream;

use super::grants;
use crate::credentials::Credentials;
use crate::node::Node;
use crate::signals::Topic;

const BATCH_BYTES: usize = 1 << 20;

/// Each batch checks the credentials again, so the stream ends when the grant does.
pub(crate) fn subscribe(
    node: Node,
    who: Credentials,
    request: Subscribe,
) -> impl Stream<Item = Result<News>> {
    try_stream! {
        let (changes, mut cursor) = node.ask(&who, move |step, asker| {
            let peer = &guest(&asker.actor)?.peer.environment_id;
            let changes = step.node.signals.subscribe([Topic::Events(peer.clone()), Topic::Grants]);
            // A cursor from the future means that this store was restored from a copy. States are
            // whole and may be repeated, so starting over is safe, and waiting would be for ever.
            let known = request.cursor <= step.tx.events.latest(peer)?;
            Ok((changes, if known { request.cursor } else { 0 }))
        }).await?;

        let mut told = None;
        loop {
            let (terms, events) = node.ask(&who, move |step, asker| {
                let guest = guest(&asker.actor)?;
                let events = step.tx.events.after(&guest.peer.environment_id, cursor, BATCH_BYTES)?;
                Ok((grants::terms(step, guest.peer.label.clone(), guest.grant.clone()), events))
            }).await?;

            let terms = Some(terms).filter(|terms| told.replace(terms.clone()).as_ref() != Some(terms));
            if terms.is_none() && events.is_empty() {
                changes.changed().await;
                continue;
            }
            cursor = events.last().map_or(cursor, |event| event.cursor);
            yield News { terms, events: events.into_iter().map(event).collect() };
        }
    }
}

fn guest(actor: &Actor) -> Result<&envlink_policy::Guest> {
    actor.guest().ok_or_else(|| Error::denied("only a linked machine has an event stream"))
}

fn event(envlink_store::Event { cursor, task_id, state, report }: envlink_store::Event) -> Event {
    Event { cursor, task_id, state, report }
}
