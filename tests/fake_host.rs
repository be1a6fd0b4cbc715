//! A server with the key of a linked machine, which tells its caller whatever the test likes.

use std::convert::Infallible;

use axum::routing::{MethodRouter, post_service};
use envlink_api::{Greeting, Wire};
use envlink_mesh::{Identity, Listener};
use envlink_proto::v1;
use futures::{StreamExt, stream};
use tokio::runtime::Runtime;
use tonic::server::Grpc;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::harness::Machine;

/// It serves until it is dropped.
pub(crate) struct FakeHost(#[expect(dead_code, reason = "it runs the server")] Runtime);

impl FakeHost {
    /// Takes the place of `machine`'s node. Every event stream gets `news`, and no command an answer.
    pub(crate) fn replace(machine: &mut Machine, news: v1::News) -> Self {
        Self::with_transcript(machine, news, v1::Transcript::default())
    }

    /// The same, and whoever reads or follows a thread gets `transcript`.
    pub(crate) fn with_transcript(
        machine: &mut Machine,
        news: v1::News,
        transcript: v1::Transcript,
    ) -> Self {
        machine.kill();
        let routes = axum::Router::new()
            .route("/envlink.v1.PeerService/Subscribe", replies(news, true))
            .route(
                "/envlink.v1.EnvironmentService/FollowThread",
                replies(transcript.clone(), false),
            )
            .route("/envlink.v1.EnvironmentService/ReadThread", replies(transcript.clone(), false))
            .route("/envlink.v1.EnvironmentService/ReadThreadEnd", replies(transcript, false))
            .route("/envlink.v1.EnvironmentService/WatchThread", axum::routing::post(unimplemented))
            .fallback(std::future::pending::<()>);

        let runtime = Runtime::new().unwrap();
        let identity = Identity::load_or_create(&machine.path("home/state")).unwrap();
        let listener =
            runtime.block_on(Listener::bind(&identity, machine.address.parse().unwrap()));
        let server = tonic::transport::Server::builder().add_routes(routes.into());
        runtime.spawn(server.serve_with_incoming(listener.unwrap().incoming()));
        Self(runtime)
    }
}

async fn unimplemented() -> axum::response::Response {
    Status::unimplemented("").into_http()
}

/// Answers any request with `reply`, after which the stream ends or stays open.
fn replies(reply: impl prost::Message + Clone + 'static, stays_open: bool) -> MethodRouter {
    post_service(service_fn(move |request: axum::extract::Request| {
        let reply = reply.clone();
        let handler = service_fn(move |_: Request<()>| {
            let rest = stream::pending().take(stays_open.into());
            let all = stream::iter([Ok::<_, Status>(reply.clone())]).chain(rest);
            async { Ok(Response::new(all)) }
        });
        async {
            let mut grpc = Grpc::new(ProstCodec::default());
            Ok::<_, Infallible>(grpc.server_streaming(handler, request).await)
        }
    }))
}

/// The first message of a stream, with these events.
pub(crate) fn news(events: Vec<v1::Event>) -> v1::News {
    // The caller's cursor is not known here, and any that is not lower will do.
    let opening =
        v1::Opening { greeting: Greeting::new(None).encode(), cursor: 1_000, ..Default::default() };
    v1::News { opening: Some(opening), events, ..Default::default() }
}

/// An event that gives `task`, as the CLI prints it, a state with this status and whatever `change` adds.
pub(crate) fn state(
    task: &serde_json::Value,
    status: v1::Status,
    change: impl FnOnce(&mut v1::TaskState),
) -> v1::Event {
    let field = |name: &str| crate::harness::text(&task[name]).to_owned();
    let modes = v1::Modes {
        runtime: v1::RuntimeMode::FullAccess.into(),
        interaction: v1::InteractionMode::Default.into(),
    };
    let child = v1::Child {
        thread_id: field("childThreadId"),
        provider: "shell".into(),
        modes: Some(modes),
        ..Default::default()
    };
    let mut state = v1::TaskState {
        revision: 100,
        status: status.into(),
        child: Some(child),
        last_activity_at: Some(Default::default()),
        ..Default::default()
    };
    change(&mut state);
    v1::Event { cursor: 1_000, task_id: field("taskId"), state: Some(state), report: None }
}
