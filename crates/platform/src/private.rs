//! Files and folders that only the OS user can open.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

/// Creates `folder` if it is missing, and removes other users' access either way.
pub fn folder(folder: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    restrict(folder, 0o700)
}

/// Opens `path` for writing, creating it if it is missing, and removes other users' access either way.
pub fn file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.write(true).create(true).truncate(false).open(path)?;
    restrict(path, 0o600)?;
    Ok(file)
}

/// Replaces `path` in one step: a crash leaves the old content or the new.
pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = file(&draft)?;
    file.set_len(0)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    sync_folder_of(path)
}

/// Hard-links `source` to `path`, replacing what is there. It is copied if it cannot be linked.
pub fn link(source: &Path, path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok() {
        fs::remove_file(path)?;
    }
    fs::hard_link(source, path)
        .or_else(|_| fs::copy(source, path).and_then(|_| file(path)?.sync_all()))?;
    sync_folder_of(path)
}

/// Makes a file's name survive a power cut.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(folder) if cfg!(unix) => File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}

/// Removes other users' access to an existing file.
pub fn restrict_file(path: &Path) -> io::Result<()> {
    restrict(path, 0o600)
}

/// On Unix, removes other users' access to the file that standard output goes to, if it is one and its
/// file system allows that.
pub fn restrict_stdout() {
    #[cfg(unix)]
    {
        use rustix::fs::{FileType, Mode, fchmod, fstat};
        let file = fstat(io::stdout());
        if file.is_ok_and(|file| FileType::from_raw_mode(file.st_mode) == FileType::RegularFile) {
            let _ = fchmod(io::stdout(), Mode::RUSR | Mode::WUSR);
        }
    }
}

pub fn others_may_open(path: &Path) -> bool {
    #[cfg(windows)]
    return crate::windows_acl::admits_others(path).unwrap_or(false);
    #[cfg(unix)]
    has_any_of(path, 0o077)
}

pub fn others_may_write(path: &Path) -> bool {
    // Not the group: many systems give each user their own, and let it write by default.
    has_any_of(path, 0o002)
}

#[cfg(unix)]
fn has_any_of(path: &Path, bits: u32) -> bool {
    fs::metadata(path).is_ok_and(|file| std::os::unix::fs::MetadataExt::mode(&file) & bits != 0)
}

#[cfg(not(unix))]
fn has_any_of(_path: &Path, _bits: u32) -> bool {
    false
}

#[cfg(unix)]
fn restrict(path: &Path, mode: u32) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    if fs::metadata(path)?.permissions().mode() & 0o077 == 0 {
        return Ok(());
    }
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}

#[cfg(windows)]
fn restrict(path: &Path, _mode: u32) -> io::Result<()> {
    if crate::windows_acl::admits_others(path)? {
        crate::windows_acl::admit_only_user(path)
    } else {
        Ok(())
    }
}
