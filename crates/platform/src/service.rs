//! Having the system keep a node running, as this user and without administrator's rights.
//!
//! Each manager is one file and a few commands, so all three are compiled, and tested, everywhere.

mod launchd;
mod systemd;
mod task_scheduler;

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Home, files, private, user_home};

/// What a manager is to run.
#[derive(Debug, Clone)]
pub struct Service {
    pub program: String,
    pub home: String,
    /// The PATH of the node, and so of its commands and agents.
    pub path: String,
    pub lifetime: Lifetime,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    BeyondLogout,
    WhileLoggedIn,
}

/// What the user must still do for the service to keep running after logout.
#[derive(Debug)]
pub struct EndsAtLogout(pub String);

/// A system's service manager. Each user has at most one envlink service in it.
pub trait Manager {
    fn name(&self) -> &'static str;

    /// Where the definition is kept.
    fn file(&self) -> &Path;

    fn definition(&self, service: &Service) -> String;

    /// The part of a definition that names the home.
    fn home_setting(&self, home: &str) -> String;

    /// Saves the definition, and enables the service at boot or login.
    fn register(&self, service: &Service) -> io::Result<Option<EndsAtLogout>>;

    fn start(&self) -> io::Result<()>;

    /// Succeeds if it is not running, too.
    fn stop(&self) -> io::Result<()>;

    /// Undoes [`Self::register`], for a service that has been stopped.
    fn unregister(&self) -> io::Result<()>;

    /// The command that shows what the node has logged.
    fn log_command(&self, home: &Home) -> String;
}

/// The first manager whose program is on the PATH, this system's own before the others.
pub fn manager() -> Option<Box<dyn Manager>> {
    let user = user_home()?;
    let mut managers: [(&str, Box<dyn Manager>); 3] = [
        ("systemctl", Box::new(systemd::Systemd::of(&user))),
        ("launchctl", Box::new(launchd::Launchd::of(&user))),
        ("schtasks", Box::new(task_scheduler::TaskScheduler::of(&user))),
    ];
    managers.rotate_left(match std::env::consts::OS {
        "macos" => 1,
        "windows" => 2,
        _ => 0,
    });
    managers.into_iter().find(|(program, _)| on_path(program).is_some()).map(|(_, manager)| manager)
}

impl Service {
    /// This program, with this process's PATH.
    pub fn for_home(home: &Home, lifetime: Lifetime) -> io::Result<Self> {
        let own = std::env::current_exe()?;
        // A package manager's symlink survives an upgrade, and its target does not.
        let program =
            on_path("envlink").filter(|link| files::is_same_file(link, &own)).unwrap_or(own);
        let path = std::env::join_paths(search_path()).map_err(io::Error::other)?;
        Ok(Self {
            program: checked_text(program)?,
            home: checked_text(home.path())?,
            path: checked_text(path)?,
            lifetime,
        })
    }
}

impl dyn Manager {
    /// Whether the service that is installed is this home's. `None` if none is.
    pub fn serves(&self, home: &Home) -> io::Result<Option<bool>> {
        let bytes = match std::fs::read(self.file()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let mention = self.home_setting(&checked_text(home.path())?);
        let contains = |part: &[u8]| bytes.windows(part.len()).any(|window| window == part);
        Ok(Some(contains(mention.as_bytes()) || contains(&task_scheduler::utf16(&mention))))
    }
}

/// The PATH without duplicates, and without relative entries, which would resolve to a task's folder.
fn search_path() -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = Vec::new();
    for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
        if folder.is_absolute() && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders
}

fn on_path(program: &str) -> Option<PathBuf> {
    let found = which::which_in(program, std::env::join_paths(search_path()).ok(), "").ok();
    // An empty PATH stands for the current folder.
    found.filter(|file| file.is_absolute())
}

/// Refuses text that a service definition cannot contain.
fn checked_text(text: impl AsRef<OsStr>) -> io::Result<String> {
    let text = text.as_ref();
    let valid = text.to_str().filter(|text| !text.contains(char::is_control));
    let odd = || {
        io::Error::other(format!(
            "{text:?} contains characters that a service definition cannot have"
        ))
    };
    valid.map(String::from).ok_or_else(odd)
}

fn save_definition(file: &Path, definition: &[u8]) -> io::Result<()> {
    file.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    private::write(file, definition)
}

/// Runs one of the manager's commands, and returns what it printed.
fn run(program: &str, arguments: &[&str]) -> io::Result<String> {
    let failed = |cause: &str| {
        io::Error::other(format!("`{program} {}` failed: {}", arguments.join(" "), cause.trim()))
    };
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let output = output.map_err(|cause| failed(&cause.to_string()))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned()),
        false => Err(failed(&String::from_utf8_lossy(&output.stderr))),
    }
}

fn user_id() -> String {
    #[cfg(unix)]
    return rustix::process::getuid().as_raw().to_string();
    #[cfg(not(unix))]
    return String::new();
}

fn xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
