//! A process that a test has started.

use std::io::{Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal};
use serde_json::Value;

use super::eventually;

/// It is killed if the test ends first.
pub(crate) struct Started {
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

pub(crate) struct Finished {
    pub(crate) status: Option<i32>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

struct Capture(Arc<Mutex<Vec<u8>>>, Option<JoinHandle<()>>);

impl Started {
    pub(crate) fn new(command: &mut Command, input: &[u8]) -> Self {
        let ((started, mut stdin), input) = (Self::with_open_input(command), input.to_vec());
        std::thread::spawn(move || stdin.write_all(&input));
        started
    }

    pub(crate) fn with_open_input(command: &mut Command) -> (Self, ChildStdin) {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child =
            command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let stdin = child.stdin.take().unwrap();
        let (stdout, stderr) =
            (Capture::of(child.stdout.take().unwrap()), Capture::of(child.stderr.take().unwrap()));
        (Self { child, stdout, stderr }, stdin)
    }

    pub(crate) fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub(crate) fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits until it has printed `text` on either stream.
    #[track_caller]
    pub(crate) fn until(&self, text: &str) {
        eventually(|| self.stdout() + &self.stderr(), |printed| printed.contains(text));
    }

    pub(crate) fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[allow(dead_code, reason = "for the suites that have commands of their own")]
    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub(crate) fn finish(mut self) -> Finished {
        eventually(|| (self.has_exited(), self.stderr()), |(has_exited, _)| *has_exited);
        let (bytes, stderr) = (self.stdout.all(), self.stderr.all());
        Finished {
            status: self.child.wait().unwrap().code(),
            stdout: String::from_utf8_lossy(&bytes).into_owned(),
            stderr: String::from_utf8_lossy(&stderr).into_owned(),
            bytes,
        }
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl std::fmt::Debug for Finished {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "status {:?}\nstdout: {:.4000}\nstderr: {}",
            self.status, self.stdout, self.stderr
        )
    }
}

impl Finished {
    #[track_caller]
    pub(crate) fn exited(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Its standard output, which must be exactly one JSON value.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

impl Capture {
    fn of(mut stream: impl Read + Send + 'static) -> Self {
        let captured = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&captured);
        let reader = std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = stream.read(&mut buffer) {
                sink.lock().unwrap().extend_from_slice(&buffer[..length]);
            }
        });
        Self(captured, Some(reader))
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into_owned()
    }

    fn all(&mut self) -> Vec<u8> {
        self.1.take().unwrap().join().unwrap();
        std::mem::take(&mut self.0.lock().unwrap())
    }
}
