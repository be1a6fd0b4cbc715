//! Showing a page in the user's browser.

use std::env::var_os;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

/// Hands `page` to the program that `BROWSER` names, or else to the desktop. Does not wait for it.
pub fn open(page: &Path) -> io::Result<()> {
    let has_desktop = || var_os("DISPLAY").or_else(|| var_os("WAYLAND_DISPLAY")).is_some();
    let program = match var_os("BROWSER").filter(|named| !named.is_empty()) {
        Some(named) => named,
        None if cfg!(windows) => "explorer".into(),
        None if cfg!(target_os = "macos") => "open".into(),
        None if has_desktop() => "xdg-open".into(),
        None => return Err(io::Error::other("there is no desktop")),
    };
    let mut command = Command::new(&program);
    command.arg(page).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // A browser that this starts must outlive a Ctrl-C in the terminal.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    let mut child = command.spawn().map_err(|cause| {
        io::Error::new(cause.kind(), format!("cannot start {}: {cause}", program.display()))
    })?;
    std::thread::spawn(move || child.wait());
    Ok(())
}
