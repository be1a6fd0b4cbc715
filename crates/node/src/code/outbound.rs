//! Sending the caller's tree to the machine that does the work.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use envlink_api::{CodeImported, CodeOffered, ImportCode, OfferCode, SyncCode};
use envlink_engine::auth::Credentials;
use envlink_lifecycle::{Isolation, TaskSpec};
use envlink_policy::{Class, Error, ObjectId, Result, TaskId, limits};
use envlink_worktree::{Checkout, Offer};

use super::checkout::{confined, in_checkout};
use super::inbound;
use super::progress::Progress;
use super::update::{self, Prepared};
use crate::arrived::Route;
use crate::attachments::transfer;
use crate::files::blocking;
use crate::node::Node;
use crate::remote::Remote;
use crate::staging::stage;

/// How long git may take over a large repository on the other machine.
pub(crate) const GIT_PATIENCE: Duration = Duration::from_mins(15);
/// Each bundle after the first has up to 1 GiB of what the other machine still lacks.
const MAX_BUNDLES: usize = 64;

const FOLDER_DIFFERS: &str = "The project's folder differs from your working tree, and the task sees the folder as it is. \
                              With a worktree it would see your tree.";

const LACKS_HISTORY: &str = "The child lacks old versions of some files, since its project is a partial clone and your history is too large to send.";

/// Where code is sent.
#[derive(Clone, Copy)]
pub(crate) enum Destination<'a> {
    Here(&'a Credentials),
    /// With the task that shows the progress.
    Link(&'a Remote, Option<&'a TaskId>),
}

/// The calls about one snapshot: a new task's, or with `sync`, a newer one for a task's child.
struct Sender<'a> {
    node: &'a Node,
    to: Destination<'a>,
    spec: TaskSpec,
    sync: Option<SyncCode>,
}

impl Destination<'_> {
    fn route(self, spec: &TaskSpec) -> Option<Route> {
        match self {
            Self::Here(_) => Route::of(None, spec),
            Self::Link(remote, _) => Route::of(Some(remote.peer()), spec),
        }
    }
}

/// Before a tree is recorded: sees that its task would be taken, and settles its isolation. A link that
/// does not answer leaves the spec as it is, since the task has to take the tree of its call. A place that
/// has taken this repository's last tree is not asked.
pub(crate) async fn ask_for_place(
    node: &Node,
    to: Destination<'_>,
    spec: &mut TaskSpec,
) -> Result<()> {
    if spec.source.is_none() || spec.isolation == Some(Isolation::Shared) {
        return Ok(());
    }
    if to.route(spec).is_some_and(|route| node.arrived.includes(&route)) {
        spec.isolation = Some(Isolation::Worktree);
        return Ok(());
    }
    let sender = Sender { node, to, spec: spec.clone(), sync: None };
    match tokio::time::timeout(limits::LINK_PATIENCE, sender.offer(None)).await {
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
    spec: TaskSpec,
    top: Option<PathBuf>,
) -> Result<(TaskSpec, Option<String>)> {
    let mut sender = Sender { node, to, spec, sync: None };
    if let (Destination::Here(who), Some(route), Some(top)) = (to, to.route(&sender.spec), &top)
        && let Some(Prepared { update, contexts }) =
            update::prepare(node, &route, &sender.spec, top.clone()).await
        && update::import(node, who, &mut sender.spec, update).await
    {
        node.arrived.insert(route, contexts);
        return Ok((sender.spec, None));
    }
    if sender.spec.isolation.is_none() {
        sender.spec.isolation = sender.offer(None).await?.isolation;
        if sender.spec.base().is_none() {
            return Ok((TaskSpec { source: None, ..sender.spec }, None));
        }
    }
    let remark = match sender.spec.base().cloned().zip(top) {
        Some((context, top)) => sender.send(context, top).await?,
        None => sender
            .settle_project(Offer::default())
            .await?
            .differs
            .then(|| FOLDER_DIFFERS.to_owned()),
    };
    Ok((sender.spec, remark))
}

/// Sends a newer snapshot for the child of a task. Returns what the caller should know about it.
pub(crate) async fn sync(
    node: &Node,
    to: Destination<'_>,
    sync: SyncCode,
    top: PathBuf,
) -> Result<Option<String>> {
    let context = sync.context.clone();
    Sender { node, to, spec: TaskSpec::default(), sync: Some(sync) }.send(context, top).await
}

impl Sender<'_> {
    async fn send(&mut self, context: ObjectId, top: PathBuf) -> Result<Option<String>> {
        let (node, route, own) = (self.node.clone(), self.to.route(&self.spec), top.clone());
        let read = move |checkout: Checkout, _: &Path| {
            let code = checkout.outgoing(&context)?;
            code.offer().map(|offer| (Arc::new(code), offer))
        };
        let (code, offer) = blocking(move || in_checkout(&node, &own, read)).await?;
        let offered = std::collections::HashSet::<_>::from_iter(offer.commits.clone());
        let CodeOffered { mut known, is_partial, .. } = self.settle_project(offer).await?;
        known.retain(|commit| offered.contains(commit));

        let first = |known: Vec<ObjectId>| {
            let code = Arc::clone(&code);
            self.import(top.clone(), move |file| {
                code.bundle(&known, !is_partial, file).map(|()| true)
            })
        };
        let relied = !known.is_empty();
        let mut imported = match first(known).await {
            // An import that was interrupted can leave a commit without what came before it.
            Err(error) if relied && error.code.class() == Class::Usage => first(Vec::new()).await?,
            imported => imported?,
        };
        for _ in 1..MAX_BUNDLES {
            let Some(lacks) = imported
                .clone()
                .filter(|own| !(own.missing.is_empty() && own.missing_lfs.is_empty()))
            else {
                break;
            };
            let (code, missing) = (Arc::clone(&code), lacks.clone());
            match self
                .import(top.clone(), move |file| {
                    code.bundle_missing(&missing.missing, &missing.missing_lfs, file)
                })
                .await?
            {
                Some(next) if next != lacks => imported = Some(next),
                _ => break,
            }
        }
        let lacks_folders = || {
            Error::invalid("the repository is a partial clone, and lacks folders of its own tree")
                .help("fetch them with `git fetch --refetch --no-filter`")
        };
        let remark = imported.filter(|own| own.is_usable).map(remark).ok_or_else(lacks_folders)?;
        if let Some(route) = route.filter(|_| remark.is_none() && !is_partial) {
            self.node.arrived.insert(route, code.contexts());
        }
        Ok(remark)
    }

    async fn settle_project(&mut self, offer: Offer) -> Result<CodeOffered> {
        let offered = self.offer(Some(offer)).await?;
        self.spec.project =
            self.spec.project.take().or(offered.project.as_ref().map(ToString::to_string));
        Ok(offered)
    }

    /// Without an `offer`, it only asks whether the task would be taken.
    async fn offer(&self, offer: Option<Offer>) -> Result<CodeOffered> {
        let only_asks = offer.is_none();
        let Offer { commits, shallow, submodules, has_all_files } = offer.unwrap_or_default();
        let (brief, sync) = (self.spec.clone(), self.sync.clone());
        let request =
            OfferCode { brief, commits, only_asks, shallow, submodules, has_all_files, sync };
        match self.to {
            Destination::Here(who) => inbound::offer(self.node, who, request).await,
            Destination::Link(remote, _) => remote.call_slow(request, GIT_PATIENCE).await,
        }
    }

    /// Sends the bundle that `fill` writes from the checkout at `top`, unless that says there is nothing in it.
    async fn import(
        &self,
        top: PathBuf,
        fill: impl FnOnce(&mut File) -> Result<bool> + Send + 'static,
    ) -> Result<Option<CodeImported>> {
        let (node, staging) = (self.node.clone(), self.node.staging());
        let staged = blocking(move || {
            let mut has_any = false;
            let staged = stage(&staging, "bundle".into(), |file| {
                confined(&node, &top, &[], |_| fill(file)).map(|filled| has_any = filled)
            })?;
            Ok(has_any.then_some(staged))
        });
        let Some((mut bundle, path)) = staged.await? else { return Ok(None) };
        tracing::info!(bytes = bundle.size, "packed the code for a task");
        let request =
            |bundle| ImportCode { brief: self.spec.clone(), pack: bundle, sync: self.sync.clone() };
        match self.to {
            Destination::Here(who) => {
                inbound::import(self.node, who, request(bundle)).await.map(Some)
            }
            Destination::Link(remote, task) => {
                // After an outage the same bundle is made again, and by this name its upload goes on.
                bundle.id = bundle.sha256.parse()?;
                let progress = Progress::new(self.node, task);
                transfer::send_file(remote, &bundle, &path, true, |done| {
                    progress.set(done, bundle.size)
                })
                .await?;
                drop(progress);
                remote.call_slow(request(bundle), GIT_PATIENCE).await.map(Some)
            }
        }
    }
}

fn remark(CodeImported { left_out, pointers, lacks_history, .. }: CodeImported) -> Option<String> {
    let left_out = left_out.summary().map(|names| {
        format!("Neither machine has fetched the content of {names}, so that is left out.")
    });
    let pointers = pointers.summary().map(|names| {
        format!(
            "The child has only LFS pointers for {names}; `git lfs pull` fetches the content here."
        )
    });
    let history = lacks_history.then(|| LACKS_HISTORY.to_owned());
    left_out
        .into_iter()
        .chain(pointers)
        .chain(history)
        .reduce(|first, second| format!("{first} {second}"))
}
