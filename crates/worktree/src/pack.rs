//! Packs: only what the other side lacks on the way out, and checks on the way in.
//!
//! A pack names no refs, so the receiver writes only those it expects.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use bstr::{BString, ByteSlice};
use envlink_policy::limits::{TREE_MIB, TREE_PATHS};
use envlink_policy::{ObjectId, Result};

use crate::bundle::{Entry, Writer};
use crate::git::{Git, disk, fields, input, input_of, quote};
use crate::index::Index;
use crate::lfs::{POINTER_BYTES, Pointer};
use crate::tree::unreadable;

/// Ignores harmless flaws that old trees and commits have. Any other, such as a path into `.git`, fails.
const STRICT: &str = "--strict=zeroPaddedFilemode=ignore,zeroPaddedDate=ignore,badDate=ignore,badTimezone=ignore,\
    badEmail=ignore,badName=ignore,missingEmail=ignore,missingNameBeforeEmail=ignore,\
    missingSpaceBeforeDate=ignore,missingSpaceBeforeEmail=ignore";
/// For objects that may refer to missing ones. Before git 2.44 it takes no list of flaws to ignore.
const STRICT_IF_PARTIAL: &str = "--fsck-objects";

/// What is special in a tree that has arrived.
#[derive(Default)]
pub(crate) struct Inventory {
    pub(crate) submodules: HashMap<BString, ObjectId>,
    pub(crate) pointers: Vec<(BString, Pointer)>,
    /// The files whose content is not there.
    pub(crate) missing: Vec<BString>,
    pub(crate) paths: usize,
    pub(crate) mib: usize,
}

impl Git {
    /// A listing of the objects that `revisions` select, for [`Self::pack`]. With `--objects-edge`, the
    /// pack has deltas against objects that it leaves out.
    pub(crate) fn list_objects(
        &self,
        options: &[&str],
        revisions: impl IntoIterator<Item = impl ToString>,
    ) -> Result<File> {
        let mut listing = tempfile::tempfile().map_err(disk)?;
        let args = [&["rev-list", "--objects"], options, &["--stdin"]].concat();
        let copy = |from: &mut dyn io::BufRead| io::copy(from, &mut listing).map_err(disk);
        self.stream(&args, Some(input_of(revisions)?), copy)?;
        listing.rewind().map(|()| listing).map_err(disk)
    }

    /// Adds the pack of the repository in `folder` to a bundle.
    pub(crate) fn pack(&self, listing: File, folder: &str, to: &mut Writer<'_>) -> Result<()> {
        // Looking for deltas among large files takes minutes, and seldom finds any. One thread always
        // finds the same.
        let git = self.clone().setting("core.bigFileThreshold=4m").setting("pack.threads=1");
        let args = ["pack-objects", "--delta-base-offset", "--stdout", "--quiet"];
        git.stream(&args, Some(listing), |pack| to.add(Entry::Pack(folder), pack))
    }

    /// Imports history as `git clone` would, with whatever flaws it has.
    pub(crate) fn unpack(&self, pack: &Path) -> Result<()> {
        self.index_pack(File::open(pack).map_err(disk)?, &[])
    }

    pub(crate) fn unpack_strictly(&self, pack: File, is_partial: bool) -> Result<()> {
        self.index_pack(pack, &[if is_partial { STRICT_IF_PARTIAL } else { STRICT }])
    }

    fn index_pack(&self, pack: File, checks: &[&str]) -> Result<()> {
        self.bytes_with_input(&[&["index-pack", "--stdin", "--fix-thin"], checks].concat(), pack)
            .map(drop)
    }

    /// Checks the folders of a commit's tree as strictly as git can. It writes only to `scratch`.
    pub(crate) fn check_tree(
        &self,
        commit: &ObjectId,
        is_partial: bool,
        scratch: &Path,
    ) -> Result<()> {
        let folders = self.list_objects(&["--filter=blob:none"], [format!("{commit}^{{tree}}")])?;
        let objects = tempfile::tempdir_in(scratch).map_err(disk)?;
        let mut pack = tempfile::tempfile_in(scratch).map_err(disk)?;
        let args = ["pack-objects", "--window=0", "--stdout", "--quiet"];
        self.stream(&args, Some(folders), |from| io::copy(from, &mut pack).map_err(disk))?;
        pack.rewind().map_err(disk)?;
        self.clone().writing_to(objects.path())?.unpack_strictly(pack, is_partial)
    }

    /// The same repository, with new objects going to `folder`.
    pub(crate) fn writing_to(self, folder: &Path) -> Result<Self> {
        let own = quote(&self.common_dir()?.join("objects").to_string_lossy());
        Ok(self.with("GIT_ALTERNATE_OBJECT_DIRECTORIES", own).with("GIT_OBJECT_DIRECTORY", folder))
    }

    /// The objects of these commits' trees that are not there.
    pub(crate) fn missing_objects(&self, commits: &[&ObjectId]) -> Result<Vec<ObjectId>> {
        let mut missing = Vec::new();
        let args = ["rev-list", "--objects", "--no-walk", "--quiet", "--missing=print", "--stdin"];
        self.lines(&args, input_of(commits)?, |line| {
            missing.extend(line.strip_prefix('?').map(str::parse).transpose()?);
            Ok(())
        })?;
        Ok(missing)
    }

    /// Refuses a tree over the limits. A small pack can expand to any size, by repeating trees or pointers.
    pub(crate) fn inventory(&self, commit: &ObjectId) -> Result<Inventory> {
        let (mut found, mut small, mut bytes) = (Inventory::default(), Vec::new(), 0_u64);
        let in_mib = |bytes: u64| (bytes >> 20).try_into().unwrap_or(usize::MAX);
        self.entries(
            &["ls-tree", "-r", "-t", "-z", "--long", "--full-tree", commit.as_str()],
            |entry| {
                let (heading, path) = entry.split_once_str("\t").ok_or_else(unreadable)?;
                let heading = heading.to_str_lossy();
                let [_, kind, id, size] = Vec::from_iter(heading.split_whitespace())[..] else {
                    return Err(unreadable());
                };
                let size = size.parse().ok();
                match (kind, size) {
                    ("commit", _) => drop(found.submodules.insert(path.into(), id.parse()?)),
                    ("blob", None) => found.missing.push(path.into()),
                    (_, Some(size)) if POINTER_BYTES.contains(&size) => {
                        small.push((BString::from(path), id.parse()?))
                    }
                    _ => {}
                }
                (found.paths, bytes) = (found.paths + 1, bytes.saturating_add(size.unwrap_or(0)));
                TREE_PATHS.check(found.paths).and_then(|()| TREE_MIB.check(in_mib(bytes)))
            },
        )?;
        found.pointers = self.files_in_lfs(commit, small)?;
        let sizes = found.pointers.iter().map(|(_, pointer)| pointer.size);
        found.mib = in_mib(sizes.fold(bytes, u64::saturating_add));
        TREE_MIB.check(found.mib).map(|()| found)
    }

    /// Runs `read` with a git that has only this repository's objects. Asked about a missing one, a partial
    /// clone would try to fetch it, and fail. `like` is any id of the repository.
    pub(crate) fn without_remotes<T>(
        &self,
        like: &ObjectId,
        read: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let git_dir = tempfile::tempdir().map_err(disk)?;
        read(
            &Self::init(git_dir.path(), like, "")?
                .with("GIT_OBJECT_DIRECTORY", self.common_dir()?.join("objects")),
        )
    }

    /// Those of a commit's `files` that are pointers, and that its attributes put in Git LFS.
    fn files_in_lfs(
        &self,
        commit: &ObjectId,
        files: Vec<(BString, ObjectId)>,
    ) -> Result<Vec<(BString, Pointer)>> {
        let pointers = self.pointers(files.iter().map(|(_, id)| id))?;
        let files = Vec::from_iter(
            files.into_iter().filter_map(|(path, id)| Some((path, pointers.get(&id)?.clone()))),
        );
        if files.is_empty() {
            return Ok(files);
        }
        let index = Index::of_tree(self.clone(), commit)?;
        let paths = input(files.iter().map(|(path, _)| path), 0)?;
        let answers = index
            .git
            .bytes_with_input(&["check-attr", "-z", "--stdin", "--cached", "filter"], paths)?;
        let answers = fields(&answers);
        let answered = files.into_iter().zip(answers.as_chunks().0);
        Ok(answered.filter(|(_, [_, _, filter])| filter == "lfs").map(|(file, _)| file).collect())
    }
}
