//! `config.toml`. Every key is optional, and one that cannot be read stops the node.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use envlink_mesh::DEFAULT_PORT;
use envlink_platform::Home;
use envlink_policy::text::{decode, one_line, quoted};
use envlink_policy::{Error, Label, ProviderId, Result, RuntimeMode, duration, words};
use envlink_providers::Settings;
use serde::{Deserialize, Deserializer};

use crate::Retention;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// By default, the host name.
    pub label: Option<Label>,
    pub listen: Listen,
    /// Without one, the node contacts nobody but its peers.
    pub relay: Option<envlink_mesh::RelaySettings>,
    pub max_runtime_mode: Option<RuntimeMode>,
    pub max_running: NonZeroU32,
    pub default_provider: Option<ProviderId>,
    /// How long an agent's process is kept for a next turn.
    #[serde(deserialize_with = "duration")]
    pub agent_idle: Duration,
    /// How long a worktree whose changes are stored is kept for a follow-up.
    #[serde(deserialize_with = "duration")]
    pub worktree_idle: Duration,
    /// How long threads and tasks are kept once they are over.
    pub keep_history: Retention,
    pub keep_audit: Retention,
    pub providers: BTreeMap<ProviderId, Settings>,
}

/// Where to take peers' connections: `HOST:PORT`, or either alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Listen(pub SocketAddr);

impl Default for Config {
    fn default() -> Self {
        Self {
            label: None,
            listen: Listen((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into()),
            relay: None,
            max_runtime_mode: None,
            max_running: NonZeroU32::MIN.saturating_add(7),
            default_provider: None,
            agent_idle: Duration::from_mins(5),
            worktree_idle: Duration::from_hours(1),
            keep_history: Retention::days(90),
            keep_audit: Retention::days(365),
            providers: BTreeMap::new(),
        }
    }
}

impl Config {
    pub fn load(home: &Home) -> Result<Self> {
        let path = home.config();
        let failed = |cause| Error::invalid(format!("cannot read {}: {cause}", path.display()));
        let bytes = match std::fs::read(&path) {
            // A link to nowhere may have held a ceiling.
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Vec::new(),
            other => other.map_err(|error| failed(error.to_string()))?,
        };
        let text = decode(&bytes).ok_or_else(|| failed("it is not UTF-8 text".into()))?;
        Self::parse(&text).map_err(|error| Error {
            message: format!("{}, {}", path.display(), error.message),
            ..error
        })
    }

    fn parse(text: &str) -> Result<Self> {
        toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            let (problem, help) = explain(error.message());
            let help = help.unwrap_or_else(|| "mend that line and start the node again".into());
            Error::invalid(format!("line {line}: {}", one_line(&problem, 300))).help(help)
        })
    }
}

/// Parts what is wrong from the advice, in a message from the parser or from one of our own types.
fn explain(message: &str) -> (String, Option<String>) {
    if message.starts_with("unknown field") {
        let mut names = message.split('`').skip(1).step_by(2);
        let key = names.next().unwrap_or_default();
        let help = match words::nearest(names.clone(), key) {
            Some(nearest) => format!("did you mean {nearest}?"),
            None => format!("the keys that can stand there are {}", words::list(names, "and")),
        };
        return (format!("{} is not a known key", quoted(key)), Some(help));
    }
    match message.split_once("; ") {
        Some((problem, help)) => (problem.to_owned(), Some(help.to_owned())),
        None => (message.replace("a nonzero u32", "a whole number above zero"), None),
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    duration::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl FromStr for Listen {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        let text = typed.trim();
        let port = text.strip_prefix(':').unwrap_or(text).parse::<u16>().ok();
        let address = (port.map(|port| (Ipv4Addr::UNSPECIFIED, port).into()))
            .or_else(|| text.parse::<IpAddr>().ok().map(|ip| (ip, DEFAULT_PORT).into()))
            .or_else(|| text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6));
        address.map(Self).ok_or_else(|| {
            Error::invalid(format!("{} is not an address to listen on", quoted(typed)))
                .help(format!("write HOST:PORT, such as 0.0.0.0:{DEFAULT_PORT}"))
        })
    }
}

impl TryFrom<String> for Listen {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let text = "label = \"box\"\r\nmax_runtime_mode = \"Auto Accept Edits\"\r\n";
        let marked = format!("\u{feff}{text}");
        let little = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.into(), marked.into_bytes(), little, big] {
            let config = Config::parse(&decode(&bytes).unwrap()).unwrap();
            assert_eq!(config.max_runtime_mode, Some(RuntimeMode::AutoAcceptEdits));
        }
    }

    #[test]
    fn a_mistyped_ceiling_is_an_error_with_its_line_and_the_nearest_word() {
        let complaint = |text| Config::parse(text).unwrap_err().to_string();
        assert_eq!(
            complaint("label = 'box'\nmax_runtime_mod = 'auto'"),
            r#"line 2: "max_runtime_mod" is not a known key; did you mean max_runtime_mode?"#
        );
        assert!(
            complaint("\n\nmax_runtime_mode = 'autto'")
                .starts_with(r#"line 3: "autto" is not a runtime mode; did you mean auto?"#)
        );
    }
}
