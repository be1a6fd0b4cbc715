//! Passing an agent's request on to its model, with the key that the agent does not have.

use envlink_providers::ModelService;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Request, Response};

use tokio::sync::OnceCell;

use super::dial::{Failure, PATIENCE};
use crate::https::{self, Client};

/// It follows no redirect, so the key goes to the service alone.
static CLIENT: OnceCell<Client<Incoming>> = OnceCell::const_new();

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

    let client = CLIENT.get_or_try_init(async || https::client(PATIENCE).map_err(Failure::of));
    let mut response = client.await?.request(request).await.map_err(Failure::of)?;
    response.headers_mut().remove(header::SET_COOKIE);
    Ok(response)
}
