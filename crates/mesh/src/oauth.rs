//! Pairing, as OAuth 2 over mutual TLS.
//!
//! An invite carries an authorization code (RFC 6749). The client authenticates with its TLS key, and
//! the token that it gets is bound to that key (RFC 8705). The token's scope is the access. Giving a
//! link up revokes its token (RFC 7009).
//!
//! With a mutual invite, the token request may carry a token for the other direction. So each side
//! stores both directions in one commit.

mod client;
mod server;

pub use client::{PairingError, redeem, revoke};
use envlink_policy::{Label, Secret, Terms};
use serde::{Deserialize, Serialize};
pub use server::{Issuer, router};

const TOKEN_PATH: &str = "/oauth/token";
const REVOCATION_PATH: &str = "/oauth/revoke";

/// What a machine sends about itself when it redeems a code.
#[derive(Debug, Clone)]
pub struct ClientInfo {
    /// The label that it suggests for itself.
    pub label: Label,
    pub link_back: Option<LinkBack>,
}

/// A link to the machine that redeems an invite, for the machine that made it: the parameter
/// `link_back`, as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LinkBack {
    pub token: Secret,
    pub terms: Terms,
    pub addresses: Vec<String>,
}

/// The result of redeeming a code.
#[derive(Debug, Clone)]
pub struct IssuedToken {
    pub token: Secret,
    pub issuer_info: IssuerInfo,
}

/// The fields that the token response has besides the standard ones.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IssuerInfo {
    /// The label that the issuer suggests for itself.
    pub label: Label,
    pub terms: Terms,
}
