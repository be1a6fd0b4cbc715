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
use crate::line::{Carrier, Connection, Line, Way};
use crate::{Address, Identity, Miss, Relay, tls};

/// How long one address gets to connect and finish its handshake.
const PATIENCE: Duration = Duration::from_secs(8);
/// How long a relay waits for the direct addresses, unless they all fail sooner.
const HEAD_START: Duration = Duration::from_millis(500);

/// Makes connections to one peer. Its clones share their addresses.
#[derive(Clone)]
pub struct Dialer {
    connector: TlsConnector,
    addresses: watch::Sender<Vec<Address>>,
    relay: Option<Relay>,
}

impl Dialer {
    pub fn new(identity: &Identity, peer: EnvironmentId, addresses: Vec<Address>) -> Result<Self> {
        let config = tls::client(identity, peer)
            .map_err(|_| Error::new(Code::OrchestrationError, "TLS could not be set up"))?;
        let addresses = watch::Sender::new(addresses);
        Ok(Self { connector: Arc::new(config).into(), addresses, relay: None })
    }

    /// Without this, no relay is contacted, whatever the addresses say.
    pub fn through(self, relay: Option<Relay>) -> Self {
        Self { relay, ..self }
    }

    /// For the next connections. Those that are open stay, and a race that is under way starts again.
    pub fn set_addresses(&self, addresses: Vec<Address>) {
        self.addresses.send_if_modified(|old| std::mem::replace(old, addresses) != *old);
    }

    /// A line that connects when it is first used, and again after its connection is lost.
    pub fn line(&self) -> Line {
        let dialer = self.clone();
        Line::new(move || dialer.clone().connect())
    }

    pub fn channel(&self) -> Channel {
        self.line().channel
    }

    /// A line over one connection to one address.
    pub async fn probe(&self, address: &Address) -> Result<Line, Miss> {
        let mut connection = Some(self.attempt(address).await?);
        let lost = || LinkFault::Unreachable { cause: "the connection was lost".into() };
        Ok(Line::new(move || std::future::ready(connection.take().ok_or_else(lost))))
    }

    async fn connect(self) -> Result<Connection, LinkFault> {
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
    async fn race(&self, addresses: &[Address]) -> Result<Connection, LinkFault> {
        let direct_failed = &CancellationToken::new();
        let mut attempts: FuturesUnordered<_> = (addresses.iter().enumerate())
            .map(|(index, address)| async move {
                if address.is_relay() {
                    let _ = tokio::time::timeout(HEAD_START, direct_failed.cancelled()).await;
                }
                (index, self.attempt(address).await)
            })
            .collect();
        let mut misses = vec![None; addresses.len()];
        loop {
            if addresses.iter().zip(&misses).all(|(at, miss)| at.is_relay() || miss.is_some()) {
                direct_failed.cancel();
            }
            match attempts.next().await {
                Some((_, Ok(connection))) => return Ok(connection),
                Some((index, Err(miss))) => misses[index] = Some(miss),
                None => {
                    return Err(Miss::fault(addresses.iter().zip(misses.into_iter().flatten())));
                }
            }
        }
    }

    async fn attempt(&self, address: &Address) -> Result<Connection, Miss> {
        let connect = async {
            let (carrier, tunnel): (Carrier, _) = match address {
                Address::Direct(host) => (Box::new(tcp(host).await?), None),
                Address::Relay { key, url } => {
                    let relay = self.relay.as_ref().ok_or(Miss::NoRelay)?;
                    let (carrier, tunnel) = relay.dial(key, url).await?;
                    (carrier, Some(tunnel))
                }
            };
            let name = ServerName::try_from(tls::SERVER_NAME).map_err(io::Error::other)?;
            let stream = self.connector.connect(name, carrier).await?;
            Ok(Connection { stream, way: Way { address: address.clone(), tunnel } })
        };
        tokio::time::timeout(PATIENCE, connect).await.unwrap_or_else(|_| match &self.relay {
            Some(relay) if relay.is_cut_off_from(address) => Err(Miss::RelayDown),
            _ => Err(Miss::Silent),
        })
    }
}

/// A name's addresses are raced too, since one whose packets vanish would use up the time of the rest.
async fn tcp(host: &HostPort) -> Result<TcpStream, Miss> {
    let found = tokio::net::lookup_host(host.as_str()).await.map_err(|_| Miss::UnknownName)?;
    let mut attempts: FuturesUnordered<_> =
        found.take(Address::MOST).map(TcpStream::connect).collect();
    let mut miss = Miss::UnknownName;
    while let Some(outcome) = attempts.next().await {
        match outcome {
            Ok(stream) => return Ok(stream.set_nodelay(true).map(|()| stream)?),
            Err(error) => miss = error.into(),
        }
    }
    Err(miss)
}
