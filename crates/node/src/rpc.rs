//! The gRPC services, and the two sockets that they are served on.

mod attach;
mod callers;
mod conventions;
mod credentials;
mod handlers;
mod sandboxes;
mod servers;

pub(crate) use servers::{serve_control, serve_peers};
