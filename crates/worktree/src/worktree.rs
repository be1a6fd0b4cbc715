//! A thread's copy of code that was sent, and the child's work on it.
//!
//! It is in a [workspace], which is a folder that one thread holds at a time. A worktree that has given
//! up its workspace is made again from the mirror when a follow-up needs it.

mod child_git;
mod child_setup;
mod clean;
mod collect;
mod create;
mod handover;
mod leftovers;
mod ready;
mod relocate;
mod repository;
mod setup;
mod share;
mod switch;
mod sync;
mod workspace;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use envlink_policy::{Code, Error, Leftover, ObjectId, Result, ThreadId, WorktreeInfo};
use parking_lot::Mutex;

use self::collect::Collector;
use self::repository::Repository;
pub use self::share::Sharing;
use crate::Mirror;
use crate::bundle::Writer;
use crate::confinement::SandboxFolder;
use crate::context::{Context, Sent};
use crate::git::{Git, disk};
use crate::parallel::both;
use crate::paths::{create_subfolder, entries};

/// The latest collected commit that the caller has confirmed storing.
const STORED: &str = "refs/envlink/stored";
/// Has a ref for each follow-up run, by its number: the work as it was when that run began.
const BEFORE_RUN: &str = "refs/envlink/before-run";
/// A file in the node's git directory, from when a deleted worktree is made again until every task that
/// lost work by it has ended and another run begins. Then it is renamed to `STARTED_OVER`.
const RECREATED: &str = "recreated";
const STARTED_OVER: &str = "started-over";
/// A file in the node's git directory that exists once the caller has what the latest run did.
const REPORTED: &str = "told";

/// Commits, each with the number of a run, in order.
type ByRun = Vec<(u32, ObjectId)>;

#[derive(Clone)]
pub struct Worktree {
    thread: ThreadId,
    top: PathBuf,
    /// The node's git directory for the outermost repository, which also has its other records.
    own: PathBuf,
    git: Git,
    mirror: Mirror,
    /// The context that it began with.
    first: ObjectId,
    /// The contexts that syncs have given it, once they have been read.
    synced: Arc<Mutex<Option<ByRun>>>,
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
        Self::of(site, Mirror::at(&site.mirror))
    }

    /// Another on the same mirror.
    pub fn beside(&self, site: &WorktreeInfo) -> Self {
        Self::of(site, self.mirror.clone())
    }

    fn of(site: &WorktreeInfo, mirror: Mirror) -> Self {
        let top = workspace::held_by(site, &mirror).unwrap_or_else(|| site.top.clone());
        let own = workspace::git_dir_of(&top);
        let (thread, first, git) = (site.owner.clone(), site.base.clone(), Git::private(&own));
        Self { thread, top, own, git, mirror, first, synced: Arc::default() }
    }

    /// The same in another workspace.
    fn moved_to(&self, top: PathBuf) -> Self {
        let own = workspace::git_dir_of(&top);
        Self { git: Git::private(&own), top, own, ..self.clone() }
    }

    /// Its workspace, or the one that it had last.
    pub fn top(&self) -> &Path {
        &self.top
    }

    /// Does `work` on it, as a workspace that a sandbox can write has to be worked on. Besides its own files, the
    /// work can then read only `readable`.
    pub fn confined<T: Send>(
        &self,
        readable: &[PathBuf],
        work: impl FnOnce(&Self) -> Result<T> + Send,
    ) -> Result<T> {
        match SandboxFolder::containing(&self.top).filter(|_| self.exists()) {
            Some(folder) => {
                folder.confine_worktree(&self.mirror.git.folder, readable, || work(self))
            }
            None => work(self),
        }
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

    pub fn leftovers_were_reported(&self) -> bool {
        self.own.join(REPORTED).exists()
    }

    /// Records the child's work, committed or not, and leaves its files, index and branch as they are.
    pub fn collect_changes(&self) -> Result<CollectedChanges> {
        self.collect(false)
    }

    /// As [`Self::collect_changes`], for a child that may still be running. Nothing is recorded.
    pub fn changes_so_far(&self) -> Result<CollectedChanges> {
        if self.exists() { self.collect(true) } else { self.collect_changes_after(None) }
    }

    fn collect(&self, only_looks: bool) -> Result<CollectedChanges> {
        self.open()?;
        let read = || {
            let context = self.context_in(None)?;
            let repositories = self.repositories(&context)?;
            Ok((repositories[0].last_collected()?, repositories, context))
        };
        let (is_untouched, (mut commit, repositories, context)) =
            both(|| self.is_untouched(), read)?;
        let mut collector =
            Collector { repositories: &repositories, only_looks, leftovers: Vec::new() };
        if !is_untouched {
            commit = collector.collect(&repositories[0])?;
        } else if !only_looks {
            collector.leftovers.extend(repositories.iter().flat_map(Repository::new_ignored_files));
        }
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
        if !self.exists() {
            return self.stored_changes();
        }
        self.open()?;
        let has_follow_ups = entries(&self.own).any(|file| is_leftovers_file(&file));
        let records = if has_follow_ups { by_run(&self.git, BEFORE_RUN)? } else { Vec::new() };
        let Some((next, commit)) =
            records.into_iter().find(|(next, _)| run.is_some_and(|run| *next > run))
        else {
            return self.collect_changes();
        };
        let context = self.context_in(run)?;
        let base = Context::of(&self.mirror.git, &context)?.state;
        let file = fs::read(self.leftovers_file(next)).map_err(disk)?;
        let leftovers: Option<_> =
            serde_json::from_slice(&file).map_err(|cause| disk(cause.into()))?;
        Ok(CollectedChanges { base, commit, leftovers: leftovers.ok_or_else(deleted)?, context })
    }

    /// Those of a worktree that has given up its workspace, or could never be made.
    fn stored_changes(&self) -> Result<CollectedChanges> {
        let context = self.context_in(None)?;
        let outermost = self.repositories(&context)?.swap_remove(0);
        let (base, commit) = (outermost.context.state.clone(), outermost.start()?);
        Ok(CollectedChanges { base, commit, leftovers: Vec::new(), context })
    }

    /// Bundles collected changes for a caller that has their base. It may have deleted earlier ones.
    pub fn bundle(&self, changes: &CollectedChanges, to: &mut File) -> Result<()> {
        let mut bundle = Writer::new(to);
        if changes.commit != changes.base {
            let repositories = self.repositories(&changes.context)?;
            repositories[0].bundle(&changes.commit, &repositories, &mut bundle)?;
        }
        bundle.finish()
    }

    pub fn mark_stored(&self, commit: &ObjectId) -> Result<()> {
        if !self.exists() {
            return Ok(());
        }
        self.open()?;
        self.git.advance_ref(STORED, commit)?;
        fs::write(self.own.join(REPORTED), "").map_err(disk)
    }

    pub fn is_stored(&self, changes: &CollectedChanges) -> Result<bool> {
        Ok(self.git.find(STORED)?.as_ref() == Some(&changes.commit))
    }

    /// The context that it had in `run`, or has now.
    fn context_in(&self, run: Option<u32>) -> Result<ObjectId> {
        let latest =
            self.syncs()?.into_iter().rfind(|(since, _)| run.is_none_or(|run| *since <= run));
        Ok(latest.map_or_else(|| self.first.clone(), |(_, context)| context))
    }

    fn syncs(&self) -> Result<ByRun> {
        let mut known = self.synced.lock();
        let synced = match known.take() {
            Some(synced) => synced,
            None => by_run(&self.mirror.git, &Mirror::synced_refs(self.thread.as_str()))?,
        };
        Ok(known.insert(synced).clone())
    }

    /// The outermost repository, and then each submodule before those that are in it.
    fn repositories(&self, context: &ObjectId) -> Result<Vec<Repository<'_>>> {
        let all = Sent::all(context, |_| Ok(self.mirror.git.clone()))?;
        let mut private = BTreeSet::from_iter(self.shared_paths());
        private.extend(all[0].context.included.iter().map(|path| path.as_str().into()));
        // A file that came with an earlier sync is still there.
        if *context != self.first {
            for earlier in self.syncs()?.iter().map(|(_, context)| context).chain([&self.first]) {
                private.extend(
                    Context::of(&self.mirror.git, earlier)?.included.into_iter().map(Into::into),
                );
            }
        }
        let is_whole = self.mirror.is_whole(context)?;
        all.into_iter().map(|sent| Repository::new(self, sent, &private, is_whole)).collect()
    }

    fn leftovers_file(&self, run: u32) -> PathBuf {
        self.own.join(format!("before-run-{run}.json"))
    }
}

/// The refs below `prefix` that are named by the number of a run, in order.
fn by_run(git: &Git, prefix: &str) -> Result<ByRun> {
    let refs = git.refs(prefix, "version:refname")?.into_iter();
    Ok(refs.filter_map(|(name, id)| Some((name.rsplit('/').next()?.parse().ok()?, id))).collect())
}

fn is_leftovers_file(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"before-run-"))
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
