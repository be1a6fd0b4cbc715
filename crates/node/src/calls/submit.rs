//! Submitting a request until it is a command, and waiting for that to be answered.

use std::sync::Arc;
use std::time::Duration;

use envlink_api::{Delegate, SyncCode, Task, Wire};
use envlink_crypto::fingerprint;
use envlink_engine::CatchRefusal;
use envlink_engine::Waiter;
use envlink_engine::auth::Credentials;
use envlink_engine::requests::{
    self, Key, Payload, PayloadPlan, Request, Start, Submission, Submitted,
};
use envlink_policy::{Class, Code, CommandId, Error, Relation, Result, TaskId, limits};
use envlink_proto::v1;
use envlink_store::Request as Made;
use prost::Message;
use tokio::time::{Instant, timeout_at};

use crate::attachments::collect::Sources;
use crate::code::outbound::{self, Destination};
use crate::code::snapshot::{self, Purpose};
use crate::files::blocking;
use crate::node::Node;
use crate::remote::Remote;
use crate::staging;

/// How long a request that can be queued waits for a link that is down to be dialled again.
const REDIAL_PATIENCE: Duration = Duration::from_secs(2);

/// The digest is that of the request's protobuf form, in which a field that a later version adds changes
/// nothing while it is unset.
pub(super) fn key<W: Message>(
    kind: &str,
    key: Option<&String>,
    request: &(impl Wire<W> + Clone),
) -> Result<Key> {
    Key::new(key, || format!("{kind} {}", fingerprint(request.clone().encode().encode_to_vec())))
}

pub(super) fn delegation(request: Delegate) -> Result<(Key, Start)> {
    let may_queue = !request.fail_if_unreachable;
    // How long a caller waits has no part in what it asks for.
    let request = Delegate { fail_if_unreachable: false, wait: None, ..request };
    let key = key::<v1::DelegateRequest>("delegate", request.key.as_ref(), &request)?;
    let Delegate { environment, any, brief: spec, files, .. } = request;
    let (task_id, any) = (envlink_crypto::random()?.into(), any.map(|selector| selector.tags));
    Ok((
        key,
        Start { task_id, relation: Relation::Delegated, environment, any, spec, files, may_queue },
    ))
}

/// The task that a request has made.
pub(super) async fn created_task(node: &Node, id: Option<TaskId>) -> Result<Task> {
    let task = node.read(move |txn| requests::created_task(txn, id.as_ref()).catch_refusal());
    task.await.map_err(after_start)?
}

/// The node failed to read back work that it had accepted, so a caller must not simply try again.
pub(super) fn after_start(error: Error) -> Error {
    error.after("the work was started")
}

/// What the request made. Its `command_id` is set if the command is still in the outbox.
pub(super) async fn submit(
    node: &Node,
    who: &Credentials,
    key: Key,
    request: Request,
) -> Result<Made> {
    submit_with(node, who, key, request, None).await
}

/// With a `payload` that has been gathered already.
pub(super) async fn submit_with(
    node: &Node,
    who: &Credentials,
    key: Key,
    request: Request,
    payload: Option<Payload>,
) -> Result<Made> {
    let (mut began, may_queue, request) =
        (Instant::now(), request.may_queue(), Arc::new((key, request)));
    let (mut payload, mut may_redial) = (payload.map(Arc::new), true);
    let submitted = loop {
        let (request, payload_now) = (Arc::clone(&request), payload.clone());
        let attempt = node.write_as(who, move |txn, caller| {
            let ((key, request), payload) = (&*request, payload_now.as_deref());
            requests::submit(txn, caller, Submission { key, request, payload, may_redial })
        });
        match attempt.await {
            Ok(Submitted::NeedsPayload(plan)) => {
                payload = Some(Arc::new(gather(node, who, *plan).await?));
                began = Instant::now();
            }
            Ok(Submitted::LinksDown(peers)) => {
                let patience = if may_queue { REDIAL_PATIENCE } else { limits::LINK_PATIENCE };
                // Without an answer by then, the link counts as down.
                let all = futures::future::join_all(
                    peers.iter().map(|peer| node.connections.reconnect(peer)),
                );
                let _ = timeout_at(began + patience, all).await;
                may_redial = false;
            }
            Ok(Submitted::Sent { made, waiter }) => break Ok((made, Some(waiter))),
            Ok(Submitted::Done(made)) => break Ok((made, None)),
            Err(error) => break Err(error),
        }
    };
    let command = submitted.as_ref().ok().and_then(|(made, _)| made.command_id.clone());
    // A commit that was reported as failed may have reached the disk.
    let may_be_stored = |error: &Error| error.code.class() == Class::Failed;
    let is_needed = command.is_some() || submitted.as_ref().is_err_and(may_be_stored);
    if let Some(payload) = payload.filter(|payload| !is_needed && !payload.files.is_empty()) {
        unstage(node, payload).await;
    }
    let (made, waiting) = submitted?;
    let Some((waiter, command)) = waiting.zip(command) else { return Ok(made) };
    let answer = wait(node, command, waiter, began + limits::LINK_PATIENCE, may_queue).await?;
    Ok(answer.unwrap_or(made))
}

/// Copies what the request takes from its caller's disk.
pub(super) async fn gather(node: &Node, who: &Credentials, plan: PayloadPlan) -> Result<Payload> {
    let (sources, mut payload) = (Sources::find(node, who, &plan).await?, Payload::default());
    payload.spec = plan.spec;
    if let Some((code, spec)) = plan.code.zip(payload.spec.as_mut()) {
        snapshot::describe(node, &code, spec).await?;
        let remote = plan.forward.map(|forward| Remote::new(node, forward)).transpose()?;
        let here = plan.is_local.then_some(Destination::Here(who));
        if let Some(to) = here.or(remote.as_ref().map(|remote| Destination::Link(remote, None))) {
            outbound::ask_for_place(node, to, spec).await?;
        }
        (payload.warm, payload.may_have_ignored) =
            (node.arrived.machines_with(spec), code.withholds_ignored_from.is_none());
        payload.code = snapshot::record(node, code, spec, Purpose::Task).await?;
        // For a link, its uploader does this when the link is up.
        if let Some(here) = here.filter(|_| spec.source.is_some()) {
            let top = payload.code.tree.as_ref().map(|tree| tree.checkout.clone());
            let remark;
            (*spec, remark) = outbound::send(node, here, spec.clone(), top).await?;
            payload.code.add_remark(remark);
        }
    }
    if let Some(sync) = plan.sync {
        let (task_id, top) = (sync.task.clone(), sync.origin.checkout.clone());
        let (context, recorded) = snapshot::record_newer(node, sync).await?;
        (payload.sync, payload.code) = (Some(context.clone()), recorded);
        if plan.is_local {
            let remark =
                outbound::sync(node, Destination::Here(who), SyncCode { task_id, context }, top)
                    .await?;
            payload.code.add_remark(remark);
        }
    }
    Ok(Payload { files: sources.collect(node).await?, ..payload })
}

/// For files that are with their thread already, or are not wanted.
pub(super) async fn unstage(node: &Node, payload: Arc<Payload>) {
    let folder = node.staging();
    let _ = blocking(move || {
        payload.files.iter().for_each(|(file, _)| staging::remove(&folder.join(file.id.as_str())));
        Ok(())
    })
    .await;
}

/// What the peer made, if it answers by `deadline`.
async fn wait(
    node: &Node,
    command: CommandId,
    mut waiter: Waiter,
    deadline: Instant,
    may_queue: bool,
) -> Result<Option<Made>> {
    let unanswered =
        |error: Error| error.after("the request is stored and may have been carried out");
    let answer = match timeout_at(deadline, &mut waiter).await {
        Ok(answer) => answer,
        Err(_) => {
            let last =
                node.write(move |txn| requests::stop_waiting(txn, &command, waiter, may_queue));
            let Some(waiter) = last.await.map_err(unanswered)? else { return Ok(None) };
            waiter.await
        }
    };
    let lost = |_| unanswered(Error::new(Code::OrchestrationError, "the node is shutting down"));
    answer.map_err(lost)?.map(requests::made_by).map(Some)
}
