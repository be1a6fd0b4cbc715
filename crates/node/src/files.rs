//! File work, which stays off the threads that serve sockets and run transactions.

use std::path::{Path, PathBuf};
use std::{fs, io};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use envlink_platform::Home;
use envlink_policy::{Code, Error, Result};
use envlink_worktree::SandboxFolder;
use jiff::Timestamp;

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| disk_failure(cause.into()))?
}

pub(crate) fn disk_failure(cause: io::Error) -> Error {
    Error::new(Code::OrchestrationError, format!("a file could not be stored: {}", cause.kind()))
        .help("check the disk of the node's home")
}

/// Refuses a home on a network file system, where SQLite's locks and shared memory do not work. It blocks.
pub(crate) fn check_local(home: &Home) -> Result<()> {
    let existing =
        home.state().ancestors().find_map(|folder| envlink_platform::real_path(folder).ok());
    let Some(kind) =
        existing.and_then(|folder| envlink_platform::mounts::network_file_system(&folder))
    else {
        return Ok(());
    };
    let home = home.path().display();
    Err(Error::invalid(format!("{home} is on a network file system ({kind}), where the node's store can be corrupted"))
        .help("set ENVLINK_HOME to a folder on a local disk, such as /var/tmp/$USER/envlink, and move what is there; for a worker, set TMPDIR"))
}

/// A file with no name, on the home's disk: the system's temporary folder may be in memory.
pub(crate) async fn temporary_file(home: &Home) -> Result<fs::File> {
    let folder = home.state();
    blocking(move || tempfile::tempfile_in(folder).map_err(disk_failure)).await
}

/// Opens `folder`, after making it if it `may_create`. If a sandbox can write it, no link leads out of that
/// sandbox's folder on the way. It blocks.
pub(crate) fn open_folder(folder: &Path, may_create: bool) -> io::Result<Dir> {
    let Some(written) = SandboxFolder::containing(folder) else {
        if may_create {
            fs::create_dir_all(folder)?;
        }
        return Dir::open_ambient_dir(folder, ambient_authority());
    };
    let top = Dir::open_ambient_dir(written.top(), ambient_authority())?;
    let within = Path::new(".").join(folder.strip_prefix(written.top()).map_err(io::Error::other)?);
    if may_create {
        top.create_dir_all(&within)?;
    }
    top.open_dir(within)
}

/// What is in a folder, as far as it can be read. It blocks.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// It blocks.
pub(crate) fn is_older(path: &Path, time: Timestamp) -> bool {
    let changed = path.symlink_metadata().and_then(|entry| entry.modified()).ok();
    changed.and_then(|changed| Timestamp::try_from(changed).ok()).is_some_and(|at| at < time)
}

/// A failure is only logged, since the next pruning tries again.
pub(crate) async fn remove_folder(folder: PathBuf) -> Result<()> {
    blocking(move || {
        if let Err(cause) = envlink_platform::files::remove_all(&folder) {
            tracing::warn!(%cause, folder = %folder.display(), "an old folder could not be removed");
        }
        Ok(())
    })
    .await
}
