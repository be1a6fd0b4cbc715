//! The node's log, on standard error.

mod queue;

use std::io::{self, IsTerminal, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use envlink_node::LogFormat;
use same_file::Handle;
use tracing_subscriber::EnvFilter;

use self::queue::Queue;
use crate::output;

const DEFAULT_FILTER: &str = "warn,envlink=info";
/// How long a stuck reader can delay the node's exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

const MAX_FILE_BYTES: u64 = 8 << 20;

/// Dropping it flushes the last lines.
pub(crate) struct Log(Arc<Queue>);

/// `file` is where a service manager that keeps no log of its own sends standard error.
pub(crate) fn start(format: LogFormat, file: PathBuf) -> io::Result<Log> {
    let queue = Queue::start(move || drop(rotate(&file)))?;
    let log = tracing_subscriber::fmt().with_writer(queue.clone()).with_env_filter(filter());
    match format {
        LogFormat::Text => log.with_target(false).with_ansi(wants_colour()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    Ok(Log(queue))
}

impl Drop for Log {
    fn drop(&mut self) {
        self.0.flush(FLUSH_TIMEOUT);
    }
}

/// The manager has the file open, so it is copied and emptied, and not renamed.
fn rotate(file: &Path) -> io::Result<()> {
    if file.metadata()?.len() <= MAX_FILE_BYTES {
        return Ok(());
    }
    let mut stderr = Handle::stderr()?;
    if stderr == Handle::from_path(file)? {
        std::fs::copy(file, file.with_added_extension("1"))?;
        std::fs::File::create(file)?;
        // Unless it was opened for appending, the next line would go where the last one ended.
        stderr.as_file_mut().rewind()?;
    }
    Ok(())
}

fn filter() -> EnvFilter {
    let asked = std::env::var(EnvFilter::DEFAULT_ENV).ok().filter(|text| !text.trim().is_empty());
    EnvFilter::try_new(asked.as_deref().unwrap_or(DEFAULT_FILTER)).unwrap_or_else(|cause| {
        output::attention(
            "warning",
            &format!("RUST_LOG is invalid, so {DEFAULT_FILTER} is used: {cause}"),
        );
        EnvFilter::new(DEFAULT_FILTER)
    })
}

fn wants_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty())
}
