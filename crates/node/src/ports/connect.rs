//! On the machine that does the task: one connection to a port of its loopback.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;

use async_stream::try_stream;
use envlink_api::{OpenPort, PortBytes, Replies};
use envlink_engine::auth::Credentials;
use envlink_engine::{Topic, ports};
use envlink_policy::{Error, Result, ThreadFacts};
use futures::{FutureExt, Stream, StreamExt};
use tokio::net::TcpStream;

use super::socket;
use crate::node::Node;

/// How many forwarded ports are remembered as being in the audit log already.
const MAX_AUDITED: usize = 1_024;

/// It ends with an error as soon as the task has ended, or its caller has lost the right.
pub(crate) fn connect(
    node: Node,
    who: Credentials,
    open: OpenPort,
    mut input: Replies<PortBytes, Error>,
) -> impl Stream<Item = Result<PortBytes>> {
    try_stream! {
        let OpenPort { task_id, port, only_asks } = open;
        let (grants, task) = (node.signals.subscribe([Topic::Grants]), Arc::new(task_id));
        let check = || {
            let task = Arc::clone(&task);
            node.read_as(&who, move |txn, caller| ports::check(txn, caller, &task, port))
        };
        let thread = check().await?;
        let work = node.signals.subscribe([Topic::Thread(thread.id.clone())]);
        let key = (who.key().cloned(), (*task).clone(), port);
        if only_asks || !node.audited_ports.lock().contains(&key) {
            let task = Arc::clone(&task);
            node.write_as(&who, move |txn, caller| ports::record(txn, caller, &task, port)).await?;
            let mut audited = node.audited_ports.lock();
            if audited.len() >= MAX_AUDITED {
                audited.clear();
            }
            audited.insert(key);
        }
        if only_asks {
            yield PortBytes::default();
            return;
        }

        let refused = |_| Error::invalid(format!("nothing listens on the port {port}"));
        let (output, to) = socket::split(dial(&node, &thread, port).await.map_err(refused)?);
        yield PortBytes::default();
        let denied = async {
            while check().await.is_ok() {
                tokio::select! { () = grants.changed() => {}, () = work.debounced() => {} }
            }
            check().await.map(drop)
        };
        let writing = socket::write(&mut input, to).into_stream().filter_map(|written| std::future::ready(written.err().map(Err)));
        let (mut pieces, mut denied) = (pin!(futures::stream::select(output, writing)), pin!(denied));
        loop {
            let piece = tokio::select! {
                biased;
                denial = &mut denied => denial.map(|()| None),
                piece = pieces.next() => piece.transpose(),
            };
            let Some(piece) = piece? else { break };
            yield piece;
        }
    }
}

/// A sandbox has a loopback of its own.
async fn dial(node: &Node, thread: &ThreadFacts, port: u16) -> io::Result<TcpStream> {
    if thread.sandboxed {
        return node
            .sandboxes
            .loopback(&thread.id)
            .ok_or(io::ErrorKind::NotConnected)?
            .connect(port)
            .await;
    }
    let addresses = [
        SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
        SocketAddr::from((Ipv6Addr::LOCALHOST, port)),
    ];
    TcpStream::connect(&addresses[..]).await
}
