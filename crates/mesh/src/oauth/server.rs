//! The token and revocation endpoints, served beside gRPC on the peer port.

use axum::extract::rejection::FormRejection;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Form, Json, Router};
use envlink_policy::{Access, EnvironmentId, Label, Rejection, Result, Secret};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ClientInfo, IssuedToken, IssuerInfo, REVOCATION_PATH, TOKEN_PATH};
use crate::PeerKey;

/// Anyone may reach these endpoints, and the longest honest request is a few thousand bytes.
const MAX_REQUEST_BYTES: usize = 32 << 10;

/// Stores invites and grants. `peer` is always the key that TLS authenticated.
pub trait Issuer: Clone + Send + Sync + 'static {
    fn redeem(
        &self,
        peer: EnvironmentId,
        code: Secret,
        client_info: ClientInfo,
    ) -> impl Future<Output = Result<Result<IssuedToken, Rejection>>> + Send;

    /// A token that is not `peer`'s is ignored, and that is no error.
    fn revoke(&self, peer: EnvironmentId, token: Secret)
    -> impl Future<Output = Result<()>> + Send;
}

pub fn router<I: Issuer>(issuer: I) -> Router {
    Router::new()
        .route(TOKEN_PATH, post(token::<I>))
        .route(REVOCATION_PATH, post(revocation::<I>))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(issuer)
}

#[derive(Deserialize)]
struct TokenRequest {
    grant_type: String,
    client_id: String,
    code: Secret,
    #[serde(default)]
    label: String,
    link_back: Option<String>,
}

#[derive(Serialize)]
struct TokenResponse {
    access_token: Secret,
    token_type: &'static str,
    scope: Access,
    #[serde(flatten)]
    issuer_info: IssuerInfo,
}

#[derive(Deserialize)]
struct RevocationRequest {
    token: Secret,
}

async fn token<I: Issuer>(
    State(issuer): State<I>,
    Extension(PeerKey(peer)): Extension<PeerKey>,
    form: Result<Form<TokenRequest>, FormRejection>,
) -> Response {
    let Ok(Form(request)) = form else {
        return refusal("invalid_request", "send a form with grant_type, client_id and code");
    };
    if request.grant_type != "authorization_code" {
        return refusal("unsupported_grant_type", "only authorization_code is supported");
    }
    if request.client_id != peer.as_str() {
        return refusal("invalid_client", "the client id is the hash of the TLS key");
    }
    let Ok(link_back) = request.link_back.as_deref().map(serde_json::from_str).transpose() else {
        return refusal("invalid_request", "link_back cannot be read");
    };
    let client_info = ClientInfo { label: Label::suggest(&request.label), link_back };
    match issuer.redeem(peer, request.code, client_info).await {
        Ok(Ok(IssuedToken { token, issuer_info })) => {
            let scope = issuer_info.terms.grant.access;
            let body =
                TokenResponse { access_token: token, token_type: "Bearer", scope, issuer_info };
            ([(CACHE_CONTROL, "no-store")], Json(body)).into_response()
        }
        Ok(Err(rejection)) => refusal("invalid_grant", rejection.as_str()),
        Err(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}

async fn revocation<I: Issuer>(
    State(issuer): State<I>,
    Extension(PeerKey(peer)): Extension<PeerKey>,
    form: Result<Form<RevocationRequest>, FormRejection>,
) -> Response {
    let Ok(Form(request)) = form else {
        return refusal("invalid_request", "send a form with a token");
    };
    match issuer.revoke(peer, request.token).await {
        Ok(()) => StatusCode::OK.into_response(),
        Err(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}

fn refusal(error: &str, description: &str) -> Response {
    let body = json!({ "error": error, "error_description": description });
    (StatusCode::BAD_REQUEST, Json(body)).into_response()
}
