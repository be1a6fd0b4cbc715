//! Delegating one task to each of several machines. Each is then submitted as any other.

use envlink_api::DelegateToEach;
use envlink_policy::{Access, Error, PeerRef, Tag, forward_to_any, limits};
use envlink_store::{Contact, LinkRecord};

use super::payload::{Audience, PayloadPlan};
use super::start::Start;
use crate::auth::Authenticated;
use crate::failure::{Result, refuse};
use crate::txn::Txn;
use crate::{links, lookup, placement};

/// The machines, and what all their tasks take from the caller's disk.
pub fn plan(
    txn: &Txn<'_>,
    caller: &Authenticated,
    request: &DelegateToEach,
    start: &Start,
) -> Result<(Vec<PeerRef>, PayloadPlan)> {
    forward_to_any(caller, start.spec.asked)?;
    let links = match (&request.all, &request.environments[..]) {
        _ if start.environment.is_some() || start.any.is_some() => return refuse(ambiguous()),
        (Some(all), []) => selected(txn, &all.tags)?,
        (None, names @ [_, ..]) => named(txn, caller, names)?,
        _ => return refuse(ambiguous()),
    };
    let mut plan = start.plan_here(txn, caller, Audience::among(&links))?;
    let is_untagged = request.all.as_ref().is_some_and(|all| all.tags.is_empty());
    plan.spec.iter_mut().for_each(|spec| spec.needs_project = is_untagged);
    Ok((links.into_iter().map(|link| link.peer).collect(), plan))
}

/// A link that can never start a task is left out. One that is down, or would refuse this task, is not: its
/// caller has to learn that the task did not run there.
fn selected(txn: &Txn<'_>, tags: &[Tag]) -> Result<Vec<LinkRecord>> {
    limits::TAGS.check(tags.len())?;
    let mut links = txn.db.peers.links()?;
    links.retain(|link| links::is_selected(link, tags));
    let is_usable = |link: &LinkRecord| {
        !matches!(link.contact, Contact::Ended(_)) && link.terms.grant.access != Access::ReadOnly
    };
    let (usable, others): (Vec<_>, _) = links.into_iter().partition(is_usable);
    if usable.is_empty() {
        let reason = |link: &LinkRecord| {
            format!("the link to \"{}\" is read-only or has ended", link.peer.label)
        };
        return refuse(placement::nothing_fits(txn, tags, others.iter().map(reason).collect())?);
    }
    Ok(usable)
}

fn named(txn: &Txn<'_>, caller: &Authenticated, names: &[String]) -> Result<Vec<LinkRecord>> {
    let mut links = Vec::<LinkRecord>::new();
    for name in names {
        let link = lookup::link(txn, caller, name)?;
        if links.iter().all(|earlier| earlier.peer != link.peer) {
            links.push(link);
        }
    }
    Ok(links)
}

fn ambiguous() -> Error {
    Error::invalid("either name the machines or ask for all of them")
}
