//! Bringing a task's server to its caller's loopback, for as long as the task runs.
//!
//! The caller's node listens, and opens one stream over the link for each connection.

pub(crate) mod connect;
pub(crate) mod listen;
mod socket;
