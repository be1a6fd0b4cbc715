//! How a worker leaves. It stops taking work and says so, and its caller removes the link once it has every result.

use std::sync::atomic::Ordering;

use envlink_policy::{Action, Code, EnvironmentId, Error, duration};
use envlink_store::Contact;

use crate::audit;
use crate::effect::{Effect, Topic};
use crate::failure::Result;
use crate::lookup;
use crate::tasks::outbox;
use crate::threads::stop;
use crate::txn::Txn;

/// On the worker. Returns whether it has no work, and so takes none from now on.
pub fn leave_if_idle(txn: &mut Txn<'_>) -> Result<bool> {
    let is_idle = txn.db.threads.active()?.is_empty();
    if is_idle {
        leave(txn)?;
    }
    Ok(is_idle)
}

/// On the worker. Its queue does not outlive it, so that is interrupted too.
pub fn leave(txn: &mut Txn<'_>) -> Result<()> {
    txn.engine.is_leaving.store(true, Ordering::SeqCst);
    txn.publish(Topic::Settings);
    let why = stop::interrupted("its worker was told to end", None);
    for id in txn.db.threads.active()? {
        stop::stop_tree(txn, lookup::load_thread(txn, &id)?, &why)?;
    }
    Ok(())
}

/// On the worker: whether any event has not been stored by its caller yet.
pub fn has_undelivered_events(txn: &Txn<'_>, caller: &EnvironmentId) -> Result<bool> {
    Ok(!txn.db.events.after(caller, 0, 1)?.is_empty())
}

/// On its caller: whether nothing more is wanted from a worker.
pub fn is_done(txn: &Txn<'_>, worker: &EnvironmentId) -> Result<bool> {
    Ok(txn.db.tasks.count_open_on(worker)? == 0)
}

/// On its caller, for one that has left or is lost. Whatever it may have been sent ends as interrupted.
pub fn remove(txn: &mut Txn<'_>, id: &EnvironmentId) -> Result<()> {
    let Some(link) = txn.db.peers.link(id)? else { return Ok(()) };
    let Some(worker) = &link.worker else { return Ok(()) };
    let has_left = txn.engine.loads.lock().remove(id).is_some_and(|load| load.leaving);
    let what = match link.contact {
        _ if has_left => "has left".to_owned(),
        Contact::Ended(_) => "was removed, because its grant was revoked or has expired".to_owned(),
        _ => format!("was unreachable for {}, and was removed", duration::rough(worker.lost_after)),
    };
    let error =
        Error::new(Code::LinkUnreachable, format!("the worker \"{}\" {what}", link.peer.label))
            .help("the task may have run, wholly or in part, so it is not sent to another machine")
            .link(link.reference());
    outbox::abandon_all(txn, &link, &Error { retryable: false, ..error })?;
    audit::by_peer(txn, &link.peer, Action::Unlinked, what)?;
    txn.db.peers.remove_link(id)?;
    txn.after_commit(Effect::Disconnect(id.clone()));
    Ok(())
}
