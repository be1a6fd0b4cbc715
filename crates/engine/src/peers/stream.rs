//! The event stream that a peer keeps open to this machine.

use std::sync::atomic::Ordering;

use envlink_api::{Event, EventBatch, Opening, Part, Subscribe};
use envlink_policy::{Description, EnvironmentId, Error, Load, limits};

use super::resync;
use crate::auth::Authenticated;
use crate::failure::Result;
use crate::pairing::{addresses, mutual};
use crate::threads::settle;
use crate::txn::Txn;
use crate::{grants, presence, projects, providers};

pub const BATCH_BYTES: usize = 1 << 20;

/// The addresses in `request` have been checked.
pub fn open(txn: &mut Txn<'_>, caller: &Authenticated, request: &Subscribe) -> Result<Opening> {
    let peer = &caller.peer("has an event stream")?.peer;
    request.greeting.agree().ok_or_else(Error::incompatible)?;
    // A message that was to join a task may stand for a second one.
    limits::OPEN_TASKS_PER_LINK.check(request.open_tasks.len() / 2)?;
    resync::note_restore(txn, peer, &request.greeting, false)?;
    presence::caller_arrived(txn, &peer.environment_id)?;
    mutual::subscribed(txn, &peer.environment_id, &request.addresses)?;
    // A cursor from the future means that this store is a copy. States are whole and reports are
    // numbered, so starting over is safe, and waiting would be for ever.
    let cursor = if request.cursor <= txn.db.events.latest()? { request.cursor } else { 0 };
    let unknown_tasks = resync::reconcile(txn, &peer.environment_id, cursor, &request.open_tasks)?;
    Ok(Opening { greeting: resync::greeting(txn)?, cursor, unknown_tasks })
}

/// The current terms and addresses, and the next batch of events.
pub fn read(txn: &Txn<'_>, caller: &Authenticated, cursor: u64) -> Result<EventBatch> {
    let guest = caller.peer("has an event stream")?;
    let peer = &guest.peer.environment_id;
    let event = |envlink_store::Event { cursor, task_id, state, report }| Event {
        cursor,
        task_id,
        state: state.map(Part::Known),
        report,
    };
    Ok(EventBatch {
        terms: Some(grants::terms(txn, guest.peer.label.clone(), guest.grant.clone())),
        addresses: addresses::for_peer(txn, peer)?,
        events: txn.db.events.after(peer, cursor, BATCH_BYTES)?.into_iter().map(event).collect(),
        ..EventBatch::default()
    })
}

/// This machine as `caller` may know it.
pub fn description(txn: &Txn<'_>, caller: &Authenticated) -> Result<Description> {
    let sandbox = caller.peer("has an event stream")?.grant.sandbox.as_ref();
    let mut description = txn.settings.description.clone();
    description.gpus.retain(|_| sandbox.is_none_or(|own| own.gpu));
    description.projects =
        projects::visible(txn, caller)?.into_iter().map(|project| project.name).collect();
    description.providers =
        providers::installed(txn, caller)?.iter().map(|provider| provider.id.clone()).collect();
    Ok(description)
}

/// It costs nothing on the writing connection, which keeps the counts.
pub fn load(txn: &Txn<'_>, peer: &EnvironmentId) -> Result<Load> {
    Ok(Load {
        running: txn.db.threads.running()? as u32,
        queued: txn.db.threads.queued()? as u32,
        max_running: txn.settings.max_running.get(),
        callers_runs: txn.db.threads.runs_of(peer)?,
        draining: txn.engine.is_draining(),
        leaving: txn.engine.is_leaving.load(Ordering::SeqCst),
    })
}

/// Begins the runs that were waiting for their peers to be confirmed, since those have not connected.
pub fn stop_waiting_for_peers(txn: &mut Txn<'_>) -> Result<()> {
    txn.engine.waits_for_peers.store(false, Ordering::SeqCst);
    settle::admit_runs(txn)
}
