//! Recording the caller's tree at the call.
//!
//! The repository is first only described, which reads none of its files. They are recorded once the
//! machine that is to do the work has a place for them.

use std::path::Path;

use envlink_engine::requests::{CodePlan, CodeUse, RecordedCode, RecordedTree, SyncPlan};
use envlink_lifecycle::{CodeOrigin, Isolation, Repository, SentFiles, TaskSpec};
use envlink_policy::{Error, ObjectId, Result};
use envlink_worktree::{Checkout, Origin, Snapshot, SnapshotOptions, SnapshotReport};

use super::checkout::{confined, guarded, in_checkout};
use crate::files::blocking;
use crate::node::Node;

const HOME_STAYS: &str = "The repository that you work in includes your home folder, so it was not sent. \
                          Ask for a worktree to send its tracked files.";
const MERGING: &str =
    "A merge or rebase is in progress here, and the child gets the files as they are now.";
const UNTRACKED_STAY: &str =
    "The repository includes your home folder, so its untracked files were not sent.";

/// Whether a worktree's tree is stored as a commit. For a dry run, nothing is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Task,
    DryRun,
}

/// Says in `spec` which repository it is, if that matters and can be told.
pub(crate) async fn describe(node: &Node, plan: &CodePlan, spec: &mut TaskSpec) -> Result<()> {
    let (node, own, isolation, branch) =
        (node.clone(), plan.clone(), spec.isolation, spec.branch.clone());
    let source =
        blocking(move || confined(&node, &own.folder, &[], |_| identify(&own, isolation, branch)));
    spec.source = unless_compared(plan, source.await)?.map(Box::new);
    if spec.source.is_none() {
        spec.isolation = Some(Isolation::Shared);
    }
    Ok(())
}

fn identify(
    plan: &CodePlan,
    isolation: Option<Isolation>,
    branch: Option<String>,
) -> Result<Option<Repository>> {
    if plan.usage == CodeUse::Withheld {
        return Ok(None);
    }
    let checkout = Checkout::containing(&plan.folder)?.offline();
    if isolation == Some(Isolation::Worktree) {
        plan.actor.may_send_checkout(checkout.top(), plan.project.as_deref())?;
    }
    let state = match checkout.head() {
        // No project can hold a repository that has no commits.
        Err(_) if plan.usage == CodeUse::Possible => return Ok(None),
        head => head?,
    };
    branch.iter().try_for_each(|name| checkout.check_new_branch(name))?;
    let Origin { remotes, root, history, is_shallow } = checkout.origin()?;
    let within =
        plan.folder.strip_prefix(checkout.top()).ok().filter(|_| plan.usage != CodeUse::Compared);
    let subfolder =
        within.into_iter().flatten().map(|name| name.to_string_lossy().into_owned()).collect();
    Ok(Some(Repository { remotes, root, subfolder, state, history, is_shallow }))
}

/// Puts the working tree in a `spec` that has been described. If its isolation is still open, the
/// tree is stored in case it is wanted.
pub(crate) async fn record(
    node: &Node,
    plan: CodePlan,
    spec: &mut TaskSpec,
    purpose: Purpose,
) -> Result<RecordedCode> {
    let Some(source) = spec.source.take() else {
        let remark = (plan.usage == CodeUse::Withheld).then(|| HOME_STAYS.to_owned());
        return Ok(RecordedCode { tree: None, remark });
    };
    let isolation = spec.isolation;
    if plan.usage == CodeUse::Possible && isolation == Some(Isolation::Shared) {
        return Ok(RecordedCode::default());
    }
    let (own, node) = (plan.clone(), node.clone());
    let recorded = blocking(move || {
        confined(&node, &own.folder, &[], |scratch| {
            read(&node, &own, *source, isolation, purpose, scratch)
        })
        .map(Some)
    });
    let recorded = recorded.await.map_err(|error| match isolation {
        None => Error {
            message: format!(
                "the link is down, and the project may be a checkout of this repository: {}",
                error.message
            ),
            ..error
        },
        Some(_) => error,
    });
    let (source, recorded) = unless_compared(&plan, recorded)?.unzip();
    spec.source = source.map(Box::new);
    Ok(recorded.unwrap_or_default())
}

fn read(
    node: &Node,
    plan: &CodePlan,
    source: Repository,
    isolation: Option<Isolation>,
    purpose: Purpose,
    scratch: &Path,
) -> Result<(Repository, RecordedCode)> {
    let (checkout, secret) =
        (guarded(Checkout::containing(&plan.folder)?, node)?, node.home.path());
    if isolation == Some(Isolation::Shared) {
        return Ok((
            Repository { state: checkout.tree_id(secret, scratch)?, ..source },
            RecordedCode::default(),
        ));
    }

    plan.actor.may_send_checkout(checkout.top(), plan.project.as_deref())?;
    let options = SnapshotOptions {
        secret,
        includes_ignored: plan.withholds_ignored_from.is_none(),
        follows: None,
    };
    let Snapshot { context, base, report } = match purpose {
        Purpose::Task => checkout.snapshot(options)?,
        Purpose::DryRun => checkout.try_snapshot(options, scratch)?,
    };
    let remark = remark(plan, &checkout, &report);
    let SnapshotReport { untracked, mut withheld, repositories, .. } = report;
    withheld.count += repositories.count - repositories.paths.len() as u64;
    withheld.extend(repositories.paths);
    let tree = RecordedTree {
        checkout: checkout.top().to_owned(),
        base,
        sent: SentFiles { untracked, withheld },
    };
    Ok((Repository { state: context, ..source }, RecordedCode { tree: Some(tree), remark }))
}

/// Records the working tree for a child that has an earlier one. Returns its context too.
pub(crate) async fn record_newer(
    node: &Node,
    SyncPlan { code: plan, origin, .. }: SyncPlan,
) -> Result<(ObjectId, RecordedCode)> {
    let (node, home, top) = (node.clone(), node.home.clone(), origin.checkout.clone());
    let record = move |checkout: Checkout, _: &Path| {
        plan.actor.may_send_checkout(checkout.top(), plan.project.as_deref())?;
        let follows = Some((origin.latest(), origin.branch.as_str()));
        let includes_ignored = plan.withholds_ignored_from.is_none();
        let Snapshot { context, base, report } = checkout.snapshot(SnapshotOptions {
            secret: home.path(),
            includes_ignored,
            follows,
        })?;
        let remark = remark(&plan, &checkout, &report);
        let sent = SentFiles { untracked: report.untracked, withheld: report.withheld };
        Ok((
            context,
            RecordedCode {
                tree: Some(RecordedTree { checkout: origin.checkout.clone(), base, sent }),
                remark,
            },
        ))
    };
    blocking(move || in_checkout(&node, &top, record)).await
}

/// Names the caller's edits that a child does not have, if there are any and git can tell.
pub(crate) async fn newer_edits(node: &Node, origin: CodeOrigin) -> Option<String> {
    let node = node.clone();
    let edited = blocking(move || {
        in_checkout(&node, &origin.checkout, |checkout, scratch| {
            checkout.edited_since(origin.latest(), node.home.path(), scratch)
        })
    });
    edited.await.ok()?.summary()
}

/// What the caller may not expect of a snapshot.
fn remark(plan: &CodePlan, checkout: &Checkout, report: &SnapshotReport) -> Option<String> {
    let SnapshotReport { withheld, repositories, included, is_merging, .. } = report;
    let remarks = [
        withheld.summary().map(|names| format!("Git does not see what you have in {names}, so that was not sent.")),
        repositories.summary().map(|names| format!("Nested repositories were not sent: {names}.")),
        included.summary().zip(plan.withholds_ignored_from.as_ref()).map(|(names, link)| {
            format!(".worktreeinclude lists {names}, which stayed here; `envlink send-ignored {link}` lets such files go there.")
        }),
        is_merging.then(|| MERGING.to_owned()),
        checkout.includes_home().then(|| UNTRACKED_STAY.to_owned()),
    ];
    remarks.into_iter().flatten().reduce(|first, second| format!("{first} {second}"))
}

/// A task does not fail for a repository that was wanted only to compare.
fn unless_compared<T>(plan: &CodePlan, found: Result<Option<T>>) -> Result<Option<T>> {
    found.or_else(|error| if plan.usage == CodeUse::Compared { Ok(None) } else { Err(error) })
}
