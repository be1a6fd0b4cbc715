//! From what a caller typed to the peer, task or thread that it means.
//!
//! What a caller may not see is left out before matching, so it answers as not found.

mod kin;
mod peers;
mod work;

use envlink_policy::text::quoted;
use envlink_policy::{Error, Result};
pub(crate) use kin::{may_read, reach, reach_task};
pub(crate) use peers::{Route, grant, link, link_of, route};
pub(crate) use work::{Target, no_task, target, task, task_or_child, thread};

pub(crate) fn unique<T>(mut found: Vec<T>, typed: &str) -> Result<Option<T>> {
    if found.len() > 1 {
        let message = format!("more than one id begins with {}", quoted(typed));
        return Err(Error::invalid(message).help("give more of the id"));
    }
    Ok(found.pop())
}

/// The beginning of an id. An empty one, as from a variable that is not set, must not match all.
pub(crate) fn prefix(typed: &str) -> Result<String> {
    Some(folded(typed)).filter(|id| !id.is_empty()).ok_or_else(|| Error::invalid("the id is empty"))
}

fn folded(typed: &str) -> String {
    typed.trim().to_ascii_lowercase()
}
