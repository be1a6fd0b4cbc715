//! A temporary git index, so that a person's or child's index is never written.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use envlink_platform::files::free_space;
use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, ObjectId, Result};
use tempfile::TempDir;

use crate::confinement;
use crate::git::{Git, checked, disk, input, unreadable};
use crate::paths::on_disk;
use crate::tree::{PathChange, TreeEntry};

/// With less free space than this, a wrongly written file is reported as a full disk.
const NEARLY_FULL: u64 = 1 << 20;

pub(crate) struct Index {
    pub(crate) git: Git,
    file: PathBuf,
    _folder: TempDir,
}

/// A file in an index.
pub(crate) struct Tracked {
    pub(crate) path: BString,
    pub(crate) entry: TreeEntry,
    /// Git has been told not to look at the working tree for it.
    pub(crate) is_hidden: bool,
    /// It is one side of a conflict.
    pub(crate) is_unmerged: bool,
}

impl Index {
    pub(crate) fn empty(git: Git) -> Result<Self> {
        let folder = confinement::temporary_folder().map_err(disk)?;
        let file = folder.path().join("index");
        Ok(Self { git: git.with("GIT_INDEX_FILE", &file), file, _folder: folder })
    }

    /// Copying an index avoids hashing every file. It is empty if there is no `original`.
    pub(crate) fn copy_of(git: Git, original: &Path) -> Result<Self> {
        let index = Self::empty(git)?;
        if original.is_file() {
            copy(original, &index.file).map_err(disk)?;
        }
        Ok(index)
    }

    /// An index without cached file metadata, so git compares the content of every file.
    pub(crate) fn of_tree(git: Git, tree: &ObjectId) -> Result<Self> {
        let index = Self::empty(git.setting("core.sparseCheckout=false"))?;
        index.git.bytes(&["read-tree", tree.as_str()])?;
        Ok(index)
    }

    pub(crate) fn save_as(&self, path: &Path) -> Result<()> {
        let draft = path.with_added_extension("new");
        copy(&self.file, &draft).and_then(|()| fs::rename(draft, path)).map_err(disk)
    }

    pub(crate) fn duplicate(&self) -> Result<Self> {
        Self::copy_of(self.git.clone(), &self.file)
    }

    /// The files that `is_wanted` picks. A large index is never in memory whole.
    pub(crate) fn files(
        &self,
        mut is_wanted: impl FnMut(&Tracked) -> bool,
    ) -> Result<Vec<Tracked>> {
        let mut files = Vec::new();
        self.git.entries(&["ls-files", "-z", "-v", "--stage"], |line| {
            let (heading, path) = line.split_once_str("\t").ok_or_else(unreadable)?;
            let heading = heading.to_str_lossy();
            let [tag, mode, id, stage] = Vec::from_iter(heading.split(' '))[..] else {
                return Err(unreadable());
            };
            let entry = TreeEntry::parse(mode, id)?.ok_or_else(unreadable)?;
            // "S" is skip-worktree, and lower case is assume-unchanged.
            let (is_hidden, is_unmerged) = (matches!(tag, "S" | "s" | "h"), stage != "0");
            files.extend(
                Some(Tracked { path: path.into(), entry, is_hidden, is_unmerged })
                    .filter(&mut is_wanted),
            );
            Ok(())
        })?;
        Ok(files)
    }

    /// Ends each conflict among `files` with one of its sides, so that the file on the disk decides.
    pub(crate) fn take_one_side(&self, files: &[Tracked]) -> Result<()> {
        self.set(
            files
                .iter()
                .filter(|file| file.is_unmerged)
                .map(|file| (&file.path, Some(&file.entry))),
        )
    }

    /// Those of its files that an ignore rule matches.
    pub(crate) fn ignored(&self) -> Result<Vec<BString>> {
        self.git.paths(&["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"])
    }

    /// Has git skip these files in the working tree.
    pub(crate) fn hide<'a>(&self, paths: impl IntoIterator<Item = &'a BString>) -> Result<()> {
        let mut paths = paths.into_iter().peekable();
        if paths.peek().is_none() {
            return Ok(());
        }
        let args = ["update-index", "-z", "--skip-worktree", "--stdin"];
        self.git.bytes_with_input(&args, input(paths, 0)?).map(drop)
    }

    /// Sets entries, or with `None` removes them. Their flags and what is known of their files go.
    pub(crate) fn set<'a>(
        &self,
        entries: impl IntoIterator<Item = (&'a BString, Option<&'a TreeEntry>)>,
    ) -> Result<()> {
        self.git.set_entries(entries)
    }

    /// Stores these files of the working tree, ignored or not. Returns those whose names git refuses.
    pub(crate) fn add(&self, paths: &[BString]) -> Result<Vec<BString>> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let args = ["update-index", "-z", "--add", "--remove", "--replace", "--stdin"];
        let output = self.git.attempt_with_input(&args, input(paths, 0)?)?;
        let refused = output.stderr.lines().filter_map(|line| line.strip_prefix(b"Ignoring path "));
        let refused = refused.map(BString::from).collect();
        checked(&args, output).map(|_| refused)
    }

    /// The entries whose files differ, except hidden ones. Only the mode of `new` is meaningful.
    pub(crate) fn modified(&self) -> Result<Vec<PathChange>> {
        self.refresh()?;
        Ok(self.touched()?.0)
    }

    /// Reads the files whose times are not those that it has, and notes which are unchanged.
    pub(crate) fn refresh(&self) -> Result<()> {
        self.git.attempt(&["update-index", "-q", "--ignore-submodules", "--refresh"]).map(drop)
    }

    /// The entries whose files may differ, and the files that git could not look at.
    pub(crate) fn touched(&self) -> Result<(Vec<PathChange>, Vec<BString>)> {
        let args = ["diff-files", "-z", "--ignore-submodules"];
        let output = self.git.attempt(&args)?;
        let denied =
            output.stderr.lines().filter_map(|line| line.strip_suffix(b": Permission denied"));
        let denied =
            denied.filter(|path| !path.starts_with(b"warning: ")).map(BString::from).collect();
        Ok((PathChange::parse_all(&checked(&args, output)?)?, denied))
    }

    pub(crate) fn tree(&self) -> Result<ObjectId> {
        // A partial clone lacks the files that it has never checked out.
        self.git.text(&["write-tree", "--missing-ok"])?.parse()
    }

    /// Writes `paths`, or else all that are not hidden, over whatever is there, and reads each back.
    ///
    /// Returns those that are right and still read as changed, because they were committed with other
    /// line ends than their attributes ask for.
    pub(crate) fn check_out(&self, paths: Option<&[BString]>) -> Result<Vec<BString>> {
        let written = match paths {
            Some(paths) => self.git.bytes_with_input(
                &["checkout-index", "--force", "-z", "--stdin"],
                input(paths, 0)?,
            ),
            None => self.git.bytes(&["checkout-index", "--force", "--all"]),
        };
        let wanted = paths.map(HashSet::<_>::from_iter);
        let is_wanted =
            |file: &PathChange| wanted.as_ref().is_none_or(|own| own.contains(&file.path));
        let read_back = |PathChange { path, old, new }| {
            let is_right = match (old, new) {
                (Some(TreeEntry { mode, id }), Some(new))
                    if new.mode == mode && new.is_regular() =>
                {
                    let name = format!("--path={path}");
                    let expected = self.git.bytes(&["cat-file", "--filters", &name, id.as_str()]);
                    let found = fs::read(on_disk(&self.git.folder, &path));
                    expected.is_ok_and(|expected| found.is_ok_and(|found| found == expected))
                }
                _ => false,
            };
            if is_right { Ok(path) } else { Err(not_written(&path)) }
        };
        let unstable = written
            .and_then(|_| self.modified()?.into_iter().filter(is_wanted).map(read_back).collect());
        // Git does not say why it could not write a file.
        unstable.map_err(|error| match free_space(&self.git.folder) {
            Some(..NEARLY_FULL) => disk(std::io::ErrorKind::StorageFull.into()),
            _ => error,
        })
    }
}

impl Git {
    /// As [`Index::set`], in whichever index this git uses.
    pub(crate) fn set_entries<'a>(
        &self,
        entries: impl IntoIterator<Item = (&'a BString, Option<&'a TreeEntry>)>,
    ) -> Result<()> {
        let (mut removed, mut lines) = (Vec::new(), Vec::new());
        for (path, entry) in entries {
            match entry {
                Some(TreeEntry { mode, id }) => {
                    lines.push([format!("{mode:o} {id}\t").as_bytes(), path].concat())
                }
                None => removed.push(path),
            }
        }
        if !removed.is_empty() {
            let args = ["update-index", "-z", "--force-remove", "--stdin"];
            self.bytes_with_input(&args, input(removed, 0)?)?;
        }
        if !lines.is_empty() {
            self.bytes_with_input(&["update-index", "-z", "--index-info"], input(lines, 0)?)?;
        }
        Ok(())
    }

    /// The tree of `original`, with these entries set or removed.
    pub(crate) fn edit_tree<'a>(
        &self,
        original: &ObjectId,
        entries: impl IntoIterator<Item = (&'a BString, Option<&'a TreeEntry>)>,
    ) -> Result<ObjectId> {
        let mut entries = entries.into_iter().peekable();
        if entries.peek().is_none() {
            return self.tree_of(original);
        }
        let index = Index::of_tree(self.clone(), original)?;
        index.set(entries).and_then(|()| index.tree())
    }
}

pub(crate) fn not_written(path: &BString) -> Error {
    let message = format!("{} was not written correctly", quoted(&path.to_string()));
    Error::new(Code::OrchestrationError, message)
        .help("check the disk, and that its file system is case-sensitive")
}

/// Keeps the timestamp, which git uses to decide which files to compare.
fn copy(original: &Path, copy: &Path) -> std::io::Result<()> {
    let age = original.metadata()?.modified()?;
    fs::copy(original, copy)?;
    File::options().write(true).open(copy)?.set_modified(age)
}
