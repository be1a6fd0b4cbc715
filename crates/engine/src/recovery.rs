//! The first and last transactions of a node, and what it stores about itself in between.

use std::sync::atomic::Ordering;

use envlink_policy::{Action, Code, Error};
use envlink_store::{ClockRecord, Contact, Tx};
use jiff::Timestamp;

use crate::audit::{self, About};
use crate::effect::Effect;
use crate::failure::Result;
use crate::tasks::outbox;
use crate::threads::{settle, stop, time_limits};
use crate::txn::Txn;
use crate::{lookup, notifications, owner, presence};

pub(crate) const UNDONE: &str =
    "whatever was changed after the copy was made is undone, revocations too";

/// The identities of restore markers: files that tell a home from a copy of it.
pub struct Markers {
    /// Those that were in the home at the start.
    pub found: Vec<String>,
    pub new: String,
}

/// Ends what the node's last run left under way, and resumes everything else.
pub fn recover(txn: &mut Txn<'_>, port: u16, markers: &Markers) -> Result<()> {
    resume_clock(txn)?;
    txn.db.settings.set_last_port(port)?;
    txn.db.peers.grants()?.iter().for_each(|record| owner::grants::set_guest(txn, record));
    for (peer, task) in txn.db.assignments.open_from_peers(txn.here())? {
        txn.engine.unconfirmed.lock().entry(peer).or_default().push(task);
    }
    if txn.db.settings.restore_marker()?.is_some_and(|noted| !markers.found.contains(&noted)) {
        distrust_copy(txn)?;
    }
    set_marker(txn, markers)?;
    notifications::forget_other_channels(txn)?;
    stop::end_lost_runs(txn)?;
    time_limits::resume(txn)?;

    for mut link in txn.db.peers.links()? {
        // A worker's session also removes it.
        if !matches!(link.contact, Contact::Ended(_)) || link.worker.is_some() {
            link.contact = Contact::Unknown;
            txn.db.peers.put_link(&link)?;
            txn.after_commit(Effect::Connect(link.into()));
        }
    }
    txn.effects.extend(txn.db.tasks.fetching()?.into_iter().map(Effect::FetchChanges));
    settle::admit_runs(txn)
}

/// Begins no more runs, and interrupts those under way. Returns how many those were.
pub fn shut_down(txn: &mut Txn<'_>) -> Result<usize> {
    txn.engine.is_shutting_down.store(true, Ordering::SeqCst);
    presence::save(txn)?;
    stop::interrupt_runs(txn)
}

/// The port that the node last listened on. It is needed before there is a node.
pub fn last_port(db: &Tx<'_>) -> Result<Option<u16>> {
    Ok(db.settings.last_port()?)
}

/// Returns the [`change_count`] after it.
pub fn set_marker(txn: &mut Txn<'_>, markers: &Markers) -> Result<u64> {
    txn.db.settings.set_restore_marker(&markers.new)?;
    Ok(change_count(txn))
}

/// A number that changes whenever the writing connection has written.
pub fn change_count(txn: &Txn<'_>) -> u64 {
    txn.db.changes()
}

pub fn save_clock(txn: &mut Txn<'_>) -> Result<()> {
    Ok(txn.db.settings.set_clock(&txn.engine.clock.record(txn.now))?)
}

/// Before anything is written with today's date.
fn resume_clock(txn: &mut Txn<'_>) -> Result<()> {
    let record = match txn.db.settings.clock()? {
        Some(record) => record,
        None => {
            let read_at = txn.db.history.latest_time()?.unwrap_or(txn.now);
            ClockRecord { read_at, gaps: Vec::new() }
        }
    };
    txn.engine.clock.resume(record);
    save_clock(txn)
}

/// What a copy shows as still to do may have been done since: an invite used, a command sent, a run
/// finished. So no queued run begins and no result wakes anyone. Work on other machines goes on.
fn distrust_copy(txn: &mut Txn<'_>) -> Result<()> {
    tracing::warn!("this home is a copy of the one that the node last ran in");
    txn.db.settings.set_restored_at(txn.now)?;
    txn.db.invites.forget_expired_before(Timestamp::MAX)?;
    txn.db.outbox.mark_all_sent()?;
    let why = stop::interrupted("its node was restored from a copy: it may have run already", None);
    // A task that no machine had accepted may have moved to another since, and run there.
    let error = Error::new(Code::RequestConflict, "this node was restored from a copy");
    for task in txn.db.placements.tasks()? {
        if let Some(placement) = txn.db.placements.get(&task)? {
            outbox::withdraw(txn, &placement.command(), &error, why.clone().into())?;
        }
    }
    for id in txn.db.threads.active()? {
        let thread = lookup::load_thread(txn, &id)?;
        stop::stop_alone(txn, thread, &why)?;
    }
    let what = format!("started from a copy of its home: {UNDONE}");
    audit::record_as(txn, "this node".into(), Action::Restored, About::default(), what)
}
