//! Making commits again on top of another, as `git rebase` does, without a working tree.

use std::collections::HashMap;

use bstr::BString;
use envlink_policy::{ObjectId, Result};

use crate::git::Git;
use crate::merge::Merged;
use crate::rewrite::Rewritten;
use crate::tree::{PathChange, TreeEntry};

pub(crate) struct Replay<'a> {
    git: &'a Git,
    pub(crate) tip: ObjectId,
    /// What each commit has become, here and in the submodules, which are replayed first.
    replayed: &'a mut Rewritten,
    /// Edits that the commits may have taken along, and that `tip` may have by now.
    pub(crate) inherited: Vec<PathChange>,
}

impl Git {
    /// The main line from `from` to `tip`, oldest first, without the commits whose changes `onto` has.
    pub(crate) fn commits_to_replay(
        &self,
        tip: &ObjectId,
        from: &ObjectId,
        onto: &ObjectId,
    ) -> Result<Vec<ObjectId>> {
        let (sides, start) = (format!("{onto}...{tip}"), format!("^{from}"));
        let list = ["rev-list", "--reverse", "--first-parent", "--right-only", "--cherry-pick"];
        self.text(&[&list[..], &[&sides, &start]].concat())?.lines().map(str::parse).collect()
    }
}

impl<'a> Replay<'a> {
    pub(crate) fn onto(git: &'a Git, tip: ObjectId, replayed: &'a mut Rewritten) -> Self {
        Self { git, tip, replayed, inherited: Vec::new() }
    }

    /// Puts `commit` on the tip, unless that has its changes already. On a conflict it returns the paths.
    pub(crate) fn pick(&mut self, commit: &ObjectId) -> Result<Option<Vec<BString>>> {
        let git = self.git;
        let parents = git.text(&["rev-parse", &format!("{commit}^@")])?;
        let mut parents: Vec<ObjectId> = parents.lines().map(str::parse).collect::<Result<_>>()?;
        let Some(parent) = parents.first().cloned() else { return Ok(Some(vec![".".into()])) };
        let changes = git.changes(&parent, commit)?;
        let ours = git.changes(&parent, &self.tip)?;
        let ours = HashMap::<_, _>::from_iter(ours.iter().map(|change| (&change.path, change)));

        // A commit that builds on an edit which the tip has too is merged from that edit.
        let is_shared = |edit: &&PathChange| {
            ours.get(&edit.path).is_some_and(|own| own.old == edit.old && own.new == edit.new)
        };
        let changed =
            HashMap::<_, _>::from_iter(changes.iter().map(|change| (&change.path, change)));
        let shared =
            self.inherited.iter().filter(is_shared).filter(|edit| changed.contains_key(&edit.path));
        let base = git.edit_tree(&parent, shared.map(PathChange::after))?;
        let Merged { tree, conflicts } = git.merge(&self.tip, &base, commit)?;
        if conflicts.is_some() {
            return Ok(conflicts);
        }
        let moved = Vec::from_iter(changes.iter().filter_map(|change| {
            let (_, new) = change.submodule_move()?;
            let new =
                self.replayed.get(new).or((!ours.contains_key(&change.path)).then_some(new))?;
            Some((&change.path, TreeEntry::submodule(new.clone())))
        }));
        let tree = git.edit_tree(&tree, moved.iter().map(|(path, entry)| (*path, Some(entry))))?;

        if parent == self.tip && tree == git.tree_of(commit)? {
            self.tip = commit.clone();
        } else if changes.is_empty() || parents.len() > 1 || tree != git.tree_of(&self.tip)? {
            parents[0] = self.tip.clone();
            self.tip = git.recommit(commit, &tree, &parents)?;
        }
        self.replayed.insert(commit.clone(), self.tip.clone());
        Ok(None)
    }
}
