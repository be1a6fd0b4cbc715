//! What a node is asked and what it answers, as checked Rust types.
//!
//! Each type converts to and from its protobuf message, and each answer serialises to the JSON that
//! `--json` and the MCP tools give. Beyond this crate and the handlers, a protobuf form serves only
//! for the digest that a request key is held to.
//!
//! This crate is internal to envlink and has no stable API.

#[macro_use]
mod wire;

mod attach;
mod call;
mod doctor;
mod environment;
mod headers;
mod link;
mod node;
mod overview;
mod peer;
mod policy;
mod protocol;
pub mod status;
mod task;
mod thread;

pub use attach::*;
pub use call::{Call, Duplex, LARGEST_MESSAGE, Replies};
pub use doctor::*;
pub use environment::*;
pub use headers::Headers;
pub use link::*;
pub use node::*;
pub use overview::*;
pub use peer::*;
pub use protocol::{Greeting, Part};
pub use task::*;
pub use thread::*;
pub use wire::Wire;
