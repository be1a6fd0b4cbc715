//! How code travels, with the machine's own git.
//!
//! A caller's [`Checkout`] is recorded as a commit and packed. The machine that does the work takes the
//! pack into a [`Mirror`], and makes a [`Worktree`] from it. The child's changes go back the same way.
//! No checkout, index or stash of a person's is written to, except by [`Checkout::apply`].
//!
//! Everything here blocks, and nothing knows links or tasks.
//!
//! This crate is internal to envlink and has no stable API.

mod apply;
mod checkout;
mod git;
mod identity;
mod land;
mod mirror;
mod pack;
mod snapshot;
mod worktree;

pub use checkout::Checkout;
pub use git::{GIT_TO_APPLY, git_version};
pub use identity::Likeness;
pub use mirror::Mirror;
pub use worktree::{Harvest, Worktree};
