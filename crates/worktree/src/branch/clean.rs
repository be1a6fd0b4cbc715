//! Making a child's commits safe to push.
//!
//! Its trees have its caller's untracked files. They are also unfiltered, so a
//! file that the caller's repository encrypts is in the clear there. A commit with neither stays as
//! it is.

use std::collections::{BTreeSet, HashSet};

use bstr::BString;
use envlink_policy::{ObjectId, Result};

use crate::changes::Changed;
use crate::filters::Filters;
use crate::git::Git;
use crate::rewrite::Rewritten;
use crate::tree::{PathChange, TreeEntry};
use crate::working_tree::WorkingTree;

pub(super) struct Cleaner<'a> {
    changed: &'a Changed,
    git: &'a Git,
    pub(super) sent: WorkingTree,
    pub(super) result: WorkingTree,
    /// The caller's working tree without its untracked files.
    tracked: ObjectId,
    /// Those, in each version that the child has had.
    untracked: HashSet<(BString, ObjectId)>,
    filters: Filters,
    /// Content that the caller's repository had before, and so has been through its filters.
    filtered_already: HashSet<ObjectId>,
    /// The filtered files whose changes were left out.
    pub(super) left_out: BTreeSet<BString>,
}

impl<'a> Cleaner<'a> {
    pub(super) fn new(changed: &'a Changed) -> Result<Self> {
        let (git, Changed { base, commit, .. }) = (&changed.checkout.git, changed);
        let sent = WorkingTree::of(git, base)?;
        let result = WorkingTree::of(git, commit)?;
        let tracked = sent.tracked.clone().unwrap_or_else(|| base.clone());
        let mut untracked = HashSet::new();
        for files in
            BTreeSet::from_iter(WorkingTree::sent_before(git, commit)?.iter().chain([base]))
        {
            let Some(tracked) = WorkingTree::of(git, files)?.tracked else { continue };
            untracked.extend(
                git.changes(&tracked, files)?
                    .into_iter()
                    .filter_map(|file| Some((file.path, file.new?.id))),
            );
        }
        let filters = Filters::of(git, &[base, commit])?;
        let filtered_already = filters.originals(&changed.files)?.into_keys().collect();
        Ok(Self {
            changed,
            git,
            sent,
            result,
            tracked,
            untracked,
            filters,
            filtered_already,
            left_out: BTreeSet::new(),
        })
    }

    /// Cleans the child's own commits, and returns what its `HEAD` has become. `rewritten` has those of
    /// the submodules, which are cleaned first.
    pub(super) fn commits(&mut self, rewritten: &mut Rewritten) -> Result<ObjectId> {
        let (git, head) = (self.git, self.result.head.clone());
        let known = [self.changed.base.as_str(), "--branches", "--remotes", "--tags"];
        if !self.filters.is_empty() {
            let history = git.text(
                &[&["rev-list", "--boundary", head.as_str(), "--not"], &known[..]].concat(),
            )?;
            let merged_in =
                history.lines().filter_map(|line| line.strip_prefix('-')).map(str::parse);
            for commit in merged_in.chain([Ok(self.sent.head.clone())]) {
                let files = git
                    .changes(&self.tracked, &commit?)?
                    .into_iter()
                    .filter_map(|change| change.new);
                self.filtered_already.extend(files.map(|file| file.id));
            }
        }
        git.rewrite(&head, &known, rewritten, |commit, rewritten| {
            self.corrections(commit, rewritten)
        })
    }

    /// The cleaned tree of the files that the child left.
    pub(super) fn final_tree(&mut self, rewritten: &Rewritten) -> Result<ObjectId> {
        let files = self.result.tracked.clone().unwrap_or_else(|| self.changed.commit.clone());
        let mut corrections = self.corrections(&files, rewritten)?;
        // A submodule that the child left alone is as the caller's edits have it.
        let changed = self.git.changed_paths(&self.tracked, &files)?;
        corrections.extend(
            self.submodules_as_sent()?.into_iter().filter(|own| !changed.contains(&own.path)),
        );
        self.git.edit_tree(&files, corrections.iter().map(PathChange::after))
    }

    /// The caller's uncommitted edits to tracked files.
    pub(super) fn callers_edits(&self) -> Result<Vec<PathChange>> {
        let mut edits = self.git.changes(&self.sent.head, &self.tracked)?;
        edits.retain(|edit| !edit.new.iter().any(TreeEntry::is_submodule));
        edits.extend(self.submodules_as_sent()?);
        Ok(edits)
    }

    /// The submodules that differed from the caller's `HEAD`, each at its own `HEAD`. No branch has a
    /// working tree.
    fn submodules_as_sent(&self) -> Result<Vec<PathChange>> {
        let mut moved = Vec::new();
        for change in self.git.changes(&self.sent.head, &self.tracked)? {
            let Some(TreeEntry { id, .. }) = change.new.clone().filter(TreeEntry::is_submodule)
            else {
                continue;
            };
            let head = match self.changed.checkout.submodule(&change.path)? {
                Some(inner) if inner.has(&id)? => WorkingTree::of(&inner.git, &id)?.head,
                _ => id,
            };
            moved.push(PathChange { new: Some(TreeEntry::submodule(head)), ..change });
        }
        Ok(moved)
    }

    fn is_untracked(&self, path: &BString, entry: Option<&TreeEntry>) -> bool {
        entry.is_some_and(|entry| self.untracked.contains(&(path.clone(), entry.id.clone())))
    }

    /// What has to change in `tree`.
    fn corrections(&mut self, tree: &ObjectId, rewritten: &Rewritten) -> Result<Vec<PathChange>> {
        let changes = self.git.changes(&self.tracked, tree)?;
        let is_new = |change: &&PathChange| {
            change
                .new
                .as_ref()
                .is_some_and(|new| new.is_regular() && !self.filtered_already.contains(&new.id))
                && !self.is_untracked(&change.path, change.new.as_ref())
        };
        let unfiltered = self
            .filters
            .pick(&Vec::from_iter(changes.iter().filter(is_new).map(|change| &change.path)))?;
        let mut corrections = Vec::new();
        for PathChange { path, old, new } in changes {
            let Some(entry) = &new else { continue };
            let right = match rewritten.get(&entry.id) {
                Some(commit) if entry.is_submodule() => Some(TreeEntry::submodule(commit.clone())),
                _ if unfiltered.contains(&path) || self.is_untracked(&path, Some(entry)) => old,
                _ => continue,
            };
            corrections.push(PathChange { path, old: new, new: right });
        }
        self.left_out.extend(unfiltered);
        Ok(corrections)
    }
}
