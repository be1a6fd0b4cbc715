//! Bringing a child's changes into a working tree: all of them, or none.
//!
//! `merge` works out the new tree, writing only objects. `swap` exchanges the files, and `saved` keeps
//! the old ones under a ref, so that an interruption at any point can be undone.

mod merge;
mod saved;
mod swap;

use std::fs::{File, TryLockError};
use std::path::Path;

use bstr::BString;
use envlink_policy::{Code, Error, ObjectId, Result};

use self::saved::Saved;
use self::swap::Swap;
use crate::Checkout;
use crate::git::disk;
use crate::paths::listing;

#[derive(Default)]
pub struct Applied {
    /// The paths that were written or removed.
    pub files: Vec<String>,
    /// The working tree as it was before, unless nothing had to change.
    pub saved: Option<ObjectId>,
}

impl Checkout {
    /// Merges the changes from `base` to `commit`, which are on `branch`, with the working tree as it
    /// stands. The index stays as it is, and git does not read the folder `secret`.
    pub fn apply(
        &self,
        [base, commit]: [&ObjectId; 2],
        branch: &str,
        secret: &Path,
    ) -> Result<Applied> {
        let _lock = self.lock()?;
        if let Some(saved) = Saved::unfinished(self)?.filter(|saved| saved.applied == *commit) {
            self.restore(&saved)?;
        }
        self.check_not_in_progress()?;
        // Merged again, its changes could conflict with what they made of the user's edits.
        let is_done = match Saved::latest(self)?.filter(|saved| saved.applied == *commit) {
            Some(saved) => Swap::is_in_place(self, &saved.before, &saved.after)?,
            None => false,
        };
        let trees =
            (!is_done).then(|| self.merge_with_working_tree([base, commit], branch, secret));
        let applied = match trees.transpose()?.filter(|(ours, merged)| ours != merged) {
            Some((ours, merged)) => self.write(&ours, &merged, commit)?,
            None => Applied::default(),
        };
        self.note_applied(base, commit).map(|()| applied)
    }

    /// Puts back the files that the latest `apply` changed, whether it finished or not, and returns
    /// their paths. With `commit`, it has to be an `apply` of that.
    pub fn undo(&self, commit: Option<&ObjectId>) -> Result<Vec<String>> {
        let _lock = self.lock()?;
        let saved =
            Saved::unfinished(self)?.map_or_else(|| Saved::latest(self), |own| Ok(Some(own)))?;
        let saved =
            saved.ok_or_else(|| Error::invalid("there is no `envlink apply` to undo here"))?;
        if commit.is_some_and(|commit| *commit != saved.applied) {
            return Err(Error::invalid("the latest `envlink apply` here was of another task")
                .help("`envlink apply --undo` takes them back one by one, newest first"));
        }
        self.restore(&saved)
    }

    fn write(&self, ours: &ObjectId, merged: &ObjectId, commit: &ObjectId) -> Result<Applied> {
        let untouched = |error| with_outcome(error, "nothing was changed");
        let swap = Swap::to_merged(self, ours, merged)?;
        let saved = Saved::new(self, &swap.from, &swap.to, commit).map_err(untouched)?;
        saved.begin().map_err(untouched)?;
        match swap.execute().and_then(|files| saved.keep().map(|()| files)) {
            Ok(files) => Ok(Applied { files, saved: Some(saved.before) }),
            Err(error) => Err(match self.restore(&saved) {
                Ok(_) => untouched(error),
                Err(_) => with_outcome(error, "only some files were changed").help(
                    "your tree is saved: run this again to finish, or `envlink apply --undo` to put it back",
                ),
            }),
        }
    }

    fn restore(&self, saved: &Saved<'_>) -> Result<Vec<String>> {
        let swap = Swap::back(self, &saved.before, &saved.after)?;
        saved.begin()?;
        let files = swap.execute()?;
        self.forget_applied(&saved.applied)?;
        saved.forget().map(|()| files)
    }

    /// Held until the file is dropped, or this process ends.
    fn lock(&self) -> Result<File> {
        let file = File::create(self.git.path_of("envlink-apply.lock")?).map_err(disk)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Err(Error::new(
                Code::RequestConflict,
                "another `envlink apply` is at work in this working tree",
            )),
            locked => locked.map(|()| file).map_err(|cause| disk(cause.into())),
        }
    }
}

fn with_outcome(error: Error, outcome: &str) -> Error {
    Error { message: format!("{}, so {outcome}", error.message), ..error }
}

/// Refuses by name, if there are any `paths`. `words` makes the message from their names.
fn refuse<'a>(
    paths: impl IntoIterator<Item = &'a BString>,
    words: impl FnOnce(String) -> String,
    help: &str,
) -> Result<()> {
    let Some(names) = listing(paths).summary() else { return Ok(()) };
    let error = Error::new(Code::RequestConflict, words(names)).help(help);
    Err(with_outcome(error, "nothing was changed"))
}

fn conflict<'a>(paths: impl IntoIterator<Item = &'a BString>, help: &str) -> Result<()> {
    refuse(paths, |names| format!("the changes conflict with your working tree in {names}"), help)
}

/// For a file that `git merge` would write over, or would not merge as it stands.
const MOVE_AWAY: &str = "move yours away, run this again, and compare the two";
