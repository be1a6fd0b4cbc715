//! A `[providers.NAME]` table of the config file.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde::Deserialize;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Added to the environment of the provider's processes.
    pub env: BTreeMap<String, String>,
}

impl Settings {
    /// `env`, with a leading `~` in a value read as the user's home folder.
    pub(crate) fn expanded_env(&self) -> impl Iterator<Item = (&str, OsString)> {
        self.env.iter().map(|(name, value)| {
            (name.as_str(), envlink_platform::expand_tilde(value.as_ref()).into_os_string())
        })
    }
}
