//! The one list of approvals, this machine's and those further on, and routing an answer to one.

use envlink_api::AnswerApproval;
use envlink_lifecycle::{Approval, Task};
use envlink_policy::text::quoted;
use envlink_policy::{Actor, Answerer, Code, Error, ThreadFacts};
use envlink_store::LinkRecord;

use crate::failure::{Result, refuse};
use crate::links::Forward;
pub use crate::threads::approvals::audit_answer;
use crate::txn::Txn;
use crate::{lookup, tasks, threads};

struct Pending {
    approval: Approval,
    /// If it is on another machine: the task that waits for it, and that task's link.
    remote: Option<(Task, LinkRecord)>,
}

/// Answers an approval here, or permits passing the answer on. Each machine on the path checks it
/// against its own grant.
pub fn answer(
    txn: &mut Txn<'_>,
    actor: &Actor,
    request: &AnswerApproval,
) -> Result<(Approval, Option<Forward>)> {
    if !matches!(actor, Actor::Link { .. }) {
        actor.person("answer approvals")?;
    }
    let Pending { approval, remote } = find(txn, actor, &request.approval)?;
    let Some((task, link)) = remote else {
        threads::approvals::answer(txn, actor, &approval, request)?;
        return Ok((approval, None));
    };
    let permit = match parent_of(txn, &task)?.filter(|_| actor.guest().is_some()) {
        Some(thread) => Some(lookup::reach(txn, actor, &thread)?.pass_answer(&link.reference())?),
        None => None,
    };
    if !approval.answerable {
        return refuse(unanswerable(&approval, &link));
    }
    let forward = match permit {
        Some(permit) => Forward::new(permit, link)?,
        None => Forward::to_write(txn, actor, link, None)?,
    };
    Ok((approval, Some(forward)))
}

/// The open approvals, oldest first.
pub fn list(txn: &Txn<'_>, actor: &Actor) -> Result<Vec<Approval>> {
    actor.person("list approvals")?;
    Ok(pending(txn, actor)?.into_iter().map(|open| open.approval).collect())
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

/// An open approval by its own id, or by that of its thread or task.
fn find(txn: &Txn<'_>, actor: &Actor, typed: &str) -> Result<Pending> {
    let (prefix, mut of_tasks) = (lookup::id_prefix(txn, actor, typed)?, Vec::new());
    for task in txn.db.tasks.waiting_with_prefix(&prefix)? {
        if lookup::reach_task(txn, actor, &task)?.is_some() {
            of_tasks.extend(task.pending_approval().map(|open| open.approval_id.clone()));
        }
    }
    let mut found = pending(txn, actor)?;
    found.retain(|Pending { approval, .. }| {
        approval.approval_id.as_str().starts_with(&prefix)
            || approval.thread_id.as_str().starts_with(&prefix)
            || of_tasks.contains(&approval.approval_id)
    });
    Ok(lookup::unique(found, typed)?.ok_or_else(|| {
        let message = format!("the approval {} is no longer open, or does not exist", quoted(typed));
        Error::new(Code::ApprovalNotFound, message).help(
            "it may have been answered, or its run may have ended; `envlink approvals` lists the open ones",
        )
    })?)
}

/// The open approvals that `actor` may know of, oldest first.
fn pending(txn: &Txn<'_>, actor: &Actor) -> Result<Vec<Pending>> {
    let here = txn.db.threads.waiting()?.into_iter().filter(|own| actor.sees_thread(own.facts()));
    let approvals = here.filter_map(|thread| thread.run().approval().cloned());
    let mut all = Vec::from_iter(approvals.map(|approval| Pending { approval, remote: None }));
    for task in txn.db.tasks.waiting_elsewhere()? {
        let is_visible = actor.is_person()
            || parent_of(txn, &task)?.is_some_and(|thread| actor.sees_thread(&thread));
        let Some(peer) = task.link.as_ref().filter(|_| is_visible) else { continue };
        let link = lookup::link_of(txn, peer)?;
        // Work that came back to this machine shows its approval twice, and the first is the real one.
        let approval = tasks::view::pending_approval(&task, Some(&link)).filter(|approval| {
            all.iter().all(|known| known.approval.approval_id != approval.approval_id)
        });
        all.extend(approval.map(|approval| Pending { approval, remote: Some((task, link)) }));
    }
    all.sort_by_key(|open| open.approval.opened_at);
    Ok(all)
}

/// The thread that delegated a task, if a thread did.
fn parent_of(txn: &Txn<'_>, task: &Task) -> Result<Option<ThreadFacts>> {
    let thread = task.caller.thread_id().map_or(Ok(None), |id| txn.db.threads.get(id))?;
    Ok(thread.map(|thread| thread.facts().clone()))
}
