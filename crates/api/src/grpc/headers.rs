//! What goes with every call: who is making it.

use envlink_policy::{Claims, Result, Secret};
use envlink_proto::v1;
use prost::Message;
use tonic::metadata::{MetadataMap, MetadataValue};

use super::wire::malformed;
use crate::{Caller, Wire};

const CALLER: &str = "envlink-caller-bin";
const CLAIMS: &str = "envlink-claims-bin";
const AUTHORIZATION: &str = "authorization";
const BEARER: &str = "Bearer ";

#[derive(Clone, Default)]
pub struct Headers(pub MetadataMap);

impl Headers {
    /// For a call on the control socket.
    pub fn local(caller: Caller) -> Self {
        Self::default().with::<v1::Caller>(CALLER, caller.encode())
    }

    /// For a call over a link.
    pub fn peer(token: &Secret, claims: Claims) -> Self {
        let mut headers = Self::default().with::<v1::Claims>(CLAIMS, claims.encode());
        // A token that cannot be a header is left out, and the call is then refused.
        if let Ok(mut value) = MetadataValue::try_from(format!("{BEARER}{}", token.expose())) {
            value.set_sensitive(true);
            headers.0.insert(AUTHORIZATION, value);
        }
        headers
    }

    /// A plain gRPC client sends none, and is the owner.
    pub fn caller(&self) -> Result<Caller> {
        Ok(self.read::<v1::Caller, _>(CALLER)?.unwrap_or_default())
    }

    /// Without any, the grant alone limits the call.
    pub fn claims(&self) -> Result<Claims> {
        Ok(self.read::<v1::Claims, _>(CLAIMS)?.unwrap_or_default())
    }

    pub fn token(&self) -> Option<Secret> {
        Some(self.0.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix(BEARER)?.to_owned().into())
    }

    fn with<W: Message>(mut self, name: &'static str, message: W) -> Self {
        self.0.insert_bin(name, MetadataValue::from_bytes(&message.encode_to_vec()));
        self
    }

    fn read<W: Message + Default, T: Wire<W>>(&self, name: &str) -> Result<Option<T>> {
        let Some(value) = self.0.get_bin(name) else { return Ok(None) };
        let wire = value.to_bytes().ok().and_then(|bytes| W::decode(bytes).ok());
        T::decode(wire.ok_or_else(|| malformed("header"))?).map(Some)
    }
}
