//! Where a node may be found.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use envlink_policy::text::quoted;
use envlink_policy::{Error, Result};
use serde::Deserialize;

pub const DEFAULT_PORT: u16 = 7341;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    /// `HOST:PORT`, reached over TCP.
    Direct(HostPort),
    /// `KEY@URL`: the relay at which a node waits, and the key by which that relay knows it.
    Relay { key: [u8; 32], url: RelayUrl },
}

/// A host, by name or number, and a port.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostPort(String);

/// `https://HOST` or `http://HOST`, with a port if that is not the scheme's default.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct RelayUrl(String);

impl Address {
    /// Enough for Wi-Fi, Ethernet, VPN, containers and a relay, and few enough to try at once.
    pub const MAX_COUNT: usize = 16;

    /// The addresses at which other machines may reach a listener on `bound`, with room for one more.
    pub fn of_listener(bound: SocketAddr) -> Vec<Self> {
        let at = |ip| Self::Direct(HostPort(SocketAddr::new(ip, bound.port()).to_string()));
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
        ips.into_iter().take(Self::MAX_COUNT - 1).map(at).collect()
    }

    /// Reads the addresses that someone typed.
    pub fn parse_all(texts: &[String]) -> Result<Vec<Self>> {
        if texts.len() > Self::MAX_COUNT {
            let help = format!("give at most {}", Self::MAX_COUNT);
            return Err(Error::invalid("there are too many addresses").help(help));
        }
        texts.iter().try_for_each(|text| text.parse::<Self>().map(drop))?;
        Ok(Self::parse_known(texts))
    }

    /// Reads the addresses that a peer gave, each once. A later version may add kinds of address, and
    /// those that are understood still work.
    pub fn parse_known(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Self> {
        let mut addresses = Vec::new();
        for address in texts.into_iter().flat_map(|text| text.as_ref().parse()) {
            if addresses.len() < Self::MAX_COUNT && !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        addresses
    }

    pub fn to_strings(addresses: &[Self]) -> Vec<String> {
        addresses.iter().map(Self::to_string).collect()
    }

    pub fn is_loopback(&self) -> bool {
        let Self::Direct(HostPort(text)) = self else { return false };
        text.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
    }

    pub fn is_relay(&self) -> bool {
        matches!(self, Self::Relay { .. })
    }

    /// For messages: leaves out a relay address's key.
    pub fn short_form(&self) -> String {
        match self {
            Self::Direct(HostPort(text)) => text.clone(),
            Self::Relay { url, .. } => format!("its address on the relay {url}"),
        }
    }
}

/// Accepts `HOST:PORT`, a host alone for the default port, or `KEY@URL`.
impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let at_relay = |key: &str, url: &str| {
            let key = HEXLOWER_PERMISSIVE.decode(key.as_bytes()).ok()?.try_into().ok()?;
            Some(Self::Relay { key, url: url.parse().ok()? })
        };
        let address = match text.trim().split_once('@') {
            Some((key, url)) => at_relay(key, url),
            None => HostPort::read(text.trim(), DEFAULT_PORT).map(Self::Direct),
        };
        address.ok_or_else(|| {
            Error::invalid(format!("{} is not an address that can be dialled", quoted(text))).help(format!(
                "write HOST:PORT, such as box.example.com:{DEFAULT_PORT}, or copy one that `envlink status` shows on that machine"
            ))
        })
    }
}

impl HostPort {
    fn read(text: &str, default_port: u16) -> Option<Self> {
        let bracketed = || text.strip_prefix('[')?.strip_suffix(']')?.parse::<Ipv6Addr>().ok();
        let ip = text.parse().ok().or_else(|| bracketed().map(IpAddr::V6));
        match ip.map(|ip| SocketAddr::new(ip, default_port)).or_else(|| text.parse().ok()) {
            Some(address) if address.port() == 0 || address.ip().is_unspecified() => None,
            Some(address) => Some(Self(address.to_string())),
            None => Self::named(text, default_port),
        }
    }

    fn named(text: &str, default_port: u16) -> Option<Self> {
        let (host, port) = match text.split_once(':') {
            Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)?),
            None => (text, default_port),
        };
        let valid = host.len() <= 253
            && host.contains(|c: char| c.is_ascii_alphabetic())
            && host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'));
        valid.then(|| Self(format!("{host}:{port}")))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for RelayUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = |(scheme, default_port): (&str, u16)| {
            let rest = text.trim().strip_prefix(scheme)?.trim_end_matches('/');
            let HostPort(host) = HostPort::read(rest, default_port)?;
            let host = host.strip_suffix(&format!(":{default_port}")).unwrap_or(&host);
            Some(Self(format!("{scheme}{host}")))
        };
        [("https://", 443), ("http://", 80)].into_iter().find_map(read).ok_or_else(|| {
            Error::invalid(format!("{} is not the URL of a relay", quoted(text)))
                .help("write https://HOST or https://HOST:PORT, with no path")
        })
    }
}

impl TryFrom<String> for RelayUrl {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct(HostPort(text)) => f.write_str(text),
            Self::Relay { key, url } => write!(f, "{}@{url}", HEXLOWER.encode(key)),
        }
    }
}

impl fmt::Display for RelayUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    pub(crate) fn seeded() -> ProptestConfig {
        ProptestConfig { rng_seed: RngSeed::Fixed(7341), ..ProptestConfig::with_cases(1_000) }
    }

    /// Addresses of every kind, as they might be typed.
    pub(crate) fn typed() -> impl Strategy<Value = String> {
        let host = prop_oneof![
            "[a-z][a-zA-Z0-9._-]{0,40}",
            (1..=u32::MAX).prop_map(|bits| Ipv4Addr::from(bits).to_string()),
            (1..=u128::MAX).prop_map(|bits| format!("[{}]", Ipv6Addr::from(bits))),
        ];
        ("([0-9a-fA-F]{64}@https?://)?", host, "(:(80|443|[1-9][0-9]{0,3}))?")
            .prop_map(|(relay, host, port)| format!("{relay}{host}{port}"))
    }

    fn read(text: &str) -> Option<String> {
        text.parse::<Address>().map(|address| address.to_string()).ok()
    }

    #[test]
    fn an_address_is_a_host_with_a_port_or_the_usual_one() {
        assert_eq!(read("box").as_deref(), Some("box:7341"));
        assert_eq!(read("192.0.2.1:80").as_deref(), Some("192.0.2.1:80"));
        assert_eq!(read("2001:db8::1").as_deref(), Some("[2001:db8::1]:7341"));
        for bad in ["", "7341", "box:", "box:99999", "0.0.0.0:1", "http://box", "a b:1", "1.2.3:4"]
        {
            assert_eq!(read(bad), None, "{bad:?}");
        }
    }

    #[test]
    fn a_relay_is_named_by_its_scheme_host_and_port_alone() {
        let key = "ab".repeat(32);
        let at = |url: &str| read(&format!("{key}@{url}"));
        assert_eq!(at("https://relay.example:443/"), Some(format!("{key}@https://relay.example")));
        assert_eq!(at("http://[2001:db8::1]:443"), Some(format!("{key}@http://[2001:db8::1]:443")));
        for bad in ["relay.example", "ftp://a", "https://a/b", "https://me@a", "https://a?b", ""] {
            assert_eq!(at(bad), None, "{bad:?}");
        }
        assert_eq!(read("abcd@https://relay.example"), None);
    }

    #[test]
    fn a_peers_list_is_cut_to_what_can_be_tried() {
        let told = ["box", "pigeon://roof", "box:7341"].map(String::from);
        assert_eq!(Address::to_strings(&Address::parse_known(&told)), ["box:7341"]);
        assert_eq!(
            Address::parse_known((1..99).map(|n| format!("box:{n}"))).len(),
            Address::MAX_COUNT
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_address_reads_back_as_it_was_written(text in typed()) {
            let address: Address = text.parse().unwrap();
            prop_assert_eq!(address.to_string().parse(), Ok(address));
        }

        /// A comma would split it in an invite, and a space or control character would affect a
        /// terminal.
        #[test]
        fn a_damaged_address_is_refused_or_is_still_one_plain_word(
            mut text in typed(),
            at: prop::sample::Index,
            noise in "[\\[\\]:@/,%. \x1b\n0a]{1,3}|.",
        ) {
            text.insert_str(at.index(text.len() + 1), &noise);
            if let Some(written) = read(&text) {
                prop_assert!(written.chars().all(|c| c.is_ascii_graphic() && c != ','));
                prop_assert_eq!(read(&written), Some(written));
            }
        }
    }
}
