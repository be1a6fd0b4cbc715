//! Code that travels with a task, and the changes that come back.
//!
//! On the caller's side, `snapshot` records its tree, `outbound` sends it, and `fetch` gets the changes
//! before the task ends. On the other side, `matching` finds the project, `inbound` takes the code in,
//! `changes` gives the work out, and `retention` removes the worktrees.

pub(crate) mod changes;
mod checkout;
mod download;
pub(crate) mod fetch;
pub(crate) mod inbound;
pub(crate) mod matching;
pub(crate) mod outbound;
pub(crate) mod progress;
pub(crate) mod retention;
pub(crate) mod snapshot;
