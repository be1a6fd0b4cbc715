//! Every transaction of a node: authenticate, load, decide, write, and return the effects.
//!
//! The engine is synchronous, and touches nothing but the store. What it needs from the disk is passed
//! in as [`disk::DiskFacts`], and what has to happen after a commit comes back as [`Effect`]s.
//!
//! Each group of modules below uses only the groups above it.
//!
//! This crate is internal to envlink and has no stable API.

// What a transaction works with.
mod audit;
mod clock;
pub mod disk;
mod effect;
mod engine;
mod failure;
mod log;
mod page;
mod settings;
mod txn;
mod waiters;

// Who is asking, and what they may see.
pub mod auth;
mod grants;
pub mod links;
pub mod lookup;
pub mod presence;
pub mod projects;
pub mod providers;
pub mod received;
mod transcript;

// The caller's side of the work, and then the side that does it.
mod tasks;
pub mod threads;

// The transactions that a node runs.
pub mod approvals;
pub mod code;
pub mod notifications;
pub mod output;
pub mod owner;
pub mod pairing;
pub mod peers;
pub mod placement;
pub mod ports;
pub mod pruning;
pub mod queries;
pub mod questions;
pub mod recovery;
pub mod removal;
pub mod requests;
pub mod sandbox;
pub mod task_files;
mod transact;
pub mod workers;

pub use clock::Clock;
pub use effect::{Effect, Run, TaskLog, Topic, WorkerCommand, WorktreeSetup};
pub use engine::Engine;
pub use failure::{CatchRefusal, Failure, Result};
pub use settings::{Folders, ProviderInfo, Settings};
pub use txn::Txn;
pub use waiters::{Waiter, Waiters};
