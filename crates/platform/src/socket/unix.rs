//! A Unix socket, in a folder that is closed to other users.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::geteuid;
use tokio::net::UnixListener;
pub use tokio::net::UnixStream as Stream;

use crate::{Home, private};

/// The longest socket path that every Unix takes.
const LONGEST_PATH: usize = 100;
/// How soon a socket that a cleaner of temporary files has removed is made again.
const CHECK: Duration = Duration::from_secs(5);
/// How soon to try again when the queue of connections that wait to be accepted is full.
const FULL_PAUSE: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: UnixListener,
    path: PathBuf,
    home: Home,
    /// The home's lock, if its file was removed too.
    lock: Option<File>,
}

impl Listener {
    /// The caller holds the home's lock, so a socket that is already there is a dead node's.
    pub fn bind(home: &Home) -> io::Result<Self> {
        let path = path(home);
        Ok(Self { socket: bind(&path)?, path, home: home.clone(), lock: None })
    }

    /// The next connection, and the process that made it.
    pub async fn accept(&mut self) -> io::Result<(Stream, Option<u32>)> {
        let (stream, _) = loop {
            match tokio::time::timeout(CHECK, self.socket.accept()).await {
                Ok(accepted) => break accepted?,
                Err(_) => self.restore()?,
            }
        };
        let pid = stream.peer_cred()?.pid().and_then(|pid| u32::try_from(pid).ok());
        // The kernel reports 0 for a process outside this one's PID namespace.
        Ok((stream, pid.filter(|pid| *pid != 0)))
    }

    fn restore(&mut self) -> io::Result<()> {
        // A home that was removed as a whole stays removed.
        if !self.home.state().exists() {
            return Ok(());
        }
        if !self.home.lock().exists() {
            private::folder(&self.home.run())?;
            let lock = private::file(&self.home.lock())?;
            lock.try_lock()?;
            self.lock = Some(lock);
        }
        if !self.path.exists() {
            self.socket = bind(&self.path)?;
        }
        Ok(())
    }
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    if let Some(folder) = path.parent() {
        private::folder(folder)?;
        if std::fs::symlink_metadata(folder)?.uid() != geteuid().as_raw() {
            return Err(io::Error::other(format!("{} belongs to another user", folder.display())));
        }
    }
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let socket = UnixListener::bind(path)?;
    private::restrict_file(path).map(|()| socket)
}

impl Drop for Listener {
    fn drop(&mut self) {
        // If it stays, the next start removes it.
        let _ = std::fs::remove_file(&self.path);
    }
}

pub async fn connect(home: &Home) -> io::Result<Stream> {
    let stream = loop {
        match Stream::connect(path(home)).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                tokio::time::sleep(FULL_PAUSE).await;
            }
            other => break other?,
        }
    };
    // In the shared temporary folder, another user could have got to the name first.
    if stream.peer_cred()?.uid() != std::fs::metadata(home.run())?.uid() {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "the socket belongs to another user",
        ));
    }
    Ok(stream)
}

/// Inside the home, unless that is too deep for a socket's address. Both ends must agree whatever
/// their environment and their spelling of the home, so the other place is fixed.
fn path(home: &Home) -> PathBuf {
    let run = home.run().canonicalize().unwrap_or_else(|_| home.run());
    let usual = run.join("control.sock");
    if usual.as_os_str().len() <= LONGEST_PATH {
        return usual;
    }
    let (user, name) = (geteuid().as_raw(), super::fingerprint(home.path()));
    format!("/tmp/envlink-{user}/{name}.sock").into()
}
