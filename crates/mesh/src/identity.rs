//! A node's key, and the certificate that carries it through TLS.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use aws_lc_rs::signature::Ed25519KeyPair;
use envlink_platform::private;
use envlink_policy::{EnvironmentId, Error, Result};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::certificate::{SERVER_NAME, id_of, provider};

const KEY: &str = "node.key";
const CERTIFICATE: &str = "node.crt";
const KEY_MISSING: &str = "it is missing, though its certificate is there";

#[derive(Clone)]
pub struct Identity {
    id: EnvironmentId,
    pub(crate) key: Arc<CertifiedKey>,
}

impl Identity {
    /// Loads the identity in `folder`, first making the key or the certificate if it is missing.
    pub fn load_or_create(folder: &Path) -> Result<Self> {
        let (key_path, certificate_path) = (folder.join(KEY), folder.join(CERTIFICATE));
        let create_key = || {
            if certificate_path.exists() {
                return Err(unusable(&key_path, KEY_MISSING));
            }
            new_key().ok_or_else(|| unusable(&key_path, "no key could be made"))
        };
        let key_pem = read_or_create(&key_path, create_key, |cause| unusable(&key_path, cause))?;
        Self::from_pem(folder, &key_pem, |self_signed| {
            read_or_create(&certificate_path, self_signed, |cause| {
                unusable(&certificate_path, cause)
            })
        })
    }

    pub fn key_file_in(folder: &Path) -> PathBuf {
        folder.join(KEY)
    }

    /// The id that [`Self::load_or_create`] would give, if there is a key. Nothing is written.
    pub fn id_in(folder: &Path) -> Result<Option<EnvironmentId>> {
        let read = |name| match std::fs::read_to_string(folder.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => other.map(Some).map_err(|cause| unusable(&folder.join(name), cause)),
        };
        match (read(KEY)?, read(CERTIFICATE)?) {
            (None, None) => Ok(None),
            (None, Some(_)) => Err(unusable(&folder.join(KEY), KEY_MISSING)),
            (Some(key), certificate) => {
                Self::from_pem(folder, &key, |self_signed| certificate.map_or_else(self_signed, Ok))
                    .map(|identity| Some(identity.id))
            }
        }
    }

    /// `certificate` loads the certificate. Its argument makes a self-signed one.
    fn from_pem(
        folder: &Path,
        key_pem: &str,
        certificate: impl FnOnce(&dyn Fn() -> Result<String>) -> Result<String>,
    ) -> Result<Self> {
        let (key_path, certificate_path) = (folder.join(KEY), folder.join(CERTIFICATE));
        let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes())
            .map_err(|_| unusable(&key_path, "it contains no unencrypted private key in PEM"))?;
        let unsupported = |_| unusable(&key_path, "TLS 1.3 cannot sign with that kind of key");

        let certificate_pem = certificate(&|| self_signed(&key).map_err(unsupported))?;
        let chain: Vec<_> =
            CertificateDer::pem_slice_iter(certificate_pem.as_bytes()).flatten().collect();
        let id = chain.first().and_then(|certificate| id_of(certificate).ok());
        let id =
            id.ok_or_else(|| unusable(&certificate_path, "it contains no certificate in PEM"))?;

        let key = CertifiedKey::from_der(chain, key, &provider()).map_err(|_| {
            unusable(&certificate_path, format_args!("it is not a certificate for {KEY}"))
        })?;
        Ok(Self { id, key: Arc::new(key) })
    }

    pub fn id(&self) -> &EnvironmentId {
        &self.id
    }
}

/// The text of a private file, which is made if it is missing.
pub(crate) fn read_or_create(
    path: &Path,
    create: impl FnOnce() -> Result<String>,
    failed: impl Fn(std::io::Error) -> Error,
) -> Result<String> {
    match std::fs::read_to_string(path) {
        Ok(text) => private::restrict_file(path).map(|()| text).map_err(failed),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let text = create()?;
            private::write(path, text.as_bytes()).map(|()| text).map_err(failed)
        }
        Err(error) => Err(failed(error)),
    }
}

/// In the first version of PKCS #8, since OpenSSL 3.0 cannot read the second.
fn new_key() -> Option<String> {
    let document = Ed25519KeyPair::generate().ok()?.to_pkcs8v1().ok()?;
    KeyPair::try_from(document.as_ref()).ok().map(|key| key.serialize_pem())
}

/// Peers check the key alone, so the certificate's name and dates mean nothing.
fn self_signed(key: &PrivateKeyDer<'_>) -> std::result::Result<String, rcgen::Error> {
    let mut params = CertificateParams::new([SERVER_NAME.to_owned()])?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, "envlink node");
    Ok(params.self_signed(&KeyPair::try_from(key)?)?.pem())
}

fn unusable(path: &Path, cause: impl Display) -> Error {
    Error::invalid(format!("cannot use {}: {cause}", path.display())).help(format!(
        "restore it from a backup, or remove {CERTIFICATE} to get a new certificate, and {KEY} too to get a new identity"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_identity_is_the_key_and_outlives_its_certificate() {
        let folder = tempfile::tempdir().unwrap();
        let first = Identity::load_or_create(folder.path()).unwrap();
        std::fs::remove_file(folder.path().join(CERTIFICATE)).unwrap();
        assert_eq!(Identity::load_or_create(folder.path()).unwrap().id(), first.id());
    }

    #[test]
    fn a_lost_or_foreign_key_is_never_replaced_silently() {
        let (ours, theirs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        Identity::load_or_create(ours.path()).unwrap();
        Identity::load_or_create(theirs.path()).unwrap();
        let refusal = || Identity::load_or_create(ours.path()).err().unwrap().message;

        std::fs::remove_file(ours.path().join(KEY)).unwrap();
        assert!(refusal().ends_with("it is missing, though its certificate is there"));
        std::fs::copy(theirs.path().join(KEY), ours.path().join(KEY)).unwrap();
        assert!(refusal().ends_with("it is not a certificate for node.key"));
    }
}
