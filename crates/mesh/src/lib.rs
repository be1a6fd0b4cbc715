//! How two nodes find and trust each other: identity, pinned TLS, and pairing by OAuth.
//!
//! The key is the identity, and addresses are only hints. Nothing here knows threads or tasks.
//!
//! This crate is internal to envlink and has no stable API.

mod address;
pub mod crypto;
mod dial;
mod identity;
mod invite;
mod listen;
pub mod oauth;
mod tagged;
mod tls;

pub use address::{Address, DEFAULT_PORT};
pub use dial::{Dialer, fault_of};
pub use identity::Identity;
pub use invite::Invite;
pub use listen::{Listener, PeerKey, PeerStream};
pub use tagged::Tagged;

use std::time::Duration;

/// An idle connection is pinged this often, and given up if the ping goes unanswered as long. A
/// machine that loses power is thus noticed within twice this.
pub const KEEPALIVE: Duration = Duration::from_secs(10);
