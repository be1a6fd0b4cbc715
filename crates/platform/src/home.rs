//! The layout of a node's home folder.

use std::io;
use std::path::{Path, PathBuf};

use directories::{BaseDirs, ProjectDirs};

/// A node's folder.
///
/// ```text
/// config.toml     optional
/// node.log        the log of a service whose manager keeps none
/// state/          the key, the certificate and the store: apart from any work, for the OS user alone
/// state/staging/  attachments and code in transit
/// state/editors/  which thread each of an editor's sessions is
/// run/            the control socket and the lock
/// run/agents/     the plugins and policies that agents are started with
/// scratch/        one folder for each thread of the scratch project
/// attachments/    one folder for each thread that was sent files
/// sandboxes/      a home for each thread that is in a sandbox, and a package cache for each link
/// mirrors/        the code that has been sent here
/// worktrees/      one folder for each thread that works on it
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Home(PathBuf);

impl Home {
    pub(crate) const LOG: &str = "node.log";
    /// In a worktree, the NUL-terminated list of the links that its owner shared. No git tree can
    /// contain a file of this name.
    pub const SHARED_LIST: &str = ".git/envlink-shared";

    /// The home at `folder`, which need not exist yet.
    pub fn at(folder: &Path) -> io::Result<Self> {
        // Without a trailing slash, so that a home has one spelling.
        std::path::absolute(expand_tilde(folder)).map(|path| Self(path.components().collect()))
    }

    /// The home in the platform's default folder for application data.
    pub fn at_default() -> io::Result<Self> {
        let folders = ProjectDirs::from("", "", "envlink")
            .ok_or_else(|| io::Error::other("this user has no home folder"))?;
        Ok(Self(folders.data_local_dir().to_owned()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn config(&self) -> PathBuf {
        self.0.join("config.toml")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join(Self::LOG)
    }

    pub fn state(&self) -> PathBuf {
        self.0.join("state")
    }

    pub fn store(&self) -> PathBuf {
        self.state().join("store.db")
    }

    /// Shows that a process can read the node's state, where the node cannot tell whose it is.
    pub fn owner_token(&self) -> PathBuf {
        self.state().join("owner-token")
    }

    pub fn staging(&self) -> PathBuf {
        self.state().join("staging")
    }

    /// Has a folder for each task whose changes are on their way, or not yet confirmed.
    pub fn fetches(&self) -> PathBuf {
        self.state().join("fetches")
    }

    /// Has a record of each file that a fetch has written.
    pub fn fetched(&self) -> PathBuf {
        self.state().join("fetched")
    }

    pub fn editor_sessions(&self) -> PathBuf {
        self.state().join("editors")
    }

    pub fn run(&self) -> PathBuf {
        self.0.join("run")
    }

    pub fn agent_files(&self) -> PathBuf {
        self.run().join("agents")
    }

    pub fn sandbox_homes(&self) -> PathBuf {
        self.0.join("sandboxes/homes")
    }

    pub fn sandbox_caches(&self) -> PathBuf {
        self.0.join("sandboxes/caches")
    }

    pub fn lock(&self) -> PathBuf {
        self.run().join("node.lock")
    }

    pub fn attachments(&self, thread: &str) -> PathBuf {
        self.all_attachments().join(thread)
    }

    pub fn all_attachments(&self) -> PathBuf {
        self.0.join("attachments")
    }

    pub fn mirrors(&self) -> PathBuf {
        self.0.join("mirrors")
    }

    pub fn worktrees(&self) -> PathBuf {
        self.0.join("worktrees")
    }

    pub fn scratch(&self) -> PathBuf {
        self.0.join("scratch")
    }
}

pub fn user_home() -> Option<PathBuf> {
    BaseDirs::new().map(|folders| folders.home_dir().to_owned())
}

/// Reads a leading `~` as a shell would have, for paths that no shell has seen.
pub fn expand_tilde(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), user_home()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// `path` with every link resolved, in the form that other programs take.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    dunce::canonicalize(path)
}
