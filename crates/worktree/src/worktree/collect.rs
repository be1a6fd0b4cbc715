//! Recording a child's work as a commit.
//!
//! The child's repository is only read as data: its index by path, and its commits by a fetch, which git
//! keeps safe against the settings of the repository that it reads.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::process::Output;

use bstr::BString;
use envlink_policy::{Leftover, ObjectId, Result};

use super::repository::{COLLECTED, Repository};
use crate::context::Context;
use crate::git::checked;
use crate::index::Index;
use crate::paths::{Files, is_empty_folder, is_within, on_disk};
use crate::rewrite::Rewritten;
use crate::tree::{PathChange, TreeEntry};
use crate::working_tree::WorkingTree;

/// On top of the commit that was checked out: the same files as git reads them back, if that differs.
pub(super) const AS_READ: &str = "refs/envlink/as-read";

/// The refs of the child's repository, by name.
pub(super) type ChildRefs = BTreeMap<String, ObjectId>;

/// What the child's index says that its files do not.
struct ChildIndex {
    submodules: HashMap<BString, TreeEntry>,
    /// The files that its sparse checkout leaves out.
    sparse: HashSet<BString>,
    /// The files that it tracks although they are ignored.
    ignored: HashSet<BString>,
}

/// What could not be staged.
#[derive(Default)]
pub(super) struct Skipped {
    pub(super) repositories: Vec<BString>,
    /// Paths that cannot be read, or whose names git refuses.
    pub(super) unreadable: Vec<BString>,
}

impl Repository<'_> {
    /// Returns the commit of its working tree, which names those of its submodules among `all`.
    pub(super) fn collect(&self, all: &[Self], leftovers: &mut Vec<Leftover>) -> Result<ObjectId> {
        let (refs, child) = (self.child_refs()?, self.child_index().ok().flatten());
        let index = Index::copy_of(self.git.clone(), &self.own.join("index"))?;
        let special = index.files(|file| file.is_hidden || file.entry.is_submodule())?;
        let disk = Files::new(&self.top, []);

        let mut skipped = Skipped::default();
        let mut submodules = BTreeMap::from_iter(
            special
                .iter()
                .filter(|file| file.entry.is_submodule())
                .map(|file| (file.path.clone(), Some(file.entry.clone()))),
        );
        let checked_out = HashMap::<_, _>::from_iter(self.submodules(all));
        submodules.extend(checked_out.keys().map(|path| (path.clone(), None)));
        for (path, entry) in &mut submodules {
            let is_empty = is_empty_folder(&on_disk(&self.top, path));
            let in_child = child.as_ref().map(|child| child.submodules.get(path));
            let is_gone = !disk.has_folder(path)
                && !child.as_ref().is_some_and(|child| child.sparse.contains(path));
            *entry = match checked_out.get(path) {
                _ if is_gone || in_child == Some(None) => None,
                // As `git submodule deinit` leaves it.
                Some(inner) if is_empty || !disk.has_folder(path) => {
                    Some(TreeEntry::submodule(inner.last_collected()?))
                }
                Some(inner) => Some(TreeEntry::submodule(inner.collect(all, leftovers)?)),
                None => {
                    skipped.repositories.extend(
                        (!is_empty && disk.has_folder(path)).then(|| format!("{path}/").into()),
                    );
                    in_child.flatten().cloned().or(entry.take())
                }
            };
        }
        // The child has written a file that was left out.
        let written = special.iter().filter(|file| file.is_hidden && disk.has(&file.path));
        index.set(
            written
                .map(|file| (&file.path, Some(&file.entry)))
                .chain(submodules.iter().map(|(path, entry)| (path, entry.as_ref()))),
        )?;
        self.stage(&index, child.as_ref(), &mut skipped)?;

        let head = refs.as_ref().and_then(|refs| refs.get("HEAD"));
        let commit = self.commit(&index, child.as_ref(), head)?;
        self.git.set_ref(COLLECTED, &commit)?;
        index.save_as(&self.own.join("index"))?;
        leftovers.extend(self.leftovers(&index, skipped, refs.as_ref(), &commit)?);
        Ok(commit)
    }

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
            let (disk, known) =
                (Files::new(&self.top, ignored), HashSet::<_>::from_iter(index.ignored()?));
            let is_added = |path: &&BString| {
                !known.contains(*path) && !self.is_private(path) && disk.has(path)
            };
            paths.extend(ignored.iter().filter(is_added).cloned());
        }
        let refused = BTreeSet::from_iter(index.add(&paths)?);
        skipped.repositories.extend(unstaged.repositories);
        skipped.unreadable.extend(unstaged.unreadable.into_iter().chain(refused));
        Ok(())
    }

    fn commit(
        &self,
        index: &Index,
        child: Option<&ChildIndex>,
        head: Option<&ObjectId>,
    ) -> Result<ObjectId> {
        let (git, base) = (&self.git, &self.context.state);
        let files = self.without_conversions(index.tree()?)?;
        // Without an index of the child's, nothing says that it stopped tracking any file.
        let mut untracked = child.map(|_| index.ignored()).transpose()?.unwrap_or_default();
        untracked.retain(|path| child.is_some_and(|child| !child.ignored.contains(path)));
        let tracked = git.edit_tree(&files, untracked.iter().map(|path| (path, None)))?;

        let last = self.last_collected()?;
        let (last_head, last_tracked) = match last == *base {
            true => (self.context.head.clone(), None),
            false => WorkingTree::of(git, &last).map(|own| (own.head, own.tracked))?,
        };
        let head = &head.map_or_else(|| Ok(last_head.clone()), |head| self.fetch_commits(head))?;
        let has_base = git.is_ancestor(base, &last)?;
        // Format 1 collected a plain commit, on top of the child's own.
        let has_head = *head == last_head
            || (last == last_head && last != *base && git.is_ancestor(head, &last)?);
        if has_base
            && has_head
            && git.tree_of(&last)? == files
            && git.tree_of(last_tracked.as_ref().unwrap_or(&last))? == tracked
        {
            return Ok(last);
        }
        let earlier = Vec::from_iter([&last].into_iter().chain((!has_base).then_some(base)));
        WorkingTree::commit(git, [&files, &tracked], head, &earlier)
    }

    /// Returns the child's `HEAD`, without the private files that it may have committed.
    fn fetch_commits(&self, head: &ObjectId) -> Result<ObjectId> {
        let (git, Context { state, refs, .. }) = (&self.git, &self.context);
        if *head == self.context.head {
            return Ok(head.clone());
        }
        if !git.has_commit(head)? {
            checked(&["fetch"], self.fetch_from_child(&[head.as_str()])?)?;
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
        self.private.iter().any(|own| is_within(path, own))
    }

    /// `tree`, with the sent content restored for files that differ only by git's line-ending
    /// conversion.
    fn without_conversions(&self, tree: ObjectId) -> Result<ObjectId> {
        let Some(read) = self.git.find(AS_READ)? else { return Ok(tree) };
        let sent = self.git.text(&["rev-parse", &format!("{read}^")])?.parse()?;
        let (changed, converted) =
            (self.git.changed_paths(&read, &tree)?, self.git.changes(&read, &sent)?);
        let untouched = converted.iter().filter(|file| !changed.contains(&file.path));
        self.git.edit_tree(&tree, untouched.map(PathChange::after))
    }

    /// `None` if the child has left an empty one, or none.
    fn child_index(&self) -> Result<Option<ChildIndex>> {
        let (index, disk) = (
            Index::copy_of(self.git.clone(), &self.top.join(".git/index"))?,
            Files::new(&self.top, []),
        );
        let (mut submodules, mut sparse, mut is_empty) = (HashMap::new(), HashSet::new(), true);
        index.files(|file| {
            is_empty = false;
            sparse.extend(
                (file.is_hidden && disk.at(&file.path).is_none()).then(|| file.path.clone()),
            );
            submodules
                .extend(file.entry.is_submodule().then(|| (file.path.clone(), file.entry.clone())));
            false
        })?;
        let ignored = index.ignored()?.into_iter().collect();
        Ok((!is_empty).then_some(ChildIndex { submodules, sparse, ignored }))
    }

    /// `None` if the child has left no repository that git can read.
    fn child_refs(&self) -> Result<Option<ChildRefs>> {
        let listed =
            self.git.clone().local().attempt(&["ls-remote", "--", &self.child_git_dir()])?;
        let text = String::from_utf8_lossy(&listed.stdout);
        let refs = text.lines().filter_map(|line| line.split_once('\t'));
        let refs = refs.map(|(id, name)| Ok((name.to_owned(), id.parse()?)));
        listed.status.success().then(|| refs.collect()).transpose()
    }

    pub(super) fn fetch_from_child(&self, wanted: &[&str]) -> Result<Output> {
        let fetch = [
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-recurse-submodules",
            "--update-shallow",
            "--",
            &self.child_git_dir(),
        ];
        self.git.clone().local().setting("gc.auto=0").attempt(&[&fetch, wanted].concat())
    }

    fn child_git_dir(&self) -> String {
        self.top.join(".git").to_string_lossy().into_owned()
    }
}
