//! Submitting a request until it is a command, and waiting for that to be answered.

use std::sync::Arc;
use std::time::Duration;

use envlink_api::{SyncCode, Wire};
use envlink_crypto::fingerprint;
use envlink_engine::Waiter;
use envlink_engine::auth::Credentials;
use envlink_engine::requests::{self, Key, Payload, PayloadPlan, Request, Submission, Submitted};
use envlink_policy::{Class, Code, CommandId, Error, PeerRef, Result, limits};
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

/// What the request made. Its `command_id` is set if the command is still in the outbox.
pub(super) async fn submit(
    node: &Node,
    who: &Credentials,
    key: Key,
    request: Request,
) -> Result<Made> {
    let (mut began, may_queue, request) =
        (Instant::now(), request.may_queue(), Arc::new((key, request)));
    let (mut payload, mut may_redial) = (None::<Arc<Payload>>, true);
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
            Ok(Submitted::LinkDown(peer)) => {
                let patience = if may_queue { REDIAL_PATIENCE } else { limits::LINK_PATIENCE };
                // Without an answer by then, the link counts as down.
                let _ = timeout_at(began + patience, node.connections.reconnect(&peer)).await;
                may_redial = false;
            }
            Ok(Submitted::Sent { made, peer, waiter }) => break Ok((made, Some((peer, waiter)))),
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
    let Some(((peer, waiter), command)) = waiting.zip(command) else { return Ok(made) };
    let answer =
        wait(node, peer, command, waiter, began + limits::LINK_PATIENCE, may_queue).await?;
    Ok(answer.unwrap_or(made))
}

/// Copies what the request takes from its caller's disk.
async fn gather(node: &Node, who: &Credentials, plan: PayloadPlan) -> Result<Payload> {
    let (sources, mut payload) = (Sources::find(node, who, &plan).await?, Payload::default());
    payload.spec = plan.spec;
    if let Some((code, spec)) = plan.code.zip(payload.spec.as_mut()) {
        snapshot::describe(node, &code, spec).await?;
        let remote = plan.forward.map(|forward| Remote::new(node, forward)).transpose()?;
        let here = plan.is_local.then_some(Destination::Here(who));
        if let Some(to) = here.or(remote.as_ref().map(|remote| Destination::Link(remote, None))) {
            outbound::ask_for_place(node, to, spec).await?;
        }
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
async fn unstage(node: &Node, payload: Arc<Payload>) {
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
    peer: PeerRef,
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
            let last = node
                .write(move |txn| requests::stop_waiting(txn, &peer, &command, waiter, may_queue));
            let Some(waiter) = last.await.map_err(unanswered)? else { return Ok(None) };
            waiter.await
        }
    };
    let lost = |_| unanswered(Error::new(Code::OrchestrationError, "the node is shutting down"));
    answer.map_err(lost)?.map(requests::made_by).map(Some)
}
