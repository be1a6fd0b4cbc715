//! Noting how a worktree is when its child begins. Whatever is different later is the child's.

use std::collections::HashSet;
use std::fs;
use std::time::SystemTime;

use bstr::BString;
use envlink_platform::files::remove_all;
use envlink_policy::Result;
use walkdir::WalkDir;

use super::repository::Repository;
use super::{REPORTED, Worktree};
use crate::git::{disk, fields, input};
use crate::parallel::both;
use crate::paths::{FolderSet, below, in_git, on_disk};
use crate::stamp::{Draft, Stamp, next_tick};

/// Files in the node's git directory. The first exists once the child has begun.
pub(super) const READY: &str = "prepared";
/// The [`Stamp`] of every path whose change git could see.
pub(super) const STAMP: &str = "stamp";
/// Each repository's untracked paths. They came from the caller, the owner or an earlier thread.
pub(super) const UNTRACKED: &str = "untracked";

impl Worktree {
    /// Call before each run. `has_set_up` if the project's setup has just run.
    pub fn mark_ready(&self, has_set_up: bool) -> Result<()> {
        remove_all(&self.own.join(REPORTED)).map_err(disk)?;
        if self.is_ready() && !has_set_up {
            return Ok(());
        }
        let stamp = self.stamp();
        if has_set_up || !stamp.exists() {
            let mut draft = stamp.draft()?;
            self.watch(&mut draft, ".git", |_| true)?;
            for repository in self.repositories(&self.context_in(None)?)? {
                if repository.top.is_dir() {
                    repository.note_untracked_and_watch(&mut draft)?;
                }
            }
            if has_set_up {
                draft.make_inexact()?;
            }
            draft.save()?;
        }
        let (now, file) = (next_tick(&self.own.join(READY))?, self.ready_time_file());
        fs::create_dir_all(self.mirror.ready_times())
            .and_then(|()| fs::File::create(file)?.set_modified(now))
            .map_err(disk)
    }

    /// When its child began. The child did not write any file that is older.
    pub fn ready_at(&self) -> Option<SystemTime> {
        self.ready_time_file().metadata().ok()?.modified().ok()
    }

    /// Whether the workspace has no ignored file from before its child began.
    pub fn began_without_ignored_files(&self) -> bool {
        fs::read(self.own.join(UNTRACKED)).unwrap_or_default().is_empty()
    }

    /// Whether its child has begun.
    pub fn is_ready(&self) -> bool {
        self.own.join(READY).exists()
    }

    /// Whether nothing has happened to it that git would see.
    pub(super) fn is_untouched(&self) -> Result<bool> {
        let stamp = self.stamp();
        Ok(stamp.exists() && stamp.touched()?.is_empty())
    }

    pub(super) fn stamp(&self) -> Stamp {
        Stamp::new(self.own.join(STAMP), &self.top)
    }

    /// For when the node changes more than the content of files, before the child begins.
    pub(super) fn forget_stamp(&self) -> Result<()> {
        if self.is_ready() { Ok(()) } else { remove_all(&self.own.join(STAMP)).map_err(disk) }
    }

    fn ready_time_file(&self) -> std::path::PathBuf {
        self.mirror.ready_times().join(self.thread.as_str())
    }

    /// Adds what `is_wanted` picks at and below `folder`, which is a path from the top.
    fn watch(
        &self,
        draft: &mut Draft<'_>,
        folder: impl AsRef<[u8]>,
        is_wanted: impl Fn(&walkdir::DirEntry) -> bool,
    ) -> Result<()> {
        let entries =
            WalkDir::new(on_disk(&self.top, &folder.as_ref().into())).follow_root_links(false);
        let wanted = entries.into_iter().flatten().filter(is_wanted);
        let mut paths =
            wanted.filter_map(|entry| entry.path().strip_prefix(&self.top).ok().map(in_git));
        paths.try_for_each(|path| draft.add(path))
    }
}

impl Repository<'_> {
    /// All that is not in the index, ignored or not, and a folder as one entry if none of it is.
    pub(super) fn untracked(&self) -> Result<Vec<BString>> {
        self.git.paths(&["ls-files", "-z", "--others", "--directory"])
    }

    pub(super) fn untracked_when_ready(&self) -> Vec<BString> {
        fields(&fs::read(self.own.join(UNTRACKED)).unwrap_or_default())
    }

    /// Adds its tracked files, and every folder in which a new file may not be ignored.
    fn note_untracked_and_watch(&self, draft: &mut Draft<'_>) -> Result<()> {
        let mut tracked_folders = FolderSet::default();
        let add = |path: &[u8]| {
            tracked_folders.add_those_of(path);
            draft.add(below(&self.folder, path))
        };
        let ((), untracked) =
            both(|| self.git.entries(&["ls-files", "-z"], add), || self.untracked())?;
        let listed = untracked.iter().flat_map(|path| [path.as_slice(), &[0]]);
        fs::write(self.own.join(UNTRACKED), bstr::concat(listed)).map_err(disk)?;

        for path in tracked_folders.into_iter().chain([".git".into()]) {
            draft.add(below(&self.folder, path))?;
        }
        // With its slash, a folder would match a rule such as `out/*`, which can have exceptions.
        let mut folders = Vec::from_iter(
            untracked.iter().filter_map(|path| path.strip_suffix(b"/")).map(BString::from),
        );
        if !folders.is_empty() {
            let args = ["check-ignore", "-z", "--stdin"];
            let ignored = fields(&self.git.attempt_with_input(&args, input(&folders, 0)?)?.stdout);
            let ignored = HashSet::<_>::from_iter(&ignored);
            folders.retain(|folder| !ignored.contains(folder));
        }
        for folder in folders {
            self.worktree.watch(draft, below(&self.folder, folder), |entry| {
                entry.file_type().is_dir() || entry.file_name() == ".gitignore"
            })?;
        }
        draft.add(self.folder.as_str().into())
    }
}
