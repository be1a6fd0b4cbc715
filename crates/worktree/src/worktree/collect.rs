//! Recording a child's work as a commit.
//!
//! The child's repository is only read as data: its index by path, and its commits by a fetch, which git
//! keeps safe against the settings of the repository that it reads.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bstr::BString;
use envlink_policy::{Code, Error, Leftover, ObjectId, Result};

use super::{AS_READ, COLLECTED, RECREATED, STARTED_OVER, Worktree};
use crate::branch::STILL_ON_DISK;
use crate::git::{checked, disk};
use crate::index::{Index, Tracked};
use crate::paths::{Files, is_within};

/// Has a ref for each follow-up run, by its number: the work as it was when that run began.
const BEFORE_RUN: &str = "refs/envlink/before-run";

/// The child's work so far, as a commit that descends from the base and from every earlier collected
/// one.
pub struct CollectedChanges {
    pub commit: ObjectId,
    /// What the child made that is not in the commit.
    pub leftovers: Vec<Leftover>,
}

/// The refs of the child's repository, by name.
pub(super) type Refs = BTreeMap<String, ObjectId>;

/// What bringing the index up to date found.
pub(super) struct Staged {
    /// The paths that are now in the index.
    pub(super) paths: Vec<BString>,
    pub(super) repositories: Vec<BString>,
    /// Paths that cannot be read, or whose names git refuses.
    pub(super) unreadable: Vec<BString>,
}

impl Worktree {
    /// Records the child's work, committed or not, and leaves its files, index and branch as they are.
    pub fn collect_changes(&self) -> Result<CollectedChanges> {
        self.open()?;
        let refs = self.child_refs()?;
        let index = Index::copy_of(self.git.clone(), &self.own.join("index"))?;
        let child_files =
            Index::copy_of(self.git.clone(), &self.top.join(".git/index"))?.files().ok();
        let staged = self.stage(&index, child_files.as_deref().unwrap_or_default())?;
        let head = refs.as_ref().and_then(|refs| refs.get("HEAD"));
        let commit = self.commit(&index, child_files.as_deref(), head)?;
        self.git.set_ref(COLLECTED, &commit)?;
        index.save_as(&self.own.join("index"))?;
        Ok(CollectedChanges {
            leftovers: self.leftovers(&index, staged, refs.as_ref(), &commit)?,
            commit,
        })
    }

    /// Records the work of the runs before `run`, which is about to change it. `continues_task` if one
    /// of them belongs to a task that is still open.
    pub fn begin_run(&self, run: u32, continues_task: bool) -> Result<()> {
        let CollectedChanges { commit, leftovers } = self.collect_changes()?;
        let was_recreated = self.own.join(RECREATED).exists();
        // `null` records that the earlier runs' work was deleted.
        let leftovers = Some(leftovers).filter(|_| !was_recreated);
        let listed = serde_json::to_vec(&leftovers).map_err(|cause| disk(cause.into()))?;
        std::fs::write(self.leftovers_file(run), listed).map_err(disk)?;
        self.git.set_ref(&format!("{BEFORE_RUN}/{run}"), &commit)?;
        if was_recreated && !continues_task {
            std::fs::rename(self.own.join(RECREATED), self.own.join(STARTED_OVER)).map_err(disk)?;
        }
        Ok(())
    }

    /// As [`Self::collect_changes`], without the changes of the runs after `run`.
    pub fn collect_changes_after(&self, run: Option<u32>) -> Result<CollectedChanges> {
        if self.was_deleted() || self.own.join(RECREATED).exists() {
            return Err(deleted());
        }
        // A worktree that could never be made has no changes.
        if !self.exists() && self.mirror.git.find(&self.removed_ref())?.is_none() {
            return Ok(CollectedChanges { commit: self.base.clone(), leftovers: Vec::new() });
        }
        self.open()?;
        let number = |name: &str| name.rsplit('/').next()?.parse::<u32>().ok();
        let records = self.git.refs(BEFORE_RUN, "version:refname")?.into_iter();
        let mut records = records.filter_map(|(name, commit)| Some((number(&name)?, commit)));
        let Some((next, commit)) = records.find(|(next, _)| run.is_some_and(|run| *next > run))
        else {
            return self.collect_changes();
        };
        let file = std::fs::read(self.leftovers_file(next)).map_err(disk)?;
        let leftovers: Option<_> =
            serde_json::from_slice(&file).map_err(|cause| disk(cause.into()))?;
        Ok(CollectedChanges { commit, leftovers: leftovers.ok_or_else(deleted)? })
    }

    fn leftovers_file(&self, run: u32) -> std::path::PathBuf {
        self.own.join(format!("before-run-{run}.json"))
    }

    /// Brings `index` up to the folder.
    fn stage(&self, index: &Index, child_files: &[Tracked]) -> Result<Staged> {
        let shared = self.shared_paths();
        let files = Files::new(&self.top, child_files.iter().map(|file| &file.path));
        let known = index.files()?;
        let unstaged = index.find_all(&shared)?;

        // A file that the child's sparse checkout leaves out has not been deleted.
        let sparse =
            child_files.iter().filter(|file| file.is_hidden && files.at(&file.path).is_none());
        let sparse: HashSet<_> = sparse.map(|file| &file.path).collect();
        let kept = known.iter().filter(|file| sparse.contains(&file.path));
        index.set(kept.map(|file| (&file.path, Some(&file.entry))))?;

        // A file that the child added is included even if it is ignored. A path that the owner shares
        // never is.
        let known: HashSet<_> = known.iter().map(|file| &file.path).collect();
        let added = child_files.iter().map(|file| &file.path).filter(|path| {
            !known.contains(path)
                && !shared.iter().any(|own| is_within(path, own))
                && files.has(path)
        });
        let mut paths = [unstaged.modified, unstaged.untracked, added.cloned().collect()].concat();
        let refused = BTreeSet::from_iter(index.add(&paths)?);

        let deleted: HashSet<_> = unstaged.deleted.iter().collect();
        paths.retain(|path| !refused.contains(path));
        paths.extend(known.difference(&deleted).map(|path| (*path).clone()));
        let unreadable = unstaged.unreadable.into_iter().chain(refused).collect();
        Ok(Staged { paths, repositories: unstaged.repositories, unreadable })
    }

    fn commit(
        &self,
        index: &Index,
        child_files: Option<&[Tracked]>,
        head: Option<&ObjectId>,
    ) -> Result<ObjectId> {
        let git = &self.git;
        let whole = self.without_conversions(index.tree()?)?;
        let last = git.find(COLLECTED)?.unwrap_or_else(|| self.base.clone());
        let head = head.unwrap_or(&last);
        if git.find(&format!("{head}^{{commit}}"))?.is_none() {
            checked(&["fetch"], self.fetch_from_child(&[head.as_str()])?)?;
        }
        let tracked = self.without_untracked(index, child_files, &whole)?;
        let parents = match (git.is_ancestor(head, &last)?, git.is_ancestor(&last, head)?) {
            (true, _) if self.is_recorded_in(&last, &whole, &tracked)? => return Ok(last),
            (true, _) => vec![&last],
            (false, true) => vec![head],
            (false, false) => vec![&last, head],
        };
        let commit = match parents[..] {
            [only] if git.tree_of(only)? == tracked => only.clone(),
            _ => git.commit(&tracked, &parents, "Changes from a delegated task")?,
        };
        if tracked == whole { Ok(commit) } else { git.commit(&whole, &[&commit], STILL_ON_DISK) }
    }

    /// Whether `commit` has the files of `whole`, and already records that only `tracked` is tracked.
    fn is_recorded_in(
        &self,
        commit: &ObjectId,
        whole: &ObjectId,
        tracked: &ObjectId,
    ) -> Result<bool> {
        let is_same = self.git.tree_of(commit)? == *whole;
        if !is_same || tracked == whole {
            return Ok(is_same);
        }
        Ok(self.git.text(&["log", "-1", "--format=%s", commit.as_str()])? == STILL_ON_DISK
            && self.git.find(&format!("{commit}^^{{tree}}"))?.as_ref() == Some(tracked))
    }

    /// `tree`, with the sent content restored for files that differ only by git's line-ending
    /// conversion.
    fn without_conversions(&self, tree: ObjectId) -> Result<ObjectId> {
        let (Some(read), Some(sent)) =
            (self.git.find(AS_READ)?, self.git.find(&format!("{AS_READ}^"))?)
        else {
            return Ok(tree);
        };
        let changed: HashSet<_> =
            self.git.changes(&read, &tree)?.into_iter().map(|own| own.path).collect();
        let converted = self.git.changes(&read, &sent)?;
        let untouched = converted.iter().filter(|file| !changed.contains(&file.path));
        let index = Index::of_tree(self.git.clone(), &tree)?;
        index.set(untouched.map(|file| (&file.path, file.new.as_ref())))?;
        index.tree()
    }

    /// `tree`, less the files that are now ignored and that the child does not track.
    fn without_untracked(
        &self,
        index: &Index,
        child_files: Option<&[Tracked]>,
        tree: &ObjectId,
    ) -> Result<ObjectId> {
        // Without an index of the child's, nothing says that it stopped tracking any.
        let Some(child_files) = child_files.filter(|files| !files.is_empty()) else {
            return Ok(tree.clone());
        };
        let tracked: HashSet<_> = child_files.iter().map(|file| &file.path).collect();
        let mut ignored =
            index.git.paths(&["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"])?;
        ignored.retain(|path| !tracked.contains(path));
        if ignored.is_empty() {
            return Ok(tree.clone());
        }
        let index = Index::of_tree(self.git.clone(), tree)?;
        index.set(ignored.iter().map(|path| (path, None)))?;
        index.tree()
    }

    /// `None` if the child has left no repository that git can read.
    fn child_refs(&self) -> Result<Option<Refs>> {
        let listed =
            self.git.clone().local().attempt(&["ls-remote", "--", &self.child_git_dir()])?;
        let text = String::from_utf8_lossy(&listed.stdout);
        let refs = text.lines().filter_map(|line| line.split_once('\t'));
        let refs = refs.map(|(id, name)| Ok((name.to_owned(), id.parse()?)));
        listed.status.success().then(|| refs.collect()).transpose()
    }

    pub(super) fn fetch_from_child(&self, wanted: &[&str]) -> Result<std::process::Output> {
        let fetch =
            ["fetch", "--quiet", "--no-tags", "--update-shallow", "--", &self.child_git_dir()];
        self.git.clone().local().attempt(&[&fetch, wanted].concat())
    }

    fn child_git_dir(&self) -> String {
        self.top.join(".git").to_string_lossy().into_owned()
    }
}

fn deleted() -> Error {
    Error::new(
        Code::OrchestrationError,
        "the worktree was deleted before its changes were collected",
    )
}
