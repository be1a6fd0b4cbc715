//! Pairing, links and grants.

use std::time::Duration;

use envlink_policy::{
    Access, Answerer, Description, EnvironmentId, Error, Grant, GrantChange, Label, Load, PeerRef,
    RuntimeMode, Sandbox, Secret, Tag, words,
};
use jiff::Timestamp;

messages! {
    #[derive(Default)]
    CreateInvite = v1::CreateInviteRequest {
        grant: GrantChange,
        addresses: Vec<String>,
        valid_for: Option<Duration>,
        mutual: bool,
        workers: Option<WorkerOptions>,
    }

    WorkerOptions = v1::WorkerOptions { count: u32, tag: Tag, lost_after: Option<Duration> }

    CloseWorkerInvites = v1::CloseWorkerInvitesRequest { tag: Tag }
    RedeemInvite = v1::RedeemInviteRequest {
        invite: Secret,
        label: Option<Label>,
        addresses: Vec<String>,
        grant: Option<GrantChange>,
        own_addresses: Vec<String>,
    }
    Ping = v1::PingRequest { peer: String }
    ListLinks = v1::ListLinksRequest {}
    ChangeGrant = v1::ChangeGrantRequest { peer: String, change: GrantChange, if_revision: Option<String> }
    RevokeGrant = v1::RevokeGrantRequest { peer: String }
    DeleteLink = v1::DeleteLinkRequest { peer: String }
    ForgetPeer = v1::ForgetPeerRequest { peer: String, force: bool }
    SetSendIgnored = v1::SetSendIgnoredRequest { peer: String, is_on: bool }
}

answers! {
    Invitation = v1::Invitation {
        invite: Secret,
        invite_id: String,
        expires_at: Timestamp,
        addresses: Vec<String>,
        mutual: bool,
        grant: Option<Grant>,
        caveats: Vec<String>,
    }

    OpenWorkerInvite = v1::OpenWorkerInvite { tag: Tag, places: u32, expires_at: Timestamp }

    ClosedWorkerInvites = v1::ClosedWorkerInvites { closed: Vec<OpenWorkerInvite> }

    Linked = v1::Linked {
        #[serde(flatten)]
        link: Link,
        grant: Option<PeerGrant>,
        note: Option<String>,
    }

    Links = v1::Links {
        environment_id: EnvironmentId,
        links: Vec<Link>,
        grants: Vec<PeerGrant>,
        unlinking: Vec<PeerRef>,
        worker_invites: Vec<OpenWorkerInvite>,
    }

    Link = v1::Link {
        environment_id: EnvironmentId,
        label: Label,
        access: Access,
        status: LinkStatus,
        addresses: Vec<String>,
        route: Option<LinkRoute>,
        approvals: Answerer,
        max_runtime_mode: Option<RuntimeMode>,
        expires_at: Option<Timestamp>,
        last_reached_at: Option<Timestamp>,
        last_error: Option<Error>,
        send_ignored: bool,
        sandbox: Option<Sandbox>,
        #[serde(skip)]
        terms: Grant,
        machine: Option<Description>,
        load: Option<Load>,
        worker: bool,
    }

    LinkRoute = v1::LinkRoute { kind: RouteKind, via: String }

    Pinged = v1::Pinged {
        environment_id: EnvironmentId,
        label: Label,
        probes: Vec<Probe>,
        error: Option<Error>,
    }

    Probe = v1::Probe {
        address: String,
        in_use: bool,
        route: Option<LinkRoute>,
        round_trip_ms: Option<f64>,
        failure: Option<String>,
    }

    PeerGrant = v1::PeerGrant {
        environment_id: EnvironmentId,
        label: Label,
        status: GrantStatus,
        #[serde(flatten)]
        grant: Grant,
        paired_at: Timestamp,
        used: bool,
        revision: String,
        connected: bool,
        last_seen_at: Option<Timestamp>,
        given_up: bool,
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

words! {
    RouteKind, "a kind of route" {
        Direct = "direct",
        Punched = "punched",
        Relayed = "relayed",
    }
}

/// An address as it is shown: one on a relay, without its long key.
pub fn brief_address(address: &str) -> &str {
    address.split_once('@').map_or(address, |(_, url)| url)
}
