//! Whether a provider's settings make sense, and which driver they choose.

use std::path::PathBuf;

use envlink_policy::{Error, ProviderId, Result, RuntimeMode, words};

use crate::Settings;
use crate::driver::{self, Driver};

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
        check_program(&driver.command_with(self), help)?;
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
}

fn check_program(command: &[PathBuf], help_if_empty: &str) -> Result<(), InvalidSetting> {
    let Some(program) = command.first().filter(|program| !program.as_os_str().is_empty()) else {
        return Err(invalid_setting("command", "names no program", help_if_empty));
    };
    if command.iter().any(|word| word.as_os_str().as_encoded_bytes().contains(&0)) {
        return Err(invalid_setting("command", "contains a NUL character", "remove it"));
    }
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn driver_of(id: &str, table: Value) -> Result<Option<&'static str>> {
        let settings: Settings = serde_json::from_value(table).unwrap();
        let driver =
            settings.checked_driver(&id.parse().unwrap()).map_err(|invalid| *invalid.error)?;
        Ok(driver.map(|driver| driver.name))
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
