//! Changing, revoking and outliving a grant. Each takes effect in the step that writes it.

use std::time::Duration;

use envlink_api::{ChangeGrant, GrantChanged, GrantStatus, PeerGrant, RevokeGrant};
use envlink_mesh::crypto::fingerprint;
use envlink_policy::{
    Actor, Code, Error, Grant, GrantChange, Guest, Label, Result, Terms, ThreadFacts,
};
use envlink_store::{Action, GrantRecord};
use jiff::Timestamp;

use crate::credentials::Credentials;
use crate::node::Node;
use crate::signals::Topic;
use crate::step::{About, Effect, Step};
use crate::{lookup, owner, threads};

/// A timer stands still while the machine sleeps, so a long one is set again this often.
const LONGEST_TIMER: Duration = Duration::from_mins(1);

pub(crate) async fn change(
    node: &Node,
    who: &Credentials,
    request: ChangeGrant,
) -> Result<GrantChanged> {
    node.act(who, move |step, asker| {
        asker.actor.owner("change access")?;
        let mut record = lookup::grant(step, &request.peer)?;
        in_force(record.clone(), step.now)
            .map_err(|error| error.help("to let that machine in again, give it a new invite"))?;
        if request.if_revision.is_some_and(|seen| seen != revision(&record.grant)) {
            let message = format!(
                "the grant of \"{}\" has changed since that revision, and is now {}",
                record.peer.label, record.grant
            );
            return Err(Error::new(Code::RequestConflict, message)
                .help("nothing was saved; begin again from the grant as it is now"));
        }
        check_names(step, &request.change, Some(&record.grant))?;

        let before = record.grant.clone();
        record.grant = record.grant.changed(request.change, step.now)?;
        if record.grant != before {
            let message = format!(
                "changed the grant of \"{}\" from {before} to {}",
                record.peer.label, record.grant
            );
            step.audit(&asker.actor, Action::AccessChanged, About::peer(&record.peer), message)?;
            save(step, &record)?;
        }
        Ok(GrantChanged { after: view(record, step.now), before })
    })
    .await
}

pub(crate) async fn revoke(
    node: &Node,
    who: &Credentials,
    request: RevokeGrant,
) -> Result<PeerGrant> {
    node.act(who, move |step, asker| {
        asker.actor.owner("revoke access")?;
        let mut record = lookup::grant(step, &request.peer)?;
        if !std::mem::replace(&mut record.revoked, true) {
            let message = format!("revoked the access of \"{}\"", record.peer.label);
            step.audit(&asker.actor, Action::Revoked, About::peer(&record.peer), message)?;
            save(step, &record)?;
        }
        Ok(view(record, step.now))
    })
    .await
}

/// Writes a grant, interrupts the work that it no longer covers, and has the peer told.
pub(super) fn save(step: &mut Step<'_>, record: &GrantRecord) -> Result<()> {
    step.tx.peers.put_grant(record)?;
    step.publish(Topic::Grants);
    admit(step, record);
    threads::enforce(step, Some(&record.peer.environment_id))
}

/// Tells the gate of every stored grant.
pub(crate) fn admit_all(step: &mut Step<'_>) -> Result<()> {
    step.tx.peers.grants()?.iter().for_each(|record| admit(step, record));
    Ok(())
}

fn admit(step: &mut Step<'_>, record: &GrantRecord) {
    let is_guest = status(record, step.now) == GrantStatus::Active;
    step.after_commit(Effect::Admit(record.peer.environment_id.clone(), is_guest));
}

/// Stops a link's work and closes its streams when its grant expires. Its requests are refused from
/// that moment in any case.
pub(crate) async fn end_expired(node: Node) {
    let changes = node.signals.subscribe([Topic::Grants]);
    let mut checked = Timestamp::MIN;
    loop {
        let next = node.step(move |step| {
            let grants = step.tx.peers.grants()?.into_iter().filter(|record| !record.revoked);
            let mut next: Option<Duration> = None;
            for record in grants.filter(|record| !record.grant.has_expired(checked)) {
                match record
                    .grant
                    .expires_at
                    .map(|expiry| step.now.duration_until(expiry).try_into())
                {
                    Some(Ok(left)) if !record.grant.has_expired(step.now) => {
                        next = Some(next.map_or(left, |next| next.min(left)))
                    }
                    Some(_) => save(step, &record)?,
                    None => {}
                }
            }
            Ok((step.now, next))
        });
        let pause = next.await.map_or(Some(LONGEST_TIMER), |(now, next)| {
            checked = now;
            next
        });
        match pause {
            Some(pause) => {
                drop(tokio::time::timeout(pause.min(LONGEST_TIMER), changes.changed()).await)
            }
            None => changes.changed().await,
        }
    }
}

pub(crate) fn in_force(record: GrantRecord, now: Timestamp) -> Result<Guest> {
    let (code, what) = match status(&record, now) {
        GrantStatus::Active => return Ok(Guest { peer: record.peer, grant: record.grant }),
        GrantStatus::Revoked => (Code::LinkRevoked, "was revoked"),
        GrantStatus::Expired => (Code::LinkExpired, "has expired"),
    };
    Err(Error::new(code, format!("the link from \"{}\" {what}", record.peer.label)))
}

/// The link that binds `thread`, if one does. An error if that link is no longer in force.
pub(crate) fn origin_of(step: &Step<'_>, thread: &ThreadFacts) -> Result<Option<Guest>> {
    let Some(peer) = &thread.lineage.link_origin else { return Ok(None) };
    let gone = || Error::new(Code::LinkRevoked, "the link that this work came over is gone");
    in_force(step.tx.peers.grant(peer)?.ok_or_else(gone)?, step.now).map(Some)
}

pub(super) fn terms(step: &Step<'_>, known_as: Label, grant: Grant) -> Terms {
    Terms { grant, max_runtime_mode: step.node.host.max_runtime_mode, known_as }
}

/// A mistyped name would silently grant nothing, or something else later. One that `current` lists may
/// stay although it is gone, or that grant could not be narrowed.
pub(super) fn check_names(
    step: &Step<'_>,
    change: &GrantChange,
    current: Option<&Grant>,
) -> Result<()> {
    let projects = current.and_then(|grant| grant.projects.as_deref()).unwrap_or_default();
    for project in
        change.projects.iter().flatten().flatten().filter(|name| !projects.contains(name))
    {
        owner::projects::find(step, &Actor::Owner, project.as_str())?;
    }
    let providers = current.and_then(|grant| grant.providers.as_deref()).unwrap_or_default();
    for provider in
        change.providers.iter().flatten().flatten().filter(|name| !providers.contains(name))
    {
        threads::named_provider(step, &Actor::Owner, provider.as_str())?;
    }
    Ok(())
}

pub(crate) fn view(record: GrantRecord, now: Timestamp) -> PeerGrant {
    PeerGrant {
        status: status(&record, now),
        environment_id: record.peer.environment_id,
        label: record.peer.label,
        revision: revision(&record.grant),
        grant: record.grant,
        paired_at: record.paired_at,
        used: record.token_used,
    }
}

/// Only ever compared with one that was read a moment ago, so its encoding need not outlast an upgrade.
fn revision(grant: &Grant) -> String {
    fingerprint(format!("{grant:?}")).chars().take(12).collect()
}

fn status(record: &GrantRecord, now: Timestamp) -> GrantStatus {
    match (record.revoked, record.grant.has_expired(now)) {
        (true, _) => GrantStatus::Revoked,
        (false, true) => GrantStatus::Expired,
        (false, false) => GrantStatus::Active,
    }
}
