//! Accepting peers' connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use envlink_policy::EnvironmentId;
use futures::Stream;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::{Identity, Tagged, tls};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// Past this many handshakes the oldest is dropped, so silent connections cannot keep a peer out.
const MOST_HANDSHAKES: usize = 128;
/// How long to leave the socket alone after the system had no file to give it.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<io::Result<PeerStream>>,
    oldest_first: Vec<AbortHandle>,
}

/// The key that the other end of a connection proved it holds. Every request carries it as an
/// extension.
#[derive(Debug, Clone)]
pub struct PeerKey(pub EnvironmentId);

/// A connection whose handshake is done.
pub type PeerStream = Tagged<TlsStream<TcpStream>, PeerKey>;

impl Listener {
    pub async fn bind(identity: &Identity, address: SocketAddr) -> io::Result<Self> {
        let acceptor = Arc::new(tls::server(identity).map_err(io::Error::other)?).into();
        let socket = TcpListener::bind(address).await?;
        Ok(Self { socket, acceptor, handshakes: JoinSet::new(), oldest_first: Vec::new() })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn incoming(self) -> impl Stream<Item = io::Result<PeerStream>> {
        futures::stream::unfold(self, async |mut listener| {
            Some((Ok(listener.next().await), listener))
        })
    }

    async fn next(&mut self) -> PeerStream {
        loop {
            tokio::select! {
                Some(done) = self.handshakes.join_next() => match done {
                    Ok(Ok(stream)) => return stream,
                    Ok(Err(cause)) => tracing::debug!(%cause, "a handshake failed"),
                    Err(_) => tracing::debug!("a handshake was dropped to make room"),
                },
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, _)) => self.begin_handshake(stream),
                    Err(cause) => {
                        tracing::warn!(%cause, "a connection could not be accepted");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
    }

    fn begin_handshake(&mut self, stream: TcpStream) {
        self.oldest_first.retain(|handshake| !handshake.is_finished());
        if self.oldest_first.len() >= MOST_HANDSHAKES {
            self.oldest_first.remove(0).abort();
        }
        let handshake = handshake(self.acceptor.clone(), stream);
        self.oldest_first.push(self.handshakes.spawn(handshake));
    }
}

async fn handshake(acceptor: TlsAcceptor, stream: TcpStream) -> io::Result<PeerStream> {
    // Without this, every call waits 40 ms for a delayed acknowledgement.
    stream.set_nodelay(true)?;
    let stream = tokio::time::timeout(HANDSHAKE_PATIENCE, acceptor.accept(stream)).await??;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let certificate = certificate.ok_or_else(|| io::Error::other("no certificate"))?;
    let peer = PeerKey(tls::id_of(certificate).map_err(io::Error::other)?);
    Ok(Tagged { stream, tag: peer })
}
