//! Connecting to a host for a sandbox, if it may reach that.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use envlink_engine::sandbox;
use envlink_policy::{AllowedHost, ThreadId, is_public};
use if_addrs::IfAddr;
use tokio::net::{TcpStream, lookup_host};

use crate::node::Node;

/// For each of a host's addresses.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub(super) enum Failure {
    Refused(String),
    Unreachable(String),
}

impl Failure {
    pub(super) fn of(cause: impl std::error::Error) -> Self {
        Self::Unreachable(crate::https::root_cause(&cause))
    }
}

/// The name is looked up once, and only the addresses that were checked are dialled.
pub(super) async fn connect(
    node: &Node,
    thread: &ThreadId,
    host: &str,
    port: u16,
) -> Result<TcpStream, Failure> {
    let wanted =
        AllowedHost::of(host, port).map_err(|_| Failure::Refused("that is not a host".into()))?;
    let id = thread.clone();
    let options = node.read(move |txn| sandbox::options_of(txn, &id)).await;
    let options = options.map_err(|error| Failure::Refused(error.message))?;
    if !options.admits(wanted.host(), port) {
        return Err(refuse(node, thread, wanted, "is not an allowed host").await);
    }

    let found = lookup_host((wanted.host(), port)).await.map_err(Failure::of)?;
    let interfaces = if_addrs::get_if_addrs().map_err(Failure::of)?;
    let is_near = |ip| interfaces.iter().any(|interface| is_on_link(ip, &interface.addr));
    let is_allowed = |address: &SocketAddr| {
        let ip = address.ip().to_canonical();
        (is_public(ip) && !is_near(ip))
            || options.allow_hosts.iter().any(|allowed| allowed.names(ip, port))
    };
    let (allowed, private): (Vec<_>, Vec<_>) = found.partition(is_allowed);
    let named = private.first().and_then(|address| address.to_string().parse::<AllowedHost>().ok());
    if let Some(address) = named.filter(|_| allowed.is_empty()) {
        let why = format!("is the address of {host}, and is not on the internet");
        return Err(refuse(node, thread, address, &why).await);
    }

    let mut failure = Failure::Unreachable(format!("{host} has no address"));
    for address in allowed {
        match tokio::time::timeout(PATIENCE, TcpStream::connect(address)).await {
            Ok(Ok(socket)) => {
                return socket.set_nodelay(true).map(|()| socket).map_err(Failure::of);
            }
            Ok(Err(cause)) => failure = Failure::of(cause),
            Err(elapsed) => failure = Failure::of(elapsed),
        }
    }
    Err(failure)
}

/// Whether `address` is the interface's own, or on its network. With IPv6, a home's addresses are public too.
fn is_on_link(address: IpAddr, interface: &IfAddr) -> bool {
    match (address, interface) {
        (IpAddr::V4(address), IfAddr::V4(own)) => address & own.netmask == own.ip & own.netmask,
        (IpAddr::V6(address), IfAddr::V6(own)) => address & own.netmask == own.ip & own.netmask,
        _ => false,
    }
}

async fn refuse(node: &Node, thread: &ThreadId, host: AllowedHost, why: &str) -> Failure {
    let failure = Failure::Refused(format!("{host} {why}"));
    if node.sandboxes.add_refusal(thread, &host) {
        let id = thread.clone();
        // The store has logged its own failure.
        let _ = node.write(move |txn| sandbox::record_refusal(txn, &id, &host)).await;
    }
    failure
}
