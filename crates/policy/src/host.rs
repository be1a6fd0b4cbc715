//! The hosts that a sandbox may reach.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::quoted;
use crate::{Error, Result};

const WEB_PORTS: [u16; 2] = [80, 443];
const LONGEST_NAME: usize = 253;

/// The networks that are not the internet, with the lengths of their prefixes.
const NOT_PUBLIC: &[([u8; 4], u32)] = &[
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure's agent for virtual machines.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([224, 0, 0, 0], 3),
];

/// A name, `*.` and a domain, `*`, or an address. Without a port, it has those of the web.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct AllowedHost {
    host: String,
    port: Option<u16>,
}

impl AllowedHost {
    /// The one that admits `host` and `port`, and as little else as can be.
    pub fn of(host: &str, port: u16) -> Result<Self> {
        let mut exact: Self = format!("{host}:{port}").parse()?;
        if exact.host.starts_with('*') {
            return Err(not_a_host(host));
        }
        let is_local = exact.local_port().is_some();
        exact.port.take_if(|port| WEB_PORTS.contains(port) && !is_local);
        Ok(exact)
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port of the machine's own loopback that it stands for.
    pub fn local_port(&self) -> Option<u16> {
        self.port.filter(|_| self.host == "localhost")
    }

    /// Whether it is this machine, or an address that is not on the internet.
    pub fn is_private(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|address| !is_public(address))
    }

    /// `host` is as [`Self::host`] gives it. A name that is admitted may still lead only to a public address.
    pub fn admits(&self, host: &str, port: u16) -> bool {
        self.has_port(port)
            && self.host.strip_prefix('*').map_or(self.host == host, |end| host.ends_with(end))
    }

    /// Whether it names this very address, which need not be public then.
    pub fn names(&self, address: IpAddr, port: u16) -> bool {
        let address = address.to_canonical();
        let is_local = self.host == "localhost" && is_localhost(address);
        self.has_port(port) && (is_local || self.host.parse() == Ok(address))
    }

    fn has_port(&self, port: u16) -> bool {
        self.port.map_or(WEB_PORTS.contains(&port), |own| own == port)
    }
}

impl FromStr for AllowedHost {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        let text = typed.trim().to_ascii_lowercase();
        let text = ["https://", "http://"]
            .iter()
            .find_map(|scheme| text.strip_prefix(scheme))
            .unwrap_or(&text)
            .trim_end_matches('/');
        let is_whole = text.ends_with(']') || text.parse::<IpAddr>().is_ok();
        let (host, port) = match text.rsplit_once(':').filter(|_| !is_whole) {
            Some((host, port)) => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (host, Some(port.ok_or_else(|| not_a_host(typed))?))
            }
            None => (text, None),
        };
        let undotted = host.strip_suffix('.').unwrap_or(host);
        let host = match undotted.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) if is_localhost(address.to_canonical()) => "localhost".to_owned(),
            Ok(address) => address.to_canonical().to_string(),
            Err(_) if host == "*" || is_name(host.strip_prefix("*.").unwrap_or(host)) => {
                host.trim_end_matches('.').to_owned()
            }
            Err(_) => return Err(not_a_host(typed)),
        };
        if host == "localhost" && port.is_none() {
            return Err(Error::invalid(format!("{} needs a port", quoted(typed)))
                .help("name the one server that it may reach, as in localhost:5432"));
        }
        Ok(Self { host, port })
    }
}

impl fmt::Display for AllowedHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

impl TryFrom<String> for AllowedHost {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<AllowedHost> for String {
    fn from(host: AllowedHost) -> Self {
        host.to_string()
    }
}

/// Whether `address` is on the internet, and not on a machine or network of someone's own.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !NOT_PUBLIC.iter().any(|(network, length)| {
            (address.to_bits() ^ u32::from_be_bytes(*network)) >> (32 - length) == 0
        }),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 leads to the IPv4 address at its end.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into())
            }
            // Teredo and 6to4 are tunnels to any IPv4 address.
            [0x2001, 0, ..] | [0x2002, ..] => false,
            [first, ..] => first >> 13 == 1,
        },
    }
}

fn is_localhost(address: IpAddr) -> bool {
    address == Ipv4Addr::LOCALHOST || (address.is_ipv6() && address.is_loopback())
}

fn is_name(name: &str) -> bool {
    let is_label = |label: &str| {
        label.starts_with(|c: char| c != '-')
            && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    name.len() <= LONGEST_NAME && name.strip_suffix('.').unwrap_or(name).split('.').all(is_label)
}

fn not_a_host(typed: &str) -> Error {
    Error::invalid(format!("{} is not a host", quoted(typed))).help(
        "write it as github.com, *.example.com, db.example.com:5432 or 10.0.0.7, with no path",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(typed: &str) -> AllowedHost {
        typed.parse().unwrap()
    }

    #[test]
    fn a_host_reads_as_people_type_it() {
        for (typed, read) in [
            (" https://GitHub.com/ ", "github.com"),
            ("example.com.:8080", "example.com:8080"),
            ("127.0.0.1:5432", "localhost:5432"),
            ("[::1]:80", "localhost:80"),
            ("FD00::0:1", "fd00::1"),
            ("[fd00::1]:22", "[fd00::1]:22"),
            ("[::ffff:10.0.0.1]", "10.0.0.1"),
        ] {
            assert_eq!(host(typed).to_string(), read);
            assert_eq!(host(read), host(typed));
        }
        for typed in
            ["", "localhost", "a.com/b", "a.com:0", "*a.com", "a.*", "a b", "-a", "a..b", "$(a)"]
        {
            assert!(typed.parse::<AllowedHost>().is_err(), "{typed}");
        }
        assert!(AllowedHost::of("*", 443).is_err());
    }

    #[test]
    fn a_pattern_admits_whole_labels_and_only_its_ports() {
        assert!(host("*.a.com").admits("x.y.a.com", 443) && host("*").admits("b.org", 80));
        for (name, port) in
            [("a.com", 443), ("xa.com", 443), ("x.a.com.b.org", 443), ("x.a.com", 22)]
        {
            assert!(!host("*.a.com").admits(name, port), "{name}:{port}");
        }
        assert!(!host("a.com:22").admits("a.com", 443));
        assert!(!host("*").names([10, 0, 0, 1].into(), 443));
    }

    #[test]
    fn no_spelling_of_a_private_address_is_public() {
        let private = "0.0.0.0 10.1.2.3 100.100.0.1 127.9.9.9 169.254.169.254 172.31.0.1 192.168.1.1 \
            255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: fd00::1 fe80::1 ff02::1";
        for address in private.split(' ') {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["1.1.1.1", "172.32.0.1", "2606:4700::1", "64:ff9b::101:101"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }
}
