//! Sending code between machines, with each machine's own git.
//!
//! A caller's [`Checkout`] is recorded as a commit and packed. The machine that does the work imports
//! the pack into a [`Mirror`], and makes a [`Worktree`] from it. The child's changes go back the same
//! way. Only [`Checkout::apply`] and [`Checkout::undo`] write to a person's checkout, and nothing
//! writes to their index or stash.
//!
//! Git exits with 0 after some failures, so every file that it writes is read back and compared.
//!
//! Everything here blocks, and nothing knows links or tasks.
//!
//! This crate is internal to envlink and has no stable API.

mod apply;
mod branch;
mod checkout;
mod fetch;
mod filters;
mod git;
mod identity;
mod index;
mod mirror;
mod pack;
mod paths;
mod snapshot;
mod stage;
mod tree;
mod worktree;

pub use apply::Applied;
pub use checkout::Checkout;
pub use fetch::FetchedChanges;
pub use git::{GIT_TO_APPLY, git_version};
pub use identity::RepoMatch;
pub use mirror::Mirror;
pub use snapshot::Snapshot;
pub use worktree::{CollectedChanges, Sharing, Worktree};
