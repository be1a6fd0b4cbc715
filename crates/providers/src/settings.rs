//! A `[providers.NAME]` table of the config file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use envlink_platform::expand_tilde;
use envlink_policy::{Error, ProviderId, Result, RuntimeMode, words};
use serde::Deserialize;

use crate::driver::{self, Driver};

/// Agents start in a few seconds, even on a busy machine.
const START_TIMEOUT: u32 = 30;

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The kind of agent. A table that is named after a known agent needs none.
    pub driver: Option<String>,
    /// The program that speaks ACP and its arguments, in place of the driver's own.
    pub command: Option<Vec<String>>,
    /// Added to the environment of the provider's processes.
    pub env: BTreeMap<String, String>,
    /// The runtime modes to offer, of those that the driver can keep.
    pub modes: Option<Vec<RuntimeMode>>,
    /// Offers links the two narrowest modes although the agent can read the node's key in them.
    pub unconfined_reads: bool,
    /// The seconds that the agent gets to start and open its conversation.
    pub start_timeout: Option<u32>,
}

impl Settings {
    /// The driver of the provider `id`, or none for the shell. Settings that make no sense for it
    /// are refused.
    pub(crate) fn check(&self, id: &ProviderId) -> Result<Option<&'static Driver>> {
        let driver =
            if id.is_shell() { self.check_shell() } else { self.check_agent(id).map(Some) };
        self.check_env().and(driver).map_err(|error| Error {
            message: format!("in [providers.{id}], {}", error.message),
            ..error
        })
    }

    fn check_shell(&self) -> Result<Option<&'static Driver>> {
        if *self == (Self { env: self.env.clone(), ..Self::default() }) {
            return Ok(None);
        }
        Err(Error::invalid("only `env` can be set").help("remove the other keys"))
    }

    fn check_agent(&self, id: &ProviderId) -> Result<&'static Driver> {
        let driver = match &self.driver {
            Some(name) => driver::named(name)?,
            None => driver::named(id.as_str())
                .map_err(|error| Error { message: "`driver` is missing".to_owned(), ..error })?,
        };
        let command = self.command(driver);
        let Some(program) = command.first().filter(|program| !program.as_os_str().is_empty())
        else {
            return Err(Error::invalid("`command` names no program")
                .help(r#"add the agent's, such as `command = ["my-agent", "--acp"]`"#));
        };
        // Agents start in the thread's folder, which must not get to say what the program is.
        if program.is_relative() && program.components().count() > 1 {
            return Err(Error::invalid("`command` begins with a relative path")
                .help("give the program's name alone, or its whole path"));
        }
        let is_kept = |modes: &Vec<RuntimeMode>| {
            !modes.is_empty() && modes.iter().all(|mode| driver.modes.contains(mode))
        };
        if !self.modes.as_ref().is_none_or(is_kept) {
            let message = format!("`modes` must list modes that {} can keep", driver.name);
            return Err(Error::invalid(message)
                .help(format!("choose among {}", words::list(driver.modes, "and"))));
        }
        if self.start_timeout == Some(0) {
            return Err(Error::invalid("`start_timeout` leaves no time to start")
                .help(format!("give a number of seconds, or leave it out for {START_TIMEOUT}")));
        }
        Ok(driver)
    }

    fn check_env(&self) -> Result<()> {
        let is_valid = |(name, value): (&String, &String)| {
            !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0')
        };
        if self.env.iter().all(is_valid) {
            return Ok(());
        }
        Err(Error::invalid("`env` holds something that is not a variable")
            .help(r#"write it as `env = { NAME = "value" }`"#))
    }

    /// The program and its arguments, with a leading `~` read as the user's home folder.
    pub(crate) fn command(&self, driver: &Driver) -> Vec<PathBuf> {
        match &self.command {
            Some(words) => words.iter().map(|word| expand_tilde(word.as_ref())).collect(),
            None => driver.command.iter().map(PathBuf::from).collect(),
        }
    }

    /// `env`, with a leading `~` in a value read as the user's home folder.
    pub(crate) fn expanded_env(&self) -> impl Iterator<Item = (&str, OsString)> {
        self.env.iter().map(|(name, value)| (name.as_str(), expand_tilde(value.as_ref()).into()))
    }

    /// The value that the provider's processes would inherit for a variable.
    pub(crate) fn variable(&self, name: &str) -> Option<OsString> {
        let configured = self.expanded_env().find(|(key, _)| *key == name);
        configured.map(|(_, value)| value).or_else(|| std::env::var_os(name))
    }

    pub(crate) fn start_timeout(&self) -> Duration {
        Duration::from_secs(self.start_timeout.unwrap_or(START_TIMEOUT).into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn driver_of(id: &str, table: Value) -> Result<Option<&'static str>> {
        let settings: Settings = serde_json::from_value(table).unwrap();
        Ok(settings.check(&id.parse().unwrap())?.map(|driver| driver.name))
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
            ("pi", json!({"modes": ["auto"]}), "`modes` must list modes that pi can keep"),
            ("pi", json!({"modes": []}), "`modes` must list modes that pi can keep"),
            ("pi", json!({"start_timeout": 0}), "`start_timeout` leaves no time to start"),
            ("pi", json!({"env": {"A=": ""}}), "`env` holds something that is not a variable"),
            ("shell", json!({"command": ["zsh"]}), "only `env` can be set"),
        ] {
            let error = driver_of(id, table).unwrap_err();
            assert_eq!(error.message, format!("in [providers.{id}], {fault}"));
            assert!(error.help.is_some(), "{fault}");
        }
    }
}
