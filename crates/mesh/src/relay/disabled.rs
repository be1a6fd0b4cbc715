//! The relay types in a build without the `relay` feature. No value of them can exist.

use std::io;
use std::net::SocketAddr;

use envlink_platform::Home;
use envlink_policy::{Error, Result};

use super::RelaySettings;
use crate::transport::Transport;
use crate::{Address, DialError, RelayUrl};

#[derive(Clone)]
pub enum Relay {}

pub(crate) enum Tunnel {}

impl Relay {
    pub async fn join(_: &RelaySettings, _: &Home) -> Result<Self> {
        Err(Error::invalid("the config names a relay, and this envlink was built without relays")
            .help("remove [relay] from config.toml, or build with the feature `relay`"))
    }

    pub fn address(&self) -> Address {
        match *self {}
    }

    pub fn connection_error(&self) -> Option<Error> {
        match *self {}
    }

    pub async fn leave(&self) {}

    pub(crate) fn is_disconnected_from(&self, _: &Address) -> bool {
        match *self {}
    }

    pub(crate) async fn dial(
        &self,
        _: &[u8; 32],
        _: &RelayUrl,
    ) -> Result<(Transport, Tunnel), DialError> {
        match *self {}
    }

    pub(crate) async fn accept(&self) -> Option<std::future::Pending<io::Result<Transport>>> {
        match *self {}
    }
}

impl Tunnel {
    pub(crate) fn hole_punched(&self) -> Option<SocketAddr> {
        match *self {}
    }
}
