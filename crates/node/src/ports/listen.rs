//! On the caller's machine: listening on loopback, and passing each connection on.

use std::net::Ipv4Addr;
use std::pin::pin;
use std::time::Duration;

use async_stream::try_stream;
use envlink_api::{Duplex, ForwardPort, Forwarding, OpenPort, PortBytes};
use envlink_engine::auth::Credentials;
use envlink_engine::queries::tasks;
use envlink_engine::{Topic, ports};
use envlink_policy::{Class, Error, Result};
use futures::channel::mpsc;
use futures::{SinkExt, Stream, StreamExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::{connect, socket};
use crate::node::Node;
use crate::remote::Remote;

/// More wait in the system's queue. A link's other calls need streams too.
const MAX_CONNECTIONS: usize = 64;
/// How soon a connection is accepted again after the system has refused to.
const PAUSE: Duration = Duration::from_millis(100);

/// One task's port, for one caller.
#[derive(Clone)]
struct Target {
    node: Node,
    who: Credentials,
    remote: Option<Remote>,
    open: OpenPort,
}

/// It listens until the task has ended, or this stream is dropped.
pub(crate) fn forward(
    node: Node,
    who: Credentials,
    request: ForwardPort,
) -> impl Stream<Item = Result<Forwarding>> {
    try_stream! {
        let ForwardPort { task: typed, port, local_port } = request;
        let (task_id, forward) = node.read_as(&who, move |txn, caller| ports::plan(txn, caller, &typed)).await?;
        let remote = forward.map(|forward| Remote::new(&node, forward)).transpose()?;
        let changes = node.signals.subscribe([Topic::Attention(task_id.clone())]);
        let target = Target { node: node.clone(), who, remote, open: OpenPort { task_id: task_id.clone(), port, only_asks: false } };
        drop(target.open(true).await?);

        let id = task_id.clone();
        let child = node.read(move |txn| tasks::reload(txn, &id)).await?.0.state.child;
        // On this machine the server has that port already, unless it is in a sandbox.
        let is_needed = target.remote.is_some() || local_port != port || child.is_some_and(|child| child.sandboxed);
        let listener = bind(if is_needed { local_port } else { 0 }, port).await?;
        let bound = listener.local_addr().ok().filter(|_| is_needed).map_or(port, |address| address.port());
        let address = format!("{}:{bound}", Ipv4Addr::LOCALHOST);
        yield Forwarding { address: address.clone(), note: None };

        let (mut connections, mut told, mut is_due) = (JoinSet::new(), None, true);
        loop {
            let id = task_id.clone();
            if std::mem::take(&mut is_due) && !node.read(move |txn| tasks::reload(txn, &id)).await?.0.is_open() {
                break;
            }
            let failure = tokio::select! {
                () = changes.changed() => { is_due = true; None }
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                    match accepted {
                        Ok((socket, _)) => drop(connections.spawn(target.clone().carry(socket))),
                        Err(_) => tokio::time::sleep(PAUSE).await,
                    }
                    None
                }
                Some(carried) = connections.join_next() => carried.ok().and_then(Result::err),
            };
            match failure {
                Some(error) if matches!(error.code.class(), Class::Refused | Class::Unlinked) => Err(error)?,
                Some(error) if told.replace(error.message.clone()).as_ref() != Some(&error.message) => {
                    yield Forwarding { address: address.clone(), note: Some(error.message) };
                }
                _ => {}
            }
        }
    }
}

async fn bind(local_port: u16, port: u16) -> Result<TcpListener> {
    let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, local_port)).await;
    bound.map_err(|cause| Error::unusable_port(local_port, port, cause.kind()))
}

impl Target {
    /// Returns once the other side has said that it is open.
    async fn open(&self, only_asks: bool) -> Result<Duplex<PortBytes, PortBytes, Error>> {
        let open = OpenPort { only_asks, ..self.open.clone() };
        let mut stream = match &self.remote {
            Some(remote) => remote.duplex(open).await?,
            None => {
                let (commands, input) = mpsc::channel(0);
                let replies = connect::connect(
                    self.node.clone(),
                    self.who.clone(),
                    open,
                    input.map(Ok).boxed(),
                );
                Duplex { commands, replies: replies.boxed() }
            }
        };
        stream.replies.next().await.transpose().map(|_| stream)
    }

    /// Only a connection that was never made, or is no longer allowed, is an error. Clients hang up all the time.
    async fn carry(self, socket: TcpStream) -> Result<()> {
        let Duplex { mut commands, mut replies } = self.open(false).await?;
        let (pieces, to) = socket::split(socket);
        let sending = async {
            let mut pieces = pin!(pieces);
            while let Some(piece) = pieces.next().await.transpose()? {
                // The replies say why, if the other side has gone.
                let _ = commands.send(piece).await;
            }
            Ok(())
        };
        let receiving = async {
            socket::write(&mut replies, to).await?;
            replies.next().await.transpose().map(drop)
        };
        match tokio::try_join!(sending, receiving) {
            Err(error) if matches!(error.code.class(), Class::Refused | Class::Unlinked) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }
}
