//! Serving the control socket and the peer port.

use std::time::Duration;

use envlink_api::LARGEST_MESSAGE;
use envlink_mesh::{KEEPALIVE, Listener, WithConnectInfo, oauth};
use envlink_platform::{limits, socket};
use envlink_proto::v1::control_service_server::ControlServiceServer;
use envlink_proto::v1::environment_service_server::EnvironmentServiceServer;
use envlink_proto::v1::overview_service_server::OverviewServiceServer;
use envlink_proto::v1::peer_service_server::PeerServiceServer;
use envlink_providers::OpenSandbox;
use futures::TryStreamExt;
use tokio::sync::mpsc;
use tonic::service::Routes;
use tonic::transport::Server;

use super::{callers, conventions, credentials, sandboxes};
use crate::node::Node;

/// Calls at once on one peer's connection. A peer opens one for each thread that it follows.
const PEER_STREAMS: u32 = 1_024;
/// How long to leave the socket alone after the system had no file to give it.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) async fn serve_control(
    node: Node,
    mut listener: socket::Listener,
    mut opened: mpsc::UnboundedReceiver<OpenSandbox>,
) {
    let control =
        ControlServiceServer::new(node.clone()).max_decoding_message_size(LARGEST_MESSAGE);
    let routes = Routes::new(control).add_service(EnvironmentServiceServer::new(node.clone()));
    let routes = routes.add_service(OverviewServiceServer::new(node.clone()));
    let routes = conventions::add(routes, &node).await;
    let callers = callers::Callers::within(limits::open_files());
    let (own, (server, mut connections)) = (node.clone(), mpsc::channel(1));
    let from_sandboxes = async_stream::stream! {
        loop {
            tokio::select! {
                Some(sandbox) = opened.recv() => drop(own.pool.spawn(sandboxes::serve(own.clone(), sandbox, server.clone()))),
                Some(connection) = connections.recv() => yield Ok(connection),
            }
        }
    };
    let incoming = async_stream::stream! {
        loop {
            let caller = callers.room().await;
            match listener.accept().await {
                Ok((stream, pid)) => yield std::io::Result::Ok(WithConnectInfo { stream, info: caller(credentials::trace(&node, pid)) }),
                Err(cause) => {
                    tracing::warn!(%cause, "a local connection could not be accepted");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    };
    let incoming = futures::stream::select(incoming, from_sandboxes);
    if let Err(cause) = Server::builder().add_routes(routes).serve_with_incoming(incoming).await {
        tracing::error!(%cause, "the control socket stopped");
    }
}

pub(crate) async fn serve_peers(node: Node, listener: Listener) {
    let peer = PeerServiceServer::new(node.clone()).max_decoding_message_size(LARGEST_MESSAGE);
    let grpc = Routes::new(peer).add_service(EnvironmentServiceServer::new(node.clone()));
    let routes = Routes::from(
        node.limiter.guard(grpc.into_axum_router().merge(oauth::router(node.clone()))),
    );
    let incoming = listener.incoming().inspect_ok(|stream| {
        stream.info.key().into_iter().for_each(|peer| node.connections.redial(peer));
    });
    let served = Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .max_concurrent_streams(PEER_STREAMS)
        .add_routes(routes)
        .serve_with_incoming(incoming);
    if let Err(cause) = served.await {
        tracing::error!(%cause, "the peer port stopped");
    }
}
