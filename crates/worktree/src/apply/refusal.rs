//! The errors of `apply`. Each ends by saying what happened to the working tree.

use bstr::BString;
use envlink_policy::{Code, Error, Result};

use crate::paths::listing;

/// The help for a file that `git merge` would overwrite or refuse to merge.
pub(super) const MOVE_AWAY: &str = "move your copy elsewhere, run this again, and compare the two";

pub(super) fn conflict<'a>(paths: impl IntoIterator<Item = &'a BString>, help: &str) -> Result<()> {
    refuse(paths, |names| format!("the changes conflict with your working tree in {names}"), help)
}

/// Fails if there are any `paths`. `message` is given their names.
pub(super) fn refuse<'a>(
    paths: impl IntoIterator<Item = &'a BString>,
    message: impl FnOnce(String) -> String,
    help: &str,
) -> Result<()> {
    let Some(names) = listing(paths).summary() else { return Ok(()) };
    Err(nothing_changed(Error::new(Code::RequestConflict, message(names)).help(help)))
}

pub(super) fn nothing_changed(error: Error) -> Error {
    with_outcome(error, "nothing was changed")
}

pub(super) fn with_outcome(error: Error, outcome: &str) -> Error {
    Error { message: format!("{}, so {outcome}", error.message), ..error }
}
