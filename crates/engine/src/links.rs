//! The state of this machine's links, and permission to call over one.

use envlink_api::{Link, LinkStatus};
use envlink_policy::{
    Actor, Asked, Claims, Code, Error, ForwardPermit, LinkFault, forward, forward_read,
};
use envlink_store::{Contact, LinkRecord};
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
            let caveat = "the link is down, so this rests on what was last known";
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

/// The links that `actor` may use.
pub(crate) fn views(txn: &Txn<'_>, actor: &Actor) -> Result<Vec<Link>> {
    let links = txn.db.peers.links()?.into_iter();
    let usable = links.filter(|link| forward_read(actor, &link.reference()).is_ok());
    Ok(usable.map(|link| view(link, txn.now)).collect())
}

/// The node adds the route, which only the connection knows.
pub(crate) fn view(link: LinkRecord, now: Timestamp) -> Link {
    let last_error = outage(&link, now);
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
        last_error,
        send_ignored: link.send_ignored,
        sandbox: link.terms.grant.sandbox.clone(),
        terms: link.terms.grant,
    }
}
