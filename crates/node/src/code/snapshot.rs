//! Recording the caller's tree at the call.
//!
//! The repository is first only described, which reads none of its files. They are recorded once the
//! machine that is to do the work has a place for them.

use envlink_engine::requests::{CodePlan, CodeUse, RecordedCode, RecordedTree};
use envlink_lifecycle::{Isolation, Repository, SentFiles, TaskSpec};
use envlink_policy::{Code, Error, Result};
use envlink_worktree::{Checkout, Snapshot};

use super::checkout::guarded;
use crate::files::blocking;
use crate::node::Node;

const HOME_STAYS: &str = "The repository that you work in includes your home folder, so it was not sent. \
                          Ask for a worktree to send its tracked files.";
const UNTRACKED_STAY: &str =
    "The repository includes your home folder, so its untracked files were not sent.";

/// Whether a worktree's tree is stored as a commit. For a dry run, nothing is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Task,
    DryRun,
}

/// Says in `spec` which repository it is, if that matters and can be told.
pub(crate) async fn describe(plan: &CodePlan, spec: &mut TaskSpec) -> Result<()> {
    let (own, isolation) = (plan.clone(), spec.isolation);
    let source = blocking(move || {
        if own.usage == CodeUse::Withheld {
            return Ok(None);
        }
        let checkout = Checkout::containing(&own.folder)?;
        if isolation == Some(Isolation::Worktree) {
            own.actor.may_send_checkout(checkout.top(), own.project.as_deref())?;
        }
        let state = match checkout.head() {
            // No project can hold a repository that has no commits.
            Err(_) if own.usage == CodeUse::Possible => return Ok(None),
            head => head?,
        };
        let (remotes, root) = (checkout.remotes()?, checkout.root()?);
        let within =
            own.folder.strip_prefix(checkout.top()).ok().filter(|_| own.usage != CodeUse::Compared);
        let subfolder =
            within.into_iter().flatten().map(|name| name.to_string_lossy().into_owned()).collect();
        Ok(Some(Repository { remotes, root, subfolder, state, ignore_rules: String::new() }))
    });
    spec.source = unless_compared(plan, source.await)?.map(Box::new);
    if spec.source.is_none() {
        spec.isolation = Some(Isolation::Shared);
    }
    Ok(())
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
    let recorded = blocking(move || read(&node, &own, *source, isolation, purpose).map(Some));
    let recorded = recorded.await.map_err(|error| match isolation {
        None => Error {
            message: format!(
                "the link is down, and the project may hold this repository: {}",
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
) -> Result<(Repository, RecordedCode)> {
    let checkout = guarded(Checkout::containing(&plan.folder)?, &node.home)?;
    let (secret, scratch) = (node.home.path(), node.staging());
    if isolation == Some(Isolation::Shared) {
        let state = match checkout.tree_id(secret, &scratch) {
            // No tree has a commit's id, so one that is too large to compare reads as different.
            Err(error) if error.code == Code::LimitExceeded => source.state.clone(),
            tree => tree?,
        };
        return Ok((Repository { state, ..source }, RecordedCode::default()));
    }

    plan.actor.may_send_checkout(checkout.top(), plan.project.as_deref())?;
    let source = Repository { ignore_rules: checkout.ignore_rules()?, ..source };
    let Snapshot { commit, tracked, untracked, withheld } = match purpose {
        Purpose::Task => checkout.snapshot(secret)?,
        Purpose::DryRun => checkout.try_snapshot(secret, &scratch)?,
    };
    let hidden = withheld
        .summary()
        .map(|names| format!("Git does not see what you have in {names}, so that was not sent."));
    let remarks = Vec::from_iter(
        hidden.into_iter().chain(checkout.includes_home().then(|| UNTRACKED_STAY.into())),
    );
    let tree = RecordedTree {
        checkout: checkout.top().to_owned(),
        base: commit.clone(),
        tracked,
        sent: SentFiles { untracked, withheld },
    };
    let remark = Some(remarks.join(" ")).filter(|remark| !remark.is_empty());
    Ok((Repository { state: commit, ..source }, RecordedCode { tree: Some(tree), remark }))
}

/// A task does not fail for a repository that was wanted only to compare.
fn unless_compared<T>(plan: &CodePlan, found: Result<Option<T>>) -> Result<Option<T>> {
    found.or_else(|error| if plan.usage == CodeUse::Compared { Ok(None) } else { Err(error) })
}
