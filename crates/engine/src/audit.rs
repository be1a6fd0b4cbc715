//! Writing the audit log.

use envlink_policy::{Action, Actor, Code, Error, PeerRef, ProjectName, ThreadId};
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
    let reason = if actor.guest().is_some() { hidden_reason(txn, error)? } else { None };
    record(txn, actor, Action::Refused, about, reason.unwrap_or_else(|| error.message.clone()))
}

/// A guest is told that what it may not see does not exist. The owner is told why it was refused.
fn hidden_reason(txn: &Txn<'_>, error: &Error) -> Result<Option<String>> {
    let Some(name) =
        error.message.strip_prefix("there is no ").and_then(|rest| rest.split('"').nth(1))
    else {
        return Ok(None);
    };
    let (noun, exists) = match error.code {
        Code::ProjectNotFound => (
            "project",
            name == ProjectName::scratch().as_str() || txn.db.projects.get(name)?.is_some(),
        ),
        Code::ProviderUnavailable => {
            ("provider", txn.settings.providers.iter().any(|own| own.id.as_str() == name))
        }
        Code::ThreadNotFound => ("thread", !txn.db.threads.ids_with_prefix(name)?.is_empty()),
        _ => return Ok(None),
    };
    Ok(exists.then(|| format!("asked for the {noun} \"{name}\", which its access does not cover")))
}

/// The other machine logs it as this one's, so only this log can name the device.
pub(crate) fn device_over_link(
    txn: &mut Txn<'_>,
    actor: &Actor,
    peer: &PeerRef,
    action: Action,
    what: &str,
) -> Result<()> {
    let Actor::Device { .. } = actor else { return Ok(()) };
    record(txn, actor, action, About::peer(peer), format!("{what} on \"{}\"", peer.label))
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
