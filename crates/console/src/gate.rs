//! Keeping other sites out, and telling the browser to do the same.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::Site;

const HEADERS: &[(&str, &str)] = &[
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; worker-src 'none'; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types console",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

pub(crate) async fn guard(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let mut response = match objection(&site.host, &request) {
        Some(why) => (StatusCode::FORBIDDEN, why).into_response(),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(*name, HeaderValue::from_static(value));
    }
    response
}

fn objection(host: &str, request: &Request) -> Option<String> {
    let header = |name| request.headers().get(name);
    // Any other name could be a stranger's that has been pointed at loopback.
    if header("host").is_none_or(|named| named != host) {
        return Some(format!("The console answers only at http://{host}/\n"));
    }
    let is_ours = match header("origin") {
        Some(origin) => *origin == format!("http://{host}"),
        // Browsers leave it out of a page's reads from its own server, and of nothing that writes.
        None => matches!(*request.method(), Method::GET | Method::HEAD),
    };
    // To a browser, a server on another port is the same site, so nothing less than the origin does.
    // The empty page is the exception, since a link from anywhere has to lead to it.
    let is_from_elsewhere = request.uri().path() != "/"
        && header("sec-fetch-site").is_some_and(|site| site != "same-origin");
    (!is_ours || is_from_elsewhere).then(|| "The console answers only its own page.\n".to_owned())
}
