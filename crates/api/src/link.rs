//! Pairing, links and grants.

use std::time::Duration;

use envlink_policy::{
    Access, Answerer, EnvironmentId, Error, Grant, GrantChange, Label, RuntimeMode, Secret, words,
};
use envlink_proto::v1;
use jiff::Timestamp;

messages! {
    CreateInvite = v1::CreateInviteRequest {
        grant: GrantChange,
        addresses: Vec<String>,
        valid_for: Option<Duration>,
    }
    RedeemInvite = v1::RedeemInviteRequest {
        invite: Secret,
        label: Option<Label>,
        addresses: Vec<String>,
    }
    ListLinks = v1::ListLinksRequest {}
    ChangeGrant = v1::ChangeGrantRequest { peer: String, change: GrantChange }
    RevokeGrant = v1::RevokeGrantRequest { peer: String }
    DeleteLink = v1::DeleteLinkRequest { peer: String }
}

answers! {
    Invitation = v1::Invitation {
        invite: Secret,
        expires_at: Timestamp,
        addresses: Vec<String>,
        grant: Grant,
        caveats: Vec<String>,
    }

    Links = v1::Links { environment_id: EnvironmentId, links: Vec<Link>, grants: Vec<PeerGrant> }

    Link = v1::Link {
        environment_id: EnvironmentId,
        label: Label,
        access: Access,
        status: LinkStatus,
        addresses: Vec<String>,
        approvals: Answerer,
        max_runtime_mode: Option<RuntimeMode>,
        expires_at: Option<Timestamp>,
        last_reached_at: Timestamp,
        last_error: Option<Error>,
    }

    PeerGrant = v1::PeerGrant {
        environment_id: EnvironmentId,
        label: Label,
        status: GrantStatus,
        #[serde(flatten)]
        grant: Grant,
        paired_at: Timestamp,
    }

    GrantChanged = v1::GrantChanged {
        #[serde(flatten)]
        after: PeerGrant,
        before: Grant,
    }

    Unlinked = v1::Unlinked { environment_id: EnvironmentId, label: Label, note: Option<String> }
}

words! {
    LinkStatus, "a status of a link" {
        Reachable = "reachable",
        Unreachable = "unreachable",
        Revoked = "revoked",
        Expired = "expired",
    }
}

words! {
    GrantStatus, "a status of a grant" {
        Active = "active",
        Revoked = "revoked",
        Expired = "expired",
    }
}

enums! {
    LinkStatus { Reachable, Unreachable, Revoked, Expired }
    GrantStatus { Active, Revoked, Expired }
}
