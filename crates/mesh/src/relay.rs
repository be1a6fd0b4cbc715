//! Reaching a peer behind NAT, through a relay that the owner has named.
//!
//! The relay and the path around it only carry bytes. The same pinned TLS runs inside, so the key by
//! which a relay knows a node proves nothing here.

#[cfg_attr(feature = "relay", path = "relay/enabled.rs")]
#[cfg_attr(not(feature = "relay"), path = "relay/disabled.rs")]
mod backend;

use std::path::PathBuf;

pub use backend::Relay;
pub(crate) use backend::Tunnel;
use envlink_policy::Secret;
use serde::Deserialize;

use crate::RelayUrl;

/// `[relay]` in the config.
#[derive(Debug, Clone, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table; write [relay] on a line of its own, and url = \"https://HOST\" below it"
)]
pub struct RelaySettings {
    pub url: RelayUrl,
    /// For a relay that requires a token. It is sent to no other relay.
    pub token: Option<Secret>,
    /// A file of certificates in PEM to trust for relays, besides the public authorities.
    pub ca_file: Option<PathBuf>,
    /// The URL of an HTTP proxy, in place of `HTTPS_PROXY`. It may have a password in it.
    pub proxy: Option<Secret>,
}
