//! A `[providers.NAME]` table of the config file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use envlink_platform::expand_tilde;
use envlink_policy::{RuntimeMode, duration};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::VariablePattern;

/// Agents start in a few seconds, even on a busy machine.
const START_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The kind of agent. A table that is named after a known agent needs none.
    pub driver: Option<String>,
    /// The program that speaks ACP and its arguments, in place of the driver's own. For the shell, the
    /// program that runs a command's text.
    pub command: Option<Vec<String>>,
    /// Added to the environment of the provider's processes.
    pub env: BTreeMap<String, String>,
    /// The node's variables that a link's work gets although they look like secrets.
    pub pass_env: Vec<VariablePattern>,
    /// The runtime modes to offer, of those that the driver supports.
    pub modes: Option<Vec<RuntimeMode>>,
    /// Offers links the two narrowest modes although the agent can read the node's key in them.
    pub unconfined_reads: bool,
    /// How long the agent gets to start and open its conversation.
    #[serde(deserialize_with = "start_timeout")]
    pub start_timeout: Option<Duration>,
}

impl Settings {
    /// `command`, with a leading `~` read as the user's home folder.
    pub(crate) fn own_command(&self) -> Option<Vec<PathBuf>> {
        Some(self.command.as_ref()?.iter().map(|word| expand_tilde(word.as_ref())).collect())
    }

    /// `env`, with a leading `~` in a value read as the user's home folder.
    pub(crate) fn expanded_env(&self) -> impl Iterator<Item = (&str, OsString)> {
        self.env.iter().map(|(name, value)| (name.as_str(), expand_variable(name, value)))
    }

    /// The value that the provider's processes would inherit for a variable.
    pub(crate) fn variable(&self, name: &str) -> Option<OsString> {
        let configured = self.expanded_env().find(|(key, _)| *key == name);
        configured.map(|(_, value)| value).or_else(|| std::env::var_os(name))
    }

    pub(crate) fn start_timeout(&self) -> Duration {
        self.start_timeout.unwrap_or(START_TIMEOUT)
    }
}

/// A length of time like every other in the config, or a number of seconds.
fn start_timeout<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let typed = match Value::deserialize(deserializer)? {
        Value::String(text) => text,
        Value::Number(seconds) => format!("{seconds}s"),
        other => other.to_string(),
    };
    duration::parse(&typed).map(Some).map_err(serde::de::Error::custom)
}

/// In a list of folders, such as PATH, each may begin with `~`.
fn expand_variable(name: &str, value: &str) -> OsString {
    let folders = std::env::split_paths(value).map(|folder| expand_tilde(&folder));
    let list = std::env::join_paths(folders).ok().filter(|_| name.to_uppercase().ends_with("PATH"));
    list.unwrap_or_else(|| expand_tilde(value.as_ref()).into())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn every_folder_of_a_search_path_may_begin_with_a_tilde() {
        let home = envlink_platform::user_home().unwrap().display().to_string();
        assert_eq!(expand_variable("PATH", "~/a:/b:~/c"), *format!("{home}/a:/b:{home}/c"));
        assert_eq!(expand_variable("REMOTE", "box:~/c"), "box:~/c");
    }
}
