//! An entry of `pass_env`.

use std::str::FromStr;

use envlink_policy::text::quoted;
use envlink_policy::{Error, Result};
use serde::Deserialize;

/// A variable's name, or the beginning of one and `*`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct VariablePattern(pub(crate) String);

impl TryFrom<String> for VariablePattern {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl FromStr for VariablePattern {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        let pattern = typed.trim();
        let name = pattern.strip_suffix('*').unwrap_or(pattern);
        if !pattern.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c)) {
            return Ok(Self(pattern.to_owned()));
        }
        // What follows `=` may be the secret itself.
        let shown = pattern.split_inclusive('=').next().unwrap_or_default();
        Err(Error::invalid(format!("{} is not the name of a variable", quoted(shown)))
            .help(r#"list names alone, such as `pass_env = ["NPM_TOKEN", "AWS_*"]`"#))
    }
}
