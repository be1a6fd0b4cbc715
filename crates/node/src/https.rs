//! An HTTP client for the services that the owner's config names. It follows no redirect.

use std::error::Error;
use std::time::Duration;

use hyper::body::Body;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

pub(crate) type Client<B> = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, B>;

/// It trusts the system's roots.
pub(crate) fn client<B: Body<Data: Send> + Send>(
    connect_timeout: Duration,
) -> std::io::Result<Client<B>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(connect_timeout));
    let tls = HttpsConnectorBuilder::new()
        .with_provider_and_native_roots(rustls::crypto::aws_lc_rs::default_provider())?;
    let connector = tls.https_or_http().enable_http1().wrap_connector(tcp);
    Ok(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector))
}

pub(crate) fn root_cause(error: &dyn Error) -> String {
    let inner = std::iter::successors(error.source(), |error| (*error).source()).last();
    inner.map_or_else(|| error.to_string(), ToString::to_string)
}
