//! Recording a child's work as a commit.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use bstr::BString;
use envlink_policy::{Leftover, ObjectId, Result};

use super::child_git::{ChildGit, ChildIndex};
use super::repository::{COLLECTED, Repository};
use crate::context::Context;
use crate::index::{Index, Tracked};
use crate::paths::{Files, is_empty_folder, is_within, on_disk};
use crate::rewrite::Rewritten;
use crate::tree::{PathChange, TreeEntry};
use crate::working_tree::WorkingTree;

/// On top of the commit that was checked out: the same files as git reads them back, if that differs.
pub(super) const AS_READ: &str = "refs/envlink/as-read";

/// One pass over the repositories of a worktree.
pub(super) struct Collector<'a> {
    pub(super) repositories: &'a [Repository<'a>],
    /// Nothing is recorded for a child that is still running, so that its temporary files do not become
    /// part of its result.
    pub(super) only_looks: bool,
    pub(super) leftovers: Vec<Leftover>,
}

/// What could not be staged.
#[derive(Default)]
pub(super) struct Skipped {
    pub(super) repositories: Vec<BString>,
    /// Paths that cannot be read, or whose names git refuses.
    pub(super) unreadable: Vec<BString>,
}

impl Collector<'_> {
    /// Returns the commit of a repository's working tree, which names those of its submodules.
    pub(super) fn collect(&mut self, repository: &Repository<'_>) -> Result<ObjectId> {
        let child = ChildGit::of(repository)?;
        let child_index = child.as_ref().and_then(ChildGit::index);
        let index = Index::copy_of(repository.git.clone(), &repository.own.join("index"))?;
        let (submodules, hidden): (Vec<_>, Vec<_>) = index
            .files(|file| file.is_hidden || file.entry.is_submodule())?
            .into_iter()
            .partition(|file| file.entry.is_submodule());

        let mut skipped = Skipped::default();
        let submodules =
            self.collect_submodules(repository, submodules, child_index.as_ref(), &mut skipped)?;
        index.set(submodules.iter().map(|(path, entry)| (path, entry.as_ref())))?;
        // The child has written a file that was left out.
        let disk = Files::new(&repository.top, []);
        index.set(
            hidden
                .iter()
                .filter(|file| disk.has(&file.path))
                .map(|file| (&file.path, Some(&file.entry))),
        )?;
        repository.stage(&index, child_index.as_ref(), &mut skipped)?;

        let commit = repository.commit(&index, child.as_ref(), child_index.as_ref())?;
        if !self.only_looks {
            repository.git.set_ref(COLLECTED, &commit)?;
            index.save_as(&repository.own.join("index"))?;
            self.leftovers.extend(repository.leftovers(
                &index,
                skipped,
                child.as_ref(),
                &commit,
            )?);
        }
        Ok(commit)
    }

    /// What each submodule's entry has to be. `known` are those that the node's index has.
    fn collect_submodules(
        &mut self,
        repository: &Repository<'_>,
        known: Vec<Tracked>,
        child: Option<&ChildIndex>,
        skipped: &mut Skipped,
    ) -> Result<BTreeMap<BString, Option<TreeEntry>>> {
        let disk = Files::new(&repository.top, []);
        let is_empty = |path: &BString| is_empty_folder(&on_disk(&repository.top, path));
        let sent = HashMap::<_, _>::from_iter(repository.submodules(self.repositories));
        let mut entries = BTreeMap::from_iter(sent.keys().map(|path| (path.clone(), None)));
        entries.extend(known.into_iter().map(|file| (file.path, Some(file.entry))));
        for path in child.iter().flat_map(|child| child.submodules.keys()) {
            // `git add --all` takes any repository in the tree for a submodule.
            if !entries.contains_key(path)
                && (is_empty(path) || repository.has_in_gitmodules(path)?)
            {
                entries.insert(path.clone(), None);
            }
        }

        for (path, entry) in &mut entries {
            let has_files = disk.has_folder(path) && !is_empty(path);
            let is_removed = child.is_some_and(|child| !child.submodules.contains_key(path))
                || !(disk.has_folder(path)
                    || child.is_some_and(|child| child.sparse.contains(path)));
            *entry = match sent.get(path) {
                _ if is_removed => None,
                Some(inner) if has_files => Some(TreeEntry::submodule(self.collect(inner)?)),
                // As `git submodule deinit` leaves it.
                Some(inner) => Some(TreeEntry::submodule(inner.last_collected()?)),
                None => {
                    skipped.repositories.extend(has_files.then(|| format!("{path}/").into()));
                    child.and_then(|child| child.submodules.get(path)).cloned().or(entry.take())
                }
            };
        }
        Ok(entries)
    }
}

impl Repository<'_> {
    /// Brings `index` up to the folder.
    fn stage(
        &self,
        index: &Index,
        child: Option<&ChildIndex>,
        skipped: &mut Skipped,
    ) -> Result<()> {
        let unstaged = index.find_all(&self.private)?;
        let mut paths = [unstaged.modified, unstaged.untracked].concat();
        if let Some(ChildIndex { sparse, ignored, .. }) = child {
            // A file that the child's sparse checkout leaves out has not been deleted.
            index.set(
                unstaged
                    .deleted
                    .iter()
                    .filter(|file| sparse.contains(&file.path))
                    .map(PathChange::before),
            )?;
            // A file that the child added is included even if it is ignored. A private one never is.
            let disk = Files::new(&self.top, ignored);
            let known = HashSet::<_>::from_iter(index.ignored()?);
            paths.extend(
                ignored
                    .iter()
                    .filter(|path| {
                        !known.contains(*path) && !self.is_private(path) && disk.has(path)
                    })
                    .cloned(),
            );
        }
        let refused = BTreeSet::from_iter(index.add(&paths)?);
        skipped.repositories.extend(unstaged.repositories);
        skipped.unreadable.extend(unstaged.unreadable.into_iter().chain(refused));
        Ok(())
    }

    /// The last collected commit, if nothing has changed since.
    fn commit(
        &self,
        index: &Index,
        child: Option<&ChildGit<'_>>,
        child_index: Option<&ChildIndex>,
    ) -> Result<ObjectId> {
        let (git, base) = (&self.git, &self.context.state);
        let files = self.without_conversions(index.tree()?)?;
        // Without an index of the child's, nothing says that it stopped tracking any file.
        let mut untracked = Vec::new();
        if let Some(ChildIndex { ignored, .. }) = child_index {
            untracked.extend(index.ignored()?.into_iter().filter(|path| !ignored.contains(path)));
        }
        let tracked = git.edit_tree(&files, untracked.iter().map(|path| (path, None)))?;

        let last = self.last_collected()?;
        let earlier = self.working_tree(&last)?;
        let head = match child.zip(child.and_then(ChildGit::head)) {
            Some((child, head)) => self.fetch_commits(child, head)?,
            None => earlier.head.clone(),
        };
        if !git.is_ancestor(base, &last)? {
            // It has been synced since.
            return WorkingTree::of_child(git, [&files, &tracked], &head, &[&last, base]);
        }
        // Format 1 collected a plain commit, on top of the child's own.
        let is_plain = last == earlier.head && last != *base;
        let has_head = head == earlier.head || (is_plain && git.is_ancestor(&head, &last)?);
        let last_files = git.tree_of(&last)?;
        let last_tracked = earlier
            .tracked
            .map_or_else(|| Ok(last_files.clone()), |commit| git.tree_of(&commit))?;
        match has_head && last_files == files && last_tracked == tracked {
            true => Ok(last),
            false => WorkingTree::of_child(git, [&files, &tracked], &head, &[&last]),
        }
    }

    /// Returns the child's `head`, without the private files that it may have committed.
    fn fetch_commits(&self, child: &ChildGit<'_>, head: &ObjectId) -> Result<ObjectId> {
        let (git, Context { state, refs, .. }) = (&self.git, &self.context);
        if *head == self.context.head {
            return Ok(head.clone());
        }
        if !git.has_commit(head)? {
            child.fetch(head.as_str())?;
        }
        if self.private.is_empty() {
            return Ok(head.clone());
        }
        let known = Vec::from_iter(refs.others.values().chain([state]).map(ObjectId::as_str));
        git.rewrite(head, &known, &mut Rewritten::new(), |commit, _| {
            let mut changes = git.changes(commit, state)?;
            changes.retain(|change| change.old.is_some() && self.is_private(&change.path));
            Ok(changes)
        })
    }

    fn is_private(&self, path: &BString) -> bool {
        self.private.iter().any(|private| is_within(path, private))
    }

    fn has_in_gitmodules(&self, path: &BString) -> Result<bool> {
        if !self.top.join(".gitmodules").symlink_metadata().is_ok_and(|file| file.is_file()) {
            return Ok(false);
        }
        let find = [
            "config",
            "--file=.gitmodules",
            "--fixed-value",
            "--get-regexp",
            r"\.path$",
            &path.to_string(),
        ];
        self.git.succeeds(&find)
    }

    /// `tree`, with the sent content restored for files that differ only by git's line-ending
    /// conversion.
    fn without_conversions(&self, tree: ObjectId) -> Result<ObjectId> {
        let Some(read) = self.git.find(AS_READ)? else { return Ok(tree) };
        let sent = self.git.text(&["rev-parse", &format!("{read}^")])?.parse()?;
        let changed = self.git.changed_paths(&read, &tree)?;
        let converted = self.git.changes(&read, &sent)?;
        self.git.edit_tree(
            &tree,
            converted.iter().filter(|file| !changed.contains(&file.path)).map(PathChange::after),
        )
    }
}
