//! Sending the caller's tree to the machine that does the work.

use std::path::PathBuf;
use std::time::Duration;

use envlink_api::{Acknowledged, CodeOffered, ImportCode, OfferCode};
use envlink_engine::auth::Credentials;
use envlink_lifecycle::{Attachment, Isolation, TaskSpec};
use envlink_policy::{Class, ObjectId, Result, limits};
use envlink_worktree::Checkout;
use tempfile::TempPath;

use super::checkout::guarded;
use super::inbound;
use crate::attachments::transfer;
use crate::files::blocking;
use crate::node::Node;
use crate::remote::Remote;
use crate::staging::stage;

/// How long git may take over a large repository on the other machine.
const GIT_PATIENCE: Duration = Duration::from_mins(15);

/// Where code is sent.
#[derive(Clone, Copy)]
pub(crate) enum Destination<'a> {
    Here(&'a Credentials),
    Link(&'a Remote),
}

/// Before a tree is recorded: sees that its task would be taken, and settles its isolation. A link that
/// does not answer leaves the spec as it is, since the task has to take the tree of its call.
pub(crate) async fn ask_for_place(
    node: &Node,
    to: Destination<'_>,
    spec: &mut TaskSpec,
) -> Result<()> {
    if spec.source.is_none() || spec.isolation == Some(Isolation::Shared) {
        return Ok(());
    }
    let asked = tokio::time::timeout(limits::LINK_PATIENCE, offer(node, to, spec, None));
    match asked.await {
        Ok(Ok(offered)) => spec.isolation = spec.isolation.or(offered.isolation),
        Ok(Err(error)) if error.code.class() != Class::Unreachable => return Err(error),
        _ => {}
    }
    Ok(())
}

/// Has the spec matched to a project, and sends whatever of its tree the destination lacks. Returns
/// the spec with its project, and what the caller should know about the folder that the task got.
pub(crate) async fn send(
    node: &Node,
    to: Destination<'_>,
    mut spec: TaskSpec,
    top: Option<PathBuf>,
) -> Result<(TaskSpec, Option<String>)> {
    if spec.isolation.is_none() {
        spec.isolation = offer(node, to, &spec, None).await?.isolation;
        if spec.base().is_none() {
            return Ok((TaskSpec { source: None, ..spec }, None));
        }
    }
    let (tree, commits) = match spec.base().cloned().zip(top.as_deref().map(Checkout::at)) {
        Some((base, checkout)) => {
            let home = node.home.clone();
            let look = move || {
                let checkout = guarded(checkout, &home)?;
                checkout
                    .commits_to_negotiate(&base)
                    .map(|commits| (Some((base, checkout)), commits))
            };
            blocking(look).await?
        }
        None => (None, Vec::new()),
    };
    let CodeOffered { project, mut known, differs, .. } =
        offer(node, to, &spec, Some(commits.clone())).await?;
    spec.project = spec.project.or(project.map(|name| name.to_string()));

    if let Some((base, checkout)) = tree {
        known.retain(|commit| commits.contains(commit));
        let (sent, relied) =
            (send_pack(node, to, &spec, &checkout, &base, known.clone()).await, !known.is_empty());
        match sent {
            // A partial or shallow clone can have a commit and lack what came before it.
            Err(error) if relied && error.code.class() == Class::Usage => {
                send_pack(node, to, &spec, &checkout, &base, Vec::new()).await?
            }
            sent => sent?,
        };
    }
    let remark = "The project's folder differs from your working tree, and the task sees the folder as it is. \
                  With a worktree it would see your tree.";
    Ok((spec, differs.then(|| remark.to_owned())))
}

/// Without `commits`, it only asks whether the task would be taken.
async fn offer(
    node: &Node,
    to: Destination<'_>,
    spec: &TaskSpec,
    commits: Option<Vec<ObjectId>>,
) -> Result<CodeOffered> {
    let only_asks = commits.is_none();
    let offer = OfferCode { brief: spec.clone(), commits: commits.unwrap_or_default(), only_asks };
    match to {
        Destination::Here(who) => inbound::offer(node, who, offer).await,
        Destination::Link(remote) => remote.call_slow(offer, GIT_PATIENCE).await,
    }
}

async fn send_pack(
    node: &Node,
    to: Destination<'_>,
    spec: &TaskSpec,
    checkout: &Checkout,
    base: &ObjectId,
    known: Vec<ObjectId>,
) -> Result<Acknowledged> {
    let packed = match known.contains(base) {
        true => None,
        false => Some(pack(node, checkout.clone(), base.clone(), known).await?),
    };
    import(node, to, spec.clone(), packed).await
}

async fn import(
    node: &Node,
    to: Destination<'_>,
    spec: TaskSpec,
    packed: Option<(Attachment, TempPath)>,
) -> Result<Acknowledged> {
    let (mut pack, path) = packed.unzip();
    let remote = match to {
        Destination::Here(who) => {
            return inbound::import(node, who, ImportCode { brief: spec, pack }).await;
        }
        Destination::Link(remote) => remote,
    };
    if let Some((pack, path)) = pack.as_mut().zip(path) {
        // After an outage the same pack is made again, and by this name its upload goes on.
        pack.id = pack.sha256.parse()?;
        transfer::send_file(remote, pack, &path, true).await?;
    }
    remote.call_slow(ImportCode { brief: spec, pack }, GIT_PATIENCE).await
}

/// Packs into this machine's staging folder.
async fn pack(
    node: &Node,
    checkout: Checkout,
    base: ObjectId,
    known: Vec<ObjectId>,
) -> Result<(Attachment, TempPath)> {
    let staging = node.staging();
    let fill = move |file: &mut _| checkout.pack(&base, &known, file);
    let (pack, path) = blocking(move || stage(&staging, "pack".into(), fill)).await?;
    tracing::info!(bytes = pack.size, "packed the code for a task");
    Ok((pack, path))
}
