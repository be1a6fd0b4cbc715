//! The `[notify]` table.

use envlink_api::Channel;
use envlink_policy::Error;
use serde::{Deserialize, Deserializer};
use url::Url;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, such as [notify]")]
pub struct NotifyTable {
    /// A program and its arguments.
    pub(crate) command: Vec<String>,
    /// A topic's address. It is a secret.
    #[serde(deserialize_with = "topic")]
    pub(crate) ntfy: Option<Url>,
    pub(crate) desktop: bool,
}

impl NotifyTable {
    pub(crate) fn channels(&self) -> Vec<Channel> {
        let is_set = |channel: &Channel| match channel {
            Channel::Command => !self.command.is_empty(),
            Channel::Ntfy => self.ntfy.is_some(),
            Channel::Desktop => self.desktop,
        };
        Channel::ALL.iter().copied().filter(is_set).collect()
    }
}

fn topic<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Url>, D::Error> {
    let is_topic =
        |url: &Url| matches!(url.scheme(), "http" | "https") && url.path().contains(|c| c != '/');
    let mut url =
        Url::parse(&String::deserialize(from)?).ok().filter(is_topic).ok_or_else(|| {
            let error = Error::invalid("ntfy is not the address of a topic");
            serde::de::Error::custom(
                error
                    .help("write it as https://ntfy.sh/TOPIC, with a name that nobody could guess"),
            )
        })?;
    let path = url.path().trim_end_matches('/').to_owned();
    url.set_path(&path);
    Ok(Some(url))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(typed: &str) -> Result<Option<Url>, serde::de::value::Error> {
        topic(serde::de::value::StrDeserializer::new(typed))
    }

    #[test]
    fn an_address_has_a_topic_or_is_refused_without_being_repeated() {
        assert!(read("https://ntfy.test//").is_err());
        envlink_fuzz::holds(
            r"(https|http|file)://ntfy\.test(/|/SECRET|/\.\.|\?a|.){0,4}",
            |typed| {
                let url = read(&typed)
                    .inspect_err(|error| assert!(!error.to_string().contains("SECRET")));
                let Ok(Some(url)) = url else { return false };
                assert!(url.scheme().starts_with("http") && !url.path().ends_with('/'), "{url}");
                true
            },
        );
    }
}
