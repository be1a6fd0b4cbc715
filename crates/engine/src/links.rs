//! The state of this machine's links, and permission to call over one.

use envlink_api::{Link, LinkStatus, OpenWorkerInvite};
use envlink_policy::{
    Actor, Asked, Claims, Code, Description, Error, ForwardPermit, LinkFault, Tag, forward,
    forward_read,
};
use envlink_store::{Contact, InviteRecord, LinkRecord, WorkerInvite};
use jiff::Timestamp;

use crate::failure::{Result, refuse};
use crate::txn::Txn;

/// A link that one caller may call over.
#[derive(Debug, Clone)]
pub struct Forward {
    pub link: LinkRecord,
    pub claims: Claims,
    /// The call would start a thread.
    pub starts: bool,
}

impl Forward {
    pub(crate) fn to_read(actor: &Actor, link: LinkRecord) -> Result<Self> {
        Self::new(forward_read(actor, &link.reference())?, link)
    }

    pub(crate) fn to_write(
        txn: &Txn<'_>,
        actor: &Actor,
        link: LinkRecord,
        starts: Option<Asked>,
    ) -> Result<Self> {
        let forward = Self::new(permit_write(txn, actor, &link, starts)?, link)?;
        Ok(Self { starts: starts.is_some(), ..forward })
    }

    pub(crate) fn new(permit: ForwardPermit, link: LinkRecord) -> Result<Self> {
        check_not_ended(&link)?;
        permit.check_sandbox(&link.reference(), &link.terms)?;
        Ok(Self { link, claims: permit.into_claims(), starts: false })
    }
}

/// Checks a request that writes against what the far machine last said that it allows.
pub(crate) fn permit_write(
    txn: &Txn<'_>,
    actor: &Actor,
    link: &LinkRecord,
    starts: Option<Asked>,
) -> Result<ForwardPermit> {
    check_not_ended(link)?;
    let verdict = forward(actor, &link.reference(), &link.terms, starts);
    match (&link.contact, verdict) {
        (Contact::Reached, verdict) => Ok(verdict?),
        _ if link.terms.grant.has_expired(txn.now) => {
            refuse(link.reference().fault(&LinkFault::Expired))
        }
        (_, Ok(permit)) => Ok(permit),
        (_, Err(error)) => {
            let caveat = "the link is down, so its last known access was used";
            refuse(Error { message: format!("{} ({caveat})", error.message), ..error })
        }
    }
}

fn check_not_ended(link: &LinkRecord) -> Result<()> {
    match &link.contact {
        Contact::Ended(error) => refuse(error.clone()),
        _ => Ok(()),
    }
}

/// Why the link cannot be used at this moment, if it cannot.
pub(crate) fn outage(link: &LinkRecord, now: Timestamp) -> Option<Error> {
    let fault = match &link.contact {
        Contact::Reached => return None,
        Contact::Ended(error) => return Some(error.clone()),
        // Only the far side ends a link, since its owner may have extended it meanwhile.
        _ if link.terms.grant.has_expired(now) => LinkFault::Expired,
        Contact::Lost(error) => return Some(error.clone()),
        Contact::Unknown => LinkFault::Unreachable { cause: "it has not answered yet".into() },
    };
    Some(link.reference().fault(&fault))
}

/// Whether a request that names these tags may go over the link, as far as tags go.
pub(crate) fn is_selected(link: &LinkRecord, tags: &[Tag]) -> bool {
    let has_all = |own: &Description| tags.iter().all(|tag| own.has_tag(tag));
    match &link.worker {
        // One that has just joined describes itself before it takes any work.
        Some(worker) => {
            tags.iter().any(|tag| tag.matches(&worker.tag))
                && link.description.as_ref().is_none_or(has_all)
        }
        None => tags.is_empty() || link.description.as_ref().is_some_and(has_all),
    }
}

/// The invites with which more workers can still join.
pub(crate) fn worker_invites(txn: &Txn<'_>) -> Result<Vec<OpenWorkerInvite>> {
    let open = |invite: InviteRecord| {
        let WorkerInvite { worker, places } = invite.workers.filter(|own| own.places > 0)?;
        Some(OpenWorkerInvite { tag: worker.tag, places, expires_at: invite.expires_at })
    };
    Ok(txn.db.invites.valid_at(txn.now)?.into_iter().filter_map(open).collect())
}

/// One of those invites whose workers would have one of `tags`.
pub(crate) fn worker_invite_for(txn: &Txn<'_>, tags: &[Tag]) -> Result<Option<OpenWorkerInvite>> {
    let is_named = |invite: &OpenWorkerInvite| tags.iter().any(|tag| tag.matches(&invite.tag));
    Ok(worker_invites(txn)?.into_iter().find(is_named))
}

/// The links that `actor` may use.
pub(crate) fn views(txn: &Txn<'_>, actor: &Actor) -> Result<Vec<Link>> {
    let links = txn.db.peers.links()?.into_iter();
    let usable = links.filter(|link| forward_read(actor, &link.reference()).is_ok());
    Ok(usable.map(|link| view(txn, link)).collect())
}

/// The node adds the route, which only the connection knows.
pub(crate) fn view(txn: &Txn<'_>, link: LinkRecord) -> Link {
    let (now, last_error) = (txn.now, outage(&link, txn.now));
    let load = txn.engine.loads.lock().get(&link.peer.environment_id).copied();
    let status = match last_error.as_ref().map(|error| error.code) {
        None => LinkStatus::Reachable,
        Some(Code::LinkRevoked) => LinkStatus::Revoked,
        Some(Code::LinkExpired) => LinkStatus::Expired,
        Some(_) => LinkStatus::Unreachable,
    };
    Link {
        environment_id: link.peer.environment_id,
        label: link.peer.label,
        access: link.terms.grant.access,
        status,
        addresses: link.addresses,
        route: None,
        approvals: link.terms.grant.approvals,
        max_runtime_mode: link.terms.max_runtime_mode,
        expires_at: link.terms.grant.expires_at,
        last_reached_at: if last_error.is_none() { Some(now) } else { link.last_reached_at },
        load: load.filter(|_| last_error.is_none()),
        machine: link.description,
        worker: link.worker.is_some(),
        last_error,
        send_ignored: link.send_ignored,
        sandbox: link.terms.grant.sandbox.clone(),
        terms: link.terms.grant,
    }
}
