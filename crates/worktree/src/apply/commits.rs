//! Putting a child's commits on the current branch.

use std::collections::BTreeSet;

use envlink_policy::{Code, Error, ObjectId, Result};
use serde::{Deserialize, Serialize};

use super::refusal::{nothing_changed, refuse};
use crate::Checkout;
use crate::branch::{Draft, WORK_IN_PROGRESS};
use crate::paths::below;
use crate::replay::Replay;
use crate::rewrite::Rewritten;
use crate::tree::PathChange;
use crate::working_tree::WorkingTree;

/// A change of one repository's `HEAD`.
#[derive(Serialize, Deserialize)]
pub(super) struct Move {
    /// From the top of the outermost repository.
    pub(super) folder: String,
    /// The branch, unless `HEAD` is detached.
    branch: Option<String>,
    old: ObjectId,
    new: ObjectId,
}

impl Checkout {
    /// Works out where each repository's `HEAD` has to go, and writes only objects. The caller's own edits
    /// stay uncommitted, unless the child committed them.
    pub(super) fn plan_moves(
        &self,
        [base, commit]: [&ObjectId; 2],
        branch: &str,
        title: &str,
    ) -> Result<Vec<Move>> {
        let (mut moves, mut replayed) = (Vec::new(), Rewritten::new());
        for Draft { changed, tip, .. } in self.draft_branches([base, commit], branch, title)? {
            let (checkout, folder) = (&changed.checkout, changed.folder.clone());
            let git = &checkout.git;
            let old = checkout.head()?;
            let sent = WorkingTree::of(git, &changed.base)?.head;
            let current = git.target_of("HEAD")?;
            checkout.check_not_merging()?;
            let mut replay = Replay::onto(git, old.clone(), &mut replayed);
            if git.is_ancestor(&sent, &tip)? {
                for files in checkout
                    .applied_up_to(&changed.base, &changed.commit)?
                    .iter()
                    .chain([&changed.base])
                {
                    replay.inherited.extend(git.changes(&sent, files)?);
                }
                for commit in git.commits_to_replay(&tip, &sent, &old)? {
                    if git.subject_of(&commit)? != WORK_IN_PROGRESS
                        && let Some(paths) = replay.pick(&commit)?
                    {
                        refuse(
                            &Vec::from_iter(paths.iter().map(|path| below(&folder, path))),
                            |names| {
                                format!("the child's commits conflict with your branch in {names}")
                            },
                            "commit your own edits first, or apply the changes without their commits",
                        )?;
                    }
                }
            } else if !folder.is_empty() && current.is_none() && [&sent, &tip].contains(&&old) {
                // The child has checked out another version of the submodule.
                replay.tip = tip.clone();
            } else {
                let error = Error::new(
                    Code::RequestConflict,
                    "the child's commits do not build on yours, because it amended your commits or switched branches",
                );
                let help = format!(
                    "apply the changes without their commits, or use the branch {branch} directly"
                );
                return Err(nothing_changed(error.help(help)));
            }
            let new = replay.tip;
            replayed.insert(tip, new.clone());
            if new != old {
                checkout.check_index_can_move(&folder, &old, &new)?;
                moves.push(Move { folder, branch: current, old, new });
            }
        }
        Ok(moves)
    }

    /// Refuses if the index has something for a file of the commits that the working tree lacks.
    fn check_index_can_move(&self, folder: &str, old: &ObjectId, new: &ObjectId) -> Result<()> {
        let index = self.copy_index()?;
        let changed = self.git.changed_paths(old, new)?;
        let staged = self.git.changed_paths(old, &index.tree()?)?;
        let modified = index.modified()?;
        let partly_staged =
            modified.into_iter().map(|file| file.path).filter(|path| staged.contains(path));
        let hidden = index.files(|file| file.is_hidden)?.into_iter().map(|file| file.path);
        let paths = BTreeSet::from_iter(
            partly_staged
                .chain(hidden)
                .filter(|path| changed.contains(path))
                .map(|path| below(folder, path)),
        );
        refuse(
            &paths,
            |names| {
                format!(
                    "the child's commits change {names}, which you have partly staged or hidden from git"
                )
            },
            "apply the changes without their commits",
        )
    }
}

impl Move {
    /// Returns how many commits the branch has gained.
    pub(super) fn make(&self, top: &Checkout) -> Result<usize> {
        let git = self.checkout_in(top)?.git;
        git.bytes(&[
            "update-ref",
            "-m",
            "envlink apply",
            "HEAD",
            self.new.as_str(),
            self.old.as_str(),
        ])?;
        git.set_entries(git.changes(&self.old, &self.new)?.iter().map(PathChange::after))?;
        Ok(git.text(&["rev-list", &format!("{}..{}", self.old, self.new)])?.lines().count())
    }

    /// Refuses if the user has committed or switched branches since.
    pub(super) fn check_can_undo(&self, top: &Checkout) -> Result<()> {
        let checkout = self.checkout_in(top)?;
        if [&self.old, &self.new].contains(&&checkout.head()?)
            && checkout.git.target_of("HEAD")? == self.branch
        {
            return Ok(());
        }
        let error = Error::new(
            Code::RequestConflict,
            "the branch has moved since `envlink apply` put commits on it",
        );
        Err(nothing_changed(error)
            .help(format!("run `git revert {}..{}` to undo them", self.old, self.new)))
    }

    pub(super) fn undo(&self, top: &Checkout) -> Result<()> {
        let checkout = self.checkout_in(top)?;
        let git = &checkout.git;
        if checkout.head()? == self.new {
            git.set_entries(git.changes(&self.old, &self.new)?.iter().map(PathChange::before))?;
            git.bytes(&[
                "update-ref",
                "-m",
                "envlink apply --undo",
                "HEAD",
                self.old.as_str(),
                self.new.as_str(),
            ])?;
        }
        Ok(())
    }

    fn checkout_in(&self, top: &Checkout) -> Result<Checkout> {
        let gone =
            || Error::invalid(format!("the submodule {} is no longer checked out", self.folder));
        top.submodule(&self.folder.as_str().into())?.ok_or_else(gone)
    }
}
