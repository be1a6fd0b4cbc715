//! Which queued run gets a slot, and giving one up while a run waits for its tasks.

use envlink_lifecycle::Slot;
use envlink_lifecycle::schedule::{self, OriginQueue};
use envlink_policy::{EnvironmentId, ThreadId};
use envlink_store::QueueHead;

use super::runs;
use crate::failure::Result;
use crate::lookup;
use crate::txn::Txn;

/// A call of the thread's has started or stopped waiting. Only a run with open tasks gives its slot up for that.
pub fn set_blocked(txn: &mut Txn<'_>, id: &ThreadId, is_blocked: bool) -> Result<()> {
    let mut thread = lookup::load_thread(txn, id)?;
    let before = thread.run().slot;
    thread.set_blocked(is_blocked && thread.may_act() && txn.db.tasks.count_open_of(id)? > 0);
    if thread.run().slot == before { Ok(()) } else { runs::save(txn, &mut thread, None) }
}

/// Whether the thread's call has to wait for a slot before it returns.
pub fn is_wanted(txn: &Txn<'_>, id: &ThreadId) -> Result<bool> {
    let thread = lookup::load_thread(txn, id)?;
    Ok(thread.may_act() && thread.run().slot == Slot::Wanted)
}

pub(super) fn next(txn: &Txn<'_>, mut heads: Vec<QueueHead>) -> Result<Option<ThreadId>> {
    heads.retain(|head| head.origin.as_ref().is_none_or(|peer| !txn.engine.waits_for(peer)));
    if txn.db.threads.running()? < txn.settings.max_running.get() as usize {
        let mut queues = Vec::new();
        // A drain waits for the work that has begun, so that work must continue.
        for head in heads.iter().filter(|head| head.goes_first() || !txn.engine.is_draining()) {
            let (running, waiting, position) = (head.running, head.waiting, head.position);
            let limit = limit_of(txn, head.origin.as_ref())?;
            queues.push(OriginQueue {
                running,
                waiting,
                limit,
                position,
                head: head.thread.clone(),
            });
        }
        if let Some(id) = schedule::next(queues) {
            return Ok(Some(id));
        }
    }
    heads.iter().find_map(|head| sharing(txn, head.origin.as_ref()).transpose()).transpose()
}

/// The origin's deepest queued run, if it may share a slot by now.
fn sharing(txn: &Txn<'_>, origin: Option<&EnvironmentId>) -> Result<Option<ThreadId>> {
    let Some(id) = txn.db.threads.deepest_queued(origin)? else { return Ok(None) };
    let thread = lookup::load_thread(txn, &id)?;
    if txn.now < thread.last_activity_at + schedule::SHARING_DELAY {
        return Ok(None);
    }
    let (depth, holders) = (thread.facts().lineage.depth, txn.db.threads.holders()?);
    let all = || holders.iter().map(|(_, holder)| *holder);
    let own = holders.iter().filter(|(from, _)| from.as_ref() == origin).map(|(_, holder)| *holder);
    let fits = all().any(|holder| holder.may_wait_for(depth))
        && schedule::fits_by_sharing(depth, all(), txn.settings.max_running)
        && limit_of(txn, origin)?.is_none_or(|limit| schedule::fits_by_sharing(depth, own, limit));
    Ok(fits.then_some(id))
}

fn limit_of(txn: &Txn<'_>, origin: Option<&EnvironmentId>) -> Result<Option<std::num::NonZeroU32>> {
    let grant = origin.map_or(Ok(None), |peer| txn.db.peers.grant(peer))?;
    Ok(grant.and_then(|record| record.grant.max_running))
}
