//! What the caller's repository means for a task, and recording its tree at the call.

use std::path::PathBuf;

use envlink_lifecycle::{Brief, Isolation, Source};
use envlink_platform::files::is_repository;
use envlink_policy::{Actor, Code, Relation, Result};
use envlink_worktree::Checkout;

use crate::credentials::Asker;
use crate::disk::blocking;
use crate::lookup::Route;
use crate::node::Node;
use crate::owner::projects;
use crate::staging;
use crate::step::Step;

/// A look that git has to take at the caller's repository.
pub(crate) struct Survey {
    actor: Actor,
    folder: PathBuf,
    /// The folder of the caller's project.
    project: Option<PathBuf>,
    isolation: Isolation,
    /// The project on the other machine is to be found by this repository.
    by_repository: bool,
}

/// Whether a worktree's tree is stored as a commit. For a dry run, nothing is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Task,
    DryRun,
}

impl Survey {
    /// Settles the isolation of a local caller's brief. `None` if the caller's repository plays no part.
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
        let in_repository =
            folder.ancestors().take_while(|folder| *folder != scratch).any(is_repository);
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
                return Ok(None);
            }
            _ => {}
        }
        let project =
            asker.place(step)?.map(|place| projects::holding(step, &place)).transpose()?;
        let project = project.flatten().map(|project| project.folder);
        Ok(Some(Self { actor: asker.actor.clone(), folder, project, isolation, by_repository }))
    }

    /// Describes the repository in `brief`, and returns the top of its checkout.
    pub(crate) async fn take(
        self,
        node: &Node,
        brief: &mut Brief,
        purpose: Purpose,
    ) -> Result<Option<PathBuf>> {
        let Self { actor, folder, project, isolation, by_repository } = self;
        let (secret, is_needed) =
            (node.home.path().to_owned(), isolation == Isolation::Worktree || by_repository);
        let scratch = staging::own_folder(node);
        let described = blocking(move || {
            let checkout = Checkout::holding(&folder)?;
            if isolation == Isolation::Worktree {
                actor.may_send_checkout(checkout.top(), project.as_deref())?;
            }
            let (remotes, root) = (checkout.remotes()?, checkout.root()?);
            let state = match (isolation, purpose) {
                (Isolation::Worktree, Purpose::Task) => checkout.snapshot(&secret)?,
                (Isolation::Worktree, Purpose::DryRun) => checkout.head()?,
                (Isolation::Shared, _) => match checkout.tree_id(&secret, &scratch) {
                    // No tree has a commit's id, so one that is too large to compare reads as different.
                    Err(error) if error.code == Code::LimitExceeded => checkout.head()?,
                    tree => tree?,
                },
            };
            let within = folder
                .strip_prefix(checkout.top())
                .ok()
                .filter(|_| is_needed)
                .into_iter()
                .flatten();
            let subfolder = within.map(|name| name.to_string_lossy().into_owned()).collect();
            Ok((Source { remotes, root, subfolder, state }, checkout.top().to_owned()))
        });
        match described.await {
            Ok((source, top)) => {
                brief.source = Some(source);
                Ok(Some(top))
            }
            // The repository was wanted only to compare it with the project that is named.
            Err(_) if !is_needed => Ok(None),
            Err(error) => Err(error),
        }
    }
}
