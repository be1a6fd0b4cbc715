//! The folder in which a child works on code that was sent.

mod child_git;
mod child_setup;
mod collect;
mod create;
mod leftovers;
mod relocate;
mod repository;
mod share;
mod sync;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use envlink_platform::files::{changed_at, remove_all};
use envlink_policy::{Code, Error, Leftover, ObjectId, Result, WorktreeInfo};
use walkdir::WalkDir;

use self::collect::Collector;
use self::repository::Repository;
pub use self::share::Sharing;
use crate::Mirror;
use crate::bundle::Writer;
use crate::context::{Context, Sent};
use crate::git::{Git, disk};
use crate::paths::create_subfolder;

/// The latest collected commit that the caller has confirmed storing.
const STORED: &str = "refs/envlink/stored";
/// Has a ref for each follow-up run, by its number: the work as it was when that run began.
const BEFORE_RUN: &str = "refs/envlink/before-run";
/// A file in the node's git directory, from when a deleted worktree is made again until every task that
/// lost work by it has ended and another run begins. Then it is renamed to `STARTED_OVER`.
const RECREATED: &str = "recreated";
const STARTED_OVER: &str = "started-over";
const SET_UP: &str = ".git/envlink-set-up";

pub struct Worktree {
    top: PathBuf,
    /// The node's git directory for the outermost repository, which also has its other records.
    own: PathBuf,
    git: Git,
    mirror: Mirror,
    /// The context that it began with.
    first: ObjectId,
}

/// The child's work so far.
pub struct CollectedChanges {
    /// The caller's working tree, as the child last got it.
    pub base: ObjectId,
    /// It descends from `base` and from every earlier collected commit.
    pub commit: ObjectId,
    /// What the child made that is not in the commit.
    pub leftovers: Vec<Leftover>,
    context: ObjectId,
}

impl Worktree {
    pub fn at(site: &WorktreeInfo) -> Self {
        let (own, mirror) = (site.top.with_added_extension("git"), Mirror::at(&site.mirror));
        Self {
            git: Git::private(&own),
            top: site.top.clone(),
            own,
            mirror,
            first: site.base.clone(),
        }
    }

    /// Whether `folder` was left by an interrupted creation or removal of a worktree or mirror.
    pub fn is_incomplete(folder: &Path) -> bool {
        match folder.extension() {
            Some(extension) => {
                extension == "removed"
                    || (extension == "git" && !folder.with_extension("").exists())
            }
            None => {
                folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".tmp"))
            }
        }
    }

    pub fn exists(&self) -> bool {
        self.top.exists()
    }

    /// Whether it was deleted and made again, so that it may lack the changes of earlier tasks.
    pub fn has_started_over(&self) -> bool {
        self.own.join(STARTED_OVER).exists()
    }

    /// Makes it ready for a run in the subfolder `folder`, which it creates if needed.
    pub fn enter(&self, folder: &Path) -> Result<()> {
        self.repositories(&self.context_in(None)?)?
            .iter()
            .try_for_each(Repository::write_settings)?;
        let within = folder.strip_prefix(&self.top).unwrap_or(folder);
        let folder = create_subfolder(&self.top, within)?;
        // Git, run there by an agent, would take it for a bare repository and obey its settings.
        let mut below_top = folder.ancestors().take(within.components().count());
        match below_top.find(|folder| folder.join("HEAD").symlink_metadata().is_ok()) {
            Some(_) => Err(Error::invalid("the caller's subfolder looks like a git directory")),
            None => Ok(()),
        }
    }

    pub fn is_set_up(&self) -> bool {
        self.top.join(SET_UP).exists()
    }

    pub fn mark_set_up(&self) -> Result<()> {
        fs::write(self.top.join(SET_UP), "").map_err(disk)
    }

    /// Call before each run. Before the first, untracked files come from the caller, or from the owner's
    /// shared paths or setup command. Whatever appears later is the child's.
    pub fn mark_prepared(&self) -> Result<()> {
        remove_all(&self.own.join(leftovers::REPORTED)).map_err(disk)?;
        let repositories = self.repositories(&self.context_in(None)?)?;
        repositories
            .iter()
            .filter(|own| own.top.is_dir())
            .try_for_each(|own| own.mark_prepared(self.is_set_up()))
    }

    /// When it was ready for its first run. What is older is not of the child's making.
    pub fn prepared_at(&self) -> Option<std::time::SystemTime> {
        changed_at(&self.own.join(leftovers::PREPARED).metadata().ok()?).ok()
    }

    pub fn leftovers_were_reported(&self) -> bool {
        self.own.join(leftovers::REPORTED).exists()
    }

    /// Records the child's work, committed or not, and leaves its files, index and branch as they are.
    pub fn collect_changes(&self) -> Result<CollectedChanges> {
        self.collect(false)
    }

    /// As [`Self::collect_changes`], for a child that may be at work. Nothing is recorded.
    pub fn changes_so_far(&self) -> Result<CollectedChanges> {
        if self.exists() { self.collect(true) } else { self.collect_changes_after(None) }
    }

    fn collect(&self, only_looks: bool) -> Result<CollectedChanges> {
        self.open()?;
        let context = self.context_in(None)?;
        let repositories = self.repositories(&context)?;
        let mut collector =
            Collector { repositories: &repositories, only_looks, leftovers: Vec::new() };
        let commit = collector.collect(&repositories[0])?;
        Ok(CollectedChanges {
            base: repositories[0].context.state.clone(),
            commit,
            leftovers: collector.leftovers,
            context,
        })
    }

    /// Records the work of the runs before `run`, which is about to change it. `continues_task` if one
    /// of them belongs to a task that is still open.
    pub fn begin_run(&self, run: u32, continues_task: bool) -> Result<()> {
        let CollectedChanges { commit, leftovers, .. } = self.collect_changes()?;
        let was_recreated = self.own.join(RECREATED).exists();
        // `null` records that the earlier runs' work was deleted.
        let leftovers = Some(leftovers).filter(|_| !was_recreated);
        let listed = serde_json::to_vec(&leftovers).map_err(|cause| disk(cause.into()))?;
        fs::write(self.leftovers_file(run), listed).map_err(disk)?;
        self.git.set_ref(&format!("{BEFORE_RUN}/{run}"), &commit)?;
        if was_recreated && !continues_task {
            fs::rename(self.own.join(RECREATED), self.own.join(STARTED_OVER)).map_err(disk)?;
        }
        Ok(())
    }

    /// As [`Self::collect_changes`], without the changes of the runs after `run`.
    pub fn collect_changes_after(&self, run: Option<u32>) -> Result<CollectedChanges> {
        if self.was_deleted() || self.own.join(RECREATED).exists() {
            return Err(deleted());
        }
        if self.exists() {
            self.open()?;
        }
        let context = self.context_in(run)?;
        let base = Context::of(&self.mirror.git, &context)?.state;
        // A worktree that could never be made has no changes.
        if !self.exists() && self.mirror.git.find(&Mirror::removed_ref(&self.name()))?.is_none() {
            return Ok(CollectedChanges {
                commit: base.clone(),
                base,
                leftovers: Vec::new(),
                context,
            });
        }
        self.open()?;
        let mut records = by_run(&self.git, BEFORE_RUN)?.into_iter();
        let Some((next, commit)) = records.find(|(next, _)| run.is_some_and(|run| *next > run))
        else {
            return self.collect_changes();
        };
        let file = fs::read(self.leftovers_file(next)).map_err(disk)?;
        let leftovers: Option<_> =
            serde_json::from_slice(&file).map_err(|cause| disk(cause.into()))?;
        Ok(CollectedChanges { base, commit, leftovers: leftovers.ok_or_else(deleted)?, context })
    }

    /// Bundles collected changes for a caller that has their base. It may have deleted earlier ones.
    pub fn bundle(&self, changes: &CollectedChanges, to: &mut File) -> Result<()> {
        let repositories = self.repositories(&changes.context)?;
        let mut bundle = Writer::new(to);
        repositories[0].bundle(&changes.commit, &repositories, &mut bundle)?;
        bundle.finish()
    }

    pub fn mark_stored(&self, commit: &ObjectId) -> Result<()> {
        if !self.exists() {
            return Ok(());
        }
        self.open()?;
        self.git.advance_ref(STORED, commit)?;
        fs::write(self.own.join(leftovers::REPORTED), "").map_err(disk)
    }

    pub fn is_stored(&self, changes: &CollectedChanges) -> Result<bool> {
        Ok(self.git.find(STORED)?.as_ref() == Some(&changes.commit))
    }

    /// The total size of its files, in bytes.
    pub fn size(&self) -> u64 {
        let entries = [&self.top, &self.own].into_iter().flat_map(WalkDir::new).flatten();
        entries.filter_map(|entry| Some(entry.metadata().ok()?.len())).sum()
    }

    /// Removes it with all that is in it, once its changes [are stored](Self::is_stored). The mirror keeps
    /// them, for a follow-up.
    pub fn remove(&self) -> Result<()> {
        self.repositories(&self.context_in(None)?)?
            .iter()
            .try_for_each(Repository::keep_in_mirror)?;
        self.mirror.repack();
        // Renamed first, so that a crash cannot leave a partial tree that looks like the child's
        // deletions.
        let removed = self.top.with_added_extension("removed");
        remove_all(&removed)
            .and_then(|()| remove_all(&self.created_marker()))
            .and_then(|()| fs::rename(&self.top, &removed))
            .and_then(|()| remove_all(&self.own))
            .and_then(|()| remove_all(&removed))
            .map_err(disk)
    }

    /// The id of its thread.
    fn name(&self) -> String {
        self.top.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The context that it had in `run`, or has now.
    fn context_in(&self, run: Option<u32>) -> Result<ObjectId> {
        let synced = by_run(&self.mirror.git, &Mirror::synced_refs(&self.name()))?;
        let latest = synced.into_iter().rfind(|(since, _)| run.is_none_or(|run| *since <= run));
        Ok(latest.map_or_else(|| self.first.clone(), |(_, context)| context))
    }

    /// The outermost repository, and then each submodule before those that are in it.
    fn repositories(&self, context: &ObjectId) -> Result<Vec<Repository<'_>>> {
        let all = Sent::all(context, |_| Ok(self.mirror.git.clone()))?;
        let mut private = BTreeSet::from_iter(self.shared_paths());
        private.extend(all[0].context.included.iter().map(|path| path.as_str().into()));
        // A file that came with an earlier sync is still there.
        if *context != self.first {
            let synced = by_run(&self.mirror.git, &Mirror::synced_refs(&self.name()))?;
            for earlier in synced.iter().map(|(_, context)| context).chain([&self.first]) {
                private.extend(
                    Context::of(&self.mirror.git, earlier)?.included.into_iter().map(Into::into),
                );
            }
        }
        let is_whole = self.mirror.is_whole(context)?;
        all.into_iter().map(|sent| Repository::new(self, sent, &private, is_whole)).collect()
    }

    fn created_marker(&self) -> PathBuf {
        self.mirror.worktree_markers().join(self.name())
    }

    /// Whether something other than the node deleted it, with any work that was not yet collected.
    fn was_deleted(&self) -> bool {
        !self.exists() && self.created_marker().exists()
    }

    fn leftovers_file(&self, run: u32) -> PathBuf {
        self.own.join(format!("before-run-{run}.json"))
    }
}

/// The refs below `prefix` that are named by the number of a run, in order.
fn by_run(git: &Git, prefix: &str) -> Result<Vec<(u32, ObjectId)>> {
    let refs = git.refs(prefix, "version:refname")?.into_iter();
    Ok(refs.filter_map(|(name, id)| Some((name.rsplit('/').next()?.parse().ok()?, id))).collect())
}

fn append(file: &Path, bytes: &[u8]) -> Result<()> {
    let file = File::options().create(true).append(true).open(file);
    file.and_then(|mut file| std::io::Write::write_all(&mut file, bytes)).map_err(disk)
}

fn deleted() -> Error {
    Error::new(
        Code::OrchestrationError,
        "the worktree was deleted before its changes were collected",
    )
}
