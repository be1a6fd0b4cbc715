//! A `[providers.NAME]` table of the config file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use envlink_platform::expand_tilde;
use envlink_policy::{Error, ProviderId, Result, RuntimeMode, duration, words};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::VariablePattern;
use crate::driver::{self, Driver};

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

/// A setting that makes no sense for its provider.
#[derive(Debug, PartialEq, Eq)]
pub struct InvalidSetting {
    pub key: &'static str,
    pub error: Box<Error>,
}

impl Settings {
    pub fn check(&self, id: &ProviderId) -> Result<(), InvalidSetting> {
        self.checked_driver(id).map(drop)
    }

    /// The driver of the provider `id`, or none for the shell.
    pub(crate) fn checked_driver(
        &self,
        id: &ProviderId,
    ) -> Result<Option<&'static Driver>, InvalidSetting> {
        let driver =
            if id.is_shell() { self.check_shell() } else { self.check_agent(id).map(Some) };
        self.check_env().and(driver).map_err(|mut invalid| {
            invalid.error.message = format!("in [providers.{id}], {}", invalid.error.message);
            invalid
        })
    }

    fn check_shell(&self) -> Result<Option<&'static Driver>, InvalidSetting> {
        let others = [
            ("driver", self.driver.is_some()),
            ("modes", self.modes.is_some()),
            ("unconfined_reads", self.unconfined_reads),
            ("start_timeout", self.start_timeout.is_some()),
        ];
        match others.into_iter().find(|(_, is_set)| *is_set) {
            Some((key, _)) => Err(invalid_setting(
                key,
                "cannot be set",
                "remove it: the shell takes only `command`, `env` and `pass_env`",
            )),
            None => {
                let help = r#"name the shell, such as `command = ["bash"]`"#;
                self.own_command()
                    .map_or(Ok(()), |shell| check_program(&shell, help))
                    .map(|()| None)
            }
        }
    }

    fn check_agent(&self, id: &ProviderId) -> Result<&'static Driver, InvalidSetting> {
        let driver = driver::named(self.driver.as_deref().unwrap_or(id.as_str()));
        let driver = driver.map_err(|error| match self.driver {
            Some(_) => InvalidSetting { key: "driver", error: error.into() },
            None => invalid_setting("driver", "is missing", &error.help.unwrap_or_default()),
        })?;
        let help = r#"add the agent's command, such as `command = ["my-agent", "--acp"]`"#;
        check_program(&self.command(driver), help)?;
        let are_supported = |modes: &Vec<RuntimeMode>| {
            !modes.is_empty() && modes.iter().all(|mode| driver.modes.contains(mode))
        };
        if !self.modes.as_ref().is_none_or(are_supported) {
            let fault = format!("must list modes that {} can enforce", driver.name);
            let help = format!("choose among {}", words::list(driver.modes, "and"));
            return Err(invalid_setting("modes", &fault, &help));
        }
        Ok(driver)
    }

    fn check_env(&self) -> Result<(), InvalidSetting> {
        let is_valid = |(name, value): (&String, &String)| {
            !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0')
        };
        if self.env.iter().all(is_valid) {
            return Ok(());
        }
        let help = r#"write it as `env = { NAME = "value" }`"#;
        Err(invalid_setting("env", "contains an invalid variable", help))
    }

    /// The program and its arguments, with a leading `~` read as the user's home folder.
    pub(crate) fn command(&self, driver: &Driver) -> Vec<PathBuf> {
        self.own_command().unwrap_or_else(|| driver.command.iter().map(PathBuf::from).collect())
    }

    /// The same, if the table has one.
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

fn check_program(command: &[PathBuf], help_if_empty: &str) -> Result<(), InvalidSetting> {
    let Some(program) = command.first().filter(|program| !program.as_os_str().is_empty()) else {
        return Err(invalid_setting("command", "names no program", help_if_empty));
    };
    // It starts in the thread's folder, which must not get to say what the program is.
    if program.is_relative() && program.components().count() > 1 {
        let help = "give the program's name alone, or its absolute path";
        return Err(invalid_setting("command", "begins with a relative path", help));
    }
    Ok(())
}

fn invalid_setting(key: &'static str, fault: &str, help: &str) -> InvalidSetting {
    InvalidSetting { key, error: Error::invalid(format!("`{key}` {fault}")).help(help).into() }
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn driver_of(id: &str, table: Value) -> Result<Option<&'static str>> {
        let settings: Settings = serde_json::from_value(table).unwrap();
        let driver =
            settings.checked_driver(&id.parse().unwrap()).map_err(|invalid| *invalid.error)?;
        Ok(driver.map(|driver| driver.name))
    }

    #[cfg(unix)]
    #[test]
    fn every_folder_of_a_search_path_may_begin_with_a_tilde() {
        let home = envlink_platform::user_home().unwrap().display().to_string();
        assert_eq!(expand_variable("PATH", "~/a:/b:~/c"), *format!("{home}/a:/b:{home}/c"));
        assert_eq!(expand_variable("REMOTE", "box:~/c"), "box:~/c");
    }

    #[test]
    fn a_table_named_after_a_known_agent_needs_no_driver() {
        assert_eq!(driver_of("codex", json!({})), Ok(Some("codex")));
        assert_eq!(driver_of("work", json!({"driver": "claude"})), Ok(Some("claude")));
        assert_eq!(driver_of("shell", json!({"env": {"A": "b"}})), Ok(None));
    }

    #[test]
    fn settings_that_make_no_sense_are_refused_with_their_table_and_a_way_out() {
        for (id, table, fault) in [
            ("work", json!({}), "`driver` is missing"),
            ("work", json!({"driver": "cluade"}), r#""cluade" is not a driver"#),
            ("mine", json!({"driver": "acp"}), "`command` names no program"),
            ("pi", json!({"command": []}), "`command` names no program"),
            ("pi", json!({"command": ["./pi-acp"]}), "`command` begins with a relative path"),
            ("pi", json!({"modes": ["auto"]}), "`modes` must list modes that pi can enforce"),
            ("pi", json!({"modes": []}), "`modes` must list modes that pi can enforce"),
            ("pi", json!({"env": {"A=": ""}}), "`env` contains an invalid variable"),
            ("shell", json!({"command": ["./zsh"]}), "`command` begins with a relative path"),
            ("shell", json!({"driver": "pi"}), "`driver` cannot be set"),
        ] {
            let error = driver_of(id, table).unwrap_err();
            assert_eq!(error.message, format!("in [providers.{id}], {fault}"));
            assert!(error.help.is_some(), "{fault}");
        }
    }
}
