//! File operations that the standard library lacks: opening without following a swapped link, making
//! links, and removal.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::path::Path;
use std::time::SystemTime;

/// Opens the regular file at `path`, which has no links in it.
///
/// On Linux, this detects a link that was swapped in after the path was checked. Elsewhere it does so
/// unless the link is gone again a moment later.
pub fn open_regular_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    // Opening a pipe would wait for a writer.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        rustix::fs::OFlags::NONBLOCK.bits().cast_signed(),
    );
    let file = options.read(true).open(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::other("there is no such file"),
        kind => kind.into(),
    })?;

    #[cfg(target_os = "linux")]
    let opened =
        std::fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file)))?;
    #[cfg(not(target_os = "linux"))]
    let opened = crate::real_path(path)?;
    match (file.metadata()?.is_file(), opened == path) {
        (true, true) => Ok(file),
        (false, _) => Err(io::Error::other("it is not a regular file")),
        (true, false) => Err(io::Error::other("it was moved while it was being opened")),
    }
}

/// Whether two paths name the same file. Neither is opened: closing a database would drop its locks.
#[cfg(unix)]
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// Whether two paths name the same file. Hard links are not detected.
#[cfg(not(unix))]
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    crate::real_path(one).is_ok_and(|one| crate::real_path(other).is_ok_and(|other| one == other))
}

/// Whether `folder` is the top of a git checkout. An empty `.git` folder stops neither git's search
/// nor an agent's.
pub fn is_repository(folder: &Path) -> bool {
    let git = folder.join(".git");
    git.metadata().is_ok_and(|entry| entry.is_file() || git.join("HEAD").is_file())
}

pub fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, link);
    #[cfg(windows)]
    return match target.is_dir() {
        true => std::os::windows::fs::symlink_dir(target, link),
        false => std::os::windows::fs::symlink_file(target, link),
    };
}

/// The bytes that this user can still write to the disk that holds `path`, where that is known.
pub fn free_space(path: &Path) -> Option<u64> {
    #[cfg(unix)]
    return rustix::fs::statvfs(path).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    #[cfg(not(unix))]
    return sysinfo::Disks::new_with_refreshed_list()
        .ok()?
        .iter()
        .filter(|disk| path.starts_with(disk.mount_point()))
        .max_by_key(|disk| disk.mount_point().as_os_str().len())
        .map(sysinfo::Disk::available_space);
}

/// Removes whatever is at `path`, also below folders that a build has made read-only. No link is followed.
pub fn remove_all(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(found) if found.is_dir() => std::fs::remove_dir_all(path)
            .or_else(|_| make_folders_writable(path).and_then(|()| std::fs::remove_dir_all(path))),
        _ => std::fs::remove_file(path),
    }
}

/// Lets this user empty every folder at or below `top`.
fn make_folders_writable(top: &Path) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        // This fails for another user's folder, which may be writable anyway. If it is not, the removal
        // fails.
        let _ = crate::private::folder(&folder);
        for entry in std::fs::read_dir(&folder)? {
            let entry = entry?;
            folders.extend(entry.file_type()?.is_dir().then(|| entry.path()));
        }
    }
    Ok(())
}

/// When a file's content or name last changed. On Unix no program can set this back.
pub fn changed_at(file: &Metadata) -> io::Result<SystemTime> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let since = std::time::Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
        Ok(SystemTime::UNIX_EPOCH + since)
    }
    #[cfg(not(unix))]
    Ok(file.modified()?.max(file.created()?))
}

/// Never on a system whose files have no such flag.
pub fn is_executable(_file: &Metadata) -> bool {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::mode(_file) & 0o100 != 0;
    #[cfg(not(unix))]
    false
}

/// For all who may read it.
pub fn make_executable(_file: &File) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let mode = _file.metadata()?.permissions().mode();
        _file.set_permissions(PermissionsExt::from_mode(mode | (mode & 0o444) >> 2))?;
    }
    Ok(())
}
