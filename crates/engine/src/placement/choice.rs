//! Which links fit a task, and which of them is best.

use envlink_policy::{
    Code, Description, Error, ForwardPermit, ProviderId, Tag, forward_claims, limits, words,
};
use envlink_store::{Contact, LinkRecord, Placement, Shared};

use crate::failure::Result;
use crate::links;
use crate::txn::Txn;

/// How many machines' reasons one error gives.
const REASONS: usize = 12;

pub(crate) enum Choice {
    Link(Box<LinkRecord>, ForwardPermit),
    /// A machine may yet connect or have room. The error is for when none comes.
    Wait(Error),
    Nothing(Error),
}

/// The least is the best, field by field.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_full: bool,
    /// Its description lacks what the task needs. That may be out of date, so it is still tried.
    is_unlikely: bool,
    is_cold: bool,
    /// The share of its slots that would be taken with this task, in thousandths.
    busy: u64,
}

/// An ordinary machine with no room queues the task. A worker may leave, or a free one may join, so a task that
/// may wait goes to a worker only when that can start it. A task that was cut off waits through the outage, as
/// it would if its caller had named the machine.
pub(crate) fn choose(txn: &Txn<'_>, placement: &Placement) -> Result<Choice> {
    let ranked = ranked(txn, placement)?;
    let best = ranked
        .iter()
        .find_map(|(rank, link)| Some((rank, link, permit(txn, placement, link).ok()?)));
    if best.as_ref().is_none_or(|(rank, ..)| rank.is_full) && placement.may_wait {
        let may_come = |link: &LinkRecord| {
            let may_connect = placement.was_cut_off || link.contact == Contact::Unknown;
            let is_due = link.worker.is_some() || (best.is_none() && may_connect);
            is_due && allowed(txn, placement, link).is_ok()
        };
        if ranked.iter().any(|(_, link)| may_come(link))
            || links::worker_invite_for(txn, &placement.tags)?.is_some()
        {
            return Ok(Choice::Wait(Error::new(Code::NoMachineFits, "no machine could take it")));
        }
    }
    Ok(match best {
        Some((_, link, permit)) => Choice::Link(LinkRecord::clone(link).into(), permit),
        None => {
            let reasons = ranked.iter().filter_map(|(_, link)| permit(txn, placement, link).err());
            let gone = placement
                .refusals
                .iter()
                .filter(|own| ranked.iter().all(|(_, link)| link.peer.environment_id != own.by));
            let reasons = reasons.chain(gone.map(|refusal| refusal.reason.clone()));
            Choice::Nothing(nothing_fits(txn, &placement.tags, reasons.collect())?)
        }
    })
}

/// For a dry run: the links in the order in which they would be tried, or why each would not.
pub(crate) fn fitting(
    txn: &Txn<'_>,
    placement: &Placement,
) -> Result<Vec<Result<LinkRecord, String>>> {
    let check = |link: &LinkRecord| permit(txn, placement, link).map(|_| link.clone());
    Ok(ranked(txn, placement)?.iter().map(|(_, link)| check(link)).collect())
}

/// `reasons` are those of the machines that have the tags.
pub(crate) fn nothing_fits(txn: &Txn<'_>, tags: &[Tag], mut reasons: Vec<String>) -> Result<Error> {
    let all = txn.db.peers.links()?;
    let described = || all.iter().filter_map(|link| link.description.as_ref());
    if let Some(unknown) = tags.iter().find(|tag| !described().any(|own| own.has_tag(tag))) {
        let known =
            std::collections::BTreeSet::from_iter(described().flat_map(Description::all_tags));
        let message = format!(
            "no linked machine has the tag {unknown}, and no more workers can join with it"
        );
        let help = format!(
            "the known tags are {}; a machine's owner sets `tags` in its config",
            words::list(known, "and")
        );
        return Ok(Error::new(Code::NoMachineFits, message).help(help));
    }
    for link in all.iter().filter(|link| link.worker.is_none() && !links::is_selected(link, tags)) {
        let lacks = |tag: &&Tag| link.description.as_ref().is_none_or(|own| !own.has_tag(tag));
        reasons.push(format!(
            "\"{}\" lacks the tag {}",
            link.peer.label,
            words::list(tags.iter().filter(lacks), "and")
        ));
    }
    if reasons.is_empty() {
        let help = "`envlink links` shows them; a worker gets work only when its tag is named";
        return Ok(
            Error::new(Code::NoMachineFits, "there is no linked machine to choose from").help(help)
        );
    }
    let more = reasons.len().saturating_sub(REASONS);
    reasons.truncate(REASONS);
    reasons.extend((more > 0).then(|| format!("and {more} more")));
    Ok(Error::new(Code::NoMachineFits, format!("no machine fits: {}", reasons.join("; "))).help(
        "nothing ran; sent to one of those machines by name, it either runs or says what to fix",
    ))
}

fn ranked(txn: &Txn<'_>, placement: &Placement) -> Result<Vec<(Rank, Shared<LinkRecord>)>> {
    let mut all = Vec::new();
    for link in txn
        .db
        .peers
        .shared_links()?
        .into_iter()
        .filter(|link| links::is_selected(link, &placement.tags))
    {
        all.push((rank(txn, placement, &link)?, link));
    }
    all.sort_by(|(one, _), (other, _)| one.cmp(other));
    Ok(all)
}

fn rank(txn: &Txn<'_>, placement: &Placement, link: &LinkRecord) -> Result<Rank> {
    let id = &link.peer.environment_id;
    let load = txn.engine.loads.lock().get(id).copied().unwrap_or_default();
    let own = txn.db.tasks.count_open_on(id)?;
    let share = |runs: u64, slots: u32| (runs + 1) * 1_000 / u64::from(slots.max(1));
    let granted = link.terms.grant.max_running.map_or(0, |most| share(own as u64, most.get()));
    let busy = share(load.runs_with(own), load.max_running).max(granted);
    let is_full = busy > 1_000 || load.draining;
    Ok(Rank {
        is_full,
        is_unlikely: link.description.as_ref().is_some_and(|own| is_unlikely(placement, link, own)),
        is_cold: is_full || !placement.warm.contains(id),
        busy,
    })
}

fn is_unlikely(
    Placement { spec, .. }: &Placement,
    link: &LinkRecord,
    description: &Description,
) -> bool {
    let is_wanted = |own: &ProviderId| {
        spec.provider.as_deref().map_or(!own.is_shell(), |name| own.as_str() == name)
    };
    let takes_code = description.projects.iter().any(|own| !own.is_scratch())
        || (link.terms.grant.new_repos && !spec.needs_project);
    !description.providers.iter().any(is_wanted)
        || (spec.project.is_none() && spec.source.is_some() && !takes_code)
}

/// The error is a reason that names the link.
fn permit(
    txn: &Txn<'_>,
    placement: &Placement,
    link: &LinkRecord,
) -> Result<ForwardPermit, String> {
    let permit = allowed(txn, placement, link)?;
    links::outage(link, txn.now).map_or(Ok(permit), |error| Err(error.message))
}

/// All that does not depend on whether the link is up.
fn allowed(
    txn: &Txn<'_>,
    placement: &Placement,
    link: &LinkRecord,
) -> Result<ForwardPermit, String> {
    let (spec, id, grant) = (&placement.spec, &link.peer.environment_id, &link.terms.grant);
    if let Some(refusal) = placement.refusals.iter().find(|refusal| refusal.by == *id) {
        return Err(refusal.reason.clone());
    }
    if let Contact::Ended(error) = &link.contact {
        return Err(error.message.clone());
    }
    let permit =
        forward_claims(placement.claims.clone(), &link.reference(), &link.terms, Some(spec.asked))
            .map_err(|error| error.message)?;
    let lacks_project = |name: &&String| {
        link.description
            .as_ref()
            .is_some_and(|own| own.projects.iter().all(|project| project.as_str() != *name))
    };
    let lacks_provider =
        |name: &&String| name.parse().is_ok_and(|provider| !grant.covers_provider(&provider));
    let problem = if let Some(name) = spec.project.as_ref().filter(lacks_project) {
        format!("has no project {} for you", envlink_policy::text::quoted(name))
    } else if let Some(name) = spec.provider.as_ref().filter(lacks_provider) {
        format!("does not grant the provider \"{name}\"")
    } else if placement.has_ignored && !link.send_ignored {
        "is not allowed to receive the task's git-ignored files".to_owned()
    } else if txn.engine.loads.lock().get(id).is_some_and(|load| load.leaving) {
        "is shutting down".to_owned()
    } else if txn
        .db
        .tasks
        .count_open_on(id)
        .is_ok_and(|open| open >= limits::OPEN_TASKS_PER_LINK.max)
    {
        "has reached the limit on open tasks".to_owned()
    } else {
        return Ok(permit);
    };
    Err(format!("\"{}\" {problem}", link.peer.label))
}
