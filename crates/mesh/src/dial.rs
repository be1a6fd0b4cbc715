//! Connecting to a pinned peer, at whichever of its addresses answers first.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use envlink_policy::{Code, EnvironmentId, Error, LinkFault, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;

use crate::address::HostPort;
use crate::callback::{Callbacks, Spare};
use crate::certificate::SERVER_NAME;
use crate::channel::{DialedAddress, PeerChannel, TlsConnection};
use crate::transport::Transport;
use crate::{Address, DialError, Identity, Relay, tls};

/// How long one address gets to connect and finish its handshake.
const TIMEOUT: Duration = Duration::from_secs(8);
/// How long a relay waits for the direct addresses, unless they all fail sooner.
const RELAY_DELAY: Duration = Duration::from_millis(500);

/// Makes connections to one peer. Its clones share their addresses.
#[derive(Clone)]
pub struct Dialer {
    connector: TlsConnector,
    addresses: watch::Sender<Vec<Address>>,
    relay: Option<Relay>,
    /// It takes the place of the addresses, for a peer that calls back.
    spare: Option<Arc<Spare>>,
}

impl Dialer {
    pub fn new(identity: &Identity, peer: EnvironmentId, addresses: Vec<Address>) -> Result<Self> {
        Self::speaking(tls::HTTP2, identity, peer, addresses)
    }

    /// For the connections that a host makes to its caller.
    pub fn calling_back(
        identity: &Identity,
        caller: EnvironmentId,
        addresses: Vec<Address>,
    ) -> Result<Self> {
        Self::speaking(tls::CALLBACK, identity, caller, addresses)
    }

    /// Uses the connections that `host` makes. They are refused once every clone is dropped.
    pub fn called_back(self, callbacks: &Callbacks, host: EnvironmentId) -> Self {
        Self { spare: Some(callbacks.expect(host)), ..self }
    }

    fn speaking(
        protocol: &[u8],
        identity: &Identity,
        peer: EnvironmentId,
        addresses: Vec<Address>,
    ) -> Result<Self> {
        let config = tls::client(identity, peer, protocol)
            .map_err(|_| Error::new(Code::OrchestrationError, "TLS could not be set up"))?;
        let addresses = watch::Sender::new(addresses);
        Ok(Self { connector: Arc::new(config).into(), addresses, relay: None, spare: None })
    }

    /// Without this, relay addresses are never dialled.
    pub fn with_relay(self, relay: Option<Relay>) -> Self {
        Self { relay, ..self }
    }

    /// Applies to new connections. Open ones stay, and a dial in progress restarts.
    pub fn set_addresses(&self, addresses: Vec<Address>) {
        self.addresses.send_if_modified(|old| std::mem::replace(old, addresses) != *old);
    }

    /// A channel that connects on first use, and reconnects after its connection is lost.
    pub fn peer_channel(&self) -> PeerChannel {
        let dialer = self.clone();
        PeerChannel::new(move || dialer.clone().connect())
    }

    pub fn channel(&self) -> Channel {
        self.peer_channel().channel
    }

    /// A channel over one connection to one address. It does not reconnect.
    pub async fn probe(&self, address: &Address) -> Result<PeerChannel, DialError> {
        let mut connection = Some(self.attempt(address).await?);
        let lost = || LinkFault::Unreachable { cause: "the connection was lost".into() };
        Ok(PeerChannel::new(move || std::future::ready(connection.take().ok_or_else(lost))))
    }

    pub(crate) async fn connect(self) -> Result<TlsConnection, LinkFault> {
        if let Some(spare) = &self.spare {
            let silent =
                |_| LinkFault::Unreachable { cause: "it has not connected to this machine".into() };
            let stream = tokio::time::timeout(TIMEOUT, spare.take()).await.map_err(silent)?;
            return Ok(TlsConnection { stream, dialed: None });
        }
        let mut changes = self.addresses.subscribe();
        loop {
            let addresses = changes.borrow_and_update().clone();
            tokio::select! {
                outcome = self.race(&addresses) => return outcome,
                Ok(()) = changes.changed() => {}
            }
        }
    }

    /// The first address to prove the pinned key wins.
    async fn race(&self, addresses: &[Address]) -> Result<TlsConnection, LinkFault> {
        let direct_failed = &CancellationToken::new();
        let mut attempts: FuturesUnordered<_> = (addresses.iter().enumerate())
            .map(|(index, address)| async move {
                if address.is_relay() {
                    let _ = tokio::time::timeout(RELAY_DELAY, direct_failed.cancelled()).await;
                }
                (index, self.attempt(address).await)
            })
            .collect();
        let mut errors = vec![None; addresses.len()];
        loop {
            if addresses.iter().zip(&errors).all(|(at, error)| at.is_relay() || error.is_some()) {
                direct_failed.cancel();
            }
            match attempts.next().await {
                Some((_, Ok(connection))) => return Ok(connection),
                Some((index, Err(error))) => errors[index] = Some(error),
                None => {
                    return Err(DialError::link_fault(
                        addresses.iter().zip(errors.into_iter().flatten()),
                    ));
                }
            }
        }
    }

    async fn attempt(&self, address: &Address) -> Result<TlsConnection, DialError> {
        let connect = async {
            let (transport, tunnel): (Transport, _) = match address {
                Address::Direct(host) => (Box::new(tcp(host).await?), None),
                Address::Relay { key, url } => {
                    let relay = self.relay.as_ref().ok_or(DialError::NoRelay)?;
                    let (transport, tunnel) = relay.dial(key, url).await?;
                    (transport, Some(tunnel))
                }
            };
            let name = ServerName::try_from(SERVER_NAME).map_err(io::Error::other)?;
            let stream = self.connector.connect(name, transport).await?;
            let dialed = Some(DialedAddress { address: address.clone(), tunnel });
            Ok(TlsConnection { stream: Box::new(stream), dialed })
        };
        tokio::time::timeout(TIMEOUT, connect).await.unwrap_or_else(|_| match &self.relay {
            Some(relay) if relay.is_disconnected_from(address) => Err(DialError::RelayDown),
            _ => Err(DialError::TimedOut),
        })
    }
}

/// Tries all of a name's IP addresses at once, so that one which drops packets cannot use up the
/// timeout.
async fn tcp(host: &HostPort) -> Result<TcpStream, DialError> {
    let found = tokio::net::lookup_host(host.as_str()).await.map_err(|_| DialError::UnknownName)?;
    let mut attempts: FuturesUnordered<_> =
        found.take(Address::MAX_COUNT).map(TcpStream::connect).collect();
    let mut last_error = DialError::UnknownName;
    while let Some(outcome) = attempts.next().await {
        match outcome {
            Ok(stream) => return Ok(stream.set_nodelay(true).map(|()| stream)?),
            Err(error) => last_error = error.into(),
        }
    }
    Err(last_error)
}
