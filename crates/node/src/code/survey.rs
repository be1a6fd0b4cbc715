//! What the caller's repository means for a task, and recording its tree at the call.
//!
//! The repository is first only described, which reads none of its files. They are recorded once the
//! machine that is to do the work has a place for them.

use std::path::PathBuf;

use envlink_lifecycle::{Brief, Isolation, SentFiles, Source};
use envlink_platform::files::is_repository;
use envlink_policy::{Actor, Code, Error, ObjectId, ProjectName, Relation, Result};
use envlink_worktree::{Checkout, Snapshot};

use super::guarded;
use crate::credentials::Asker;
use crate::disk::blocking;
use crate::lookup::Route;
use crate::node::Node;
use crate::owner::projects;
use crate::staging;
use crate::step::Step;

const HOME_STAYS: &str = "The repository that you work in includes your home folder, so it was not sent. \
                          Ask for a worktree to send its tracked files.";
const UNTRACKED_STAY: &str =
    "The repository includes your home folder, so its untracked files were not sent.";

/// A look that git has to take at the caller's repository.
#[derive(Clone)]
pub(crate) struct Survey {
    actor: Actor,
    folder: PathBuf,
    /// The folder of the caller's project.
    project: Option<PathBuf>,
    part: Part,
}

/// What the repository is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    /// To make a worktree from, or to find the project by.
    Needed,
    /// To make a worktree from if the project that is named holds it too.
    Possible,
    /// To compare with the folder of the project that is named.
    Compared,
    /// It would be needed, but includes the caller's home folder.
    Withheld,
}

/// Whether a worktree's tree is stored as a commit. For a dry run, nothing is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Task,
    DryRun,
}

/// What was recorded for a task.
#[derive(Clone, Default)]
pub(crate) struct Recorded {
    pub(crate) tree: Option<Tree>,
    /// What the caller should know about the folder that its task will get.
    pub(crate) remark: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Tree {
    pub(crate) checkout: PathBuf,
    pub(crate) base: ObjectId,
    pub(crate) tracked: ObjectId,
    pub(crate) sent: SentFiles,
}

impl Survey {
    /// Settles the isolation of a local caller's brief, unless that turns on what a named project holds.
    /// `None` if the caller's repository plays no part.
    pub(crate) fn plan(
        step: &Step<'_>,
        asker: &Asker,
        route: &Route,
        relation: Relation,
        brief: &mut Brief,
    ) -> Result<Option<Self>> {
        brief.source = None;
        // A caller that may not write is refused when its request is judged.
        let Some(folder) = asker.folder.clone().filter(|_| asker.actor.may_write().is_ok()) else {
            return Ok(None);
        };

        // A thread's scratch folder is in no repository, even if the node's home is.
        let (scratch, is_local) = (step.node.home.scratch(), matches!(route, Route::Here));
        let top = folder.ancestors().take_while(|up| *up != scratch).find(|up| is_repository(up));
        let is_home = top.is_some_and(|top| Checkout::at(top).includes_home());
        // A launch has no result for changes to come back with.
        let travels = !is_local && relation == Relation::Delegated && !is_home;
        let (isolation, part) = match (brief.isolation, brief.project.as_deref()) {
            (Some(Isolation::Worktree), _) if top.is_none() => {
                return Err(Checkout::not_a_repository(&folder));
            }
            (Some(Isolation::Worktree), _) => (Some(Isolation::Worktree), Some(Part::Needed)),
            (_, name) if top.is_none() || name == Some(ProjectName::scratch().as_str()) => {
                (Some(Isolation::Shared), None)
            }
            (None, Some(_)) if travels => (None, Some(Part::Possible)),
            (_, Some(_)) => (Some(Isolation::Shared), Some(Part::Compared)),
            (_, None) if is_local => (Some(Isolation::Shared), None),
            (None, None) if travels => (Some(Isolation::Worktree), Some(Part::Needed)),
            (None, None) if is_home => (Some(Isolation::Shared), Some(Part::Withheld)),
            (_, None) => (Some(Isolation::Shared), Some(Part::Needed)),
        };
        brief.isolation = isolation;
        let Some(part) = part else { return Ok(None) };
        let project =
            asker.place(step)?.map(|place| projects::holding(step, &place)).transpose()?;
        let project = project.flatten().map(|project| project.folder);
        Ok(Some(Self { actor: asker.actor.clone(), folder, project, part }))
    }

    /// Says in `brief` which repository it is, if that matters and can be told.
    pub(crate) async fn describe(&self, brief: &mut Brief) -> Result<()> {
        let (survey, isolation) = (self.clone(), brief.isolation);
        let source = blocking(move || {
            if survey.part == Part::Withheld {
                return Ok(None);
            }
            let checkout = Checkout::containing(&survey.folder)?;
            if isolation == Some(Isolation::Worktree) {
                survey.actor.may_send_checkout(checkout.top(), survey.project.as_deref())?;
            }
            let state = match checkout.head() {
                // No project can hold a repository that has no commits.
                Err(_) if survey.part == Part::Possible => return Ok(None),
                head => head?,
            };
            let (remotes, root) = (checkout.remotes()?, checkout.root()?);
            let within = survey
                .folder
                .strip_prefix(checkout.top())
                .ok()
                .filter(|_| survey.part != Part::Compared);
            let subfolder = within
                .into_iter()
                .flatten()
                .map(|name| name.to_string_lossy().into_owned())
                .collect();
            Ok(Some(Source { remotes, root, subfolder, state, ignore_rules: String::new() }))
        });
        brief.source = self.unless_compared(source.await)?.map(Box::new);
        if brief.source.is_none() {
            brief.isolation = Some(Isolation::Shared);
        }
        Ok(())
    }

    /// Puts the working tree in a `brief` that has been described. If its isolation is still open, the
    /// tree is stored in case it is wanted.
    pub(crate) async fn record(
        self,
        node: &Node,
        brief: &mut Brief,
        purpose: Purpose,
    ) -> Result<Recorded> {
        let Some(source) = brief.source.take() else {
            let remark = (self.part == Part::Withheld).then(|| HOME_STAYS.to_owned());
            return Ok(Recorded { tree: None, remark });
        };
        let isolation = brief.isolation;
        if self.part == Part::Possible && isolation == Some(Isolation::Shared) {
            return Ok(Recorded::default());
        }
        let (survey, node) = (self.clone(), node.clone());
        let recorded = blocking(move || survey.read(&node, *source, isolation, purpose).map(Some));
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
        let (source, recorded) = self.unless_compared(recorded)?.unzip();
        brief.source = source.map(Box::new);
        Ok(recorded.unwrap_or_default())
    }

    fn read(
        &self,
        node: &Node,
        source: Source,
        isolation: Option<Isolation>,
        purpose: Purpose,
    ) -> Result<(Source, Recorded)> {
        let checkout = guarded(Checkout::containing(&self.folder)?, &node.home)?;
        let (secret, scratch) = (node.home.path(), staging::own_folder(node));
        if isolation == Some(Isolation::Shared) {
            let state = match checkout.tree_id(secret, &scratch) {
                // No tree has a commit's id, so one that is too large to compare reads as different.
                Err(error) if error.code == Code::LimitExceeded => source.state.clone(),
                tree => tree?,
            };
            return Ok((Source { state, ..source }, Recorded::default()));
        }

        self.actor.may_send_checkout(checkout.top(), self.project.as_deref())?;
        let source = Source { ignore_rules: checkout.ignore_rules()?, ..source };
        let Snapshot { commit, tracked, untracked, withheld } = match purpose {
            Purpose::Task => checkout.snapshot(secret)?,
            Purpose::DryRun => checkout.try_snapshot(secret, &scratch)?,
        };
        let hidden = withheld.summary().map(|names| {
            format!("Git does not see what you have in {names}, so that was not sent.")
        });
        let remarks = Vec::from_iter(
            hidden.into_iter().chain(checkout.includes_home().then(|| UNTRACKED_STAY.into())),
        );
        let tree = Tree {
            checkout: checkout.top().to_owned(),
            base: commit.clone(),
            tracked,
            sent: SentFiles { untracked, withheld },
        };
        let remark = Some(remarks.join(" ")).filter(|remark| !remark.is_empty());
        Ok((Source { state: commit, ..source }, Recorded { tree: Some(tree), remark }))
    }

    /// A task does not fail for a repository that was wanted only to compare.
    fn unless_compared<T>(&self, found: Result<Option<T>>) -> Result<Option<T>> {
        found.or_else(|error| if self.part == Part::Compared { Ok(None) } else { Err(error) })
    }
}
