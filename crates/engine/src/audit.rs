//! Writing the audit log.

use envlink_policy::{Action, Actor, Code, Error, PeerRef, ThreadId};
use envlink_store::AuditEntry;

use crate::effect::Topic;
use crate::failure::Result;
use crate::txn::Txn;

/// What an entry is about.
#[derive(Default)]
pub(crate) struct About<'a> {
    pub(crate) peer: Option<&'a PeerRef>,
    pub(crate) thread: Option<&'a ThreadId>,
    /// Of a refusal.
    pub(crate) code: Option<Code>,
}

pub(crate) fn record(
    txn: &mut Txn<'_>,
    actor: &Actor,
    action: Action,
    about: About<'_>,
    message: String,
) -> Result<()> {
    let about = About { peer: about.peer.or(actor.guest().map(|guest| &guest.peer)), ..about };
    record_as(txn, actor.to_string(), action, about, message)
}

pub(crate) fn refusal(txn: &mut Txn<'_>, actor: &Actor, error: &Error) -> Result<()> {
    let link = error.link.as_ref().map(|link| PeerRef {
        environment_id: link.environment_id.clone(),
        label: link.label.clone(),
    });
    let about = About { peer: link.as_ref(), thread: None, code: Some(error.code) };
    record(txn, actor, Action::Refused, about, error.message.clone())
}

/// For what another machine did outside a request of its own.
pub(crate) fn by_peer(
    txn: &mut Txn<'_>,
    peer: &PeerRef,
    action: Action,
    message: String,
) -> Result<()> {
    record_as(txn, format!("\"{}\"", peer.label), action, About::peer(peer), message)
}

/// For someone who is not an [`Actor`], such as a machine that is still pairing.
pub(crate) fn record_as(
    txn: &mut Txn<'_>,
    actor: String,
    action: Action,
    About { peer, thread, code }: About<'_>,
    message: String,
) -> Result<()> {
    let (at, peer, thread_id) = (txn.now, peer.cloned(), thread.cloned());
    txn.publish(Topic::Audit);
    Ok(txn.db.audit.add(&AuditEntry { at, action, actor, message, peer, thread_id, code })?)
}

impl<'a> About<'a> {
    pub(crate) fn peer(peer: &'a PeerRef) -> Self {
        Self { peer: Some(peer), ..Self::default() }
    }

    pub(crate) fn thread(thread: &'a ThreadId) -> Self {
        Self { thread: Some(thread), ..Self::default() }
    }
}
