//! Packs: only what the other side lacks on the way out, and checks on the way in.
//!
//! A pack names no refs, so the receiver writes only those it expects.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use envlink_policy::{ObjectId, Result};

use crate::bundle::{Entry, Writer};
use crate::confinement;
use crate::git::{Git, disk, input_of, quote};

/// Ignores harmless flaws that old trees and commits have. Any other, such as a path into `.git`, fails.
const STRICT: &str = "--strict=zeroPaddedFilemode=ignore,zeroPaddedDate=ignore,badDate=ignore,badTimezone=ignore,\
    badEmail=ignore,badName=ignore,missingEmail=ignore,missingNameBeforeEmail=ignore,\
    missingSpaceBeforeDate=ignore,missingSpaceBeforeEmail=ignore";
/// For objects that may refer to missing ones. Before git 2.44 it takes no list of flaws to ignore.
const STRICT_IF_PARTIAL: &str = "--fsck-objects";

impl Git {
    /// A listing of the objects that `revisions` select, for [`Self::pack`]. With `--objects-edge`, the
    /// pack has deltas against objects that it leaves out.
    pub(crate) fn list_objects(
        &self,
        options: &[&str],
        revisions: impl IntoIterator<Item = impl ToString>,
    ) -> Result<File> {
        let mut listing = confinement::temporary_file().map_err(disk)?;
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
        self.check_folders(folders, is_partial, scratch)
    }

    /// The same for a listing of trees. Unless `is_partial`, all that they name has to be there.
    pub(crate) fn check_folders(
        &self,
        folders: File,
        is_partial: bool,
        scratch: &Path,
    ) -> Result<()> {
        let objects = tempfile::tempdir_in(scratch).map_err(disk)?;
        let mut pack = tempfile::tempfile_in(scratch).map_err(disk)?;
        let args = ["pack-objects", "--window=0", "--stdout", "--quiet"];
        self.stream(&args, Some(folders), |from| io::copy(from, &mut pack).map_err(disk))?;
        pack.rewind().map_err(disk)?;
        // The copy is thrown away, so it need not reach the disk.
        let git = self.clone().writing_to(objects.path())?.setting("core.fsync=none");
        git.unpack_strictly(pack, is_partial)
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
}
