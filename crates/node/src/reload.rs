//! Which changes to the config a running node can load, and which need a restart.

use std::collections::BTreeSet;

use envlink_api::Reloaded;

use crate::config::Config;

/// The node's sockets, its name and its log are set up once.
const FIXED: [&str; 5] = ["console", "label", "listen", "log_format", "relay"];

impl Config {
    /// How this differs from the config `in_use`.
    pub(crate) fn changes_from(&self, in_use: &Self) -> Reloaded {
        let is_fixed = |key: &String| FIXED.contains(&key.as_str());
        let first = in_use.first_text.as_ref().unwrap_or(&in_use.text);
        Reloaded {
            changed: differing_keys(&in_use.text, &self.text)
                .filter(|key| !is_fixed(key))
                .collect(),
            needs_restart: differing_keys(first, &self.text).filter(is_fixed).collect(),
        }
    }

    /// This, with what only a restart changes as it is `in_use`.
    pub(crate) fn replacing(self, in_use: &Self) -> Self {
        Self {
            console: in_use.console.clone(),
            label: in_use.label.clone(),
            listen: in_use.listen,
            log_format: in_use.log_format,
            relay: in_use.relay.clone(),
            first_text: Some(in_use.first_text.as_ref().unwrap_or(&in_use.text).clone()),
            ..self
        }
    }
}

/// Both texts have been read as configs.
fn differing_keys(one: &str, other: &str) -> impl Iterator<Item = String> {
    let [one, other] = [one, other].map(|text| text.parse::<toml::Table>().unwrap_or_default());
    let keys = BTreeSet::from_iter(one.keys().chain(other.keys()).cloned());
    keys.into_iter().filter(move |key| one.get(key) != other.get(key))
}
