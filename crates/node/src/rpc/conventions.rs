//! The standard gRPC services: health and reflection. They are for the control socket alone, since
//! they check no credentials.

use envlink_proto::v1::{
    control_service_server, environment_service_server, overview_service_server,
};
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server;
use tonic_health::server::HealthReporter;
use tonic_reflection::server::{Builder, Error};

use crate::node::Node;

const SERVED: [&str; 3] = [
    control_service_server::SERVICE_NAME,
    environment_service_server::SERVICE_NAME,
    overview_service_server::SERVICE_NAME,
];

pub(super) async fn add(routes: Routes, node: &Node) -> Result<Routes, Error> {
    let (reporter, health) = tonic_health::server::health_reporter();
    report(&reporter, ServingStatus::Serving).await;
    let draining = node.draining.clone();
    tokio::spawn(async move {
        draining.cancelled().await;
        report(&reporter, ServingStatus::NotServing).await;
    });

    // Clients are split between the two versions of reflection.
    let (current, older) = (reflection().build_v1()?, reflection().build_v1alpha()?);
    Ok(routes.add_service(health).add_service(current).add_service(older))
}

async fn report(reporter: &HealthReporter, status: ServingStatus) {
    // The empty name stands for the server as a whole.
    for service in SERVED.into_iter().chain([""]) {
        reporter.set_service_status(service, status).await;
    }
}

/// It lists what this socket serves, which is not all that the protos hold.
fn reflection() -> Builder<'static> {
    let builder = Builder::configure()
        .register_encoded_file_descriptor_set(envlink_proto::DESCRIPTOR)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
    SERVED
        .into_iter()
        .chain([health_server::SERVICE_NAME])
        .fold(builder, Builder::with_service_name)
}
