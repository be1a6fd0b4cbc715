//! The side that redeems an invite.

use std::time::Duration;

use envlink_policy::{EnvironmentId, LinkFault, Rejection, Secret};
use http_body_util::{BodyExt, Full, Limited};
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
    BasicTokenType,
};
use oauth2::{
    AccessToken, AuthType, AuthorizationCode, ClientId, EndpointNotSet, EndpointSet, ErrorResponse,
    ExtraTokenFields, HttpRequest, HttpResponse, RequestTokenError, RevocationUrl,
    StandardRevocableToken, StandardTokenResponse, TokenResponse, TokenUrl,
};
use tonic::transport::Channel;
use tower::ServiceExt;

use super::{ClientInfo, IssuedToken, IssuerInfo, REVOCATION_PATH, TOKEN_PATH};
use crate::fault_of;

/// The channel decides where a request goes. This only completes its URL.
const ORIGIN: &str = "https://envlink";
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RESPONSE_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum PairingError {
    #[error("the code is {0}")]
    Rejected(Rejection),
    #[error("{0:?}")]
    Fault(LinkFault),
}

impl ExtraTokenFields for IssuerInfo {}

type Client = oauth2::Client<
    BasicErrorResponse,
    StandardTokenResponse<IssuerInfo, BasicTokenType>,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointSet,
    EndpointSet,
>;

/// Exchanges an invite's code for a token.
pub async fn redeem(
    channel: Channel,
    own_id: &EnvironmentId,
    client_info: &ClientInfo,
    code: &Secret,
) -> Result<IssuedToken, PairingError> {
    let client = client(own_id)?;
    let mut request = client
        .exchange_code(AuthorizationCode::new(code.expose().to_owned()))
        .add_extra_param("label", client_info.label.as_str());
    if let Some(link_back) = &client_info.link_back {
        let json = serde_json::to_string(link_back).map_err(|_| INCOMPATIBLE)?;
        request = request.add_extra_param("link_back", json);
    }
    let response = request.request_async(&|request| send(channel.clone(), request)).await.map_err(
        |error| match error {
            RequestTokenError::ServerResponse(response) => {
                let reason = response.error_description().and_then(|reason| reason.parse().ok());
                reason.map_or(INCOMPATIBLE, PairingError::Rejected)
            }
            other => failure(other),
        },
    )?;
    let token = response.access_token().secret().clone().into();
    Ok(IssuedToken { token, issuer_info: response.extra_fields().clone() })
}

/// Tells the issuer that `token` is no longer wanted.
pub async fn revoke(
    channel: Channel,
    own_id: &EnvironmentId,
    token: &Secret,
) -> Result<(), PairingError> {
    let token = AccessToken::new(token.expose().to_owned());
    let client = client(own_id)?;
    let request = client.revoke_token(token.into()).map_err(|_| INCOMPATIBLE)?;
    request.request_async(&|request| send(channel.clone(), request)).await.map_err(failure)
}

const INCOMPATIBLE: PairingError = PairingError::Fault(LinkFault::Incompatible);

fn client(own_id: &EnvironmentId) -> Result<Client, PairingError> {
    let token = TokenUrl::new(format!("{ORIGIN}{TOKEN_PATH}")).map_err(|_| INCOMPATIBLE)?;
    let revocation =
        RevocationUrl::new(format!("{ORIGIN}{REVOCATION_PATH}")).map_err(|_| INCOMPATIBLE)?;
    Ok(oauth2::Client::new(ClientId::new(own_id.to_string()))
        .set_auth_type(AuthType::RequestBody)
        .set_token_uri(token)
        .set_revocation_url(revocation))
}

fn failure<T: ErrorResponse>(error: RequestTokenError<PairingError, T>) -> PairingError {
    match error {
        RequestTokenError::Request(error) => error,
        _ => INCOMPATIBLE,
    }
}

/// One request on the pinned connection. No redirect is followed.
async fn send(channel: Channel, request: HttpRequest) -> Result<HttpResponse, PairingError> {
    let unreachable =
        |cause: &str| PairingError::Fault(LinkFault::Unreachable { cause: cause.into() });
    let exchange = async {
        let request =
            request.map(|body| tonic::body::Body::new(Full::<tonic::codegen::Bytes>::from(body)));
        let response = channel
            .oneshot(request)
            .await
            .map_err(|error| PairingError::Fault(fault_of(&error)))?;
        if response.status().is_server_error() {
            return Err(unreachable("its node failed; its log has the cause"));
        }
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await;
        let body = body.map_err(|_| unreachable("the connection was lost"))?;
        Ok(HttpResponse::from_parts(head, body.to_bytes().into()))
    };
    tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| unreachable("it did not answer"))?
}
