//! Shipping the caller's tree to the machine that does the work.

use std::path::Path;
use std::time::Duration;

use envlink_api::{Acknowledged, CodeOffered, ImportCode, OfferCode};
use envlink_lifecycle::{Attachment, Brief, Isolation};
use envlink_policy::{Class, Code, ObjectId, Result, limits};
use envlink_worktree::Checkout;
use tempfile::TempPath;

use super::{guarded, inbound};
use crate::attachments::transfer;
use crate::credentials::Credentials;
use crate::disk::blocking;
use crate::links::Remote;
use crate::node::Node;
use crate::staging::stage;

/// How long git may take over a large repository on the other machine.
pub(super) const GIT_PATIENCE: Duration = Duration::from_mins(15);

/// Where code is shipped to.
#[derive(Clone, Copy)]
pub(crate) enum Destination<'a> {
    Here(&'a Credentials),
    Link(&'a Remote),
}

/// What came of a shipment.
pub(crate) struct Shipped {
    /// The brief with the project that the repository was matched to.
    pub(crate) brief: Brief,
    /// What the caller should know about the folder that the task got.
    pub(crate) remark: Option<String>,
}

/// Before a tree is recorded: sees that its task would be taken, and settles its isolation. A link that
/// does not answer leaves the brief as it is, since the task has to take the tree of its call.
pub(crate) async fn ask_for_place(
    node: &Node,
    to: Destination<'_>,
    brief: &mut Brief,
) -> Result<()> {
    if brief.source.is_none() || brief.isolation == Some(Isolation::Shared) {
        return Ok(());
    }
    let asked = tokio::time::timeout(limits::LINK_PATIENCE, offer(node, to, brief, None));
    match asked.await {
        Ok(Ok(offered)) => brief.isolation = brief.isolation.or(offered.isolation),
        Ok(Err(error)) if error.code.class() != Class::Unreachable => return Err(error),
        _ => {}
    }
    Ok(())
}

/// Has the brief matched to a project, and sends whatever of its tree the destination lacks.
pub(crate) async fn ship(
    node: &Node,
    to: Destination<'_>,
    mut brief: Brief,
    top: Option<&Path>,
) -> Result<Shipped> {
    if brief.isolation.is_none() {
        brief.isolation = offer(node, to, &brief, None).await?.isolation;
        if brief.base().is_none() {
            return Ok(Shipped { brief: Brief { source: None, ..brief }, remark: None });
        }
    }
    let (parcel, commits) = match brief.base().cloned().zip(top.map(Checkout::at)) {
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
        offer(node, to, &brief, Some(commits.clone())).await?;
    brief.project = brief.project.or(project.map(|name| name.to_string()));

    if let Some((base, checkout)) = parcel {
        known.retain(|commit| commits.contains(commit));
        let (sent, relied) =
            (send(node, to, &brief, &checkout, &base, known.clone()).await, !known.is_empty());
        match sent {
            // A partial or shallow clone can have a commit and lack what came before it.
            Err(error) if relied && error.code == Code::InvalidRequest => {
                send(node, to, &brief, &checkout, &base, Vec::new()).await?
            }
            sent => sent?,
        };
    }
    let remark = "The project's folder differs from your working tree, and the task sees the folder as it is. \
                  With a worktree it would see your tree.";
    Ok(Shipped { brief, remark: differs.then(|| remark.to_owned()) })
}

/// Without `commits`, it only asks whether the task would be taken.
async fn offer(
    node: &Node,
    to: Destination<'_>,
    brief: &Brief,
    commits: Option<Vec<ObjectId>>,
) -> Result<CodeOffered> {
    let only_asks = commits.is_none();
    let offer = OfferCode { brief: brief.clone(), commits: commits.unwrap_or_default(), only_asks };
    match to {
        Destination::Here(who) => inbound::offer(node, who, offer).await,
        Destination::Link(remote) => remote.call(offer, GIT_PATIENCE).await,
    }
}

async fn send(
    node: &Node,
    to: Destination<'_>,
    brief: &Brief,
    checkout: &Checkout,
    base: &ObjectId,
    known: Vec<ObjectId>,
) -> Result<Acknowledged> {
    let packed = match known.contains(base) {
        true => None,
        false => Some(pack(node, checkout.clone(), base.clone(), known).await?),
    };
    import(node, to, brief.clone(), packed).await
}

async fn import(
    node: &Node,
    to: Destination<'_>,
    brief: Brief,
    packed: Option<(Attachment, TempPath)>,
) -> Result<Acknowledged> {
    let (mut pack, path) = packed.unzip();
    let remote = match to {
        Destination::Here(who) => {
            return inbound::import(node, who, ImportCode { brief, pack }).await;
        }
        Destination::Link(remote) => remote,
    };
    if let Some((pack, path)) = pack.as_mut().zip(path) {
        // After an outage the same pack is made again, and by this name its upload goes on.
        pack.id = pack.sha256.parse()?;
        transfer::send_file(remote, pack, &path, true).await?;
    }
    remote.call(ImportCode { brief, pack }, GIT_PATIENCE).await
}

/// Packs into this machine's staging folder.
async fn pack(
    node: &Node,
    checkout: Checkout,
    base: ObjectId,
    known: Vec<ObjectId>,
) -> Result<(Attachment, TempPath)> {
    let node = node.clone();
    let fill = move |file: &mut _| checkout.pack(&base, &known, file);
    let (pack, path) = blocking(move || stage(&node, "pack".into(), fill)).await?;
    tracing::info!(bytes = pack.size, "packed the code for a task");
    Ok((pack, path))
}
