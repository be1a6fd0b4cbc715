//! Sending code between machines, with each machine's own git.
//!
//! A caller's [`Checkout`] is recorded as a [`Snapshot`] and sent as a [`Bundle`]. The machine that does
//! the work imports that into a [`Mirror`], and makes a [`Worktree`] from it. The child's changes go back
//! the same way, and become a branch. Only [`Checkout::apply`] and [`Checkout::undo`] write to a person's
//! checkout, and nothing writes to their stash.
//!
//! Git exits with 0 after some failures, so every file that it writes is read back and compared.
//!
//! Everything here blocks, and nothing knows links or tasks.
//!
//! This crate is internal to envlink and has no stable API.

mod apply;
mod branch;
mod bundle;
mod changes;
mod checkout;
mod confinement;
mod context;
mod filters;
mod git;
mod identity;
mod index;
mod inventory;
mod lfs;
mod merge;
mod mirror;
mod pack;
mod parallel;
mod paths;
mod replay;
mod rewrite;
mod send;
mod snapshot;
mod stage;
mod stamp;
mod tree;
mod working_tree;
mod worktree;

pub use apply::{Applied, ApplyOptions};
pub use branch::{BranchState, StoredChanges};
pub use bundle::Bundle;
pub use changes::{DiffFormat, DiffOptions};
pub use checkout::Checkout;
pub use confinement::SandboxFolder;
pub use git::{GIT_TO_APPLY, git_version};
pub use identity::{Origin, RepoMatch};
pub use lfs::run_if_asked as run_lfs_filter_if_asked;
pub use mirror::{Imported, Mirror};
pub use send::{Offer, Outgoing};
pub use snapshot::{Snapshot, SnapshotOptions, SnapshotReport};
pub use worktree::{CollectedChanges, Sharing, Worktree};
