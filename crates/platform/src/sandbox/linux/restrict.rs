//! Landlock rules that confine a node thread to a few folders, and forbid named pipes in a workspace.

use std::io;
use std::path::{Path, PathBuf};
use std::thread;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, path_beneath_rules,
};

use crate::sandbox::toolchains::SYSTEM;
use crate::sandbox::{CACHE, HOME, Mounts};

/// The first that lets a file be renamed into another folder.
const OLDEST: ABI = ABI::V2;
const NEWEST: ABI = ABI::V3;

/// All that git needs beside the system's programs.
const SYSTEM_FILES: [&str; 3] = ["/dev/urandom", "/etc/ld.so.cache", "/etc/localtime"];

/// Does `work` on a thread that opens only these mounts and the system's programs, wherever a link leads it.
/// So do the threads and processes that it starts. This thread does `meanwhile`, and stays as it is.
pub fn restricted<T: Send>(
    mounts: &Mounts,
    work: impl FnOnce() -> T + Send,
    meanwhile: impl FnOnce(),
) -> io::Result<T> {
    thread::scope(|scope| {
        let work = || restrict(mounts).map(|()| work()).map_err(io::Error::other);
        let thread = thread::Builder::new().spawn_scoped(scope, work)?;
        meanwhile();
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// For a sandbox's first process. A pipe in place of a file such as `.gitignore` would block the node's git for
/// ever, so one can be made only where the node reads nothing.
pub(super) fn keep_pipes_out() -> Result<(), RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::MakeFifo | AccessFs::Refer)?
        .create()?
        .add_rules(path_beneath_rules(["/"], AccessFs::Refer))?
        .add_rules(path_beneath_rules(["/tmp", "/dev/shm", CACHE, HOME], AccessFs::MakeFifo))?
        .restrict_self()
        .map(drop)
}

fn restrict(mounts: &Mounts) -> Result<(), RulesetError> {
    let read = SYSTEM.iter().chain(&SYSTEM_FILES).map(Path::new).chain(sources(&mounts.read));
    let write = sources(&mounts.write).chain([Path::new("/dev/null")]);
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(OLDEST))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST))?
        .create()?
        .add_rules(path_beneath_rules(read, AccessFs::from_read(NEWEST)))?
        .add_rules(path_beneath_rules(write, AccessFs::from_all(NEWEST)))?
        .restrict_self()
        .map(drop)
}

fn sources(mounts: &[(PathBuf, PathBuf)]) -> impl Iterator<Item = &Path> {
    mounts.iter().map(|(source, _)| source.as_path())
}
