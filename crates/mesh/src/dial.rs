//! Connecting to a pinned peer.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use envlink_policy::{Code, EnvironmentId, Error, LinkFault, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::transport::{Channel, Endpoint};

use crate::{Address, Identity, KEEPALIVE, tls};

/// How long one address gets to connect and finish its handshake.
const PATIENCE: Duration = Duration::from_secs(8);

/// Makes connections to one peer.
#[derive(Clone)]
pub struct Dialer {
    connector: TlsConnector,
    addresses: Arc<[Address]>,
}

/// Carries a fault through the layers of tonic, to be found again by [`fault_of`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?}")]
struct DialError(LinkFault);

impl Dialer {
    pub fn new(identity: &Identity, peer: EnvironmentId, addresses: Vec<Address>) -> Result<Self> {
        let config = tls::client(identity, peer)
            .map_err(|_| Error::new(Code::OrchestrationError, "TLS could not be set up"))?;
        Ok(Self { connector: Arc::new(config).into(), addresses: addresses.into() })
    }

    /// A channel that connects when it is first used, and again after its connection is lost.
    pub fn channel(&self) -> Channel {
        let dialer = self.clone();
        let connector = tower::service_fn(move |_| {
            let dialer = dialer.clone();
            async move { dialer.race().await.map(TokioIo::new).map_err(DialError) }
        });
        // The scheme is `http` because the connector, and not tonic, does the TLS.
        Endpoint::from_static("http://envlink")
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .keep_alive_while_idle(true)
            // A reader that stalls holds one stream's window, and leaves the connection to the rest.
            .initial_stream_window_size(1 << 20)
            .initial_connection_window_size(1 << 30)
            .connect_with_connector_lazy(connector)
    }

    /// Tries every address at once. The first to prove the pinned key wins.
    async fn race(&self) -> std::result::Result<TlsStream<TcpStream>, LinkFault> {
        let mut attempts: FuturesUnordered<_> = (self.addresses.iter().enumerate())
            .map(|(index, address)| async move { (index, self.attempt(address).await) })
            .collect();
        let mut failures = Vec::new();
        while let Some((index, outcome)) = attempts.next().await {
            match outcome {
                Ok(stream) => return Ok(stream),
                Err(error) => failures.push((index, error)),
            }
        }
        failures.sort_by_key(|(index, _)| *index);

        let mut causes = Vec::new();
        for (address, (_, error)) in self.addresses.iter().zip(&failures) {
            let tls_error = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>());
            if tls_error == Some(&tls::WRONG_KEY) {
                return Err(LinkFault::IdentityMismatch { address: address.to_string() });
            }
            causes.push(format!("{address} {}", describe(error)));
        }
        let cause =
            if causes.is_empty() { "no address is known".into() } else { causes.join(", ") };
        Err(LinkFault::Unreachable { cause })
    }

    async fn attempt(&self, address: &Address) -> io::Result<TlsStream<TcpStream>> {
        let connect = async {
            let stream = TcpStream::connect(address.as_str()).await?;
            stream.set_nodelay(true)?;
            let name = ServerName::try_from(tls::SERVER_NAME).map_err(io::Error::other)?;
            self.connector.connect(name, stream).await
        };
        tokio::time::timeout(PATIENCE, connect).await?
    }
}

fn describe(error: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match error.kind() {
        ConnectionRefused => "refused the connection",
        TimedOut => "did not answer",
        HostUnreachable | NetworkUnreachable | NetworkDown | AddrNotAvailable => "has no route",
        InvalidData => "is not an envlink node",
        UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe => "closed the connection",
        PermissionDenied => "is blocked on this machine",
        _ => "could not be found",
    }
}

/// What a failure of a [`Dialer`]'s channel means for the link.
pub fn fault_of(error: &(dyn std::error::Error + 'static)) -> LinkFault {
    std::iter::successors(Some(error), |error| error.source())
        .find_map(|error| error.downcast_ref().map(|DialError(fault)| fault.clone()))
        .unwrap_or_else(|| LinkFault::Unreachable { cause: "the connection was lost".into() })
}
