//! The one list of approvals, this machine's and those further on, and the way back for an answer.

use std::time::Duration;

use async_stream::try_stream;
use envlink_api::{AnswerApproval, Approvals, WatchApprovals};
use envlink_lifecycle::{Approval, Task};
use envlink_mesh::crypto::short_hash;
use envlink_policy::text::quoted;
use envlink_policy::{Actor, Answerer, Code, Error, Result, ThreadFacts, limits};
use envlink_store::{Action, LinkRecord};
use futures::Stream;

use crate::credentials::{Asker, Credentials};
use crate::links::Remote;
use crate::node::Node;
use crate::signals::Topic;
use crate::step::Step;
use crate::{lookup, tasks, threads};

struct Pending {
    approval: Approval,
    /// Set if it is on another machine.
    way: Option<Way>,
}

/// The task that waits for an approval on another machine, and the link that it went over.
struct Way {
    task: Task,
    link: LinkRecord,
}

/// Gives an approval the id that its content calls for, whatever it had.
pub(crate) fn identified(approval: Approval) -> Approval {
    Approval { approval_id: short_hash(approval.essence()).into(), ..approval }
}

/// Each machine on the path judges the answer by its own grant, and passes it to the next.
pub(crate) async fn answer(
    node: &Node,
    who: &Credentials,
    request: AnswerApproval,
) -> Result<Approval> {
    let routed = node.act(who, move |step, Asker { actor, .. }| {
        if !matches!(actor, Actor::Link { .. }) {
            actor.owner("answer approvals")?;
        }
        let Pending { approval, way } = find(step, actor, &request.approval)?;
        let request = AnswerApproval { approval: approval.approval_id.to_string(), ..request };
        let Some(way) = way else {
            threads::approvals::answer(step, actor, &approval, request)?;
            return Ok((approval, None));
        };
        let remote = onward(step, actor, &approval, way)?;
        Ok((approval, Some((remote, request, actor.clone()))))
    });
    let (approval, forward) = routed.await?;
    if let Some((remote, request, actor)) = forward {
        let action = if request.allow { Action::Approved } else { Action::Denied };
        remote.call(request, Duration::ZERO).await?;
        answered_elsewhere(node, actor, action, approval.clone()).await?;
    }
    Ok(approval)
}

fn onward(step: &Step<'_>, actor: &Actor, approval: &Approval, way: Way) -> Result<Remote> {
    let Way { task, link } = way;
    let permit = match caller_of(step, &task)?.filter(|_| actor.guest().is_some()) {
        Some(thread) => Some(lookup::reach(step, actor, &thread)?.pass_answer(&link.reference())?),
        None => None,
    };
    if !approval.answerable {
        return Err(unanswerable(approval, &link));
    }
    match permit {
        Some(permit) => Remote::with_permit(step, permit, link),
        None => Remote::to_write(step, actor, link, None),
    }
}

fn unanswerable(approval: &Approval, link: &LinkRecord) -> Error {
    let (label, known_as, id) = (&link.peer.label, &link.terms.known_as, approval.id_to_answer());
    let there = format!("on {} run `envlink approve {id}`", approval.label);
    let error = match link.terms.grant.approvals {
        Answerer::Here => Error::denied(format!(
            "the link to \"{label}\" does not let this machine answer that approval"
        ))
        .help(format!(
            "{there}, or on {label} allow it with `envlink access {known_as} --approvals caller`"
        )),
        Answerer::Caller => Error::denied(format!(
            "a link on the way from \"{label}\" to \"{}\" does not let its caller answer that approval",
            approval.label
        ))
        .help(there),
    };
    error.link(link.reference())
}

/// Records an answer that another machine has taken, and returns once the approval is off the list.
async fn answered_elsewhere(
    node: &Node,
    actor: Actor,
    action: Action,
    approval: Approval,
) -> Result<()> {
    let (changes, id) = (node.signals.subscribe([Topic::Work]), approval.approval_id.clone());
    node.step(move |step| threads::approvals::audit(step, &actor, action, &approval)).await?;
    let closed = async {
        loop {
            let open = node.step(|step| pending(step, &Actor::Owner)).await?;
            if open.iter().all(|open| open.approval.approval_id != id) {
                return Ok(());
            }
            changes.changed().await;
        }
    };
    tokio::time::timeout(limits::LINK_PATIENCE, closed).await.unwrap_or(Ok(()))
}

/// An open approval by its own id, or by that of its thread or task.
fn find(step: &Step<'_>, actor: &Actor, typed: &str) -> Result<Pending> {
    let prefix = lookup::prefix(typed)?;
    let mut of_tasks = Vec::new();
    for task in step.tx.tasks.waiting_with_prefix(&prefix)? {
        if lookup::reach_task(step, actor, &task)?.is_some() {
            of_tasks.extend(task.pending_approval().map(|open| open.approval_id.clone()));
        }
    }
    let mut found = pending(step, actor)?;
    found.retain(|Pending { approval, .. }| {
        approval.approval_id.as_str().starts_with(&prefix)
            || approval.thread_id.as_str().starts_with(&prefix)
            || of_tasks.contains(&approval.approval_id)
    });
    lookup::unique(found, typed)?.ok_or_else(|| {
        let message = format!("the approval {} is no longer open, or never was", quoted(typed));
        Error::new(Code::ApprovalNotFound, message).help(
            "it may have been answered, or its run may have ended; `envlink approvals` lists the open ones",
        )
    })
}

pub(crate) fn watch(
    node: Node,
    who: Credentials,
    _: WatchApprovals,
) -> impl Stream<Item = Result<Approvals>> {
    try_stream! {
        let changes = node.signals.subscribe([Topic::Work]);
        let mut told = None;
        loop {
            let open = node.act(&who, |step, asker| {
                asker.actor.owner("list approvals")?;
                list(step, &asker.actor)
            }).await?;
            let open = Approvals { approvals: open };
            if told.replace(open.clone()).as_ref() != Some(&open) {
                yield open;
            }
            changes.settled().await;
        }
    }
}

pub(crate) fn list(step: &Step<'_>, actor: &Actor) -> Result<Vec<Approval>> {
    Ok(pending(step, actor)?.into_iter().map(|open| open.approval).collect())
}

/// The open approvals that `actor` may know of, oldest first.
fn pending(step: &Step<'_>, actor: &Actor) -> Result<Vec<Pending>> {
    let here =
        step.tx.threads.waiting()?.into_iter().filter(|thread| actor.sees_thread(thread.facts()));
    let mut all: Vec<Pending> = here
        .filter_map(|thread| thread.run().approval().cloned())
        .map(|approval| Pending { approval, way: None })
        .collect();
    for task in step.tx.tasks.waiting_elsewhere()? {
        let is_seen = matches!(actor, Actor::Owner)
            || caller_of(step, &task)?.is_some_and(|thread| actor.sees_thread(&thread));
        let Some(peer) = task.link.as_ref().filter(|_| is_seen) else { continue };
        let link = lookup::link_of(step, peer)?;
        // Work that came back to this machine shows its approval twice, and the first is the real one.
        let approval = tasks::pending_approval(&task, Some(&link)).filter(|approval| {
            all.iter().all(|known| known.approval.approval_id != approval.approval_id)
        });
        all.extend(approval.map(|approval| Pending { approval, way: Some(Way { task, link }) }));
    }
    all.sort_by_key(|open| open.approval.opened_at);
    Ok(all)
}

/// The thread that delegated a task, if a thread did.
fn caller_of(step: &Step<'_>, task: &Task) -> Result<Option<ThreadFacts>> {
    let thread = task.caller.thread_id().map(|id| step.tx.threads.get(id)).transpose()?.flatten();
    Ok(thread.map(|thread| thread.facts().clone()))
}
