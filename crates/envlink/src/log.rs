//! The node's log, on standard error.

use std::io::IsTerminal;

use envlink_node::LogFormat;
use tracing_subscriber::EnvFilter;

use crate::output;

const USUAL: &str = "warn,envlink=info";

pub(crate) fn begin(format: LogFormat) {
    // A log that can no longer be written is no reason to stop serving.
    let log = tracing_subscriber::fmt().log_internal_errors(false).with_writer(std::io::stderr);
    let log = log.with_env_filter(filter());
    match format {
        LogFormat::Text => log.with_target(false).with_ansi(wants_colour()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

fn filter() -> EnvFilter {
    let asked = std::env::var(EnvFilter::DEFAULT_ENV).ok().filter(|text| !text.trim().is_empty());
    EnvFilter::try_new(asked.as_deref().unwrap_or(USUAL)).unwrap_or_else(|cause| {
        output::attention("warning", &format!("RUST_LOG is taken as {USUAL}: {cause}"));
        EnvFilter::new(USUAL)
    })
}

fn wants_colour() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty())
}
