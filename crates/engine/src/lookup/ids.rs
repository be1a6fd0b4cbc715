//! Ids and their prefixes, as people type them.

use envlink_policy::text::quoted;
use envlink_policy::{Actor, Code, Error, Result};

use crate::failure;
use crate::txn::Txn;

pub(crate) fn unique<T>(mut found: Vec<T>, typed: &str) -> Result<Option<T>> {
    if found.len() > 1 {
        let message = format!("more than one id begins with {}", quoted(typed));
        return Err(Error::invalid(message).help("give more of the id"));
    }
    Ok(found.pop())
}

/// The beginning of an id. `last` stands for the latest task that the caller started from its folder.
pub(crate) fn id_prefix(txn: &Txn<'_>, actor: &Actor, typed: &str) -> failure::Result<String> {
    let id = prefix(typed)?;
    let Some(folder) = txn.folder.get().filter(|_| id == "last") else { return Ok(id) };
    let latest = txn.db.tasks.latest_in(&actor.caller(), folder)?.ok_or_else(|| {
        Error::new(
            Code::TaskNotFound,
            format!("no task of yours was started in {}", folder.display()),
        )
        .help("`last` is the latest one from the current folder; list the tasks to see their ids")
    })?;
    Ok(latest.to_string())
}

/// An empty prefix, as from a variable that is not set, must not match everything.
fn prefix(typed: &str) -> Result<String> {
    Some(folded(typed)).filter(|id| !id.is_empty()).ok_or_else(|| Error::invalid("the id is empty"))
}

pub(super) fn folded(typed: &str) -> String {
    typed.trim().to_ascii_lowercase()
}
