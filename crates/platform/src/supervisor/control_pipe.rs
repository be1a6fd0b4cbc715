//! The control pipe of a supervisor whose command has no input. On Unix the supervisor replies on it.

use std::io;
use std::process::Stdio;

/// Dropping it ends the command and all its processes.
#[derive(Debug)]
pub struct ControlPipe {
    #[cfg(unix)]
    socket: std::os::unix::net::UnixStream,
    #[cfg(windows)]
    _pipe: io::PipeWriter,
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
        io::pipe().map(|(other, _pipe)| (Self { _pipe }, other.into()))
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
