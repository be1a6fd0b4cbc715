//! Subscribing to a link's events, storing them, and recording the link's state.

use envlink_api::{EventBatch, OpenTask, Opening, Part, Subscribe};
use envlink_policy::{Description, Error, Terms};
use envlink_store::{Contact, LinkRecord};

use super::resync;
use crate::effect::Topic;
use crate::failure::Result;
use crate::pairing::addresses;
use crate::presence;
use crate::tasks::{outbox, results};
use crate::txn::Txn;

/// The link as it is stored, and a request that says where its stream left off and which tasks are open.
pub fn subscription(txn: &Txn<'_>, session: &LinkRecord) -> Result<(LinkRecord, Subscribe)> {
    let (link, peer) = (current(txn, session)?, &session.peer.environment_id);
    let open_tasks = txn.db.tasks.awaited_on(peer)?.into_iter();
    let request = Subscribe {
        cursor: link.cursor,
        greeting: resync::greeting(txn)?,
        addresses: addresses::for_peer(txn, peer)?,
        open_tasks: open_tasks.map(|(task_id, revision)| OpenTask { task_id, revision }).collect(),
    };
    Ok((link, request))
}

/// Returns the new cursor. It moves in the same commit as the events, so none is lost or stored twice.
pub fn store(txn: &mut Txn<'_>, session: &LinkRecord, batches: Vec<EventBatch>) -> Result<u64> {
    let mut link = current(txn, session)?;
    if link.contact != Contact::Reached {
        tracing::info!(link = %link.peer.label, "the link is up");
        set_contact(txn, &mut link, Contact::Reached);
    }
    link.last_reached_at = Some(txn.now);
    for EventBatch { opening, terms, addresses, events, description, load } in batches {
        if let Some(Part::Known(description)) = description {
            describe(txn, &mut link, description);
        }
        if let Some(load) = load {
            txn.engine.loads.lock().insert(link.peer.environment_id.clone(), load);
            txn.publish(Topic::Loads);
        }
        opening.map_or(Ok(()), |opening| begin(txn, &mut link, opening))?;
        terms.map_or(Ok(()), |terms| set_terms(txn, &mut link, terms))?;
        addresses::learn(txn, &mut link, addresses);
        for event in events {
            link.cursor = event.cursor;
            if let Some(report) = &event.report {
                results::report(txn, Some(&link), &event.task_id, report)?;
            }
            match event.state {
                Some(Part::Known(state)) => {
                    results::update(txn, Some(&link), &event.task_id, state)?
                }
                Some(Part::Unknown) => results::unreadable(txn, &link, &event.task_id)?,
                None => {}
            }
        }
    }
    txn.db.peers.put_link(&link)?;
    Ok(link.cursor)
}

/// An attempt to reach the peer has failed, or the connection has.
pub fn lost(txn: &mut Txn<'_>, session: &LinkRecord, error: Error) -> Result<()> {
    let mut link = current(txn, session)?;
    if !matches!(link.contact, Contact::Lost(_)) {
        tracing::info!("{}", error.message);
    }
    outbox::hand_back_unsent(txn, &link)?;
    outbox::expire_unsent(txn, &link, &error)?;
    let is_new = !matches!(&link.contact, Contact::Lost(known) if *known == error);
    set_contact(txn, &mut link, Contact::Lost(error));
    // A link that stays down is tried every few seconds, which must not cost a write each time.
    if is_new {
        txn.db.peers.put_link(&link)?;
    }
    Ok(())
}

/// The peer has revoked the link, or it has expired.
pub fn ended(txn: &mut Txn<'_>, session: &LinkRecord, error: Error) -> Result<()> {
    let mut link = current(txn, session)?;
    outbox::abandon_all(txn, &link, &error)?;
    set_contact(txn, &mut link, Contact::Ended(error));
    Ok(txn.db.peers.put_link(&link)?)
}

/// `session` is the link as it was when its connection began.
fn current(txn: &Txn<'_>, session: &LinkRecord) -> Result<LinkRecord> {
    let stored = txn.db.peers.link(&session.peer.environment_id)?;
    let stored = stored.filter(|link| link.token == session.token);
    Ok(stored.ok_or_else(|| Error::invalid("the link has been replaced"))?)
}

fn begin(txn: &mut Txn<'_>, link: &mut LinkRecord, opening: Opening) -> Result<()> {
    let has_lost = opening.cursor < link.cursor || !opening.unknown_tasks.is_empty();
    resync::note_restore(txn, &link.peer, &opening.greeting, has_lost)?;
    link.cursor = opening.cursor;
    opening.unknown_tasks.iter().try_for_each(|task| results::forgotten(txn, link, task))
}

fn describe(txn: &mut Txn<'_>, link: &mut LinkRecord, mut description: Description) {
    if let Some(worker) = &link.worker {
        description.tags = vec![worker.tag.clone()];
    }
    link.description = Some(description.bounded());
    announce(txn, link);
}

fn set_terms(txn: &mut Txn<'_>, link: &mut LinkRecord, terms: Terms) -> Result<()> {
    link.terms = terms;
    announce(txn, link);
    txn.publish(Topic::Work);
    // Who may answer an approval there is part of what the callers of these threads are told.
    let waiting = txn.db.tasks.waiting_elsewhere()?;
    txn.dirty.extend(waiting.iter().filter_map(|task| task.caller.thread_id().cloned()));
    Ok(())
}

fn set_contact(txn: &mut Txn<'_>, link: &mut LinkRecord, contact: Contact) {
    if link.contact == Contact::Reached {
        link.last_reached_at = presence::extended(link.last_reached_at, txn.now);
    }
    link.contact = contact;
    announce(txn, link);
}

fn announce(txn: &mut Txn<'_>, link: &LinkRecord) {
    txn.publish(Topic::Link(link.peer.environment_id.clone()));
    txn.publish(Topic::Placements);
}
