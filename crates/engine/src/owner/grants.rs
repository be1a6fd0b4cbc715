//! Changing, revoking and expiring a grant. Each takes effect in the transaction that writes it.

use envlink_api::{ChangeGrant, GrantChanged, GrantStatus, PeerGrant, RevokeGrant};
use envlink_policy::{Access, Action, Actor, Code, Error, Grant, GrantChange, Sandbox, words};
use envlink_store::GrantRecord;
use jiff::Timestamp;

use crate::audit::{self, About};
use crate::effect::{Effect, Topic};
use crate::failure::{Result, refuse};
use crate::txn::Txn;
use crate::{grants, lookup, projects, providers, threads};

pub fn change(txn: &mut Txn<'_>, actor: &Actor, request: &ChangeGrant) -> Result<GrantChanged> {
    actor.owner("change access")?;
    let mut record = lookup::grant(txn, &request.peer)?;
    grants::in_force(record.clone(), txn.now)
        .map_err(|error| error.help("to let that machine in again, give it a new invite"))?;
    let (label, before) = (&record.peer.label, record.grant.clone());
    if request.if_revision.as_ref().is_some_and(|seen| *seen != grants::revision(&before)) {
        let message = format!(
            "the grant of \"{label}\" has changed since that revision, and is now {before}"
        );
        let help = "nothing was saved; reload the grant and make your change again";
        return refuse(Error::new(Code::RequestConflict, message).help(help));
    }
    check_names(txn, &request.change, &before)?;
    record.grant = record.grant.changed(request.change.clone(), txn.now)?;
    // Taking something away has to work even where no sandbox starts any more.
    let is_more = |now: &Sandbox| {
        before
            .sandbox
            .as_ref()
            .is_none_or(|was| !was.includes(now) || was.memory_mib != now.memory_mib)
    };
    if let Some(sandbox) = record.grant.sandbox.clone().filter(is_more) {
        txn.disk.check_sandbox(sandbox, true)?;
    }
    let now = record.grant.sandbox.as_ref();
    let was = before.sandbox.as_ref().unwrap_or(&txn.settings.sandbox);
    if now.map_or(before.sandbox.is_some(), |now| !now.includes(was)) {
        threads::stop::end_sandboxes(txn, &record.peer.environment_id)?;
    }
    if record.grant != before {
        let what = format!("changed the grant of \"{label}\" from {before} to {}", record.grant);
        audit::record(txn, actor, Action::AccessChanged, About::peer(&record.peer), what)?;
        save(txn, &record)?;
    }
    Ok(GrantChanged { after: grants::view(txn, record), before })
}

pub fn revoke(txn: &mut Txn<'_>, actor: &Actor, request: &RevokeGrant) -> Result<PeerGrant> {
    actor.owner("revoke access")?;
    let mut record = lookup::grant(txn, &request.peer)?;
    if !std::mem::replace(&mut record.revoked, true) {
        let what = format!("revoked the access of \"{}\"", record.peer.label);
        audit::record(txn, actor, Action::Revoked, About::peer(&record.peer), what)?;
        save(txn, &record)?;
    }
    Ok(grants::view(txn, record))
}

/// Stops the work and closes the streams of the grants that have expired after `checked`. Their requests
/// are refused in any case. Returns the time of this check, and that of the next expiry.
pub fn expire(txn: &mut Txn<'_>, checked: Timestamp) -> Result<(Timestamp, Option<Timestamp>)> {
    let mut records = txn.db.peers.grants()?;
    records.retain(|record| !record.revoked && !record.grant.has_expired(checked));
    let (expired, valid): (Vec<_>, _) =
        records.into_iter().partition(|record| record.grant.has_expired(txn.now));
    for record in expired {
        if !record.expiry_logged {
            let what = format!("the access of \"{}\" expired", record.peer.label);
            audit::record_as(
                txn,
                "this node".into(),
                Action::Expired,
                About::peer(&record.peer),
                what,
            )?;
        }
        save(txn, &GrantRecord { expiry_logged: true, ..record })?;
    }
    Ok((txn.now, valid.iter().filter_map(|record| record.grant.expires_at).min()))
}

/// The grant that `change` describes. `what` names the thing that is to carry it.
pub(crate) fn new(txn: &Txn<'_>, change: &GrantChange, what: &str) -> Result<Grant> {
    let access = change.access.or((change.sandbox == Some(true)).then_some(Access::FullAccess));
    let access = access.ok_or_else(|| {
        Error::invalid(format!("{what} needs an access level"))
            .help(format!("add --access with {}", words::list(Access::ALL, "or")))
    })?;
    let grant = Grant::new(access);
    check_names(txn, change, &grant)?;
    let grant = grant.changed(change.clone(), txn.now)?;
    grant.sandbox.clone().map_or(Ok(()), |sandbox| txn.disk.check_sandbox(sandbox, true))?;
    Ok(grant)
}

/// Writes a grant, interrupts the work that it no longer covers, and tells the peer.
pub(crate) fn save(txn: &mut Txn<'_>, record: &GrantRecord) -> Result<()> {
    txn.db.peers.put_grant(record)?;
    txn.publish(Topic::Grants);
    set_guest(txn, record);
    threads::stop::enforce(txn, Some(&record.peer.environment_id))
}

pub(crate) fn set_guest(txn: &mut Txn<'_>, record: &GrantRecord) {
    let is_guest = grants::status(record, txn.now) == GrantStatus::Active;
    txn.after_commit(Effect::SetGuest(record.peer.environment_id.clone(), is_guest));
}

/// A mistyped name would silently grant nothing, or something else later. One that `current` lists may
/// stay although it is gone, or that grant could not be narrowed.
fn check_names(txn: &Txn<'_>, change: &GrantChange, current: &Grant) -> Result<()> {
    let known = current.projects.as_deref().unwrap_or_default();
    for name in change.projects.iter().flatten().flatten().filter(|name| !known.contains(name)) {
        projects::find(txn, &Actor::Owner, name.as_str())?;
    }
    let known = current.providers.as_deref().unwrap_or_default();
    for name in change.providers.iter().flatten().flatten().filter(|name| !known.contains(name)) {
        providers::named(txn, &Actor::Owner, name.as_str())?;
    }
    Ok(())
}
