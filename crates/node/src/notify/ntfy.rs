//! Publishing to a topic of ntfy. No error names the topic, since whoever knows it can read it.

use std::time::Duration;

use envlink_lifecycle::Status;
use envlink_policy::{Code, Error, Result};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::{Request, StatusCode, header};
use percent_encoding::percent_decode_str;
use url::Url;

use super::message::Message;
use crate::https;

const PATIENCE: Duration = Duration::from_secs(10);

pub(super) async fn publish(topic: &Url, message: &Message) -> Result<()> {
    let server = topic.host_str().unwrap_or_default();
    let failed = |what: String, retryable| Error {
        retryable,
        ..Error::new(Code::ProviderError, format!("{server} {what}"))
    };
    let request = request(topic, message)
        .map_err(|cause| failed(format!("cannot be sent the request: {cause}"), false))?;
    let client = https::client(PATIENCE / 2)
        .map_err(|cause| failed(format!("cannot be verified: {cause}"), true))?;

    // When it may have arrived, it goes again only if missing it would stall a task.
    let is_urgent = message.event == Status::Waiting;
    match tokio::time::timeout(PATIENCE, client.request(request)).await {
        Ok(Ok(response)) if response.status().is_success() => Ok(()),
        Ok(Ok(response)) => {
            let status = response.status();
            Err(failed(
                format!("answered {status}"),
                match status {
                    StatusCode::GATEWAY_TIMEOUT => is_urgent,
                    _ => status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
                },
            ))
        }
        Ok(Err(cause)) => Err(failed(
            format!("could not be reached: {}", https::root_cause(&cause)),
            cause.is_connect() || is_urgent,
        )),
        Err(_) => Err(failed("did not answer in time".into(), is_urgent)),
    }
}

fn request(topic: &Url, message: &Message) -> hyper::http::Result<Request<Full<Bytes>>> {
    let address = format!(
        "{}{}",
        topic.origin().ascii_serialization(),
        &topic[url::Position::BeforePath..url::Position::AfterQuery]
    );
    let priority = if message.event == Status::Waiting { "high" } else { "default" };
    let mut request =
        Request::post(address).header("Title", message.heading()).header("Priority", priority);
    if let Some(url) = &message.url {
        request = request.header("Click", url);
    }
    if let Some(password) = topic.password() {
        let login = Vec::from_iter(percent_decode_str(&format!("{}:{password}", topic.username())));
        request = request.header(
            header::AUTHORIZATION,
            format!("Basic {}", data_encoding::BASE64.encode(&login)),
        );
    }
    request.body(message.public_text().into())
}
