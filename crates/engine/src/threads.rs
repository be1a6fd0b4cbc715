//! The side that does the work.
//!
//! `commands` executes what a caller asked for, through `start`, `messages` and `stop`. At the end of
//! every transaction, `settle` advances each changed thread and admits runs. `recording` stores what
//! a run does.

pub(crate) mod approvals;
pub(crate) mod commands;
mod events;
pub(crate) mod messages;
mod place;
pub(crate) mod questions;
pub mod recording;
pub(crate) mod refusals;
mod resume;
pub(crate) mod runs;
pub mod settle;
pub mod slots;
pub(crate) mod start;
pub(crate) mod stop;
pub mod time_limits;
pub(crate) mod view;
pub mod workspaces;
