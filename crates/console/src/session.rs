//! The single-use link or a device's code, and the session that it is exchanged for.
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
use envlink_api::{GetEnvironment, PairDevice};
use envlink_client::Client;
use envlink_policy::{Class, Code, Error, Result, Secret};
use tokio::sync::Mutex;

use crate::{AppState, Clients};

/// A link that nobody has opened stays on a screen and in its scrollback.
const LINK_LIFETIME: Duration = Duration::from_mins(15);
const LONGEST_TOKEN: usize = 128;

pub(crate) enum Sessions {
    Owner(OwnerSession, Box<Clients>),
    /// The node knows each device by its token, and checks it in every call.
    Devices {
        owner: Client,
        /// Anyone can try a code, so all of them together get one call at a time.
        pairing: Mutex<()>,
    },
}

pub(crate) struct OwnerSession {
    key: Secret,
    /// By the wall clock, which goes on while the machine sleeps.
    expires_at: SystemTime,
    session: Secret,
    spent: OnceLock<()>,
}

impl OwnerSession {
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
    let session = match &state.sessions {
        Sessions::Owner(own, _) => own
            .exchange(bearer(&headers), SystemTime::now())
            .cloned()
            .ok_or("This link has been used, or has expired."),
        Sessions::Devices { owner, pairing } => {
            let _turn = pairing.lock().await;
            match owner.call(PairDevice { code: text(bearer(&headers)) }).await {
                Ok(paired) => Ok(paired.token),
                Err(error) if error.code == Code::PairingRejected => {
                    Err("That code is wrong, has been used or has expired.")
                }
                Err(_) => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
            }
        }
    };
    session.map_or_else(unauthorized, |session| session.expose().to_owned().into_response())
}

/// Gives the request the [`Clients`] of its session.
pub(crate) async fn require(
    State(state): State<Arc<AppState>>,
    mut request: Request,
    next: Next,
) -> Response {
    let shown = bearer(request.headers());
    let clients = match &state.sessions {
        Sessions::Owner(own, clients) if matches(&own.session, shown) => Clients::clone(clients),
        Sessions::Owner(..) => {
            return unauthorized("This needs a session. Run `envlink console` for a link.");
        }
        Sessions::Devices { owner, .. } => {
            let plain = owner.for_device(text(shown));
            match plain.call(GetEnvironment { environment: None }).await {
                Ok(_) => Clients { in_folder: plain.clone(), plain, folder: None },
                Err(error) if error.code.class() == Class::Unlinked => {
                    return unauthorized("This device is not paired.");
                }
                Err(_) => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
            }
        }
    };
    request.extensions_mut().insert(clients);
    next.run(request).await
}

/// No more of it than any token has, so that it fits in a call's headers.
fn text(shown: &[u8]) -> Secret {
    String::from_utf8_lossy(&shown[..shown.len().min(LONGEST_TOKEN)]).into_owned().into()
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
        let (sessions, key) = OwnerSession::new().unwrap();
        let exchange =
            |later| sessions.exchange(key.expose().as_bytes(), SystemTime::now() + later);
        assert!(exchange(LINK_LIFETIME).is_none());
        assert!(exchange(LINK_LIFETIME / 2).is_some());
    }
}
