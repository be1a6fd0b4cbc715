//! Mutual TLS 1.3 with pinned keys and no certificate authority.

use std::sync::Arc;

use envlink_policy::EnvironmentId;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::NoServerSessionStorage;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error,
    PeerIncompatible, ServerConfig, SignatureScheme,
};

use crate::Identity;
use crate::certificate::{id_of, provider};

/// The ALPN names of an ordinary connection, and of a [callback](crate::callback).
pub(crate) const HTTP2: &[u8] = b"h2";
pub(crate) const CALLBACK: &[u8] = b"envlink-callback";

/// The client's handshake error when the server's key is not the pinned one.
pub(crate) const WRONG_KEY: Error =
    Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure);

/// The client's handshake error when it has reached its own node.
pub(crate) const OWN_KEY: Error = Error::InvalidCertificate(CertificateError::InvalidPurpose);

/// Talks to `pinned` and to nobody else. The check comes before this side sends its own certificate.
pub(crate) fn client(
    identity: &Identity,
    pinned: EnvironmentId,
    protocol: &[u8],
) -> Result<ClientConfig, Error> {
    let mut config = ClientConfig::builder_with_provider(provider().into())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(KeyVerifier::new(identity, Some(pinned))))
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.key.clone())));
    config.alpn_protocols = vec![protocol.to_vec()];
    config.enable_sni = false;
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// Accepts any client that proves it has its key. The key's grant is checked on every request, so that
/// a refusal can give its reason and a revocation affects open connections.
pub(crate) fn server(identity: &Identity) -> Result<ServerConfig, Error> {
    let mut config = ServerConfig::builder_with_provider(provider().into())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(Arc::new(KeyVerifier::new(identity, None)))
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.key.clone())));
    config.alpn_protocols = vec![HTTP2.to_vec(), CALLBACK.to_vec()];
    // A resumed session would skip the verifier.
    config.send_tls13_tickets = 0;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    Ok(config)
}

#[derive(Debug)]
struct KeyVerifier {
    own: EnvironmentId,
    pinned: Option<EnvironmentId>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl KeyVerifier {
    fn new(identity: &Identity, pinned: Option<EnvironmentId>) -> Self {
        Self {
            own: identity.id().clone(),
            pinned,
            algorithms: provider().signature_verification_algorithms,
        }
    }
}

/// The part of a verifier that checks the peer's proof of holding its key. rustls asks for it once
/// in each of its two traits.
macro_rules! proof_of_possession {
    () => {
        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        }

        fn verify_tls12_signature(
            &self,
            _message: &[u8],
            _certificate: &CertificateDer<'_>,
            _signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for KeyVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match id_of(certificate)? {
            id if Some(&id) == self.pinned.as_ref() => Ok(ServerCertVerified::assertion()),
            id if id == self.own => Err(OWN_KEY),
            _ => Err(WRONG_KEY),
        }
    }

    proof_of_possession!();
}

impl ClientCertVerifier for KeyVerifier {
    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        id_of(certificate).map(|_| ClientCertVerified::assertion())
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    proof_of_possession!();
}

#[cfg(test)]
mod tests {
    use rustls::sign::CertifiedKey;
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    fn identity() -> Identity {
        Identity::load_or_create(tempfile::tempdir().unwrap().path()).unwrap()
    }

    /// Shows `victim`'s certificate, which is public, and signs with a key of its own.
    fn impostor_of(victim: &Identity) -> Identity {
        let mut impostor = identity();
        impostor.key = CertifiedKey::new(victim.key.cert.clone(), impostor.key.key.clone()).into();
        impostor
    }

    /// Whether the client and the server each finished the handshake.
    async fn handshake(caller: &Identity, pinned: &Identity, callee: &Identity) -> (bool, bool) {
        let (near, far) = tokio::io::duplex(1 << 16);
        let connector =
            TlsConnector::from(Arc::new(client(caller, pinned.id().clone(), HTTP2).unwrap()));
        let acceptor = TlsAcceptor::from(Arc::new(server(callee).unwrap()));
        let name = crate::certificate::SERVER_NAME.try_into().unwrap();
        let (client, server) = tokio::join!(connector.connect(name, near), acceptor.accept(far));
        (client.is_ok(), server.is_ok())
    }

    #[tokio::test]
    async fn only_the_holder_of_a_key_can_pass_for_it() {
        let (laptop, target) = (identity(), identity());
        assert_eq!(handshake(&laptop, &target, &target).await, (true, true));
        assert_eq!(handshake(&laptop, &target, &identity()).await, (false, false));
        assert_eq!(handshake(&laptop, &target, &impostor_of(&target)).await, (false, false));
        assert!(!handshake(&impostor_of(&laptop), &target, &target).await.1);
    }
}
