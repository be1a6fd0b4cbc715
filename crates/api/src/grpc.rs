//! The API as gRPC. The engine is built without this.

mod attach;
mod call;
mod headers;
mod lifecycle;
mod peer;
mod policy;
mod ports;
pub mod status;
pub(crate) mod wire;

pub use call::{Call, Duplex, LARGEST_MESSAGE, Replies};
pub use headers::Headers;
pub use wire::Wire;
