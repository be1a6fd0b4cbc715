//! What a node is asked and what it answers, as checked Rust types.
//!
//! Each type converts to and from its protobuf message, and each answer serialises to the JSON that
//! `--json` and the MCP tools give. Beyond this crate and the handlers, a protobuf form serves only
//! for the digest that a request key is compared by.
//!
//! This crate is internal to envlink and has no stable API.

#[macro_use]
mod macros;

mod attach;
mod device;
mod doctor;
mod environment;
mod files;
#[cfg(feature = "grpc")]
mod grpc;
mod input;
mod link;
mod node;
mod overview;
mod peer;
mod ports;
mod protocol;
mod task;
mod thread;
mod upkeep;

pub use attach::*;
pub use device::*;
pub use doctor::*;
pub use environment::*;
pub use files::*;
#[cfg(feature = "grpc")]
pub use grpc::*;
pub use input::*;
pub use link::*;
pub use node::*;
pub use overview::*;
pub use peer::*;
pub use ports::*;
pub use protocol::{Greeting, Part};
pub use task::*;
pub use thread::*;
pub use upkeep::*;
