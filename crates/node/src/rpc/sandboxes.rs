//! Serving each sandbox's sockets. Whoever connects to its control socket is its thread.

use std::sync::Arc;
use std::time::Duration;

use envlink_mesh::WithConnectInfo;
use envlink_platform::sandbox::{ControlListener, Sockets};
use envlink_platform::socket::Stream;
use envlink_policy::ThreadId;
use envlink_providers::OpenSandbox;
use tokio::sync::mpsc;

use super::callers::{Caller, Callers};
use super::credentials;
use crate::node::Node;
use crate::proxy::Proxy;

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) type Connection = WithConnectInfo<Stream, Arc<Caller>>;

/// Hands the connections to its control socket to `server`.
pub(super) async fn serve(node: Node, sandbox: OpenSandbox, server: mpsc::Sender<Connection>) {
    let OpenSandbox {
        thread,
        sockets: Sockets { control, proxy, ports, loopback, .. },
        models,
        closed,
    } = sandbox;
    Proxy::start(&node, &thread, models, (proxy, ports), &closed);
    let serving = closed.run_until_cancelled(accept(&thread, control, server));
    node.sandboxes.with_loopback(&thread, loopback, serving).await;
}

async fn accept(thread: &ThreadId, listener: ControlListener, server: mpsc::Sender<Connection>) {
    let callers = Callers::of_sandbox();
    loop {
        let caller = callers.room().await;
        let Ok(stream) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let info = caller(credentials::of_thread(thread.clone()));
        if server.send(WithConnectInfo { stream, info }).await.is_err() {
            return;
        }
    }
}
