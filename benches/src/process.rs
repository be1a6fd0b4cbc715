//! The processes that a case starts.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

use crate::Result;

/// It is asked to end when it is dropped, and waited for.
pub(crate) struct Server(Child);

impl Server {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        Ok(Self(child.map_err(|cause| format!("cannot start {command:?}: {cause}"))?))
    }

    pub(crate) fn of(child: Child) -> Self {
        Self(child)
    }

    /// Waits for the line by which it says that it is ready.
    pub(crate) fn first_line(&mut self) -> Result<String> {
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().ok_or("no output")?).read_line(&mut line)?;
        Ok(line.trim().to_owned())
    }

    /// A field of `/proc/PID/status`, in MiB.
    pub(crate) fn memory(&self, field: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let kib =
            status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
        Ok(kib.ok_or("no such field")?.parse::<f64>()? / 1024.0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        #[cfg(unix)]
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.0),
            rustix::process::Signal::TERM,
        );
        #[cfg(not(unix))]
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// What a command that has to succeed prints.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|cause| format!("cannot start {command:?}: {cause}"))?;
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout)?),
        false => Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)).into()),
    }
}

/// Runs a command that has to succeed and to print exactly this many bytes.
pub(crate) fn prints(command: &mut Command, bytes: usize) -> Result {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let (mut stdout, mut buffer) = (child.stdout.take().ok_or("no output")?, vec![0; 1 << 16]);
    let mut printed = 0;
    while let length @ 1.. = stdout.read(&mut buffer)? {
        printed += length;
    }
    match child.wait()? {
        status if status.success() && printed == bytes => Ok(()),
        status => Err(format!("{command:?} printed {printed} bytes, with {status}").into()),
    }
}
