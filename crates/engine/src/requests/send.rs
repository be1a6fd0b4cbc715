//! Sending to a thread, and reporting to whoever started one.

use envlink_api::SendMessage;
use envlink_crypto::random;
use envlink_lifecycle::{Delivery, Message, SenderTask, Status, Task, Work};
use envlink_policy::{Actor, Error, limits};
use envlink_store::Request;

use super::keys::Key;
use super::payload::{Audience, CodePlan, CodeUse, Payload, PayloadPlan, RecordedCode, SyncPlan};
use crate::auth::Authenticated;
use crate::failure::{Result, refuse};
use crate::log;
use crate::lookup::{self, Route, Target};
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

pub(super) fn plan(
    txn: &Txn<'_>,
    caller: &Authenticated,
    request: &SendMessage,
    target: Option<&Target>,
    route: &Route,
) -> Result<PayloadPlan> {
    check_device(caller, request, target, route)?;
    let plan = PayloadPlan::of_files(caller, &request.files, route.is_none())?;
    if !request.sync {
        return Ok(plan);
    }
    caller.may_write()?;
    let latest =
        target.map(|target| latest_task(txn, &caller.actor, target)).transpose()?.flatten();
    let Some(Task { id: task, code_origin: Some(origin), .. }) = latest else {
        let error = Error::invalid(
            "there is nothing to sync, since that thread does not work on a copy of your working tree",
        );
        return refuse(error.help("send the message without syncing"));
    };
    let code = CodePlan::in_folder(
        txn,
        caller,
        Audience::of(route),
        origin.checkout.clone(),
        CodeUse::Needed,
    )?;
    Ok(PayloadPlan { sync: Some(SyncPlan { task, origin, code }), ..plan })
}

/// Another machine cannot tell a device from the owner, so what is sent there is checked here.
fn check_device(
    actor: &Actor,
    request: &SendMessage,
    target: Option<&Target>,
    route: &Route,
) -> Result<(), Error> {
    let child = target.and_then(|target| target.task.as_ref()?.state().child.as_ref());
    match child {
        _ if request.proceed => actor.may_direct("let a plan proceed"),
        _ if request.sync => actor.may_direct("send this machine's edits"),
        Some(child) if child.provider.is_shell() => actor.may_direct("send commands"),
        None if route.is_some() => {
            actor.may_direct("send to a thread that this machine did not start")
        }
        _ => Ok(()),
    }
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
        Some(target) => {
            (target.thread()?, sender_task(txn, actor, &target, &message, &payload.code)?)
        }
        None => (request.target.clone(), None),
    };
    Ok(Work::Send(Message {
        thread,
        message,
        mode: request.mode,
        attachments,
        hold,
        sync: payload.sync.clone(),
        proceed: request.proceed,
    }))
}

/// The named task may be an old one, and the child's latest may be another caller's.
fn latest_task(txn: &Txn<'_>, actor: &Actor, target: &Target) -> Result<Option<Task>> {
    let latest = target.task.as_ref().and_then(|task| {
        let link = task.link.as_ref().map(|peer| &peer.environment_id);
        txn.db.tasks.latest_for(&actor.caller(), link, task.child_id()?).transpose()
    });
    Ok(latest.transpose()?)
}

/// The caller's task for the target, if it has one. A message that cannot join that opens the next.
fn sender_task(
    txn: &mut Txn<'_>,
    actor: &Actor,
    target: &Target,
    message: &str,
    code: &RecordedCode,
) -> Result<Option<SenderTask>> {
    let Some(latest) = latest_task(txn, actor, target)? else { return Ok(None) };

    // Each shell command has a result of its own.
    let is_shell = latest.state().child.as_ref().is_some_and(|child| child.provider.is_shell());
    let join = latest.is_open() && latest.status() != Status::CancelRequested && !is_shell;
    let mut next = latest.follow_up(random()?.into(), message, txn.now);
    next.folder = txn.folder.get().cloned();
    let hold = SenderTask { task_id: latest.id.clone(), join, next_task_id: next.id.clone() };
    let mut task = if join { latest } else { next };
    if let Some((tree, origin)) = code.tree.clone().zip(task.code_origin.as_mut()) {
        origin.set_latest(&tree.base);
        task.sent = Some(tree.sent);
        code.remark.iter().for_each(|remark| task.add_remark(remark));
    }
    if !join && let Some(parent) = task.caller.thread_id() {
        limits::OPEN_CHILDREN.check(txn.db.tasks.count_open_of(parent)? + 1)?;
    }
    if !join || code.tree.is_some() {
        results::save(txn, &task)?;
    }
    if !join {
        log::task(txn, &task, "delegated");
    }
    Ok(Some(hold))
}
