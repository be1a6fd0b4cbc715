//! Bringing a child's changes into a working tree: all of them, or none.
//!
//! `merge` works out the new tree and `commits` the new `HEAD`, writing only objects. `swap` exchanges the files, and `saved` keeps
//! the old ones under a ref, so that an interruption at any point can be undone.

mod applied;
mod commits;
mod merge;
mod refusal;
mod saved;
pub(crate) mod swap;

use std::fs::{File, TryLockError};
use std::path::Path;

use envlink_policy::{Code, Error, ObjectId, Result};

use self::refusal::{nothing_changed, with_outcome};
use self::saved::{Saved, Steps};
use self::swap::Swap;
use crate::Checkout;
use crate::changes::Changed;
use crate::git::disk;

#[derive(Default)]
pub struct Applied {
    /// The paths that were written or removed.
    pub files: Vec<String>,
    /// The working tree as it was before, unless nothing had to change.
    pub saved: Option<ObjectId>,
    /// How many commits were put on the current branch.
    pub commits: usize,
    /// The submodules whose `HEAD` has moved.
    pub submodules: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct ApplyOptions<'a> {
    /// The branch that the changes are on.
    pub branch: &'a str,
    /// A folder that git must not read.
    pub secret: &'a Path,
    /// Also put the child's commits on the current branch, with this message for what it did not commit.
    pub commits: Option<&'a str>,
}

impl Checkout {
    /// Merges the changes from `base` to `commit` with the current working tree. The index changes
    /// only with the branch.
    pub fn apply(
        &self,
        [base, commit]: [&ObjectId; 2],
        ApplyOptions { branch, secret, commits }: ApplyOptions<'_>,
    ) -> Result<Applied> {
        let _lock = self.lock()?;
        if let Some(saved) = Saved::unfinished(self)?.filter(|saved| saved.applied == *commit) {
            self.restore(&saved)?;
        }
        self.check_not_applying()?;
        let all = self.all_changed(base, commit)?;
        let (rest, exchanges) = match self.already_in_place(commit)? {
            Some(tree) => (tree, Vec::new()),
            None => {
                let exchanges = merge::merge_all(&all, branch, secret)?;
                (exchanges[0].ours.clone(), exchanges)
            }
        };
        let mut steps = Steps::default();
        if let Some(title) = commits {
            steps.moves = self.plan_moves([base, commit], branch, title)?;
        }
        if exchanges.iter().any(|exchange| exchange.ours != exchange.merged) {
            steps
                .applied
                .extend(all.iter().map(|changed| (changed.folder.clone(), changed.commit.clone())));
        }
        let applied = match steps.applied.is_empty() && steps.moves.is_empty() {
            true => Applied::default(),
            false => self.write(Swap::to_merged(self, &rest, &exchanges)?, commit, steps)?,
        };
        for Changed { checkout, base, commit, .. } in &all {
            checkout.note_applied(base, commit)?;
        }
        Ok(applied)
    }

    /// The working tree, if the latest `apply` was of `commit` and its files are as that left them. Merged
    /// again, the changes could conflict with what they made of the user's edits.
    fn already_in_place(&self, commit: &ObjectId) -> Result<Option<ObjectId>> {
        let latest = Saved::latest(self)?
            .filter(|saved| saved.applied == *commit && !saved.steps.applied.is_empty());
        let Some(Saved { before, after, .. }) = latest else { return Ok(None) };
        Ok(Swap::is_in_place(self, &before, &after)?.then_some(after))
    }

    /// The checkout that `apply --undo` acts on: this one, or else the nearest that has it as a
    /// submodule and something to undo.
    pub fn to_undo(self) -> Result<Self> {
        let mut next = Some(self.clone());
        while let Some(checkout) = next {
            if Saved::unfinished(&checkout)?.is_some() || Saved::latest(&checkout)?.is_some() {
                return Ok(checkout);
            }
            next = checkout.superproject()?;
        }
        Ok(self)
    }

    /// Puts back the files and the branch that the latest `apply` changed, whether it finished or not, and returns
    /// their paths. With `commit`, it has to be an `apply` of that.
    pub fn undo(&self, commit: Option<&ObjectId>) -> Result<Vec<String>> {
        let _lock = self.lock()?;
        let saved =
            Saved::unfinished(self)?.map_or_else(|| Saved::latest(self), |own| Ok(Some(own)))?;
        let saved =
            saved.ok_or_else(|| Error::invalid("there is no `envlink apply` to undo here"))?;
        if commit.is_some_and(|commit| *commit != saved.applied) {
            return Err(Error::invalid("the latest `envlink apply` here was of another task")
                .help("run `envlink apply --undo` without a task to undo them one by one, newest first"));
        }
        self.restore(&saved)
    }

    fn write(&self, swap: Swap, commit: &ObjectId, steps: Steps) -> Result<Applied> {
        let saved =
            Saved::new(self, &swap.from, &swap.to, commit, steps).map_err(nothing_changed)?;
        saved.begin().map_err(nothing_changed)?;
        let written = swap.execute().and_then(|files| {
            let mut applied =
                Applied { files, saved: Some(saved.before.clone()), ..Applied::default() };
            for step in &saved.steps.moves {
                let commits = step.make(self)?;
                match step.folder.as_str() {
                    "" => applied.commits = commits,
                    folder => applied.submodules.push(folder.to_owned()),
                }
            }
            saved.keep().map(|()| applied)
        });
        match written {
            Ok(applied) => Ok(applied),
            Err(error) => Err(match self.restore(&saved) {
                Ok(_) => nothing_changed(error),
                Err(_) => with_outcome(error, "only some files were changed").help(
                    "your tree is saved: run this again to finish, or `envlink apply --undo` to restore it",
                ),
            }),
        }
    }

    fn restore(&self, saved: &Saved<'_>) -> Result<Vec<String>> {
        let Steps { applied, moves } = &saved.steps;
        moves.iter().try_for_each(|own| own.check_can_undo(self))?;
        let swap = Swap::back(self, &saved.before, &saved.after)?;
        saved.begin()?;
        let files = swap.execute()?;
        moves.iter().try_for_each(|own| own.undo(self))?;
        for (folder, commit) in applied {
            self.submodule(&folder.as_str().into())?
                .map_or(Ok(()), |own| own.forget_applied(commit))?;
        }
        saved.forget().map(|()| files)
    }

    /// Held until the file is dropped, or this process ends.
    fn lock(&self) -> Result<File> {
        let file = File::create(self.git.path_of("envlink-apply.lock")?).map_err(disk)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Err(Error::new(
                Code::RequestConflict,
                "another `envlink apply` is running in this working tree",
            )),
            locked => locked.map(|()| file).map_err(|cause| disk(cause.into())),
        }
    }
}
