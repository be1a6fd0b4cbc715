//! The limit on open files, and running short of files or processes.

use std::io;
use std::sync::OnceLock;

#[cfg(unix)]
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Far more than a node needs. Some programs that it starts loop over every possible descriptor.
#[cfg(unix)]
const MAX_OPEN_FILES: u64 = 65_536;
/// The most that older versions of macOS give a process, whatever its hard limit says.
#[cfg(unix)]
const MAX_OPEN_FILES_ON_MACOS: u64 = 10_240;
/// What starting a process takes, and enough more to answer a few callers.
#[cfg(unix)]
const SPARE_FILES: usize = 24;

static ORIGINAL: OnceLock<u64> = OnceLock::new();

/// Raises this process's soft limit on open files. Commands under a supervisor get the original.
pub fn raise_open_files() {
    #[cfg(unix)]
    if let Rlimit { current: Some(soft), maximum } = getrlimit(Resource::Nofile) {
        let wanted =
            [MAX_OPEN_FILES, MAX_OPEN_FILES_ON_MACOS].map(|most| most.min(maximum.unwrap_or(most)));
        if wanted.into_iter().any(|wanted| wanted > soft && set_open_files(wanted).is_ok()) {
            ORIGINAL.get_or_init(|| soft);
        }
    }
}

/// The soft limit before it was raised, if it was.
pub(crate) fn original_open_files() -> Option<u64> {
    ORIGINAL.get().copied()
}

#[cfg(unix)]
pub(crate) fn set_open_files(soft: u64) -> io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: Some(soft), maximum })?)
}

/// How many files this process may have open, if there is a limit.
pub fn open_files() -> Option<u64> {
    #[cfg(unix)]
    return getrlimit(Resource::Nofile).current;
    #[cfg(not(unix))]
    return None;
}

/// Fails if starting a process now would take this process's last descriptors.
pub fn check_spare_files() -> io::Result<()> {
    #[cfg(unix)]
    {
        let stdin = io::stdin();
        let copies = (0..SPARE_FILES).map(|_| rustix::io::fcntl_dupfd_cloexec(&stdin, 0));
        copies.collect::<Result<Vec<_>, _>>()?;
    }
    Ok(())
}

/// Fails unless `count` more processes can be started. On Linux, threads count toward the same limit.
pub fn check_spare_processes(count: usize) -> io::Result<()> {
    let Some(rest) = count.checked_sub(1) else { return Ok(()) };
    let thread = std::thread::Builder::new().spawn(move || check_spare_processes(rest))?;
    thread.join().unwrap_or(Ok(()))
}

/// Whether the system was out of descriptors, processes or memory, so that a retry may succeed.
pub fn is_shortage(error: &io::Error) -> bool {
    #[cfg(unix)]
    if let Some(rustix::io::Errno::MFILE | rustix::io::Errno::NFILE) =
        rustix::io::Errno::from_io_error(error)
    {
        return true;
    }
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory)
}
