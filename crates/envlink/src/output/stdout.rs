//! Standard output. Every write is checked, and the first that fails decides the exit status.

use std::io::{self, ErrorKind, Write};
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll};

use envlink_policy::{Code, Error, Result};
use tokio::io::AsyncWrite;
use tokio::sync::Notify;

static FAILURE: OnceLock<Failure> = OnceLock::new();
static FAILED: Notify = Notify::const_new();

pub(super) struct Failure {
    pub(super) is_closed_pipe: bool,
    pub(super) error: Error,
}

/// For a library that writes to standard output itself and drops the errors.
pub(crate) struct AsyncStdout(tokio::io::Stdout);

/// Runs `write` on standard output, and flushes it.
pub(crate) fn write(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    check()?;
    let written = open().and_then(|stream| {
        let mut stream = io::BufWriter::new(stream);
        write(&mut stream).and_then(|()| stream.flush())
    });
    written.map_err(|cause| fail("standard output", &cause))
}

/// Records that a result could not be written to `stream`.
pub(crate) fn fail(stream: &str, cause: &io::Error) -> Error {
    let message = format!("cannot write to {stream}: {cause}");
    let error = Error { retryable: false, ..Error::new(Code::OrchestrationError, message) }
        .help("the output is incomplete; whatever the command did before is not undone");
    let is_closed_pipe = cause.kind() == ErrorKind::BrokenPipe;
    FAILURE.get_or_init(|| Failure { is_closed_pipe, error: error.clone() });
    FAILED.notify_one();
    error
}

pub(super) fn failure() -> Option<&'static Failure> {
    FAILURE.get()
}

/// Fails if any write has.
pub(crate) fn check() -> Result<()> {
    failure().map_or(Ok(()), |failure| Err(failure.error.clone()))
}

/// Resolves once a write has failed.
pub(crate) async fn failed() -> Error {
    loop {
        match failure() {
            Some(failure) => return failure.error.clone(),
            None => FAILED.notified().await,
        }
    }
}

/// The standard library's handle reports success on a descriptor that is not open for writing.
#[cfg(unix)]
fn open() -> io::Result<impl Write> {
    std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned().map(std::fs::File::from)
}

#[cfg(not(unix))]
fn open() -> io::Result<impl Write> {
    Ok(io::stdout().lock())
}

impl AsyncStdout {
    pub(crate) fn new() -> Self {
        Self(tokio::io::stdout())
    }
}

impl AsyncWrite for AsyncStdout {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes).map_err(recorded)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context).map_err(recorded)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context).map_err(recorded)
    }
}

fn recorded(cause: io::Error) -> io::Error {
    fail("standard output", &cause);
    cause
}
