//! Invites for workers, and joining with one. A worker gives the inviting machine a link, and gets nothing.

use envlink_api::{CloseWorkerInvites, ClosedWorkerInvites, CreateInvite, WorkerOptions};
use envlink_policy::{
    Access, Action, Actor, EnvironmentId, Error, Grant, GrantChange, Label, Rejection, Secret,
    Terms, limits,
};
use envlink_store::{InviteRecord, OfferedLink, Worker, WorkerInvite};

use super::{labels, records};
use crate::audit::{self, About};
use crate::effect::Topic;
use crate::failure::{Result, refuse};
use crate::txn::Txn;
use crate::{grants, links, owner};

pub(super) fn invite(options: &WorkerOptions, request: &CreateInvite) -> Result<WorkerInvite> {
    if request.mutual || request.grant != GrantChange::default() {
        let error =
            Error::invalid("an invite for workers gives them no access here, so it takes no grant");
        return refuse(
            error.help(
                "what you may do on them is set by `envlink serve --join FILE --grant ACCESS`",
            ),
        );
    }
    if options.count == 0 {
        return refuse(Error::invalid("an invite has to be for at least one worker"));
    }
    limits::WORKERS.check(options.count as usize)?;
    let lost_after = options.lost_after.unwrap_or(limits::WORKER_SILENCE);
    Ok(WorkerInvite {
        worker: Worker { tag: options.tag.clone(), lost_after },
        places: options.count,
    })
}

/// A placeholder for the grant in an invite and its answer. It is never stored as one.
pub(super) fn no_grant() -> Grant {
    Grant {
        projects: Some(Vec::new()),
        providers: Some(Vec::new()),
        ..Grant::new(Access::ReadOnly)
    }
}

/// Stores the link that a worker offers. One whose answer was lost can do that again, and takes no second place.
pub(super) fn admit(
    txn: &mut Txn<'_>,
    mut invite: InviteRecord,
    id: &EnvironmentId,
    suggested: &Label,
    offered: Option<OfferedLink>,
) -> Result<Result<Terms, Rejection>> {
    let earlier = txn.db.peers.link(id)?.and_then(|link| link.worker);
    let is_repeat =
        earlier.zip(invite.workers.as_ref()).is_some_and(|(was, now)| was.tag == now.worker.tag);
    let is_known = id == txn.here() || txn.db.peers.label(id)?.is_some();
    let Some((workers, offered)) =
        invite.workers.as_mut().zip(offered).filter(|_| is_repeat || !is_known)
    else {
        return Ok(Err(Rejection::Unknown));
    };
    if invite.expires_at <= txn.now {
        return Ok(Err(Rejection::Expired));
    }
    let Some(places) = workers.places.checked_sub(u32::from(!is_repeat)) else {
        return Ok(Err(Rejection::Used));
    };
    let worker = workers.worker.clone();
    workers.places = places;
    txn.db.invites.put(&invite)?;

    // With its tag in its label, it cannot take a name that the owner types for another machine.
    let peer = labels::adopt(txn, id, &Label::suggest(&format!("{}-{suggested}", worker.tag)))?;
    let what =
        format!("joined as a worker with the tag {}, and gave {}", worker.tag, offered.terms.grant);
    audit::by_peer(txn, &peer, Action::Linked, what)?;
    let terms = grants::terms(txn, peer.label.clone(), no_grant());
    let offered = OfferedLink { addresses: Vec::new(), ..offered };
    records::store_link(txn, peer, offered, true, Some(txn.now), Some(worker))?;
    Ok(Ok(terms))
}

pub fn close_invites(
    txn: &mut Txn<'_>,
    actor: &Actor,
    request: &CloseWorkerInvites,
) -> Result<ClosedWorkerInvites> {
    actor.owner("close invites")?;
    let mut closed = links::worker_invites(txn)?;
    closed.retain(|invite| invite.tag.matches(&request.tag));
    for invite in txn.db.invites.valid_at(txn.now)? {
        if invite.workers.as_ref().is_some_and(|own| own.worker.tag.matches(&request.tag)) {
            txn.db.invites.put(&InviteRecord { expires_at: txn.now, ..invite })?;
        }
    }
    txn.publish(Topic::Placements);
    let what = format!("closed the invites for workers with the tag {}", request.tag);
    audit::record(txn, actor, Action::Invited, About::default(), what)?;
    Ok(ClosedWorkerInvites { closed })
}

/// On the worker: what it offers the machine that it joins. It has no projects, so code can only come as a new
/// repository.
pub fn offer(txn: &Txn<'_>, caller: &EnvironmentId, change: &GrantChange) -> Result<Terms> {
    let change = GrantChange { new_repos: change.new_repos.or(Some(true)), ..change.clone() };
    Ok(grants::terms(
        txn,
        Label::suggest(caller.short()),
        owner::grants::new(txn, &change, "a worker's grant")?,
    ))
}

/// On the worker, once that machine has taken the offer.
pub fn joined(
    txn: &mut Txn<'_>,
    caller: &EnvironmentId,
    suggested: &Label,
    grant: Grant,
    token: &Secret,
) -> Result<()> {
    let peer = labels::adopt(txn, caller, suggested)?;
    let what = format!("joined \"{}\" as a worker, with {grant}", peer.label);
    audit::record(txn, &Actor::Owner, Action::Paired, About::peer(&peer), what)?;
    let record = records::new_grant(txn, peer, grant, token)?;
    owner::grants::save(txn, &record)
}
