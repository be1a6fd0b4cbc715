//! What stands in for the engine in a build without it. No value of these types can exist.

use std::io;
use std::net::SocketAddr;

use envlink_platform::Home;
use envlink_policy::{Error, Result};

use super::RelaySettings;
use crate::line::Carrier;
use crate::{Address, Miss, RelayUrl};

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

    pub fn trouble(&self) -> Option<Error> {
        match *self {}
    }

    pub async fn leave(&self) {}

    pub(crate) fn is_cut_off_from(&self, _: &Address) -> bool {
        match *self {}
    }

    pub(crate) async fn dial(&self, _: &[u8; 32], _: &RelayUrl) -> Result<(Carrier, Tunnel), Miss> {
        match *self {}
    }

    pub(crate) async fn accept(&self) -> Option<std::future::Pending<io::Result<Carrier>>> {
        match *self {}
    }
}

impl Tunnel {
    pub(crate) fn punched(&self) -> Option<SocketAddr> {
        match *self {}
    }
}
