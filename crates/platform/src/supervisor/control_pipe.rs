//! The control pipe of a supervisor that is in a sandbox, or whose command is not an agent. On Unix the supervisor replies on it.

use std::io;
use std::process::Stdio;

use tokio::process::ChildStdin;

use super::InputStream;
use crate::sandbox::{Sandbox, Sockets};

/// Dropping it ends the command and all its processes.
#[derive(Debug)]
pub struct ControlPipe {
    #[cfg(unix)]
    pub(super) socket: std::os::unix::net::UnixStream,
    #[cfg(windows)]
    pipe: io::PipeWriter,
}

impl ControlPipe {
    /// Also returns the other end, which is to be the supervisor's standard input.
    pub fn new() -> io::Result<(Self, Stdio)> {
        #[cfg(unix)]
        {
            let (socket, other) = std::os::unix::net::UnixStream::pair()?;
            socket.set_nonblocking(true)?;
            Ok((Self { socket }, std::os::fd::OwnedFd::from(other).into()))
        }
        #[cfg(windows)]
        io::pipe().map(|(other, pipe)| (Self { pipe }, other.into()))
    }

    /// For a command with [`Input::Streamed`](super::Input::Streamed).
    pub fn input(&self) -> io::Result<InputStream> {
        #[cfg(unix)]
        let writer = tokio::net::UnixStream::from_std(self.socket.try_clone()?)?;
        #[cfg(windows)]
        let writer = {
            let handle = std::os::windows::io::OwnedHandle::from(self.pipe.try_clone()?);
            tokio::fs::File::from_std(handle.into())
        };
        Ok(InputStream(Box::new(writer)))
    }

    /// For a supervisor in a sandbox. After an error, nothing has run or will.
    pub async fn open_sandbox(&self, sandbox: &Sandbox) -> io::Result<Sockets> {
        #[cfg(unix)]
        return sandbox.open(&self.socket).await;
        #[cfg(windows)]
        sandbox.open(&self.pipe).await
    }

    /// For a command with [`Input::Relayed`](super::Input::Relayed).
    pub fn into_stdin(self) -> io::Result<ChildStdin> {
        #[cfg(unix)]
        let end = std::os::fd::OwnedFd::from(self.socket);
        #[cfg(windows)]
        let end = std::os::windows::io::OwnedHandle::from(self.pipe);
        ChildStdin::from_std(end.into())
    }

    /// Once the supervisor has exited: the names of the processes that outlived the command and were ended.
    pub fn ended_processes(self) -> Option<String> {
        #[cfg(unix)]
        {
            let mut names = [0; 512];
            let length = io::Read::read(&mut &self.socket, &mut names).ok()?;
            (length > 0).then(|| String::from_utf8_lossy(&names[..length]).into_owned())
        }
        #[cfg(windows)]
        None
    }
}
