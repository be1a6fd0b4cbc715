//! Making a node independent of its launcher and of its executable file.

use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::Home;

/// A hard link to the node's executable, on systems without `/proc/self/exe`.
static LINKED_PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Where a node may keep a link to its executable.
static PLACE: OnceLock<PathBuf> = OnceLock::new();

/// Makes a node independent of whatever started it. Call it first: it may start the program again.
pub fn prepare_to_serve() -> io::Result<()> {
    #[cfg(unix)]
    crate::inherited::reset_for_node()?;
    crate::limits::raise_open_files();
    Ok(())
}

/// A path by which other processes start this very program, even after an upgrade has replaced or
/// deleted its file. The caller has the lock of `home`.
pub fn pin(home: &Home) -> io::Result<PathBuf> {
    let link = home.run().join("envlink").with_extension(std::env::consts::EXE_EXTENSION);
    PLACE.get_or_init(|| link.clone());
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{DumpableBehavior, dumpable_behavior};
        // A process that was given capabilities hides its entries from its own user.
        if dumpable_behavior() == Ok(DumpableBehavior::Dumpable)
            && let Ok(own) = std::fs::canonicalize("/proc/self")
        {
            return Ok(own.join("exe"));
        }
    }
    let program = crate::real_path(&std::env::current_exe()?)?;
    // Remove the link of the previous start, if there is one.
    let _ = std::fs::remove_file(&link);
    let linked =
        std::fs::hard_link(&program, &link).or_else(|_| std::fs::copy(&program, &link).map(drop));
    Ok(if linked.is_ok() { LINKED_PROGRAM.get_or_init(|| link).clone() } else { program })
}

/// As [`pin`], for a sandbox, which cannot see the node's process. It is made when it is first needed.
pub fn as_file() -> io::Result<PathBuf> {
    static IS_MADE: Mutex<bool> = Mutex::new(false);
    let (link, running) = (PLACE.get().ok_or(io::ErrorKind::Unsupported)?, own()?);
    let mut is_made = IS_MADE.lock().unwrap_or_else(PoisonError::into_inner);
    if !*is_made || !link.exists() {
        let file =
            std::env::current_exe().ok().filter(|file| crate::files::is_same_file(file, &running));
        let _ = std::fs::remove_file(link);
        if file.is_none_or(|file| std::fs::hard_link(file, link).is_err()) {
            std::fs::copy(running, link)?;
        }
        *is_made = true;
    }
    Ok(link.clone())
}

/// A path by which other processes start this program: its file, or once that is gone, this process's own.
pub fn for_others() -> io::Result<PathBuf> {
    match std::env::current_exe() {
        Ok(program) if program.exists() => Ok(program),
        _ if cfg!(target_os = "linux") => Ok(std::fs::canonicalize("/proc/self")?.join("exe")),
        _ => own(),
    }
}

/// As [`pin`], for this process to start.
pub(crate) fn own() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") {
        return Ok("/proc/self/exe".into());
    }
    let linked = LINKED_PROGRAM.get().filter(|link| link.exists());
    linked.cloned().map_or_else(std::env::current_exe, Ok)
}
