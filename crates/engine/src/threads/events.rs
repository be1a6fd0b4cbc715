//! Telling a peer about its tasks.

use envlink_api::{Event, Part};
use envlink_lifecycle::{Assignment, Report};

use crate::effect::{Effect, Topic};
use crate::failure::Result;
use crate::grants;
use crate::txn::Txn;

/// Stores an event for the task's caller: the report if there is one, or else the task's state.
pub(super) fn emit(txn: &mut Txn<'_>, task: Assignment, report: Option<Report>) -> Result<()> {
    let Assignment { from: peer, task_id, state, .. } = task;
    let cursor = txn.db.events.add(&peer, &task_id, report.as_ref())?;
    let state = report.is_none().then_some(Part::Known(state));
    let effect = match grants::active(txn, &peer)? {
        Some(_) => Effect::Emit(peer, Event { cursor, task_id, state, report }.into()),
        // Its stream has to authenticate again to read it.
        None => Effect::Publish(Topic::Events(peer)),
    };
    txn.after_commit(effect);
    Ok(())
}
