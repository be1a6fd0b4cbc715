//! Finding what a child made that is not part of its collected changes.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::time::SystemTime;

use bstr::{BString, ByteSlice};
use envlink_platform::files::changed_at;
use envlink_policy::{Leftover, LeftoverKind, ObjectId, Result};
use walkdir::WalkDir;

use super::child_git::{ChildGit, ChildRefs};
use super::collect::Skipped;
use super::repository::Repository;
use crate::branch::RESULTS;
use crate::checkout::{APPLIED, OWN_REFS};
use crate::index::Index;
use crate::paths::{FolderSet, below, entries, in_git, on_disk};

/// Up to this many new files in a folder are listed by name. With more, the folder is listed.
const MAX_LISTED_FILES: usize = 3;

impl Repository<'_> {
    /// The leftovers of one that has not been touched where git looks.
    pub(super) fn new_ignored_files(&self) -> Vec<Leftover> {
        self.ignored_leftovers(&self.untracked_when_ready(), &HashSet::new())
    }

    /// `index` and `commit` are those of the collected changes.
    pub(super) fn leftovers(
        &self,
        index: &Index,
        Skipped { repositories, unreadable }: Skipped,
        child: Option<&ChildGit<'_>>,
        commit: &ObjectId,
    ) -> Result<Vec<Leftover>> {
        let named = |kind, name: &dyn ToString| {
            let is_path = matches!(kind, LeftoverKind::Unreadable | LeftoverKind::Repository);
            let name = match self.folder.as_str() {
                folder if is_path || folder.is_empty() => {
                    below(folder, name.to_string()).to_string()
                }
                folder => format!("{} in {folder}", name.to_string()),
            };
            Leftover { kind, name }
        };
        let refs = child.map(|child| &child.refs);
        let mut found = Vec::new();
        if refs.is_none() && self.top.join(".git").exists() {
            found.push(named(LeftoverKind::Unreadable, &".git/"));
        }
        let head = child.and_then(ChildGit::head);
        let is_new =
            |(name, id): &(&String, &ObjectId)| self.context.refs.others.get(*name) != Some(id);
        for (name, id) in refs.into_iter().flatten().filter(is_new) {
            if name == "refs/stash" {
                found.push(named(LeftoverKind::Stash, &"stash"));
            } else if let Some(branch) = name.strip_prefix("refs/heads/")
                && !self.git.is_ancestor(id, commit)?
                // The commits that were collected may have been rewritten.
                && !head.map_or(Ok(false), |head| self.git.is_ancestor(id, head))?
                && !refs.is_some_and(|refs| was_applied(refs, branch))
            {
                found.push(named(LeftoverKind::Branch, &branch));
            } else if let Some(tag) =
                name.strip_prefix("refs/tags/").filter(|tag| !tag.ends_with('}'))
            {
                found.push(named(LeftoverKind::Tag, &tag));
            }
        }
        if let Some(child) = child {
            // Their commits are in the child's git directory, which the next thread does not get.
            let linked = entries(&child.folder.join("worktrees"))
                .filter_map(|own| Some(format!(".git/worktrees/{}/", own.file_name()?.display())));
            found.extend(linked.map(|name| named(LeftoverKind::Repository, &name)));
            found.extend(self.abandoned(child)?.iter().map(|id| named(LeftoverKind::Commit, id)));
        }
        let mut folders = FolderSet::default();
        index.git.entries(&["ls-files", "-z"], |path| {
            folders.add_those_of(path);
            Ok(())
        })?;
        let inner =
            folders.into_iter().filter(|folder| on_disk(&self.top, folder).join(".git").exists());
        found.extend(
            inner.map(|folder| named(LeftoverKind::Repository, &format!("{folder}/.git/"))),
        );
        found.extend(unreadable.iter().map(|path| named(LeftoverKind::Unreadable, path)));
        found.extend(repositories.iter().map(|path| named(LeftoverKind::Repository, path)));
        let listed: HashSet<_> = repositories.iter().chain(&unreadable).collect();

        found.extend(self.ignored_leftovers(&self.untracked()?, &listed));
        Ok(found)
    }

    /// What the child has written among the `untracked` paths, other than below those that are `listed`.
    fn ignored_leftovers(
        &self,
        untracked: &[BString],
        listed: &HashSet<&BString>,
    ) -> Vec<Leftover> {
        let (earlier, began) =
            (HashSet::<_>::from_iter(self.untracked_when_ready()), self.worktree.ready_at());
        let mut names = Vec::new();
        for path in untracked.iter().filter(|path| !listed.contains(path)) {
            let mut made = self.made_in(path, began.filter(|_| earlier.contains(path)));
            made.retain(|file| !listed.iter().any(|own| file.starts_with(own)));
            names.extend(if made.len() > MAX_LISTED_FILES { vec![path.clone()] } else { made });
        }
        let named = |path| Leftover {
            kind: LeftoverKind::Ignored,
            name: below(&self.folder, path).to_string(),
        };
        names.into_iter().map(named).collect()
    }

    /// The commits that the child made on no branch and then moved away from, by its reflog.
    fn abandoned(&self, child: &ChildGit<'_>) -> Result<BTreeSet<ObjectId>> {
        let log = fs::read(child.folder.join("logs/HEAD")).unwrap_or_default();
        let left = log.lines().filter_map(|line| {
            line.split_once_str("\tcheckout: moving from ")?.1.split_str(" ").next()
        });
        let mut abandoned = BTreeSet::new();
        for id in BTreeSet::from_iter(left)
            .into_iter()
            .filter_map(|id| id.to_str_lossy().parse::<ObjectId>().ok())
        {
            // The node's repository has every commit that was sent or collected.
            abandoned.extend((!self.git.has_commit(&id)?).then_some(id));
        }
        Ok(abandoned)
    }

    /// The files at or below `path` that were written after `since`, up to `MAX_LISTED_FILES` and one
    /// more.
    fn made_in(&self, path: &BString, since: Option<SystemTime>) -> Vec<BString> {
        let place = on_disk(&self.top, &path.trim_end_with(|c| c == '/').into());
        let entries = WalkDir::new(place).follow_root_links(false).sort_by_file_name().into_iter();
        let is_new = |entry: &walkdir::DirEntry| {
            let changed = || changed_at(&entry.metadata().ok()?).ok();
            !entry.file_type().is_dir() && since.is_none_or(|since| changed() >= Some(since))
        };
        let files = entries.filter_map(|entry| match entry {
            Ok(entry) => is_new(&entry).then(|| entry.into_path()),
            Err(unreadable) => unreadable.path().map(Into::into),
        });
        files
            .take(MAX_LISTED_FILES + 1)
            .filter_map(|file| file.strip_prefix(&self.top).ok().map(in_git))
            .collect()
    }
}

/// Whether `branch` is the result of a task that the child delegated and then applied.
fn was_applied(refs: &ChildRefs, branch: &str) -> bool {
    let result = refs.get(&format!("{RESULTS}/{branch}"));
    let applied = format!("{OWN_REFS}/{APPLIED}/");
    refs.iter().any(|(name, id)| name.starts_with(&applied) && Some(id) == result)
}
