//! Request keys: the same key from the same caller returns what the first call made.

use envlink_api::Wire;
use envlink_mesh::crypto::fingerprint;
use envlink_policy::text::quoted;
use envlink_policy::{Actor, Code, Error, Result, limits};
use envlink_store::Request;
use prost::Message;

use crate::step::Step;

/// A request's key, if it has one, with the digest of its arguments.
#[derive(Debug, Clone)]
pub(crate) struct Key(Option<(String, String)>);

impl Key {
    /// The digest is that of the request's protobuf form, in which a field that a later version adds
    /// changes nothing while it is unset.
    pub(crate) fn new<W: Message>(
        kind: &str,
        key: Option<&String>,
        request: &(impl Wire<W> + Clone),
    ) -> Result<Self> {
        let Some(key) = key else { return Ok(Self(None)) };
        limits::KEY.check_text(key)?;
        if key.is_empty() {
            return Err(
                Error::invalid("the request key is empty").help("leave it out, or give one")
            );
        }
        let digest = format!("{kind} {}", fingerprint(request.clone().encode().encode_to_vec()));
        Ok(Self(Some((key.clone(), digest))))
    }

    /// What an earlier call with this key made.
    pub(crate) fn recall(&self, step: &Step<'_>, actor: &Actor) -> Result<Option<Request>> {
        let Some((key, digest)) = &self.0 else { return Ok(None) };
        match step.tx.requests.get(&actor.caller(), key)? {
            Some(earlier) if earlier.digest != *digest => {
                let message =
                    format!("the key {} was already used for a different request", quoted(key));
                Err(Error::new(Code::RequestConflict, message)
                    .help("use a new key for a new request"))
            }
            earlier => Ok(earlier),
        }
    }

    pub(crate) fn remember(&self, step: &Step<'_>, actor: &Actor, made: &Request) -> Result<()> {
        let Some((key, digest)) = &self.0 else { return Ok(()) };
        Ok(step.tx.requests.put(
            &actor.caller(),
            key,
            &Request { digest: digest.clone(), ..made.clone() },
            step.now,
        )?)
    }
}
