//! Accepting peers' connections, on the peer port and through the relay.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::certificate::id_of;
use crate::limited_stream::LimitedStream;
use crate::limiter::{ConnectionLimiter, InboundConnection, RemoteNetwork};
use crate::transport::Transport;
use crate::{CallOut, Callbacks, Identity, Relay, WithConnectInfo, tls};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait after `accept` fails, as it does when file descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Large enough for every peer to reconnect at once.
const BACKLOG: u32 = 1_024;

pub struct Listener {
    socket: TcpListener,
    relay: Option<Relay>,
    acceptor: TlsAcceptor,
    limiter: ConnectionLimiter,
    callbacks: Callbacks,
    called_out: (mpsc::Sender<PeerStream>, mpsc::Receiver<PeerStream>),
    /// A callback's handshake yields `None`, since its connection is not served here.
    handshakes: JoinSet<io::Result<Option<PeerStream>>>,
}

/// A connection whose handshake is done.
pub type PeerStream = WithConnectInfo<LimitedStream, Arc<InboundConnection>>;

impl Listener {
    pub async fn bind(identity: &Identity, address: SocketAddr) -> io::Result<Self> {
        let acceptor = Arc::new(tls::server(identity).map_err(io::Error::other)?).into();
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        if address.is_ipv6() {
            // `[::]` takes IPv4 too, which is not the default everywhere.
            SockRef::from(&socket).set_only_v6(false)?;
        }
        // On Windows this would let another program take the port. Elsewhere a restart needs it.
        socket.set_reuseaddr(cfg!(not(windows)))?;
        socket.bind(address)?;
        let (socket, limiter) = (socket.listen(BACKLOG)?, ConnectionLimiter::default());
        let (callbacks, called_out) = (Callbacks::default(), mpsc::channel(1));
        Ok(Self {
            socket,
            relay: None,
            acceptor,
            limiter,
            callbacks,
            called_out,
            handshakes: JoinSet::new(),
        })
    }

    /// Takes the connections that come through `relay` as well.
    pub fn with_relay(self, relay: Option<Relay>) -> Self {
        Self { relay, ..self }
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn limiter(&self) -> ConnectionLimiter {
        self.limiter.clone()
    }

    pub fn callbacks(&self) -> Callbacks {
        self.callbacks.clone()
    }

    pub fn call_out(&self) -> CallOut {
        CallOut { limiter: self.limiter(), listener: self.called_out.0.clone() }
    }

    pub fn incoming(self) -> impl Stream<Item = io::Result<PeerStream>> {
        futures::stream::unfold(self, async |mut listener| {
            Some((Ok(listener.next().await), listener))
        })
    }

    async fn next(&mut self) -> PeerStream {
        loop {
            let relay = self.relay.clone();
            tokio::select! {
                Some(done) = self.handshakes.join_next() => match done.unwrap_or_else(|cause| Err(cause.into())) {
                    Ok(Some(stream)) => return stream,
                    Ok(None) => {}
                    Err(cause) => tracing::debug!(%cause, "a handshake failed"),
                },
                Some(stream) = self.called_out.1.recv() => return stream,
                Some(transport) = async { relay?.accept().await } => self.begin(RemoteNetwork::Relay, transport),
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, from)) => self.begin(from.ip().into(), async {
                        // Without this, every call waits 40 ms for a delayed acknowledgement.
                        stream.set_nodelay(true)?;
                        Ok(Box::new(stream) as Transport)
                    }),
                    Err(cause) => {
                        tracing::warn!(%cause, "a connection could not be accepted");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
    }

    fn begin(
        &mut self,
        network: RemoteNetwork,
        transport: impl Future<Output = io::Result<Transport>> + Send + 'static,
    ) {
        let (acceptor, limiter) = (self.acceptor.clone(), self.limiter.clone());
        let (connection, callbacks) = (limiter.register(network), self.callbacks.clone());
        self.handshakes.spawn(async move {
            let close_on_failure = connection.closed.clone().drop_guard();
            let handshake = async { acceptor.accept(transport.await?).await };
            let stream = tokio::select! {
                stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake) => stream??,
                () = connection.closed.cancelled() => return Err(io::Error::other("evicted by the connection limit")),
            };
            let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let certificate = certificate.ok_or_else(|| io::Error::other("no certificate"))?;
            let key = id_of(certificate).map_err(io::Error::other)?;
            if stream.get_ref().1.alpn_protocol() == Some(tls::CALLBACK) {
                let accepted = callbacks.accept(&key, Box::new(stream));
                return tokio::time::timeout(HANDSHAKE_TIMEOUT, accepted).await?.map(|()| None);
            }
            limiter.identify(&connection, key);
            close_on_failure.disarm();
            let stream = LimitedStream::new(Box::new(stream), limiter, connection.clone());
            Ok(Some(WithConnectInfo { stream, info: connection }))
        });
    }
}
