//! Delegating to whichever linked machine fits.

use envlink_crypto::random;
use envlink_lifecycle::TaskSpec;
use envlink_policy::{Code, CommandId, EnvironmentId, Error, Label, Tag, forward_to_any, limits};
use envlink_store::{Contact, Placement, Request as Made};

use super::payload::{Audience, Payload, PayloadPlan};
use super::start::Start;
use crate::auth::Authenticated;
use crate::failure::{Result, refuse};
use crate::links::{self, Forward};
use crate::placement::{self, Choice};
use crate::txn::Txn;

pub(super) enum Step {
    /// Its `command_id` is set even while it waits for a machine. `true` if it has one.
    Made(Made, bool),
    NeedsPayload(Box<PayloadPlan>),
    /// Nothing fits, and these links are down.
    Redial(Vec<EnvironmentId>),
}

pub(super) fn submit(
    txn: &mut Txn<'_>,
    caller: &Authenticated,
    start: &Start,
    payload: Option<&Payload>,
    may_redial: bool,
) -> Result<Step> {
    let (spec, payload) = match payload {
        Some(payload) => (payload.spec.clone(), payload),
        None => {
            let plan = plan(txn, caller, start)?;
            // Nothing is copied for a task that is known to have no machine.
            let draft = draft(txn, caller, start, plan.spec.clone().unwrap_or_default())?;
            let down = down_links(txn, &draft.tags)?;
            if !(plan.is_empty() && down.is_empty())
                && let Choice::Nothing(error) = placement::choose(txn, &draft)?
            {
                return if may_redial && !down.is_empty() {
                    Ok(Step::Redial(down))
                } else {
                    refuse(error)
                };
            }
            if !plan.is_empty() {
                return Ok(Step::NeedsPayload(plan.into()));
            }
            (plan.spec, &Payload::default())
        }
    };
    let (task, spec) = start.prepare(txn, caller, &None, spec, payload)?;
    let placement = Placement {
        has_ignored: payload.may_have_ignored,
        warm: payload.warm.clone(),
        code_origin: task.code_origin,
        sent: task.sent,
        remark: task.remark,
        ..draft(txn, caller, start, spec)?
    };
    let has_link = placement::place(txn, &placement)?.is_some();
    Ok(Step::Made(
        Made { command_id: Some(placement.command_id), task_id: Some(task.id), ..Made::default() },
        has_link,
    ))
}

/// What the task takes from its caller's disk.
pub fn plan(txn: &Txn<'_>, caller: &Authenticated, start: &Start) -> Result<PayloadPlan> {
    let tags = start.any.as_deref().unwrap_or_default();
    limits::TAGS.check(tags.len())?;
    if start.environment.is_some() {
        return refuse(Error::invalid("name a machine or ask for any machine, but not both"));
    }
    let mut plan =
        start.plan_here(txn, caller, Audience { is_local: false, withholds_ignored_from: None })?;
    plan.spec.iter_mut().for_each(|spec| spec.needs_project = tags.is_empty());
    if let Some(code) = &mut plan.code {
        let mut links = txn.db.peers.links()?;
        links.retain(|link| links::is_selected(link, tags));
        // A worker that has not joined yet has no label.
        code.withholds_ignored_from = Audience::among(&links)
            .withholds_ignored_from
            .or(links.is_empty().then(|| Label::suggest("PEER")));
    }
    Ok(plan)
}

/// For a dry run: the links that would be tried, best first, or why each would not.
pub fn candidates(
    txn: &Txn<'_>,
    caller: &Authenticated,
    start: &Start,
    spec: &TaskSpec,
    warm: &[EnvironmentId],
) -> Result<Vec<Result<Forward, String>>> {
    let draft = Placement { warm: warm.to_vec(), ..draft(txn, caller, start, spec.clone())? };
    let permit = |found: Result<_, String>| match found {
        Ok(link) => Forward::to_write(txn, caller, link, Some(spec.asked)).map(Ok),
        Err(reason) => Ok(Err(reason)),
    };
    placement::fitting(txn, &draft)?.into_iter().map(permit).collect()
}

/// For a dry run in which every candidate gave one of these `reasons`.
pub fn nothing_fits(txn: &Txn<'_>, tags: &[Tag], reasons: Vec<String>) -> Result<Error> {
    match links::worker_invite_for(txn, tags)? {
        Some(invite) if reasons.is_empty() => {
            let message = format!(
                "no worker with the tag {} has joined yet, so the task would wait for one",
                invite.tag
            );
            Ok(Error::new(Code::NoMachineFits, message))
        }
        _ => placement::nothing_fits(txn, tags, reasons),
    }
}

fn draft(
    txn: &Txn<'_>,
    caller: &Authenticated,
    start: &Start,
    spec: TaskSpec,
) -> Result<Placement> {
    Ok(Placement {
        task_id: start.task_id.clone(),
        command_id: CommandId::new(txn.now, random()?),
        claims: forward_to_any(caller, spec.asked)?,
        spec,
        actor: caller.to_string(),
        tags: start.any.clone().unwrap_or_default(),
        may_wait: start.may_queue,
        has_ignored: false,
        warm: Vec::new(),
        refusals: Vec::new(),
        was_cut_off: false,
        code_origin: None,
        sent: None,
        remark: None,
    })
}

fn down_links(txn: &Txn<'_>, tags: &[Tag]) -> Result<Vec<EnvironmentId>> {
    let links =
        txn.db.peers.shared_links()?.into_iter().filter(|link| links::is_selected(link, tags));
    let down = links.filter(|link| matches!(link.contact, Contact::Unknown | Contact::Lost(_)));
    Ok(down.map(|link| link.peer.environment_id.clone()).collect())
}
