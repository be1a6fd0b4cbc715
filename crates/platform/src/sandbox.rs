//! Sandboxes, which only Linux has.
//!
//! Bubblewrap makes the namespaces and the mounts, and starts envlink as their first process. That adds
//! a seccomp filter, opens the sockets that the node serves, and hands them out. So the node listens inside
//! the sandbox's network, and no socket of the machine's is in it.
//!
//! The node's own work on a folder that a sandbox can write runs on a thread that is [`restricted`].

#[cfg_attr(target_os = "linux", path = "sandbox/linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "sandbox/unsupported.rs")]
mod system;
pub mod toolchains;

use std::num::NonZeroU32;
use std::path::PathBuf;

#[cfg(unix)]
pub(crate) use system::enter_if_first;
pub use system::{ControlListener, Loopback, Sockets, check, diagnose, restricted, run_if_asked};

/// The node's home, as a sandbox sees it. It has only the control socket.
pub const NODE_HOME: &str = "/sandbox/node";
/// Has `envlink`.
pub const PROGRAMS: &str = "/sandbox/bin";
pub const HOME: &str = "/sandbox/home";
pub const CACHE: &str = "/sandbox/cache";
pub const PROXY_PORT: u16 = 61_080;

/// What a sandbox has, besides the system's programs.
#[derive(Debug, Clone, Default)]
pub struct Sandbox {
    pub mounts: Mounts,
    /// Where its program starts.
    pub folder: PathBuf,
    /// The ports of its loopback that the node serves, besides the proxy's.
    pub ports: Vec<u16>,
    /// A file and its content. It is written from inside, where a planted link leads nowhere.
    pub file: Option<(PathBuf, String)>,
    pub memory_mib: Option<NonZeroU32>,
    pub gpu: bool,
}

/// Each is a path of this machine's, and the path that it has inside.
#[derive(Debug, Clone, Default)]
pub struct Mounts {
    /// One that does not exist is left out.
    pub read: Vec<(PathBuf, PathBuf)>,
    pub write: Vec<(PathBuf, PathBuf)>,
    /// A symbolic link's target, and the link.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Folders in what is mounted that look empty.
    pub hidden: Vec<PathBuf>,
}

/// Why there can be no sandbox.
#[derive(Debug)]
pub struct Unavailable {
    pub cause: String,
    pub fix: String,
}

impl Mounts {
    pub fn read(&mut self, path: impl Into<PathBuf>) {
        let path = path.into();
        self.read.push((path.clone(), path));
    }

    pub fn write(&mut self, path: impl Into<PathBuf>) {
        let path = path.into();
        self.write.push((path.clone(), path));
    }
}

impl Unavailable {
    fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }
}
