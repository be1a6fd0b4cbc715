//! The node: the services that load, decide, commit, and carry out the effects.
//!
//! A call comes in through `service`. `tasks` is the caller's side of the work and `threads` is the
//! side that does it. They meet in two functions, whether or not `links` lies between them:
//! `threads::orders::carry_out` on the way there, and `tasks::results` on the way back.
//!
//! This crate is internal to envlink and has no stable API.

mod approvals;
mod attachments;
mod clock;
mod code;
mod config;
mod credentials;
mod database;
mod disk;
mod doctor;
mod links;
mod log;
mod lookup;
#[cfg(test)]
mod model;
mod node;
mod output;
mod owner;
mod page;
mod pruning;
mod queues;
mod restore;
mod service;
mod signals;
mod staging;
mod startup;
mod step;
mod tasks;
mod threads;

pub use config::{Config, Listen, LogFormat};
pub use doctor::examine_stopped;
pub use envlink_providers::{CREDENTIAL_VARIABLE, HOME_VARIABLE};
pub use pruning::Retention;
pub use startup::Running;

const VERSION: &str = env!("CARGO_PKG_VERSION");
