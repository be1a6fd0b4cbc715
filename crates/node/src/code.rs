//! Code that travels with a task, and the changes that come back.
//!
//! On the caller's side, `snapshot` records its tree, `outbound` sends it, and `fetch` gets the changes
//! before the task ends. On the other side, `matching` finds the project, `inbound` takes the code in,
//! `workspaces` finds it a folder, `changes` gives the work out, and `retention` removes the folders.
//! `update` has both sides of the short way for a small change.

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
pub(crate) mod update;
pub(crate) mod workspaces;
