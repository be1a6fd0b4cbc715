//! The standard gRPC services: health and reflection. They are for the control socket alone, since
//! they check no credentials.

use envlink_proto::v1::{
    control_service_server, environment_service_server, overview_service_server,
};
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server;
use tonic_health::server::HealthReporter;
use tonic_reflection::server::Builder;
use tower::{ServiceExt, service_fn};

use crate::node::Node;

const REFLECTION: &str = "/grpc.reflection.{*call}";
const SERVED: [&str; 3] = [
    control_service_server::SERVICE_NAME,
    environment_service_server::SERVICE_NAME,
    overview_service_server::SERVICE_NAME,
];

pub(super) async fn add(routes: Routes, node: &Node) -> Routes {
    let (reporter, health) = tonic_health::server::health_reporter();
    report(&reporter, ServingStatus::Serving).await;
    let shutdown = node.shutdown.clone();
    tokio::spawn(async move {
        shutdown.cancelled().await;
        report(&reporter, ServingStatus::NotServing).await;
    });

    // Made for each call: an idle node would otherwise keep the decoded protos for a rare use.
    let describe = service_fn(|call| reflection().oneshot(call));
    routes.add_service(health).into_axum_router().route_service(REFLECTION, describe).into()
}

async fn report(reporter: &HealthReporter, status: ServingStatus) {
    // The empty name stands for the server as a whole.
    for service in SERVED.into_iter().chain([""]) {
        reporter.set_service_status(service, status).await;
    }
}

/// It lists what this socket serves, which is not all that the protos hold.
fn reflection() -> Routes {
    let builder = || {
        let builder = Builder::configure()
            .register_encoded_file_descriptor_set(envlink_proto::DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
        let services = SERVED.into_iter().chain([health_server::SERVICE_NAME]);
        services.fold(builder, Builder::with_service_name)
    };
    // Clients are split between the two versions of reflection.
    let both = builder().build_v1().and_then(|v1| Ok((v1, builder().build_v1alpha()?)));
    both.map(|(current, older)| Routes::new(current).add_service(older))
        .inspect_err(|cause| tracing::error!(%cause, "the protos cannot be described"))
        .unwrap_or_default()
}
