//! `config.toml`. Every key is optional, and one that cannot be read stops the node.

mod console;
mod mistakes;
mod notify;
mod sandbox;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use envlink_mesh::DEFAULT_PORT;
use envlink_platform::Home;
use envlink_policy::text::{decode, quoted};
use envlink_policy::{Error, Label, ProviderId, Result, RuntimeMode, Tag, duration, words};
use envlink_providers::{Catalog, InvalidSetting, Settings, VariablePattern};
use serde::{Deserialize, Deserializer};

pub use self::console::ConsoleTable;
use self::mistakes::as_typed;
use self::notify::NotifyTable;
use self::sandbox::SandboxTable;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// By default, the host name.
    pub label: Option<Label>,
    /// What callers can choose this machine by.
    #[serde(deserialize_with = "tags")]
    pub tags: Vec<Tag>,
    pub listen: Listen,
    /// Without one, the node contacts nobody but its peers.
    pub relay: Option<envlink_mesh::RelaySettings>,
    pub max_runtime_mode: Option<RuntimeMode>,
    pub max_running: NonZeroU32,
    /// The most output that one run may have on the disk, for readers that are behind.
    #[serde(deserialize_with = "output_limit")]
    pub max_output_mib: u32,
    pub default_provider: Option<ProviderId>,
    /// How long an agent's process is kept for a next turn.
    #[serde(deserialize_with = "duration")]
    pub agent_idle: Duration,
    /// How long a worktree whose changes are stored is kept, with its ignored files.
    #[serde(deserialize_with = "some_duration")]
    pub worktree_idle: Option<Duration>,
    /// The most disk that the worktrees which are kept for their ignored files may take.
    pub max_worktree_mib: Option<u32>,
    /// How long threads and tasks are kept once they are over.
    pub keep_history: Retention,
    pub keep_audit: Retention,
    /// The node's variables that a link's work gets although they look like secrets.
    pub pass_env: Vec<VariablePattern>,
    pub providers: BTreeMap<ProviderId, Settings>,
    /// For work that asks for a sandbox, and has no grant that describes one.
    pub sandbox: SandboxTable,
    pub notify: NotifyTable,
    /// Without it, no device can reach the console.
    pub console: Option<ConsoleTable>,
    pub log_format: LogFormat,
    /// What all this was read from, by which a later change is noticed.
    #[serde(skip)]
    pub text: String,
    /// The same for the config that the node started with, once it has been reloaded.
    #[serde(skip)]
    pub first_text: Option<String>,
    /// It is a worker's, and was read from another home than the node's own.
    #[serde(skip)]
    pub is_borrowed: bool,
}

words! {
    LogFormat, "a log format" {
        Text = "text",
        /// One object to a line.
        Json = "json",
    }
}

/// Where to take peers' connections: `HOST:PORT`, or either alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Listen(pub SocketAddr);

/// How long something is kept: a length of time, or `forever`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Retention(pub(crate) Option<Duration>);

impl Default for Config {
    fn default() -> Self {
        Self {
            label: None,
            tags: Vec::new(),
            listen: Listen((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into()),
            relay: None,
            max_runtime_mode: None,
            max_running: NonZeroU32::MIN.saturating_add(7),
            max_output_mib: 1_024,
            default_provider: None,
            agent_idle: Duration::from_mins(5),
            worktree_idle: None,
            max_worktree_mib: None,
            keep_history: Retention(Some(Duration::from_hours(90 * 24))),
            keep_audit: Retention(Some(Duration::from_hours(365 * 24))),
            pass_env: Vec::new(),
            providers: BTreeMap::new(),
            sandbox: SandboxTable::default(),
            notify: NotifyTable::default(),
            console: None,
            log_format: LogFormat::Text,
            text: String::new(),
            first_text: None,
            is_borrowed: false,
        }
    }
}

impl Config {
    pub fn load(home: &Home) -> Result<Self> {
        let path = home.config();
        let failed = |cause| {
            Error::invalid(format!("cannot read {}: {cause}", path.display()))
                .help("make it a file of UTF-8 text that this user can read")
        };
        let bytes = match std::fs::read(&path) {
            // A link to nowhere may have held a ceiling.
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Vec::new(),
            other => other.map_err(|error| failed(error.to_string()))?,
        };
        let text = decode(&bytes).ok_or_else(|| failed("it is not UTF-8 text".into()))?;
        Self::parse(&text, home).map_err(|error| Error {
            message: format!("{}, {}", path.display(), error.message),
            ..error
        })
    }

    /// For a worker, which has a home of its own and borrows the config of `home`.
    pub fn for_worker(mut self, home: &Home) -> Self {
        let authorities = self.relay.as_mut().and_then(|relay| relay.ca_file.as_mut());
        authorities
            .into_iter()
            .for_each(|file| *file = home.path().join(envlink_platform::expand_tilde(file)));
        let listen = Listen((Ipv4Addr::LOCALHOST, 0).into());
        Self {
            label: None,
            tags: Vec::new(),
            listen,
            notify: NotifyTable::default(),
            console: None,
            is_borrowed: true,
            ..self
        }
    }

    pub(crate) fn max_output_bytes(&self) -> u64 {
        u64::from(self.max_output_mib) << 20
    }

    fn parse(text: &str, home: &Home) -> Result<Self> {
        let config: Self =
            toml::from_str(text).map_err(|error| mistakes::unreadable::<Self>(text, &error))?;
        for (id, settings) in &config.providers {
            settings.check(id).map_err(|InvalidSetting { key, error }| {
                mistakes::invalid(text, &["providers", id.as_str(), key], *error)
            })?;
        }
        let default_provider = (config.default_provider.as_ref())
            .map(|typed| config.agent_named(typed, home))
            .transpose()
            .map_err(|error| mistakes::invalid(text, &["default_provider"], error))?;
        Ok(Self { default_provider, text: text.to_owned(), ..config })
    }

    pub(crate) fn catalog(&self, home: &Home) -> Result<Catalog> {
        Catalog::new(self.providers.clone(), &self.pass_env, home)
    }

    fn agent_named(&self, typed: &ProviderId, home: &Home) -> Result<ProviderId> {
        let catalog = self.catalog(home)?;
        let agents = catalog.iter().map(|provider| provider.id()).filter(|id| !id.is_shell());
        let names: Vec<&str> = agents.map(ProviderId::as_str).collect();
        if names.contains(&typed.as_str()) {
            return Ok(typed.clone());
        }
        names[words::position("an agent", &names, typed.as_str())?].parse()
    }
}

fn tags<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Tag>, D::Error> {
    let tags = Vec::<Tag>::deserialize(deserializer)?;
    envlink_policy::limits::TAGS.check(tags.len()).map(|()| tags).map_err(serde::de::Error::custom)
}

fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    duration(deserializer).map(Some)
}

fn output_limit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let (mib, least) =
        (u32::deserialize(deserializer)?, envlink_policy::limits::RUN_OUTPUT_BYTES >> 20);
    match u64::from(mib) >= least {
        true => Ok(mib),
        false => Err(serde::de::Error::custom(format!("max_output_mib must be at least {least}"))),
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    duration::parse(&as_typed(deserializer)?).map_err(serde::de::Error::custom)
}

impl TryFrom<String> for Retention {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("forever") {
            return Ok(Self(None));
        }
        let length = duration::parse(&text);
        length.map(Some).map(Self).map_err(|error| error.help("write 30d, 12w or forever"))
    }
}

impl FromStr for Listen {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        let text = typed.trim();
        let port = text.strip_prefix(':').unwrap_or(text).parse::<u16>().ok();
        let host = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        // The system would read a port that is too large, or half an address, as a whole address.
        let name = Some(text).filter(|text| text.contains(char::is_alphabetic));
        let address = (port.map(|port| (Ipv4Addr::UNSPECIFIED, port).into()))
            .or_else(|| host.parse::<IpAddr>().ok().map(|ip| (ip, DEFAULT_PORT).into()))
            .or_else(|| text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6))
            .or_else(|| {
                (name?, DEFAULT_PORT).to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)
            });
        address.map(Self).ok_or_else(|| {
            Error::invalid(format!("{} is not an address to listen on", quoted(typed)))
                .help(format!("write HOST:PORT, such as 0.0.0.0:{DEFAULT_PORT}"))
        })
    }
}

pub(crate) fn cannot_listen(address: SocketAddr, error: &io::Error) -> Error {
    let cause = match error.kind() {
        ErrorKind::AddrInUse => "the port is already in use".to_owned(),
        ErrorKind::AddrNotAvailable => "this machine does not have that address".to_owned(),
        ErrorKind::PermissionDenied => "this user may not use that port".to_owned(),
        _ => error.to_string(),
    };
    Error::invalid(format!("cannot listen on {address}: {cause}"))
        .help("choose another address with `listen` in the config, or `serve --listen HOST:PORT`")
}

impl<'de> Deserialize<'de> for Listen {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        as_typed(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config> {
        Config::parse(text, &Home::at("home".as_ref()).unwrap())
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let text = "label = \"box\"\r\nmax_runtime_mode = \"Auto Accept Edits\"\r\n";
        let marked = format!("\u{feff}{text}");
        let little = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.into(), marked.into_bytes(), little, big] {
            let config = parse(&decode(&bytes).unwrap()).unwrap();
            assert_eq!(config.max_runtime_mode, Some(RuntimeMode::AutoAcceptEdits));
        }
    }

    #[test]
    fn a_value_reads_the_same_however_it_was_typed() {
        let config = parse(
            "listen = 7000\nmax_runtime_mode = 'full_access'\ndefault_provider = 'Claude'\n\
             [providers.pi]\nstart_timeout = 90\n[providers.codex]\nstart_timeout = '1m30s'",
        )
        .unwrap();
        assert_eq!(config.listen.0.to_string(), "0.0.0.0:7000");
        assert_eq!(config.max_runtime_mode, Some(RuntimeMode::FullAccess));
        assert_eq!(config.default_provider.unwrap().as_str(), "claude");
        let timeouts: Vec<_> = config.providers.values().map(|table| table.start_timeout).collect();
        assert_eq!(timeouts, [Some(Duration::from_secs(90)); 2]);
    }

    #[test]
    fn a_host_to_listen_on_needs_no_port() {
        let read = |typed: &str| typed.parse::<Listen>().ok().map(|listen| listen.0.to_string());
        for (typed, host) in [("localhost", "127.0.0.1"), ("[::]", "[::]"), ("::1", "[::1]")] {
            assert_eq!(read(typed), Some(format!("{host}:{DEFAULT_PORT}")), "{typed}");
        }
        for typed in ["", "99999", "10.1", "[::"] {
            assert_eq!(read(typed), None, "{typed}");
        }
    }

    #[test]
    fn a_mistake_is_an_error_with_its_line_and_what_was_meant() {
        for (mistake, complaint) in [
            (
                "max_runtime_mod = 'auto'",
                r#"2: "max_runtime_mod" is not a known key; did you mean max_runtime_mode?"#,
            ),
            (
                "maxRuntimeMode = 'auto'",
                r#"2: "maxRuntimeMode" is not a known key; did you mean max_runtime_mode?"#,
            ),
            (
                "max_runtime_mode = 'autto'",
                r#"2: "autto" is not a runtime mode; did you mean auto?"#,
            ),
            ("max_runtime_mode = “auto”", "use straight quotes"),
            ("max_runtime_mode: auto", "write `key = \"value\"`"),
            ("max_running = 0", "2: found integer `0`, expected a whole number above zero"),
            ("pass_env = 'NPM_TOKEN'", "2: found string \"NPM_TOKEN\", expected a list"),
            ("pass_env = ['A, B']", r#"2: "A, B" is not the name of a variable; list names"#),
            ("pass_env = ['$A']", r#"2: "$A" is not the name of a variable"#),
            ("pass_env = ['A=hunter2']", r#"2: "A=" is not the name of a variable"#),
            ("agent_idle = 300", r#"2: "300" is not a length of time"#),
            ("default_provider = 'cluade'", r#"2: "cluade" is not an agent; did you mean claude?"#),
            ("default_provider = 'shell'", r#"2: "shell" is not an agent"#),
            (
                "[providers.pi]\nmax_runtime_mode = 'auto'",
                r#"3: "max_runtime_mode" is not a key of that table; move it above"#,
            ),
            (
                "[providers.work]\n\ndriver = 'cluade'",
                r#"4: in [providers.work], "cluade" is not a driver; did you mean claude?"#,
            ),
            (
                "[providers.cluade]",
                "2: in [providers.cluade], `driver` is missing; did you mean claude?",
            ),
            (
                "[providers.pi]\nenv = {}\nmodes = ['auto']",
                "4: in [providers.pi], `modes` must list",
            ),
            ("[providers.pi]\nstart_timeout = 0", r#"3: "0s" is not a length of time"#),
            ("[providers.pi]\ncommand = [\"C:\\Users\\pi\"]", "in single quotes"),
        ] {
            let said = parse(&format!("label = 'box'\r\n{mistake}")).unwrap_err().to_string();
            assert!(said.starts_with("line ") && said.contains(complaint), "{mistake}: {said}");
        }
    }
}
