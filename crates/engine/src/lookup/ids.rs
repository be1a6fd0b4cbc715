//! Ids and their prefixes, as people type them.

use envlink_policy::text::quoted;
use envlink_policy::{Error, Result};

pub(crate) fn unique<T>(mut found: Vec<T>, typed: &str) -> Result<Option<T>> {
    if found.len() > 1 {
        let message = format!("more than one id begins with {}", quoted(typed));
        return Err(Error::invalid(message).help("give more of the id"));
    }
    Ok(found.pop())
}

/// An empty prefix, as from a variable that is not set, must not match everything.
pub(crate) fn prefix(typed: &str) -> Result<String> {
    Some(folded(typed)).filter(|id| !id.is_empty()).ok_or_else(|| Error::invalid("the id is empty"))
}

pub(super) fn folded(typed: &str) -> String {
    typed.trim().to_ascii_lowercase()
}
