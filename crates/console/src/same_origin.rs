//! Refusing cross-origin requests, and setting the browser's security headers.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::AppState;

const HEADERS: &[(&str, &str)] = &[
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; manifest-src 'self'; worker-src 'none'; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types console",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    // Or nginx would hold a view's events back.
    ("x-accel-buffering", "no"),
    ("x-content-type-options", "nosniff"),
];

pub(crate) async fn guard(
    State(state): State<Arc<AppState>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match refusal(&state, &request) {
        Some(why) => (StatusCode::FORBIDDEN, why).into_response(),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(*name, HeaderValue::from_static(value));
    }
    response
}

fn refusal(state: &AppState, request: &Request) -> Option<String> {
    let (own, path) = (state.origin.as_str(), request.uri().path());
    let header = |name| request.headers().get(name);
    // Any other host name could be a DNS rebinding attack.
    if header("host")
        .is_none_or(|named| own.split_once("://").is_none_or(|(_, host)| named != host))
    {
        // Whoever uses another name is not told the public one.
        return Some(match state.is_for_devices() {
            true => "The Host header has to be that of `public_url`.\n".to_owned(),
            false => format!("The console answers only at {own}/\n"),
        });
    }
    let is_ours = match header("origin") {
        Some(origin) => origin == own,
        // Browsers omit the header only from same-origin reads.
        None => matches!(*request.method(), Method::GET | Method::HEAD),
    };
    // A browser treats another port as the same site, so require the same origin. The empty page is
    // exempt, since a link from anywhere has to open it, and so are the icons that a home screen fetches.
    let is_open = path == "/" || (state.is_for_devices() && path.starts_with("/assets/"));
    let is_from_elsewhere =
        !is_open && header("sec-fetch-site").is_some_and(|site| site != "same-origin");
    (!is_ours || is_from_elsewhere).then(|| "The console answers only its own page.\n".to_owned())
}
