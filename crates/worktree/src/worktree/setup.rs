//! Telling whether a project's setup has to run again in a workspace that it has run in.
//!
//! It depends on the files that it read, and on the names in the folders that it listed or read a file in.
//! Their access times tell which those are. Where the disk keeps none, it depends on the whole tree.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, FileTimes};
use std::path::Path;
use std::time::SystemTime;

use bstr::{BString, ByteSlice};
use envlink_crypto::fingerprint;
use envlink_platform::files::remove_all;
use envlink_policy::{ObjectId, Result};
use serde::{Deserialize, Serialize};

use super::Worktree;
use super::repository::Repository;
use crate::git::disk;
use crate::paths::{Files, FolderSet, below, entries, on_disk, parent_of};
use crate::stamp::{Version, version};

/// A file in the node's git directory, which passes to the workspace's next holder.
pub(super) const RECORD: &str = "setup.json";
/// Another, which exists once the setup has run for this thread's tree, or was found not to be needed.
const CHECKED: &str = "set-up";

/// It has what all runs of one command have read, since a tool such as make reads only what has changed.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    command: String,
    state: State,
    read: BTreeMap<String, Version>,
    listed: BTreeSet<String>,
    /// Stands for the names in the `listed` folders.
    names: String,
    /// The caller's `HEAD`, if it asked git.
    head: Option<ObjectId>,
    /// The untracked paths that appeared while it ran, and what was then directly in such a folder.
    made: BTreeSet<String>,
    untracked_before: BTreeSet<String>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
enum State {
    #[default]
    Failed,
    Running,
    /// It succeeded, and changed files that the next holder of the workspace does not get.
    ChangedTree,
    Succeeded,
}

impl Worktree {
    /// Whether `command` has to run. If so, call [`Self::end_setup`] after it.
    pub fn begin_setup(&self, command: &str) -> Result<bool> {
        if self.own.join(CHECKED).exists() {
            return Ok(false);
        }
        let repositories = self.repositories(&self.context_in(None)?)?;
        let paths = self.possible_inputs(&repositories)?;
        let record = self.record().filter(|record| record.command == command);
        let mut record =
            record.unwrap_or_else(|| Record { command: command.into(), ..Record::default() });
        if self.is_up_to_date(&record, &paths, &repositories[0]) {
            return fs::write(self.own.join(CHECKED), "").map(|()| false).map_err(disk);
        }
        record.untracked_before = untracked(&repositories)?;
        // After a crash, the times still tell what the interrupted run has read.
        if record.state != State::Running && self.keeps_access_times() {
            let disk = Files::new(&self.top, []);
            for path in paths.iter().chain([&"".into(), &".git/HEAD".into()]) {
                // A link keeps its time, and so counts as read.
                if disk.at(path).is_some_and(|found| found.is_file() || found.is_dir()) {
                    forget_access(&on_disk(&self.top, path));
                }
            }
        }
        record.state = State::Running;
        self.forget_stamp()?;
        self.save_record(&record).map(|()| true)
    }

    pub fn end_setup(&self, has_succeeded: bool) -> Result<()> {
        let Some(mut record) = self.record() else { return Ok(()) };
        let repositories = self.repositories(&self.context_in(None)?)?;
        let paths = self.possible_inputs(&repositories)?;
        for path in paths.iter().chain([&"".into()]) {
            let (file, name) = (on_disk(&self.top, path), path.to_string());
            if !was_accessed(&file) {
                continue;
            }
            if file.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                record.listed.insert(name);
            } else {
                record.listed.insert(parent_of(path).as_bstr().to_string());
                record.read.insert(name, 0);
            }
        }
        record.read.iter_mut().for_each(|(path, own)| *own = version(&self.top, path.as_bytes()));
        record.names = names_in(&record.listed, &paths);
        let has_asked_git = record.head.is_some() || was_accessed(&self.top.join(".git/HEAD"));
        record.head = has_asked_git.then(|| repositories[0].context.head.clone());
        let (before, after) =
            (std::mem::take(&mut record.untracked_before), untracked(&repositories)?);
        record.made = after
            .into_iter()
            .filter(|path| record.made.contains(path) || !before.contains(path))
            .collect();

        let folders = record.made.iter().filter(|path| path.ends_with('/'));
        let inner = folders.flat_map(|folder| {
            entries(&self.top.join(folder))
                .filter_map(move |own| Some(format!("{folder}{}", own.file_name()?.to_str()?)))
        });
        record.made.extend(Vec::from_iter(inner));

        // A name that is not text cannot be recorded.
        let is_repeatable = || {
            Ok::<_, envlink_policy::Error>(
                paths.iter().all(|path| path.is_utf8())
                    && self.changes_so_far()?.commit == repositories[0].last_collected()?,
            )
        };
        record.state = match has_succeeded {
            false => State::Failed,
            true if is_repeatable()? => State::Succeeded,
            true => State::ChangedTree,
        };
        self.save_record(&record)?;
        if has_succeeded { fs::write(self.own.join(CHECKED), "").map_err(disk) } else { Ok(()) }
    }

    /// Call when the caller's tree has changed.
    pub(super) fn recheck_setup(&self) -> Result<()> {
        remove_all(&self.own.join(CHECKED)).map_err(disk)
    }

    /// Call when something that it may have written to is replaced.
    pub(super) fn invalidate_setup(&self) -> Result<()> {
        let Some(record) = self.record().filter(|record| record.state != State::Running) else {
            return Ok(());
        };
        self.save_record(&Record { state: State::Failed, ..record })
    }

    /// For a worktree of format 1, which kept this in the child's git directory.
    pub(super) fn adopt_setup(&self) -> Result<()> {
        match self.top.join(".git/envlink-set-up").exists() {
            true => fs::write(self.own.join(CHECKED), "").map_err(disk),
            false => Ok(()),
        }
    }

    fn is_up_to_date(
        &self,
        record: &Record,
        paths: &[BString],
        outermost: &Repository<'_>,
    ) -> bool {
        (record.state == State::Succeeded
            || (record.state == State::ChangedTree && self.is_ready()))
            && record.read.iter().all(|(path, was)| version(&self.top, path.as_bytes()) == *was)
            && record.names == names_in(&record.listed, paths)
            && record.head.as_ref().is_none_or(|head| *head == outermost.context.head)
            && record.made.iter().all(|path| self.top.join(path).symlink_metadata().is_ok())
    }

    /// The files that came from the caller, and their folders.
    fn possible_inputs(&self, repositories: &[Repository<'_>]) -> Result<Vec<BString>> {
        let mut paths = Vec::from_iter(
            repositories[0].context.included.iter().map(|path| path.as_str().into()),
        );
        for Repository { folder, context, .. } in repositories {
            let list =
                ["ls-tree", "-r", "-z", "--name-only", "--full-tree", context.state.as_str()];
            self.mirror.git.entries(&list, |path| {
                paths.push(below(folder, path));
                Ok(())
            })?;
        }
        let mut folders = FolderSet::default();
        paths.iter().for_each(|path| folders.add_those_of(path));
        paths.extend(folders);
        Ok(paths)
    }

    fn keeps_access_times(&self) -> bool {
        let (file, folder) = (self.own.join("HEAD"), &self.own);
        [&file, folder].into_iter().all(|path| forget_access(path))
            && fs::read(&file).is_ok()
            && folder.read_dir().is_ok_and(|mut entries| entries.next().is_some())
            && [&file, folder].into_iter().all(|path| was_accessed(path))
    }

    fn record(&self) -> Option<Record> {
        serde_json::from_slice(&fs::read(self.own.join(RECORD)).ok()?).ok()
    }

    fn save_record(&self, record: &Record) -> Result<()> {
        let text = serde_json::to_vec(record).map_err(|cause| disk(cause.into()))?;
        fs::write(self.own.join(RECORD), text).map_err(disk)
    }
}

fn untracked(repositories: &[Repository<'_>]) -> Result<BTreeSet<String>> {
    let mut paths = BTreeSet::new();
    for repository in repositories.iter().filter(|repository| repository.top.is_dir()) {
        let own = repository.untracked()?.into_iter();
        paths.extend(own.map(|path| below(&repository.folder, path).to_string()));
    }
    Ok(paths)
}

fn names_in(folders: &BTreeSet<String>, paths: &[BString]) -> String {
    let names = paths.iter().filter(|path| folders.contains(&*parent_of(path).to_str_lossy()));
    fingerprint(bstr::join([0], names))
}

/// Returns whether it could.
fn forget_access(path: &Path) -> bool {
    let never = FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH);
    File::open(path).and_then(|file| file.set_times(never)).is_ok()
}

fn was_accessed(path: &Path) -> bool {
    !path
        .symlink_metadata()
        .and_then(|file| file.accessed())
        .is_ok_and(|at| at == SystemTime::UNIX_EPOCH)
}
