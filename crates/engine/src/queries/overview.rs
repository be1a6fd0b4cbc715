//! What only the owner and their devices read: the whole machine, other callers' tasks, and the audit log.

use envlink_api::{
    self as api, AuditLog, GetThreadTasks, ListAudit, ListRemoteTasks, Overview, RemoteTask,
    RemoteTasks, ThreadTasks,
};
use envlink_lifecycle::{Approval, Task};
use envlink_policy::{Actor, Caller, ThreadRef};
use envlink_store::AuditEntry;

use super::machine;
use crate::failure::Result;
use crate::owner::devices;
use crate::pairing::{invites, revocations};
use crate::tasks::view::view;
use crate::txn::Txn;
use crate::{approvals, grants, links, page, questions};

/// However much a peer has waiting, the overview has to fit in a message, or its owner could not
/// even see it to revoke that peer.
const APPROVAL_BYTES: usize = 1 << 20;
const APPROVAL_OVERHEAD: usize = 256;
const QUESTIONS: usize = 20;

pub fn overview(txn: &Txn<'_>, actor: &Actor) -> Result<Overview> {
    actor.person("open the console")?;
    let (open, mut spent) = (approvals::list(txn, actor)?, 0);
    let fits = |approval: &Approval| {
        let fits = spent < APPROVAL_BYTES;
        spent += approval.detail.len() + APPROVAL_OVERHEAD;
        fits
    };
    Ok(Overview {
        environment: machine::environment(txn),
        links: links::views(txn, actor)?,
        grants: grants::views(txn)?,
        approval_count: open.len() as u64,
        approvals: open.into_iter().take_while(fits).collect(),
        invites: invites::states(txn)?,
        questions: questions::for_owner(txn)?
            .into_iter()
            .take(QUESTIONS)
            .map(|(question, _)| question)
            .collect(),
        unlinking: revocations::peers(txn)?,
        device: devices::of(txn, actor)?,
    })
}

pub fn thread_tasks(txn: &Txn<'_>, actor: &Actor, request: &GetThreadTasks) -> Result<ThreadTasks> {
    actor.person("read the tasks of others")?;
    let ThreadRef { environment_id, thread_id } = &request.thread;
    let link = Some(environment_id).filter(|id| *id != txn.here());
    let given = txn.db.tasks.latest_given(link, thread_id)?;
    let delegated = match link {
        None => txn.db.tasks.children_of(&Caller::Thread(thread_id.clone()))?,
        Some(_) => Vec::new(),
    };
    Ok(ThreadTasks {
        given: given.map(|task| view(txn, &task)).transpose()?,
        delegated: delegated.iter().map(|task| outline(txn, task)).collect::<Result<_>>()?,
    })
}

pub fn remote_tasks(
    txn: &Txn<'_>,
    actor: &Actor,
    request: &ListRemoteTasks,
) -> Result<RemoteTasks> {
    actor.person("read the tasks of others")?;
    let except = &request.except_environment_ids;
    let fetch = |before, limit| txn.db.tasks.page_remote(except, before, limit);
    let (tasks, next_cursor) = page::read(&request.page, fetch, |task| {
        let Some(task) = task else { return Ok(None) };
        let parent_thread_id = task.caller.thread_id().filter(|_| task.is_delegated()).cloned();
        Ok(Some(RemoteTask { task: outline(txn, &task)?, parent_thread_id }))
    })?;
    Ok(RemoteTasks { tasks, next_cursor })
}

/// Without its long texts, so that hundreds fit in one answer.
fn outline(txn: &Txn<'_>, task: &Task) -> Result<api::Task> {
    let (summary, reports, changes, pending_approval) = Default::default();
    Ok(api::Task { summary, reports, changes, pending_approval, ..view(txn, task)? })
}

pub fn audit(txn: &Txn<'_>, actor: &Actor, request: &ListAudit) -> Result<AuditLog> {
    actor.person("read the audit log")?;
    let show = |AuditEntry { at, action, actor, message, peer, thread_id, code }| {
        let action = action.to_string();
        Ok(Some(api::AuditEntry { at, action, actor, message, peer, thread_id, code }))
    };
    let (entries, next_cursor) =
        page::read(&request.page, |before, limit| txn.db.audit.page(before, limit), show)?;
    Ok(AuditLog { entries, next_cursor })
}
