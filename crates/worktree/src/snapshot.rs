//! Recording a working tree as it stands, through an index of our own.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use envlink_policy::limits::{Bound, TREE_MIB};
use envlink_policy::text::quoted;
use envlink_policy::{Error, ObjectId, Result};
use tempfile::TempDir;

use crate::Checkout;
use crate::git::{Git, disk, input};

pub(crate) const SNAPSHOTS: &str = "refs/envlink/snapshots";
/// The latest snapshots keep a ref. It guards them from git's pruning, and tells a later task what the
/// other machine may have.
const KEPT: usize = 64;

/// An index that holds the working tree: staged, unstaged and untracked files, ignored ones aside.
pub(crate) struct Staged {
    pub(crate) git: Git,
    pub(crate) tree: ObjectId,
    /// The first untracked repository in the working tree. None of them is staged.
    left_out: Option<String>,
    _folder: TempDir,
}

impl Checkout {
    /// A commit of the working tree, on top of `HEAD`. The folder `secret` stays out of it.
    ///
    /// A tree that could not be reproduced from that commit is refused.
    pub fn snapshot(&self, secret: &Path) -> Result<ObjectId> {
        let head = self.head()?;
        self.check_whole()?;
        let staged = Staged::new(self.git.clone(), Some(secret), Some(TREE_MIB))?;
        if let Some(path) = staged.nested_repository()? {
            return Err(Error::invalid(format!(
                "{} is a submodule or a nested repository, which cannot travel with a task",
                quoted(&path)
            ))
            .help("name a project that has it, and work in its folder as it is"));
        }
        if staged.tree == self.git.tree_of(&head)? {
            return Ok(head);
        }
        let commit =
            self.git.commit(&staged.tree, &[&head], "Work in progress, as it was delegated")?;
        self.git.set_ref(&format!("{SNAPSHOTS}/{commit}"), &commit)?;
        let old: Vec<_> = self
            .snapshots()?
            .iter()
            .skip(KEPT)
            .map(|old| format!("delete {SNAPSHOTS}/{old}"))
            .collect();
        if !old.is_empty() {
            // Another task may be clearing out the same ones.
            let _ = self.git.fed(&["update-ref", "--stdin"], input(old)?);
        }
        Ok(commit)
    }

    /// The id that the working tree would have, found without writing to the repository.
    ///
    /// Git's copies go in `scratch` meanwhile: the system's temporary folder may be in memory.
    pub fn tree_id(&self, secret: &Path, scratch: &Path) -> Result<ObjectId> {
        envlink_platform::private::folder(scratch).map_err(disk)?;
        let objects = tempfile::tempdir_in(scratch).map_err(disk)?;
        let git =
            self.git.clone().with("GIT_ALTERNATE_OBJECT_DIRECTORIES", self.git.path_of("objects")?);
        let git = git.with("GIT_OBJECT_DIRECTORY", objects.path());
        Ok(Staged::new(git, Some(secret), Some(TREE_MIB))?.tree)
    }

    /// Newest first.
    pub(crate) fn snapshots(&self) -> Result<Vec<ObjectId>> {
        let listed = self.git.text(&[
            "for-each-ref",
            "--sort=-committerdate",
            "--format=%(objectname)",
            SNAPSHOTS,
        ])?;
        listed.lines().map(str::parse).collect()
    }

    pub(crate) fn check_settled(&self) -> Result<()> {
        if self.git.find("MERGE_HEAD")?.is_some()
            || !self.git.bytes(&["ls-files", "--unmerged"])?.is_empty()
        {
            return Err(Error::invalid("a merge is in progress in the repository")
                .help("finish it or abort it first"));
        }
        Ok(())
    }

    fn check_whole(&self) -> Result<()> {
        self.check_settled()?;
        if self.git.text(&["rev-parse", "--is-shallow-repository"])? == "true" {
            return Err(Error::invalid(
                "the repository is a shallow clone, so its history cannot travel",
            )
            .help("run `git fetch --unshallow`"));
        }
        let large = self.git.paths(&[
            "ls-files",
            "-z",
            "--cached",
            "--others",
            "--exclude-standard",
            ":(attr:filter=lfs)",
        ])?;
        large.first().map_or(Ok(()), |path| {
            Err(Error::invalid(format!(
                "{} is in Git LFS, whose files cannot travel with a task",
                quoted(path)
            ))
            .help("name a project that has them, and work in its folder as it is"))
        })
    }
}

impl Staged {
    /// `mebibytes` bounds the new and changed files, of which git makes a copy.
    pub(crate) fn new(git: Git, secret: Option<&Path>, mebibytes: Option<Bound>) -> Result<Self> {
        let (folder, real) = (tempfile::tempdir().map_err(disk)?, git.path_of("index")?);
        let index = folder.path().join("index");
        // A copy spares hashing every file. Git goes by its age in deciding which files to look into.
        if let Ok(age) = real.metadata().and_then(|real| real.modified()) {
            std::fs::copy(&real, &index).map_err(disk)?;
            File::options()
                .write(true)
                .open(&index)
                .and_then(|copy| copy.set_modified(age))
                .map_err(disk)?;
        }
        let git = git.with("GIT_INDEX_FILE", index);
        // Also files that are marked as unchanged. It fails if any has changed, which is no matter.
        git.attempt(&["update-index", "-q", "--ignore-submodules", "--really-refresh"])?;

        let inside = secret
            .and_then(|secret| secret.strip_prefix(&git.folder).ok())
            .map(Path::to_string_lossy);
        // Git refuses to be told of a path that it ignores anyway.
        let inside = inside.filter(|path| {
            !git.succeeds(&["check-ignore", "--quiet", "--", path]).unwrap_or(false)
        });
        let mut excluded = Vec::from_iter(inside.as_deref().map(exclusion));

        // Only `--killed` lists a repository that has taken the place of a file.
        let list = ["ls-files", "-z", "--others", "--modified", "--killed", "--exclude-standard"];
        let pending = BTreeSet::from_iter(git.paths(&over_all_but(&list, &excluded))?);
        if let Some(bound) = mebibytes {
            let files = pending.iter().flat_map(|path| git.folder.join(path).symlink_metadata());
            let bytes = files.map(|file| file.len()).fold(0, u64::saturating_add);
            bound.check((bytes >> 20).try_into().unwrap_or(usize::MAX))?;
        }
        // These are repositories. Git would add a bare commit id, and gives up on one that has none.
        let repositories = || pending.iter().filter(|path| path.ends_with('/'));
        excluded.extend(repositories().map(|path| exclusion(path)));
        let left_out = repositories().next().map(|path| path.trim_end_matches('/').to_owned());

        git.bytes(&over_all_but(&["add", "--all"], &excluded))?;
        Ok(Self { tree: git.text(&["write-tree"])?.parse()?, git, left_out, _folder: folder })
    }

    /// A folder whose files are not in the tree, because it is a repository of its own.
    pub(crate) fn nested_repository(&self) -> Result<Option<String>> {
        let entries = self.git.paths(&["ls-files", "--stage", "-z"])?;
        let link = entries.iter().find(|entry| entry.starts_with("160000 "));
        let tracked = link.and_then(|entry| Some(entry.split_once('\t')?.1.to_owned()));
        Ok(tracked.or_else(|| self.left_out.clone()))
    }
}

fn exclusion(path: &str) -> String {
    format!(":(exclude,literal){path}")
}

/// The arguments that have `command` work on the whole tree but for what is `excluded`.
fn over_all_but<'a>(command: &[&'a str], excluded: &'a [String]) -> Vec<&'a str> {
    command.iter().copied().chain(["--", "."]).chain(excluded.iter().map(String::as_str)).collect()
}
