//! Which history is whole, in a mirror that has some without its files.

use std::collections::HashSet;
use std::io::Write;

use envlink_policy::{ObjectId, Result};

use super::{Mirror, WHOLE};
use crate::confinement;
use crate::context::Sent;
use crate::git::{disk, input_of};

impl Mirror {
    /// Whether every file of the history that came with `context` is here.
    pub(crate) fn is_whole(&self, context: &ObjectId) -> Result<bool> {
        Ok(!self.is_partial() || self.git.find(&format!("{WHOLE}/{context}"))?.is_some())
    }

    /// Those of `commits` whose history is known to have all its files.
    pub(super) fn with_all_files(&self, commits: Vec<ObjectId>) -> Result<Vec<ObjectId>> {
        let mut whole = HashSet::<_>::from_iter(commits.iter().map(ObjectId::as_str));
        let list = ["rev-list", "--stdin", "--not", &format!("--glob={WHOLE}")];
        self.git.lines(&list, input_of(&commits)?, |commit| {
            whole.remove(commit);
            Ok(())
        })?;
        Ok(commits.iter().filter(|commit| whole.contains(commit.as_str())).cloned().collect())
    }

    /// Whether all files are here, as far back as the caller's own history goes.
    pub(super) fn has_all_files(&self, all: &[Sent]) -> Result<bool> {
        let mut cut_off =
            tempfile::NamedTempFile::new_in(confinement::temporary_place()).map_err(disk)?;
        for commit in self
            .git
            .shallow_commits()?
            .iter()
            .chain(all.iter().flat_map(|sent| &sent.context.shallow))
        {
            writeln!(cut_off, "{commit}").map_err(disk)?;
        }
        let git = self.git.clone().with("GIT_SHALLOW_FILE", cut_off.path());
        let list =
            ["rev-list", "--objects", "--quiet", "--stdin", "--not", &format!("--glob={WHOLE}")];
        Ok(git
            .attempt_with_input(&list, input_of(all.iter().map(|sent| &sent.id))?)?
            .status
            .success())
    }
}
