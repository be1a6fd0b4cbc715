//! The only code that knows iroh.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use data_encoding::HEXLOWER;
use envlink_platform::Home;
use envlink_policy::{Code, Error, Result};
use hyper_util::client::proxy::matcher::Matcher;
use iroh::dns::DnsResolver;
use iroh::endpoint::{PortmapperConfig, QuicTransportConfig, WeakConnectionHandle, presets};
use iroh::tls::CaTlsConfig;
use iroh::{
    Endpoint, EndpointAddr, NetReportConfig, PublicKey, RelayConfig, RelayMode, SecretKey,
    TransportAddr, Watcher,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::RelaySettings;
use crate::identity::read_or_create;
use crate::transport::Transport;
use crate::{Address, DialError, RelayUrl};
use envlink_crypto::random;

/// Pinned TLS on the one stream of a QUIC connection.
const PROTOCOL: &[u8] = b"envlink/1";
/// Separate from the node's own key, whose algorithm iroh may not support.
const KEY: &str = "relay.key";
/// How long to spend telling peers that this node is shutting down.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// This node's endpoint on its relay.
#[derive(Clone)]
pub struct Relay {
    endpoint: Endpoint,
    url: RelayUrl,
}

/// A connection that was made through a relay. Holding this does not keep it open.
pub(crate) struct Tunnel(WeakConnectionHandle);

impl Relay {
    /// Does not wait for a connection. It keeps retrying while the node runs.
    pub async fn join(settings: &RelaySettings, home: &Home) -> Result<Self> {
        let url = settings.url.clone();
        let unusable = || Error::invalid(format!("the relay {url} cannot be used"));
        let mut relay = RelayConfig::from(iroh_url(&url).ok_or_else(unusable)?);
        if let Some(token) = &settings.token {
            relay = relay.with_auth_token(token.expose());
        }
        let authorities = match &settings.ca_file {
            Some(file) => authorities(&home.path().join(envlink_platform::expand_tilde(file)))?,
            None => Vec::new(),
        };
        let transport = QuicTransportConfig::builder()
            .max_concurrent_bidi_streams(1u8.into())
            .max_concurrent_uni_streams(0u8.into())
            .datagram_receive_buffer_size(None);
        let mut probes = NetReportConfig::default();
        probes.captive_portal_check = false;

        // Left to itself, iroh would publish this node in its makers' directory, ask the router for
        // a port, and turn to public name servers when the machine's own give no answer.
        let mut builder = Endpoint::builder(presets::Minimal);
        if let Some(proxy) = proxy(settings) {
            let proxy = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
            let help = "write its proxy, in `proxy` or HTTPS_PROXY, as http://HOST:PORT";
            builder = builder.proxy_url(proxy.parse().map_err(|_| unusable().help(help))?);
        }
        let endpoint = builder
            .portmapper_config(PortmapperConfig::Disabled)
            .dns_resolver(DnsResolver::builder().with_system_defaults().disable_fallback().build())
            .net_report_config(probes)
            .relay_mode(RelayMode::Custom(relay.into()))
            .ca_tls_config(CaTlsConfig::embedded().with_extra_roots(authorities))
            .secret_key(key(&home.state().join(KEY))?)
            .alpns(vec![PROTOCOL.to_vec()])
            .transport_config(transport.build())
            .bind()
            .await
            .map_err(|cause| unusable().help(format!("its socket could not be opened: {cause}")))?;
        Ok(Self { endpoint, url })
    }

    pub fn address(&self) -> Address {
        Address::Relay { key: *self.endpoint.id().as_bytes(), url: self.url.clone() }
    }

    /// Why nobody can reach this node through its relay at the moment, if that is so.
    pub fn connection_error(&self) -> Option<Error> {
        let (statuses, url) = (self.endpoint.home_relay_status().get(), &self.url);
        let (message, help) = match statuses.first() {
            Some(status) if status.is_connected() => return None,
            Some(status) if status.auth_denied_reason().is_some() => (
                format!("the relay {url} denied access to this machine"),
                "check `token` under [relay] in config.toml",
            ),
            _ => (
                format!("this machine is not connected to the relay {url}"),
                "check that the relay runs, and that its certificate is from a public authority or from one in `ca_file`",
            ),
        };
        Some(Error::new(Code::LinkUnreachable, message).help(help))
    }

    pub async fn leave(&self) {
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.endpoint.close()).await;
    }

    /// Whether `address` is on this node's own relay, and that is out of reach.
    pub(crate) fn is_disconnected_from(&self, address: &Address) -> bool {
        matches!(address, Address::Relay { url, .. } if *url == self.url)
            && self.connection_error().is_some()
    }

    pub(crate) async fn dial(
        &self,
        key: &[u8; 32],
        url: &RelayUrl,
    ) -> Result<(Transport, Tunnel), DialError> {
        let key = PublicKey::from_bytes(key).map_err(|_| DialError::NotANode)?;
        let address =
            EndpointAddr::new(key).with_relay_url(iroh_url(url).ok_or(DialError::UnknownName)?);
        let connection = self.endpoint.connect(address, PROTOCOL).await.map_err(|cause| {
            tracing::debug!(%cause, "no connection was made through the relay");
            DialError::Other
        })?;
        let (sending, receiving) = connection.open_bi().await.map_err(|_| DialError::Closed)?;
        Ok((Box::new(tokio::io::join(receiving, sending)), Tunnel(connection.weak_handle())))
    }

    /// Waits for the next peer, and returns a future that finishes connecting it. `None` after
    /// [`Self::leave`].
    pub(crate) async fn accept(
        &self,
    ) -> Option<impl Future<Output = io::Result<Transport>> + use<>> {
        let incoming = self.endpoint.accept().await?;
        Some(async move {
            let connection = incoming.await.map_err(io::Error::other)?;
            let (sending, receiving) = connection.accept_bi().await?;
            // The next stream would be allowed once this one ends, and nobody would count it.
            connection.set_max_concurrent_bi_streams(0u8.into());
            Ok(Box::new(tokio::io::join(receiving, sending)) as Transport)
        })
    }
}

impl Tunnel {
    pub(crate) fn hole_punched(&self) -> Option<SocketAddr> {
        let connection = self.0.upgrade()?;
        let paths = connection.paths();
        match paths.iter().find(|path| path.is_selected())?.remote_addr() {
            TransportAddr::Ip(address) => Some(*address),
            _ => None,
        }
    }
}

/// iroh's own reading of the environment prefers `HTTP_PROXY`, and ignores `NO_PROXY`.
fn proxy(settings: &RelaySettings) -> Option<String> {
    let from_environment = || {
        Matcher::from_env().intercept(&settings.url.to_string().parse().ok()?)?;
        ["HTTPS_PROXY", "https_proxy"].into_iter().find_map(|name| std::env::var(name).ok())
    };
    settings.proxy.as_ref().map(|url| url.expose().to_owned()).or_else(from_environment)
}

fn iroh_url(url: &RelayUrl) -> Option<iroh::RelayUrl> {
    url.to_string().parse().ok()
}

fn key(path: &Path) -> Result<SecretKey> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("cannot use {}: {cause}", path.display()))
            .help("restore it from a backup, or remove it to get a new address on the relay")
    };
    let create = || Ok(HEXLOWER.encode(&random::<32>()?));
    let text = read_or_create(path, create, |cause| unusable(&cause))?;
    let bytes =
        HEXLOWER.decode(text.trim().as_bytes()).ok().and_then(|bytes| bytes.try_into().ok());
    bytes.map(|bytes| SecretKey::from_bytes(&bytes)).ok_or_else(|| unusable(&"it contains no key"))
}

fn authorities(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("cannot use {} for the relay: {cause}", path.display()))
            .help("fix `ca_file` under [relay] in config.toml")
    };
    let pem = std::fs::read(path).map_err(|cause| unusable(&cause))?;
    let found: Vec<_> = CertificateDer::pem_slice_iter(&pem).flatten().collect();
    if found.is_empty() { Err(unusable(&"it contains no certificate in PEM")) } else { Ok(found) }
}
