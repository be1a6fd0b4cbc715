//! Git's paths, which are any bytes, on a disk and in messages.

use std::collections::{BTreeSet, HashMap, HashSet, btree_set};
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice, ByteVec};
use envlink_policy::text::quoted;
use envlink_policy::{Error, Listing, Result};

use crate::git::disk;

/// The files below a folder, as git would see them.
pub(crate) struct Files<'a> {
    top: &'a Path,
    /// Paths that differ from another only in case. Some disks give one file for both.
    case_collisions: HashSet<BString>,
}

impl<'a> Files<'a> {
    /// `paths` are those that will be asked about, each once.
    pub(crate) fn new<'p>(top: &'a Path, paths: impl IntoIterator<Item = &'p BString>) -> Self {
        let mut by_folded = HashMap::<_, Vec<_>>::new();
        for path in paths {
            by_folded.entry(path.to_str_lossy().to_lowercase()).or_default().push(path);
        }
        let case_collisions = by_folded.into_values().filter(|paths| paths.len() > 1).flatten();
        Self { top, case_collisions: case_collisions.cloned().collect() }
    }

    /// What is at `path`, unless a link or a file stands where one of its folders should.
    pub(crate) fn at(&self, path: &BString) -> Option<Metadata> {
        let is_folder = |folder| self.top.join(folder).symlink_metadata().is_ok_and(|f| f.is_dir());
        let found = on_disk(self.top, path).symlink_metadata().ok()?;
        let is_there = path.to_path_lossy().ancestors().skip(1).all(is_folder);
        Some(found).filter(|_| {
            is_there && (!self.case_collisions.contains(path) || self.has_exact_case(path))
        })
    }

    /// Whether `path` is something that git can record.
    pub(crate) fn has(&self, path: &BString) -> bool {
        self.at(path).is_some_and(|found| found.is_file() || found.is_symlink())
    }

    pub(crate) fn has_folder(&self, path: &BString) -> bool {
        self.at(path).is_some_and(|found| found.is_dir())
    }

    fn has_exact_case(&self, path: &BString) -> bool {
        path.to_path_lossy().ancestors().all(|part| {
            let (Some(folder), Some(name)) = (part.parent(), part.file_name()) else { return true };
            let mut entries = self.top.join(folder).read_dir().into_iter().flatten().flatten();
            entries.any(|entry| entry.file_name() == name)
        })
    }
}

pub(crate) fn on_disk(top: &Path, path: &BString) -> PathBuf {
    top.join(path.to_path_lossy())
}

/// A relative path on this machine, as git writes it.
pub(crate) fn in_git(path: &Path) -> BString {
    bstr::join("/", path.iter().map(Vec::from_os_str_lossy)).into()
}

/// `path` of the repository at `folder`, from the top of the outermost one. That one's folder is empty.
pub(crate) fn below(folder: &str, path: impl AsRef<[u8]>) -> BString {
    match folder {
        "" => path.as_ref().into(),
        _ => [folder.as_bytes(), b"/", path.as_ref()].concat().into(),
    }
}

/// Stands for a repository's folder in the name of a file or a ref.
pub(crate) fn key_of(folder: &str) -> String {
    envlink_crypto::fingerprint(folder)[..16].to_owned()
}

/// Creates the folder `within` below `top` if needed. Refuses a path that goes through a symlink.
pub(crate) fn create_subfolder(top: &Path, within: &Path) -> Result<PathBuf> {
    within.iter().try_fold(top.to_owned(), |parent, name| {
        let folder = parent.join(name);
        match folder.symlink_metadata() {
            Ok(found) if found.is_dir() => Ok(folder),
            Ok(_) => Err(Error::invalid(format!(
                "{} is not a plain folder in the tree",
                quoted(&within.to_string_lossy())
            ))),
            Err(_) => fs::create_dir(&folder).map(|()| folder).map_err(disk),
        }
    })
}

/// Clears the way for a file at `path` below `top`, so that writing it follows no symlink.
pub(crate) fn make_way(top: &Path, path: &Path) -> Result<PathBuf> {
    create_subfolder(top, path.parent().unwrap_or(Path::new("")))?;
    let file = top.join(path);
    match fs::remove_file(&file) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(disk(cause)),
        _ => Ok(file),
    }
}

/// The paths in `folder`, or none if it cannot be read.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

pub(crate) fn is_empty_folder(folder: &Path) -> bool {
    folder.read_dir().is_ok_and(|mut entries| entries.next().is_none())
}

/// The folders that `path` is in, from the top down.
pub(crate) fn folders_of(path: &BString) -> impl Iterator<Item = BString> {
    path.find_iter("/").map(|end| path[..end].into())
}

/// The folder that `path` is directly in. That of the top is empty.
pub(crate) fn parent_of(path: &[u8]) -> &[u8] {
    path.rsplit_once_str("/").unwrap_or_default().0
}

/// All folders that some paths are in, but for the top. Each comes before those below it.
#[derive(Default)]
pub(crate) struct FolderSet(BTreeSet<BString>);

impl FolderSet {
    pub(crate) fn add_those_of(&mut self, path: &[u8]) {
        if !self.0.contains(parent_of(path).as_bstr()) {
            self.0.extend(folders_of(&path.into()));
        }
    }
}

impl IntoIterator for FolderSet {
    type Item = BString;
    type IntoIter = btree_set::IntoIter<BString>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// Whether `path` is `folder`, or below it.
pub(crate) fn is_within(path: &[u8], folder: &[u8]) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
}

pub(crate) fn listing<'a>(paths: impl IntoIterator<Item = &'a BString>) -> Listing {
    paths.into_iter().map(ToString::to_string).collect()
}
