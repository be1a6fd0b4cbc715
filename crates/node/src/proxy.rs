//! A sandbox's only network: an HTTP proxy, and the ports of this machine's loopback that it was granted.
//!
//! It reads no TLS. A connection is allowed or refused by its host and port alone.

mod dial;
mod model;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use envlink_policy::ThreadId;
use envlink_providers::ModelService;
use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap};
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode, client, server};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use self::dial::Failure;
use crate::node::Node;

/// Each takes two of the node's open files. More wait in the system's queue.
const MAX_CONNECTIONS: usize = 128;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const BUFFER_BYTES: usize = 64 << 10;

/// These are about one connection, and are not passed on.
const OWN_HEADERS: [&str; 5] =
    ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "upgrade"];

type Response = hyper::Response<Either<Incoming, Full<Bytes>>>;

/// A connection's place among its sandbox's, which it has until all its work has ended.
type Slot = Arc<OwnedSemaphorePermit>;

pub(crate) struct Proxy {
    node: Node,
    thread: ThreadId,
    models: Vec<ModelService>,
    slots: Arc<Semaphore>,
    closed: CancellationToken,
}

impl Proxy {
    /// Returns at once. All that it starts ends when the sandbox is `closed`.
    pub(crate) fn start(
        node: &Node,
        thread: &ThreadId,
        models: Vec<ModelService>,
        (listener, ports): (TcpListener, Vec<TcpListener>),
        closed: &CancellationToken,
    ) {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let proxy = Arc::new(Self {
            node: node.clone(),
            thread: thread.clone(),
            models,
            slots,
            closed: closed.clone(),
        });
        proxy.spawn(Arc::clone(&proxy).accept(listener, Self::serve_http));
        for port in ports {
            proxy.spawn(Arc::clone(&proxy).accept(port, Self::serve_port));
        }
    }

    fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        self.node.pool.spawn(self.closed.clone().run_until_cancelled_owned(work));
    }

    async fn accept<F: Future<Output = ()> + Send + 'static>(
        self: Arc<Self>,
        listener: TcpListener,
        serve: fn(Arc<Self>, TcpStream, Slot) -> F,
    ) {
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let Ok(slot) = Arc::clone(&self.slots).acquire_owned().await else { return };
            // It only costs speed if this fails.
            let _ = socket.set_nodelay(true);
            self.spawn(serve(Arc::clone(&self), socket, Arc::new(slot)));
        }
    }

    async fn serve_port(self: Arc<Self>, socket: TcpStream, slot: Slot) {
        let port = socket.local_addr().map_or(0, |address| address.port());
        if let Ok(server) = dial::connect(&self.node, &self.thread, "localhost", port).await {
            join(socket, server, slot).await;
        }
    }

    async fn serve_http(self: Arc<Self>, socket: TcpStream, slot: Slot) {
        let service = service_fn(move |request| {
            let (proxy, slot) = (Arc::clone(&self), Arc::clone(&slot));
            async move { Ok::<_, Infallible>(proxy.answer(request, slot).await.unwrap_or_else(explain)) }
        });
        // Clients hang up all the time.
        let _ = server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(socket), service)
            .with_upgrades()
            .await;
    }

    async fn answer(
        &self,
        mut request: Request<Incoming>,
        slot: Slot,
    ) -> Result<Response, Failure> {
        remove_own(request.headers_mut());
        let Some(authority) = request.uri().authority().cloned() else {
            return model::ask(&self.models, request).await.map(pass_on);
        };
        let is_tunnel = request.method() == Method::CONNECT;
        if !is_tunnel && request.uri().scheme_str() != Some("http") {
            return Err(Failure::Refused("the proxy takes only CONNECT and plain HTTP".into()));
        }
        let port = authority.port_u16().unwrap_or(if is_tunnel { 443 } else { 80 });
        let server = dial::connect(&self.node, &self.thread, authority.host(), port).await?;
        if is_tunnel {
            self.spawn(async move {
                if let Ok(tunnel) = hyper::upgrade::on(request).await {
                    join(TokioIo::new(tunnel), server, slot).await;
                }
            });
            return Ok(Response::new(Either::Right(Full::default())));
        }

        // One server can have many names, and only this one was allowed.
        request
            .headers_mut()
            .insert(header::HOST, authority.as_str().try_into().map_err(Failure::of)?);
        *request.uri_mut() =
            request.uri().path_and_query().cloned().map(Into::into).unwrap_or_default();
        let (mut sender, connection) =
            client::conn::http1::handshake(TokioIo::new(server)).await.map_err(Failure::of)?;
        self.spawn(async move { (connection.await, slot).0 });
        sender.send_request(request).await.map(pass_on).map_err(Failure::of)
    }
}

async fn join(mut client: impl AsyncRead + AsyncWrite + Unpin, mut server: TcpStream, _slot: Slot) {
    let _ = tokio::io::copy_bidirectional_with_sizes(
        &mut client,
        &mut server,
        BUFFER_BYTES,
        BUFFER_BYTES,
    )
    .await;
}

fn remove_own(headers: &mut HeaderMap) {
    OWN_HEADERS.into_iter().for_each(|name| drop(headers.remove(name)));
}

fn pass_on(mut response: hyper::Response<Incoming>) -> Response {
    remove_own(response.headers_mut());
    response.map(Either::Left)
}

/// Some clients show only the status line, so the cause is in that too.
fn explain(failure: Failure) -> Response {
    let (status, text) = match failure {
        Failure::Refused(why) => {
            (StatusCode::FORBIDDEN, format!("Refused by envlink's sandbox: {why}"))
        }
        Failure::Unreachable(why) => {
            (StatusCode::BAD_GATEWAY, format!("Not reached by envlink's proxy: {why}"))
        }
    };
    let mut response = Response::new(Either::Right(Full::from(format!("{text}\n"))));
    *response.status_mut() = status;
    if let Ok(reason) = ReasonPhrase::try_from(text) {
        response.extensions_mut().insert(reason);
    }
    response
}
