//! The single-use link, and the session that it is exchanged for.
//!
//! There is no cookie, because a browser would send it to every port of this machine. The page keeps
//! the session in storage that belongs to its origin, and shows it in a header.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use envlink_policy::{Code, Error, Result, Secret};

use crate::AppState;

/// A link that nobody has opened stays on a screen and in its scrollback.
const LINK_LIFETIME: Duration = Duration::from_mins(15);

pub(crate) struct Sessions {
    key: Secret,
    /// By the wall clock, which goes on while the machine sleeps.
    expires_at: SystemTime,
    session: Secret,
    spent: OnceLock<()>,
}

impl Sessions {
    /// Also returns the link's key.
    pub(crate) fn new() -> Result<(Self, Secret)> {
        let (key, session, expires_at) = (secret()?, secret()?, SystemTime::now() + LINK_LIFETIME);
        Ok((Self { key: key.clone(), expires_at, session, spent: OnceLock::new() }, key))
    }

    fn exchange(&self, key: &[u8], now: SystemTime) -> Option<&Secret> {
        (matches(&self.key, key) && now < self.expires_at && self.spent.set(()).is_ok())
            .then_some(&self.session)
    }
}

pub(crate) async fn begin(State(state): State<Arc<AppState>>, headers: HeaderMap) -> Response {
    match state.sessions.exchange(bearer(&headers), SystemTime::now()) {
        Some(session) => session.expose().to_owned().into_response(),
        None => unauthorized("This link has been used, or has expired.\n"),
    }
}

pub(crate) async fn require(
    State(state): State<Arc<AppState>>,
    request: Request,
    next: Next,
) -> Response {
    match matches(&state.sessions.session, bearer(request.headers())) {
        true => next.run(request).await,
        false => unauthorized("This needs a session. Run `envlink console` for a link.\n"),
    }
}

fn unauthorized(why: &'static str) -> Response {
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], why).into_response()
}

fn bearer(headers: &HeaderMap) -> &[u8] {
    let value = headers.get(header::AUTHORIZATION);
    value.and_then(|value| value.as_bytes().strip_prefix(b"Bearer ")).unwrap_or_default()
}

fn matches(secret: &Secret, shown: &[u8]) -> bool {
    verify_slices_are_equal(secret.expose().as_bytes(), shown).is_ok()
}

/// 160 random bits, which keeps the link within one line of a terminal.
fn secret() -> Result<Secret> {
    let mut bytes = [0; 20];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| Error::new(Code::OrchestrationError, "the system gave no random numbers"))?;
    Ok(data_encoding::HEXLOWER.encode(&bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_nobody_opens_expires() {
        let (sessions, key) = Sessions::new().unwrap();
        let exchange =
            |later| sessions.exchange(key.expose().as_bytes(), SystemTime::now() + later);
        assert!(exchange(LINK_LIFETIME).is_none());
        assert!(exchange(LINK_LIFETIME / 2).is_some());
    }
}
