//! Sending to a thread, and reporting to whoever started one.

use envlink_api::SendMessage;
use envlink_crypto::random;
use envlink_lifecycle::{Delivery, Message, SenderTask, Status, Work};
use envlink_policy::{Actor, limits};
use envlink_store::Request;

use super::keys::Key;
use super::payload::Payload;
use crate::failure::Result;
use crate::log;
use crate::lookup::{self, Target};
use crate::tasks::results;
use crate::threads::messages;
use crate::txn::Txn;

pub fn report(txn: &mut Txn<'_>, actor: &Actor, key: &Key, text: &str) -> Result<Request> {
    let made = Request { delivery: Some(Delivery::Reported), ..Request::default() };
    if key.recall(txn, actor)?.is_none() {
        messages::report(txn, actor, text)?;
        key.remember(txn, actor, &made)?;
    }
    Ok(made)
}

/// `None` is the thread that started the caller. The caller may not be able to see it, or have a link
/// to its machine, so it is reached along the recorded lineage.
pub(super) fn target(
    txn: &Txn<'_>,
    actor: &Actor,
    request: &SendMessage,
) -> Result<Option<Target>> {
    let find = || lookup::target(txn, actor, request.environment.as_deref(), &request.target);
    actor.starter_named(&request.target).is_none().then(find).transpose()
}

pub(super) fn prepare(
    txn: &mut Txn<'_>,
    actor: &Actor,
    request: &SendMessage,
    target: Option<Target>,
    payload: &Payload,
) -> Result<Work> {
    let (attachments, message) = (payload.attachments(txn, actor)?, request.message.clone());
    let (thread, hold) = match target {
        Some(target) => (target.thread()?, sender_task(txn, actor, target, &message)?),
        None => (request.target.clone(), None),
    };
    Ok(Work::Send(Message { thread, message, mode: request.mode, attachments, hold }))
}

/// The caller's task for the target, if it has one. A message that cannot join that opens the next.
fn sender_task(
    txn: &mut Txn<'_>,
    actor: &Actor,
    target: Target,
    message: &str,
) -> Result<Option<SenderTask>> {
    // The named task may be an old one, and the child's latest may be another caller's.
    let latest = target.task.and_then(|task| {
        let link = task.link.as_ref().map(|peer| &peer.environment_id);
        txn.db.tasks.latest_for(&actor.caller(), link, task.child_id()?).transpose()
    });
    let Some(latest) = latest.transpose()? else { return Ok(None) };

    // Each shell command has a result of its own.
    let is_shell = latest.state().child.as_ref().is_some_and(|child| child.provider.is_shell());
    let join = latest.is_open() && latest.status() != Status::CancelRequested && !is_shell;
    let next = latest.follow_up(random()?.into(), message, txn.now);
    if !join {
        if let Some(parent) = next.caller.thread_id() {
            limits::OPEN_CHILDREN.check(txn.db.tasks.count_open_of(parent)? + 1)?;
        }
        results::save(txn, &next)?;
        log::task(txn, &next, "delegated");
    }
    Ok(Some(SenderTask { task_id: latest.id, join, next_task_id: next.id }))
}
