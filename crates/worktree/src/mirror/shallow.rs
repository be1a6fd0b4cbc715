//! History that is cut off, in a mirror whose seed or whose caller is a shallow clone.

use std::collections::{BTreeSet, HashSet};

use bstr::ByteSlice;
use envlink_platform::files::remove_all;
use envlink_policy::{ObjectId, Result};

use super::Mirror;
use crate::git::{disk, input_of};

impl Mirror {
    /// Tells git which commits lack a parent, of `more` and those that did before.
    pub(super) fn update_shallow<'a>(
        &self,
        more: impl IntoIterator<Item = &'a ObjectId>,
    ) -> Result<()> {
        let mut candidates = BTreeSet::from_iter(self.git.shallow_commits()?);
        candidates.extend(more.into_iter().cloned());
        if candidates.is_empty() {
            return Ok(());
        }
        let mut edges = Vec::new();
        self.git.read_objects(&candidates, |commit, content| {
            let headers = content.lines().take_while(|line| !line.is_empty());
            let parents = headers
                .filter_map(|line| line.strip_prefix(b"parent ")?.to_str().ok()?.parse().ok());
            edges.extend(parents.map(|parent: ObjectId| (commit.clone(), parent)));
        })?;
        let mut present = HashSet::new();
        self.git.read_objects(edges.iter().map(|(_, parent)| parent), |parent, _| {
            present.extend([parent])
        })?;
        let cut_off = edges.iter().filter(|(_, parent)| !present.contains(parent));
        let listed = BTreeSet::from_iter(cut_off.map(|(commit, _)| format!("{commit}\n")));
        match listed.is_empty() {
            true => remove_all(&self.path("shallow")),
            false => envlink_platform::private::write(
                &self.path("shallow"),
                String::from_iter(listed).as_bytes(),
            ),
        }
        .map_err(disk)
    }

    /// Those of `commits` whose history is cut off nowhere, or only where the caller's is too.
    pub(super) fn with_whole_history(
        &self,
        mut commits: Vec<ObjectId>,
        callers: &[ObjectId],
    ) -> Result<Vec<ObjectId>> {
        let callers = HashSet::<_>::from_iter(callers.iter().map(ObjectId::as_str));
        let own = self.git.shallow_commits()?.into_iter().map(|commit| commit.to_string());
        let mut cut_off =
            HashSet::<_>::from_iter(own.filter(|commit| !callers.contains(commit.as_str())));
        if cut_off.is_empty() || commits.is_empty() {
            return Ok(commits);
        }
        let args = ["rev-list", "--parents", "--topo-order", "--reverse", "--stdin"];
        self.git.lines(&args, input_of(&commits)?, |line| {
            if let Some((commit, parents)) = line.split_once(' ')
                && !callers.contains(commit)
                && parents.split(' ').any(|parent| cut_off.contains(parent))
            {
                cut_off.insert(commit.to_owned());
            }
            Ok(())
        })?;
        commits.retain(|commit| !cut_off.contains(commit.as_str()));
        Ok(commits)
    }
}
