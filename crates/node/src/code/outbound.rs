//! Recording the caller's tree at the call, and shipping it to the machine that does the work.

use std::path::{Path, PathBuf};
use std::time::Duration;

use envlink_api::{Acknowledged, CodeOffered, ImportCode, OfferCode};
use envlink_lifecycle::{Attachment, Brief, Isolation, Source};
use envlink_policy::{Actor, ObjectId, Relation, Result};
use envlink_worktree::Checkout;
use tempfile::TempPath;

use super::inbound;
use crate::attachments::{self, blocking};
use crate::credentials::Credentials;
use crate::links::Remote;
use crate::lookup::{self, Route};
use crate::node::Node;
use crate::owner::projects;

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

/// Settles a brief's isolation, and describes the caller's repository in it if that matters. Returns the
/// top of the checkout, and whether the work is for this machine.
///
/// With `record`, a worktree's tree is stored as a commit. Without, as for a dry run, nothing is written.
pub(crate) async fn describe(
    node: &Node,
    who: &Credentials,
    environment: Option<String>,
    relation: Relation,
    brief: &mut Brief,
    record: bool,
) -> Result<(Option<PathBuf>, bool)> {
    let context = node.act(who, move |step, asker| {
        let route = lookup::route(step, &asker.actor, environment.as_deref())?;
        let project =
            asker.place(step)?.map(|place| projects::holding(step, &place)).transpose()?;
        let project = project.flatten().map(|project| project.folder);
        Ok((asker.actor.clone(), asker.folder.clone(), project, matches!(route, Route::Here)))
    });
    let (actor, folder, project, is_local) = context.await?;
    if matches!(actor, Actor::Link { .. }) {
        return Ok((None, is_local));
    }
    brief.source = None;
    // A caller that may not write is refused when its request is judged.
    let Some(folder) = folder.filter(|_| actor.may_write().is_ok()) else {
        return Ok((None, is_local));
    };

    // A thread's scratch folder is in no repository, even if the node's home is.
    let scratch = node.home.scratch();
    let in_repository = folder
        .ancestors()
        .take_while(|folder| *folder != scratch)
        .any(|folder| folder.join(".git").exists());
    let by_repository = in_repository && !is_local && brief.project.is_none();
    // A launch has no result for changes to come back with.
    let usual = if by_repository && relation == Relation::Delegated {
        Isolation::Worktree
    } else {
        Isolation::Shared
    };
    let isolation = *brief.isolation.get_or_insert(usual);
    match isolation {
        Isolation::Worktree if !in_repository => return Err(Checkout::missing(&folder)),
        Isolation::Shared if !in_repository || (is_local && brief.project.is_none()) => {
            return Ok((None, is_local));
        }
        _ => {}
    }

    let secret = node.home.path().to_owned();
    let described = blocking(move || {
        let checkout = Checkout::holding(&folder)?;
        if isolation == Isolation::Worktree {
            actor.may_send_checkout(checkout.top(), project.as_deref())?;
        }
        let (remotes, root) = (checkout.remotes()?, checkout.root()?);
        let state = match isolation {
            Isolation::Worktree if record => checkout.snapshot(&secret)?,
            Isolation::Worktree => checkout.head()?,
            Isolation::Shared => checkout.tree_id(&secret)?,
        };
        let follows = isolation == Isolation::Worktree || by_repository;
        let within =
            folder.strip_prefix(checkout.top()).ok().filter(|_| follows).into_iter().flatten();
        let subfolder = within.map(|name| name.to_string_lossy().into_owned()).collect();
        Ok((Source { remotes, root, subfolder, state }, checkout.top().to_owned()))
    });
    match described.await {
        Ok((source, top)) => {
            brief.source = Some(source);
            Ok((Some(top), is_local))
        }
        // The repository was wanted only to compare it with the project that is named.
        Err(_) if isolation == Isolation::Shared && !by_repository => Ok((None, is_local)),
        Err(error) => Err(error),
    }
}

/// Has the brief matched to a project, and sends whatever of its tree the destination lacks.
pub(crate) async fn ship(
    node: &Node,
    to: Destination<'_>,
    mut brief: Brief,
    top: Option<&Path>,
) -> Result<Shipped> {
    let parcel = brief.base().cloned().zip(top.map(Checkout::at));
    let commits = match parcel.clone() {
        Some((base, checkout)) => blocking(move || checkout.landmarks(&base)).await?,
        None => Vec::new(),
    };
    let offer = OfferCode { brief: brief.clone(), commits: commits.clone() };
    let CodeOffered { project, mut known, differs } = match to {
        Destination::Here(who) => inbound::offer(node, who, offer).await?,
        Destination::Link(remote) => remote.call(offer, GIT_PATIENCE).await?,
    };
    brief.project = brief.project.or(project.map(|name| name.to_string()));

    if let Some((base, checkout)) = parcel {
        known.retain(|commit| commits.contains(commit));
        let packed = match known.contains(&base) {
            true => None,
            false => Some(pack(node, checkout, base, known).await?),
        };
        import(node, to, brief.clone(), packed).await?;
    }
    let remark = "The project's folder differs from your working tree, and the task sees the folder as it is. \
                  With a worktree it would see your tree.";
    Ok(Shipped { brief, remark: differs.then(|| remark.to_owned()) })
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
        attachments::transfer::send_file(remote, pack, &path, true).await?;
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
    let (pack, path) = blocking(move || attachments::stage(&node, "pack".into(), fill)).await?;
    tracing::info!(bytes = pack.size, "packed the code for a task");
    Ok((pack, path))
}
