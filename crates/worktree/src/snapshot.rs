//! Recording a caller's working tree as it stands.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use envlink_policy::limits::{CODE_BYTES, IGNORE_RULES, TREE_MIB, TREE_PATHS};
use envlink_policy::text::quoted;
use envlink_policy::{Error, Listing, ObjectId, Result};
use tempfile::TempDir;

use crate::Checkout;
use crate::git::disk;
use crate::index::{Index, Tracked};
use crate::paths::{Files, listing, on_disk};
use crate::stage::Unstaged;

const SNAPSHOTS: &str = "refs/envlink/snapshots";
/// How many snapshots keep a ref. The ref protects them from `git gc`, and tells a later task what the
/// other machine may already have.
const MAX_KEPT: usize = 64;

const MESSAGE: &str = "Work in progress, as it was delegated";
const SHARED_ISOLATION_HELP: &str =
    "work in a project's folder as it is there, with shared isolation";

pub struct Snapshot {
    /// The working tree, on top of `HEAD`: staged, unstaged and untracked files, ignored ones aside.
    pub commit: ObjectId,
    /// The same without the untracked files.
    pub tracked: ObjectId,
    pub untracked: Listing,
    /// What git does not see: edits to files that it was told not to look at, and folders that it
    /// cannot read.
    pub withheld: Listing,
}

impl Checkout {
    /// Records the working tree, except the folder `secret`. A tree that a commit cannot reproduce is
    /// refused before anything is stored.
    pub fn snapshot(&self, secret: &Path) -> Result<Snapshot> {
        let (snapshot, _) = self.record(secret)?;
        let head = self.head()?;
        let made = BTreeSet::from([&snapshot.commit, &snapshot.tracked]);
        for commit in made.into_iter().filter(|commit| **commit != head) {
            self.git.set_ref(&format!("{SNAPSHOTS}/{commit}"), commit)?;
        }
        let old = self.git.refs(SNAPSHOTS, "-committerdate")?.into_iter().skip(MAX_KEPT);
        // Another task may be clearing out the same ones.
        let _ = self.git.delete_refs(old.map(|(name, _)| name));
        Ok(snapshot)
    }

    /// Refuses what [`Self::snapshot`] would, and a tree whose own changes are too much to send. It
    /// writes only to `scratch`.
    pub fn try_snapshot(&self, secret: &Path, scratch: &Path) -> Result<Snapshot> {
        let (checkout, _objects) = self.writing_to(scratch)?;
        let (snapshot, bytes) = checkout.record(secret)?;
        if bytes > CODE_BYTES.max as u64 {
            let known = [self.snapshots()?, vec![self.head()?]].concat();
            checkout.pack(&snapshot.commit, &known, &mut std::io::sink())?;
        }
        Ok(snapshot)
    }

    /// The id that the working tree would have. It writes only to `scratch`.
    pub fn tree_id(&self, secret: &Path, scratch: &Path) -> Result<ObjectId> {
        let (checkout, _objects) = self.writing_to(scratch)?;
        let index = checkout.copy_index()?;
        let unstaged = checkout.unstaged(&index, secret)?;
        checkout.measure(&unstaged)?;
        index.add(&[unstaged.modified, unstaged.untracked].concat())?;
        index.tree()
    }

    pub fn tree_of(&self, commit: &ObjectId) -> Result<ObjectId> {
        self.git.tree_of(commit)
    }

    /// The ignore rules that no tree carries, as one file: the user's, and then the repository's, which
    /// outrank them.
    pub fn ignore_rules(&self) -> Result<String> {
        let named = self.git.attempt(&["config", "--path", "core.excludesFile"])?;
        let users = match named.status.success() {
            true => {
                Some(self.top().join(named.stdout.trim_end_with(|c| c == '\n').to_path_lossy()))
            }
            false => default_ignore_file(),
        };
        let mut rules = String::new();
        for file in users.into_iter().chain([self.git.path_of("info/exclude")?]) {
            let bytes = std::fs::read(file).unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            let lines = text.trim_start_matches('\u{feff}').lines();
            let patterns = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
            rules.extend(patterns.flat_map(|line| [line, "\n"]));
        }
        IGNORE_RULES.check(rules.len()).map(|()| rules)
    }

    /// Newest first.
    pub(crate) fn snapshots(&self) -> Result<Vec<ObjectId>> {
        Ok(self.git.refs(SNAPSHOTS, "-committerdate")?.into_iter().map(|(_, id)| id).collect())
    }

    /// Also returns the size of the files that it stored.
    fn record(&self, secret: &Path) -> Result<(Snapshot, u64)> {
        let head = self.head()?;
        self.check_can_be_sent()?;
        let index = self.copy_index()?;
        let files = index.files()?;
        let submodule = files.iter().find(|file| file.entry.is_submodule());
        submodule.map_or(Ok(()), |file| Err(nested(&file.path)))?;
        let unstaged = self.unstaged(&index, secret)?;
        unstaged.repositories.first().map_or(Ok(()), |path| Err(nested(path)))?;
        TREE_PATHS.check(files.len() + unstaged.untracked.len())?;
        let bytes = self.measure(&unstaged)?;

        let add = |paths: &[BString]| match index.add(paths)?.first() {
            Some(path) => Err(cannot_be_sent(path, "is a name that git refuses")),
            None => index.tree(),
        };
        let tree = add(&unstaged.modified)?;
        let tracked = match tree == self.git.tree_of(&head)? {
            true => head.clone(),
            false => self.git.commit(&tree, &[&head], MESSAGE)?,
        };
        let commit = match unstaged.untracked.is_empty() {
            true => tracked.clone(),
            false => self.git.commit(&add(&unstaged.untracked)?, &[&head], MESSAGE)?,
        };
        let withheld = listing(self.hidden_edits(&files)?.iter().chain(&unstaged.unreadable));
        Ok((Snapshot { commit, tracked, untracked: listing(&unstaged.untracked), withheld }, bytes))
    }

    /// The size of the files that git would make a copy of, if that is within the limit.
    fn measure(&self, unstaged: &Unstaged) -> Result<u64> {
        let paths = unstaged.modified.iter().chain(&unstaged.untracked);
        let files = paths.flat_map(|path| on_disk(self.top(), path).symlink_metadata());
        let bytes = files.map(|file| file.len()).fold(0, u64::saturating_add);
        TREE_MIB.check((bytes >> 20).try_into().unwrap_or(usize::MAX)).map(|()| bytes)
    }

    fn hidden_edits(&self, files: &[Tracked]) -> Result<Vec<BString>> {
        let hidden = files.iter().filter(|file| file.is_hidden);
        let disk = Files::new(self.top(), hidden.clone().map(|file| &file.path));
        let present = Vec::from_iter(hidden.filter(|file| disk.has(&file.path)));
        if present.is_empty() {
            return Ok(Vec::new());
        }
        let index = Index::empty(self.git.clone())?;
        index.set(present.iter().map(|file| (&file.path, Some(&file.entry))))?;
        Ok(index.modified()?.into_iter().map(|change| change.path).collect())
    }

    /// The same checkout, with new objects going to a folder in `scratch`. The system's temporary folder
    /// may be in memory.
    fn writing_to(&self, scratch: &Path) -> Result<(Self, TempDir)> {
        envlink_platform::private::folder(scratch).map_err(disk)?;
        let objects = tempfile::tempdir_in(scratch).map_err(disk)?;
        let git =
            self.git.clone().with("GIT_ALTERNATE_OBJECT_DIRECTORIES", self.git.path_of("objects")?);
        Ok((Self { git: git.with("GIT_OBJECT_DIRECTORY", objects.path()) }, objects))
    }

    fn check_can_be_sent(&self) -> Result<()> {
        self.check_not_in_progress()?;
        if self.git.is_shallow()? {
            return Err(Error::invalid(
                "the repository is a shallow clone, so its history cannot travel",
            )
            .help(format!("run `git fetch --unshallow`, or {SHARED_ISOLATION_HELP}")));
        }
        let untracked = if self.includes_home() { "--cached" } else { "--others" };
        let args =
            ["ls-files", "-z", "--cached", untracked, "--exclude-standard", ":(attr:filter=lfs)"];
        let large = self.git.paths(&args)?;
        large.first().map_or(Ok(()), |path| Err(cannot_be_sent(path, "is in Git LFS")))
    }
}

fn default_ignore_file() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty());
    let usual = || Some(envlink_platform::user_home()?.join(".config"));
    Some(named.map(PathBuf::from).or_else(usual)?.join("git/ignore"))
}

fn nested(path: &BString) -> Error {
    cannot_be_sent(path, "is a submodule or a nested repository")
}

fn cannot_be_sent(path: &BString, why: &str) -> Error {
    let path = quoted(path.to_string().trim_end_matches('/'));
    Error::invalid(format!("{path} {why}, so the tree cannot travel with a task"))
        .help(SHARED_ISOLATION_HELP)
}
