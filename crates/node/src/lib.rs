//! The node: the shell around the engine. It serves the sockets, runs the engine's transactions, and
//! performs their effects.
//!
//! Each group of modules below uses only the groups above it.
//!
//! This crate is internal to envlink and has no stable API.

// The parts of a node.
mod arrived;
mod asks;
mod config;
mod connections;
mod database;
mod disk;
mod files;
mod git_locks;
mod https;
mod pacing;
mod queues;
mod reservations;
mod sandboxes;
mod settings;
mod signals;
mod staging;
mod terminals;
mod usage;

// The node, and calling another one.
mod node;
mod reload;
mod remote;

// What moves files, code and output.
mod attachments;
mod code;
mod output;
mod ports;
mod proxy;
mod task_files;

// What runs in the background.
mod addresses;
mod maintenance;
mod notify;
mod peers;
mod placement;
mod restore;
mod runner;

// What answers calls.
mod calls;
mod doctor;
mod rpc;

mod effects;
mod joining;
mod startup;

pub use config::{Config, ConsoleTable, Listen, LogFormat, Retention};
pub use doctor::examine_stopped;
pub use envlink_providers::{CREDENTIAL_VARIABLE, HOME_VARIABLE};
pub use joining::Membership;
pub use startup::Running;
pub use task_files::check_fetch_patterns;
