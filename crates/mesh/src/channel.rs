//! A gRPC channel to a peer, and the network path that it uses.

use std::net::SocketAddr;
use std::sync::Arc;

use envlink_policy::LinkFault;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tonic::transport::{Channel, Endpoint};

use crate::relay::Tunnel;
use crate::transport::Transport;
use crate::{Address, KEEPALIVE};

#[derive(Clone)]
pub struct PeerChannel {
    pub channel: Channel,
    latest: Arc<Mutex<Option<DialedAddress>>>,
}

/// The network path that a connection uses now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConnectionPath {
    /// The address that was dialled.
    pub address: Address,
    /// For a relay address: the direct address that packets use instead, once NAT hole punching
    /// succeeds.
    pub hole_punched: Option<SocketAddr>,
}

pub(crate) struct TlsConnection {
    pub(crate) stream: Transport,
    /// `None` if the peer made it.
    pub(crate) dialed: Option<DialedAddress>,
}

pub(crate) struct DialedAddress {
    pub(crate) address: Address,
    pub(crate) tunnel: Option<Tunnel>,
}

/// Carries a fault through tonic's error wrappers, where [`fault_of`] finds it.
#[derive(Debug, thiserror::Error)]
#[error("{0:?}")]
struct ConnectError(LinkFault);

impl PeerChannel {
    /// Calls `connect` whenever a request finds no connection open.
    pub(crate) fn new<F>(mut connect: impl FnMut() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<TlsConnection, LinkFault>> + Send + 'static,
    {
        let latest = Arc::<Mutex<Option<DialedAddress>>>::default();
        let shared = latest.clone();
        let connector = tower::service_fn(move |_| {
            let (connecting, latest) = (connect(), shared.clone());
            *latest.lock() = None;
            async move {
                let TlsConnection { stream, dialed } = connecting.await.map_err(ConnectError)?;
                *latest.lock() = dialed;
                Ok::<_, ConnectError>(TokioIo::new(stream))
            }
        });
        // The scheme is `http` because the connector, and not tonic, does the TLS.
        let channel = Endpoint::from_static("http://envlink")
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .keep_alive_while_idle(true)
            .max_frame_size(64 << 10)
            // A stalled reader then fills only its own stream's window, and other streams keep flowing.
            .initial_stream_window_size(1 << 20)
            .initial_connection_window_size(1 << 30)
            .connect_with_connector_lazy(connector);
        Self { channel, latest }
    }

    /// The path of the latest connection, which may have been lost since.
    pub fn path(&self) -> Option<ConnectionPath> {
        self.latest.lock().as_ref().map(|DialedAddress { address, tunnel }| ConnectionPath {
            address: address.clone(),
            hole_punched: tunnel.as_ref().and_then(Tunnel::hole_punched),
        })
    }
}

/// What a failure of a [`PeerChannel`]'s channel means for the link.
pub fn fault_of(error: &(dyn std::error::Error + 'static)) -> LinkFault {
    std::iter::successors(Some(error), |error| error.source())
        .find_map(|error| error.downcast_ref().map(|ConnectError(fault)| fault.clone()))
        .unwrap_or_else(|| LinkFault::Unreachable { cause: "the connection was lost".into() })
}
