//! Where a node may be found.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use envlink_policy::text::quoted;
use envlink_policy::{Error, Result};

pub const DEFAULT_PORT: u16 = 7341;

/// A host, by name or number, and a port.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address(String);

impl Address {
    /// Enough for Wi-Fi, cable, VPN and containers, and few enough to try at once.
    pub const MOST: usize = 16;

    /// The addresses at which other machines may reach a listener on `bound`.
    pub fn reaching(bound: SocketAddr) -> Vec<Self> {
        let at = |ip| Self(SocketAddr::new(ip, bound.port()).to_string());
        if !bound.ip().is_unspecified() {
            return vec![at(bound.ip())];
        }
        let mut ips: Vec<IpAddr> = (if_addrs::get_if_addrs().unwrap_or_default().iter())
            .filter(|interface| !interface.is_loopback() && !interface.is_link_local())
            .map(if_addrs::Interface::ip)
            .filter(|ip| ip.is_ipv4() || bound.is_ipv6())
            .collect();
        ips.sort_by_key(IpAddr::is_ipv6);
        if ips.is_empty() {
            ips.push(Ipv4Addr::LOCALHOST.into());
        }
        ips.into_iter().take(Self::MOST).map(at).collect()
    }

    /// Reads the addresses that someone typed or stored.
    pub fn parse_all(texts: &[String]) -> Result<Vec<Self>> {
        if texts.len() > Self::MOST {
            let help = format!("give at most {}", Self::MOST);
            return Err(Error::invalid("there are too many addresses").help(help));
        }
        texts.iter().map(|text| text.parse()).collect()
    }

    pub fn is_loopback(&self) -> bool {
        self.0.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

/// Takes `HOST:PORT`, or a host alone for the usual port.
impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = text.trim();
        let numeric = bare.parse::<SocketAddr>().ok().or_else(|| {
            let ip = bare.trim_start_matches('[').trim_end_matches(']').parse().ok()?;
            Some(SocketAddr::new(ip, DEFAULT_PORT))
        });
        let address = match numeric {
            Some(address) if address.port() == 0 || address.ip().is_unspecified() => None,
            Some(address) => Some(address.to_string()),
            None => named(bare),
        };
        address.map(Self).ok_or_else(|| {
            Error::invalid(format!("{} is not an address that can be dialled", quoted(text)))
                .help(format!("write HOST:PORT, such as box.example.com:{DEFAULT_PORT}"))
        })
    }
}

fn named(text: &str) -> Option<String> {
    let (host, port) = match text.split_once(':') {
        Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)?),
        None => (text, DEFAULT_PORT),
    };
    let valid = host.len() <= 253
        && host.contains(|c: char| c.is_ascii_alphabetic())
        && host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'));
    valid.then(|| format!("{host}:{port}"))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_with_a_port_or_the_usual_one() {
        let read = |text: &str| text.parse::<Address>().map(|address| address.0).ok();
        assert_eq!(read("box").as_deref(), Some("box:7341"));
        assert_eq!(read("192.0.2.1:80").as_deref(), Some("192.0.2.1:80"));
        assert_eq!(read("2001:db8::1").as_deref(), Some("[2001:db8::1]:7341"));
        for bad in ["", "7341", "box:", "box:99999", "0.0.0.0:1", "http://box", "a b:1", "1.2.3:4"]
        {
            assert_eq!(read(bad), None, "{bad:?}");
        }
    }
}
