//! The `[console]` table: where devices reach the console.

use std::net::{Ipv4Addr, SocketAddr};

use envlink_policy::text::quoted;
use envlink_policy::{Error, Result};
use serde::{Deserialize, Deserializer};
use url::Url;

use super::mistakes::as_typed;

const DEFAULT_PORT: u16 = 7342;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as [console]")]
pub struct ConsoleTable {
    /// An origin, as a browser writes it: `https://HOST`, or with a port.
    #[serde(deserialize_with = "origin")]
    pub public_url: String,
    #[serde(default = "usual_address", deserialize_with = "loopback")]
    pub listen: SocketAddr,
}

fn usual_address() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()
}

fn origin<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    parse_origin(&String::deserialize(from)?).map_err(serde::de::Error::custom)
}

fn parse_origin(typed: &str) -> Result<String> {
    let Some(url) = Url::parse(typed).ok().filter(|url| url.scheme() == "https") else {
        return Err(Error::invalid(format!("{} is not an HTTPS address", quoted(typed)))
            .help("give the address of the proxy in front, such as https://box.example.ts.net"));
    };
    let origin = url.origin().ascii_serialization();
    // Whatever else is served at an origin can read the sessions that browsers keep for it.
    if url.as_str() != format!("{origin}/") {
        return Err(Error::invalid("the console needs a host or a port of its own, with no path")
            .help(format!("write {origin}")));
    }
    Ok(origin)
}

fn loopback<'de, D: Deserializer<'de>>(from: D) -> Result<SocketAddr, D::Error> {
    let typed = as_typed(from)?;
    let text = typed.trim().replace("localhost", "127.0.0.1");
    let port =
        text.trim_start_matches(':').parse::<u16>().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    port.or_else(|_| text.parse::<SocketAddr>())
        .ok()
        .filter(|address| address.ip().is_loopback())
        .ok_or_else(|| {
            let error = Error::invalid(format!("{} is not an address on loopback", quoted(&typed)));
            serde::de::Error::custom(
                error.help(format!("write {}, and put an HTTPS proxy in front", usual_address())),
            )
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_public_url_is_an_https_origin_and_nothing_more() {
        let inputs = r"https?://[a-cA]{1,4}(\.test)?(:443|:8443)?(/?|[/?#@\\\x1b][a/]{0,2}|.{0,3})";
        envlink_fuzz::holds(inputs, |typed| {
            let Some(origin) = envlink_fuzz::accepted(parse_origin(&typed)) else { return false };
            assert!(!origin.strip_prefix("https://").unwrap().contains(['/', '?', '#', '@', '\\']));
            assert_eq!(parse_origin(&origin).as_ref(), Ok(&origin));
            true
        });
    }
}
