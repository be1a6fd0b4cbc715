//! How two nodes find and trust each other: identity, addresses, pinned TLS, and pairing by OAuth.
//!
//! The key is the identity, and addresses are only hints. Nothing here knows threads or tasks.
//!
//! This crate is internal to envlink and has no stable API.

mod address;
mod call_out;
mod callback;
mod certificate;
mod channel;
mod connect_info;
mod dial;
mod dial_error;
mod identity;
mod invite;
mod limited_stream;
mod limiter;
mod listen;
pub mod oauth;
mod relay;
mod tls;
mod transport;

pub use address::{Address, DEFAULT_PORT, RelayUrl};
pub use call_out::CallOut;
pub use callback::Callbacks;
pub use channel::{ConnectionPath, PeerChannel, fault_of};
pub use connect_info::WithConnectInfo;
pub use dial::Dialer;
pub use dial_error::DialError;
pub use identity::Identity;
pub use invite::{Invite, InviteKind};
pub use limiter::{ConnectionLimiter, PeerKey};
pub use listen::{Listener, PeerStream};
pub use relay::{Relay, RelaySettings};

use std::time::Duration;

/// An idle connection is pinged this often, and closed if no reply comes within the same time. So a
/// machine that loses power is noticed within twice this.
pub const KEEPALIVE: Duration = Duration::from_secs(10);
