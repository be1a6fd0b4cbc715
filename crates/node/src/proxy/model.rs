//! Passing an agent's request on to its model, with the key that the agent does not have.

use envlink_providers::ModelService;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Request, Response};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::sync::OnceCell;

use super::dial::Failure;

/// It follows no redirect, so the key goes to the service alone.
static CLIENT: OnceCell<Client<HttpsConnector<HttpConnector>, Incoming>> = OnceCell::const_new();

pub(super) async fn ask(
    models: &[ModelService],
    mut request: Request<Incoming>,
) -> Result<Response<Incoming>, Failure> {
    let (method, uri) = (request.method().as_str(), request.uri());
    let route =
        models.iter().find_map(|service| Some((service, service.route(method, uri.path())?)));
    let (service, url) = route.ok_or_else(|| {
        Failure::Refused("only an agent's requests for inference go to a model's service".into())
    })?;
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = (url + &query).parse().map_err(Failure::of)?;

    let ((name, key), headers) = (service.login(), request.headers_mut());
    let mut key = HeaderValue::try_from(key.expose()).map_err(Failure::of)?;
    key.set_sensitive(true);
    let overrides = ["host", "x-http-method", "x-http-method-override", "x-method-override"];
    ModelService::KEY_HEADERS
        .into_iter()
        .chain(overrides)
        .for_each(|name| drop(headers.remove(name)));
    headers.insert(name, key);

    let client = CLIENT.get_or_try_init(async || {
        let connector = HttpsConnectorBuilder::new()
            .with_provider_and_native_roots(rustls::crypto::aws_lc_rs::default_provider())
            .map_err(Failure::of)?;
        Ok(Client::builder(TokioExecutor::new())
            .build(connector.https_or_http().enable_http1().build()))
    });
    let mut response = client.await?.request(request).await.map_err(Failure::of)?;
    response.headers_mut().remove(header::SET_COOKIE);
    Ok(response)
}
