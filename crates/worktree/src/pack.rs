//! Packs: only what the other side lacks on the way out, and every object checked on the way in.
//!
//! A pack is the body of a git bundle. It names no refs, so the receiver writes only the one it expects.

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::Stdio;

use envlink_policy::{Code, Error, ObjectId, Result, limits};

use crate::Checkout;
use crate::git::{Git, checked, disk, input};

/// How many of the latest commits are offered one by one. Older ones are sampled.
const RECENT: usize = 1_000;

/// Ignores harmless flaws that old histories have. Any other, such as a path into `.git`, fails.
const CHECKS: &str = "--strict=zeroPaddedFilemode=ignore,zeroPaddedDate=ignore,badDate=ignore,badTimezone=ignore,\
    badEmail=ignore,badName=ignore,missingEmail=ignore,missingNameBeforeEmail=ignore,\
    missingSpaceBeforeDate=ignore,missingSpaceBeforeEmail=ignore";

impl Checkout {
    /// The commits to ask another machine about, before `tip` is packed for it.
    pub fn commits_to_negotiate(&self, tip: &ObjectId) -> Result<Vec<ObjectId>> {
        let history = self.git.text(&["rev-list", tip.as_str()])?;
        let stride = history.lines().count() / RECENT + 1;
        let sampled =
            history.lines().enumerate().filter(|(age, _)| *age < RECENT || age % stride == 0);
        sampled
            .map(|(_, commit)| commit.parse())
            .chain(self.snapshots()?.into_iter().map(Ok))
            .collect()
    }

    /// Writes the objects that are reachable from `tip` and not from the `known` commits.
    pub fn pack(&self, tip: &ObjectId, known: &[ObjectId], to: &mut impl Write) -> Result<()> {
        // An earlier snapshot is no ancestor of this one, so git has to be told of its files.
        let snapshots = self.snapshots()?;
        let trees = known
            .iter()
            .filter(|commit| snapshots.contains(commit))
            .map(|commit| format!("^{commit}^{{tree}}"));
        let revisions = [tip.to_string()]
            .into_iter()
            .chain(known.iter().map(|commit| format!("^{commit}")))
            .chain(trees);

        let args =
            ["pack-objects", "--revs", "--thin", "--delta-base-offset", "--stdout", "--quiet"];
        // Looking for deltas among large files takes minutes, and seldom finds any.
        let git = self.git.clone().offline().setting("core.bigFileThreshold=4m");
        let mut command = git.command(&args);
        command.stdin(input(revisions, b'\n')?).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut packer = command.spawn().map_err(|cause| self.git.not_started(cause))?;
        // Closing the pipe stops git if the pack is over the limit.
        let written = packer
            .stdout
            .take()
            .map(|pack| io::copy(&mut pack.take(limits::CODE_BYTES.max as u64 + 1), to));
        let ended = packer.wait_with_output().map_err(disk)?;
        let size = written.transpose().map_err(disk)?.unwrap_or(0) as usize;
        // The pack was cut off at the limit, so its real size is not known.
        let message = "the code to send is over the limit of 1 GiB".to_owned();
        limits::CODE_BYTES.check(size).map_err(|error| Error { message, ..error })?;
        match checked(&args, ended) {
            Err(error) if error.code == Code::InvalidRequest && git.is_partial_clone()? => {
                let message =
                    "the repository is a partial clone, and lacks files that have to be sent";
                Err(Error::invalid(message).help(
                    "fetch them with `git fetch --refetch --no-filter`, or check out the same commit there",
                ))
            }
            packed => packed.map(drop),
        }
    }
}

/// Imports a pack, and checks that `tip` is a commit. Git refuses a pack that refers to missing
/// objects.
pub(crate) fn unpack(git: &Git, pack: Option<File>, tip: &ObjectId) -> Result<()> {
    if let Some(pack) = pack {
        git.bytes_with_input(&["index-pack", "--stdin", "--fix-thin", CHECKS], pack)?;
    }
    match git.find(&format!("{tip}^{{commit}}"))? {
        Some(commit) if commit == *tip => check_size(git, tip),
        _ => Err(Error::invalid("the code that arrived is not the commit that was named")),
    }
}

/// A small pack can expand to any number of files, by repeating trees.
fn check_size(git: &Git, commit: &ObjectId) -> Result<()> {
    let (mut paths, mut bytes) = (0, 0_usize);
    git.entries(&["ls-tree", "-r", "-t", "-z", "--long", "--full-tree", commit.as_str()], |entry| {
        // The mode, the kind, the id and then the size, which a folder does not have.
        let size = entry.split_whitespace().nth(3).and_then(|size| size.parse().ok());
        (paths, bytes) = (paths + 1, bytes.saturating_add(size.unwrap_or(0)));
        limits::TREE_PATHS.check(paths).and_then(|()| limits::TREE_MIB.check(bytes >> 20))
    })
}
