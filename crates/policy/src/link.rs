//! A link as its caller knows it.

use serde::{Deserialize, Serialize};

use crate::{Access, EnvironmentId, Grant, Label, RuntimeMode};

/// Another machine, by this machine's name for it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PeerRef {
    pub environment_id: EnvironmentId,
    pub label: Label,
}

/// The link that an error involves.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkRef {
    pub environment_id: EnvironmentId,
    pub label: Label,
    pub access: Access,
}

/// What the far machine last said that it allows, kept so that a refusal costs no round trip.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    pub grant: Grant,
    pub max_runtime_mode: Option<RuntimeMode>,
    /// The far machine's label for this one, which its owner needs in order to change the grant.
    pub known_as: Label,
    /// Its version puts work that comes from a sandbox in one of its own, or refuses that work.
    #[serde(default)]
    pub knows_sandboxes: bool,
}

crate::words! {
    /// Why an invite was not accepted. It is the `error_description` of OAuth's `invalid_grant`.
    Rejection, "a reason for rejecting an invite" {
        Unknown = "unknown",
        Expired = "expired",
        Used = "used",
    }
}
