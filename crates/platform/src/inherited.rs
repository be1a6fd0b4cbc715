//! Resetting the state that a process inherits from its parent.

use std::env;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use nix::sys::signal::SigSet;
use signal_hook::consts::{
    SIGALRM, SIGCHLD, SIGPROF, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGVTALRM,
    SIGXCPU, SIGXFSZ,
};

/// The signals that end or stop a process and that a launcher may have ignored, except those that a
/// supervisor handles anyway.
const IGNORABLE: [i32; 11] = [
    SIGALRM, SIGPROF, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU,
    SIGXFSZ,
];

/// For a node, before it starts any thread or process. It may re-execute this program.
pub(crate) fn reset_for_node() -> io::Result<()> {
    restart_without_relative_paths()?;
    // While it is ignored, the system throws away every child's exit status.
    signal_hook::flag::register(SIGCHLD, Arc::default())?;
    Ok(SigSet::empty().thread_set_mask()?)
}

/// For a supervisor, while it has nothing open but its three streams.
pub(crate) fn reset_for_command() -> io::Result<()> {
    // An ignored signal stays ignored in a new program, and a handled one goes back to its default.
    for signal in IGNORABLE {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    SigSet::empty().thread_set_mask()?;

    let listing = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    let entries = std::fs::read_dir(listing).into_iter().flatten().flatten();
    let open: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // One of them was the listing's own, and is closed already.
        let _ = nix::unistd::close(descriptor);
    }
    Ok(())
}

/// A relative PATH entry is resolved from a program's working folder, so a task's files could replace
/// git. A process cannot safely change its own environment, so it re-executes with a new one.
fn restart_without_relative_paths() -> io::Result<()> {
    let mut command = Command::new(env::current_exe()?);
    if let Some(path) = env::var_os("PATH")
        && env::split_paths(&path).any(|folder| folder.is_relative())
    {
        let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
        match env::join_paths(folders).map_err(io::Error::other)? {
            path if path.is_empty() => command.env_remove("PATH"),
            path => command.env("PATH", path),
        };
    }
    let is_relative = |name| env::var_os(name).is_some_and(|path| Path::new(&path).is_relative());
    if is_relative("TMPDIR") {
        command.env_remove("TMPDIR");
    }
    if let Some(home) = env::var_os("HOME").filter(|home| !home.is_empty() && is_relative("HOME")) {
        command.env("HOME", std::path::absolute(home)?);
    }
    if command.get_envs().len() == 0 {
        return Ok(());
    }
    let mut words = env::args_os();
    Err(command.arg0(words.next().unwrap_or_default()).args(words).exec())
}
