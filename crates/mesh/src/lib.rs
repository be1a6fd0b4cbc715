//! How two nodes find and trust each other: identity, addresses, pinned TLS, and pairing by OAuth.
//!
//! The key is the identity, and addresses are only hints. Nothing here knows threads or tasks.
//!
//! This crate is internal to envlink and has no stable API.

mod address;
mod admitted;
pub mod crypto;
mod dial;
mod gate;
mod identity;
mod invite;
mod line;
mod listen;
mod miss;
pub mod oauth;
mod relay;
mod tagged;
mod tls;

pub use address::{Address, DEFAULT_PORT, RelayUrl};
pub use dial::Dialer;
pub use gate::{Gate, PeerKey};
pub use identity::Identity;
pub use invite::Invite;
pub use line::{Line, Route, fault_of};
pub use listen::{Listener, PeerStream};
pub use miss::Miss;
pub use relay::{Relay, RelaySettings};
pub use tagged::Tagged;

use std::time::Duration;

/// An idle connection is pinged this often, and given up if the ping goes unanswered as long. A
/// machine that loses power is thus noticed within twice this.
pub const KEEPALIVE: Duration = Duration::from_secs(10);
