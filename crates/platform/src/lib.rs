//! What differs between Linux, macOS and Windows: private files, the local socket, the shell, the
//! service manager, sandboxes, and how a tree of processes is found and ended.
//!
//! This crate is internal to envlink and has no stable API.

pub mod browser;
pub mod files;
pub mod hardware;
mod home;
#[cfg(unix)]
mod inherited;
pub mod limits;
pub mod mounts;
pub mod private;
pub mod process;
pub mod process_list;
pub mod program;
pub mod sandbox;
pub mod service;
pub mod shell;
pub mod signal;
pub mod socket;
pub mod stdin;
pub mod supervisor;
pub mod terminal;
#[cfg(windows)]
mod windows_acl;

pub use home::{Home, expand_tilde, real_path, user_home};
