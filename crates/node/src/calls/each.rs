//! One task on each of several machines, from one copy of what it takes along.

use std::sync::Arc;

use envlink_api::{Delegate, DelegateToEach, Delegation, Delegations, Preview, PreviewStart, Task};
use envlink_engine::auth::Credentials;
use envlink_engine::requests::{Payload, Request, each};
use envlink_platform::private;
use envlink_policy::{AttachmentId, PeerRef, Result};
use futures::future::join_all;

use super::preview;
use super::submit::{created_task, delegation, gather, submit_with, unstage};
use crate::files::{blocking, disk_failure};
use crate::node::Node;

pub(crate) async fn delegate(
    node: &Node,
    who: &Credentials,
    request: DelegateToEach,
) -> Result<Delegations> {
    let (asked, (_, start)) = (request.clone(), delegation(request.request.clone())?);
    let (peers, plan) =
        node.read_as(who, move |txn, caller| each::plan(txn, caller, &asked, &start)).await?;
    let outcome = |peer: &PeerRef, result: Result<(Option<Task>, Option<Preview>)>| {
        let (error, (task, preview)) = (result.as_ref().err().cloned(), result.unwrap_or_default());
        Delegation { machine: peer.label.clone(), task, preview, error }
    };
    if request.dry_run {
        let needs_project = plan.spec.is_some_and(|spec| spec.needs_project);
        let tries = peers.iter().map(async |peer| {
            let Delegate { environment, mut brief, key, files, .. } =
                for_machine(&request.request, peer);
            brief.needs_project = needs_project;
            let asked = PreviewStart {
                environment,
                brief,
                key,
                files,
                without_tree: *peer != peers[0],
                any: None,
            };
            outcome(
                peer,
                preview::preview(node, who, asked).await.map(|preview| (None, Some(preview))),
            )
        });
        return Ok(Delegations { machines: join_all(tries).await });
    }
    let payload = gather(node, who, plan).await?;
    let starts = peers.iter().map(async |peer| {
        let task = start_one(node, who, for_machine(&request.request, peer), peer, &payload).await;
        outcome(peer, task.map(|task| (Some(task), None)))
    });
    let machines = join_all(starts).await;
    unstage(node, Arc::new(payload)).await;
    Ok(Delegations { machines })
}

/// A repeat with the same key finds each machine's task.
fn for_machine(request: &Delegate, PeerRef { environment_id, .. }: &PeerRef) -> Delegate {
    let key = request.key.as_ref().map(|key| format!("{key} {}", environment_id.short()));
    Delegate { environment: Some(environment_id.to_string()), key, ..request.clone() }
}

async fn start_one(
    node: &Node,
    who: &Credentials,
    request: Delegate,
    peer: &PeerRef,
    shared: &Payload,
) -> Result<Task> {
    let ((key, start), mut payload) =
        (delegation(request)?, with_own_files(node, shared.clone()).await?);
    if let Some(branch) = payload.spec.as_mut().and_then(|spec| spec.branch.as_mut()) {
        *branch = format!("{branch}-{}", peer.label);
    }
    let made = submit_with(node, who, key, Request::Start(start.into()), Some(payload)).await?;
    created_task(node, made.task_id).await
}

/// A staged file goes with its command, so each command needs a name of its own for it.
async fn with_own_files(node: &Node, mut payload: Payload) -> Result<Payload> {
    if payload.files.is_empty() {
        return Ok(payload);
    }
    let folder = node.staging();
    blocking(move || {
        for (file, _) in &mut payload.files {
            let shared =
                std::mem::replace(&mut file.id, AttachmentId::from(envlink_crypto::random()?));
            private::link(&folder.join(shared.as_str()), &folder.join(file.id.as_str()))
                .map_err(disk_failure)?;
        }
        Ok(payload)
    })
    .await
}
