//! What a node's identity and its TLS connections agree on about a certificate.

use envlink_crypto::sha256;
use envlink_policy::EnvironmentId;
use rustls::Error;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::server::ParsedCertificate;

/// TLS needs a name to ask for. It is neither sent nor checked.
pub(crate) const SERVER_NAME: &str = "envlink";

pub(crate) fn provider() -> CryptoProvider {
    rustls::crypto::aws_lc_rs::default_provider()
}

/// The id of the node whose key is in `certificate`.
pub(crate) fn id_of(certificate: &CertificateDer<'_>) -> Result<EnvironmentId, Error> {
    Ok(sha256(&ParsedCertificate::try_from(certificate)?.subject_public_key_info()).into())
}
