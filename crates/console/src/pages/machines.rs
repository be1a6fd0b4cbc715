//! This machine and its peers, as a picture.

use std::collections::BTreeMap;

use envlink_api::{GrantStatus, Link, LinkStatus, PeerGrant, RouteKind};
use envlink_policy::{Access, EnvironmentId, Label, PeerRef};
use maud::{Markup, html};

use super::{Page, PageContext};
use crate::icons::Icon;
use crate::parts::{self, Tone};

/// The two directions between this machine and another.
#[derive(Default)]
struct Directions<'a> {
    link: Option<&'a Link>,
    grant: Option<&'a PeerGrant>,
}

pub(super) fn page(cx: &PageContext<'_>) -> Page {
    let body = html! {
        header.page {
            div.line {
                h1 { "Machines" }
                @if cx.is_owner() {
                    div.buttons {
                        a.button href="#/machines/link" { "Redeem an invite" }
                        a.button.primary href="#/machines/invite" { "Create an invite" }
                    }
                }
            }
            p { "Each arrow shows which way tasks can be sent, and the access that they get." }
        }
        (map(cx))
        @for error in cx.overview.links.iter().filter_map(|link| link.last_error.as_ref()) { (parts::error(error)) }
    };
    Page { title: "Machines".into(), body }
}

pub(super) fn map(cx: &PageContext<'_>) -> Markup {
    let overview = cx.overview;
    let mut peers: BTreeMap<(&Label, &EnvironmentId), Directions<'_>> = BTreeMap::new();
    for link in &overview.links {
        peers.entry((&link.label, &link.environment_id)).or_default().link = Some(link);
    }
    for grant in &overview.grants {
        peers.entry((&grant.label, &grant.environment_id)).or_default().grant = Some(grant);
    }
    let here = &overview.environment;
    html! {
        @if peers.is_empty() {
            (parts::empty(Icon::Machine, &format!("{} has no links yet", here.label), html! {
                p {
                    "Create an invite on the machine that is to do the work, "
                    "and redeem it on the one that hands the work out."
                }
                @if cx.is_owner() {
                    div.buttons {
                        a.button href="#/machines/invite" { "Let a machine in here" }
                        a.button href="#/machines/link" { "Link to another machine" }
                    }
                }
            }))
        } @else {
            div.card.map {
                div.node.here { (Icon::Machine) b { (here.label) } small { "this machine" } }
                ul {
                    @for ((label, id), directions) in peers { (peer(label, id, &directions)) } }
            }
        }
        @for peer in &overview.unlinking { (unlinking(cx, peer)) }
    }
}

fn unlinking(cx: &PageContext<'_>, PeerRef { environment_id, label }: &PeerRef) -> Markup {
    let content = html! {
        p {
            b { (label) " has not been notified of the unlink yet." }
            " Until then its grant stays active, and work may still run there. This machine keeps trying, for 30 days."
        }
        @if cx.is_owner() {
            form data-action="forget" {
                (parts::hidden("machine", environment_id))
                button.button { "Stop trying" }
                (parts::outcome())
            }
        }
    };
    html! { div id={ "unlinking-" (environment_id) } { (parts::callout(Tone::Attention, content)) } }
}

/// Whether a caller is there, or who ended its access.
pub(super) fn grant_state(grant: &PeerGrant) -> Markup {
    let word = match grant.status {
        GrantStatus::Active if grant.connected => "connected here".to_owned(),
        GrantStatus::Active => {
            return html! { span.badge.attention { span { "last seen " (parts::time_or_never(grant.last_seen_at)) } } };
        }
        GrantStatus::Revoked if grant.given_up => "unlinked by its owner".to_owned(),
        GrantStatus::Revoked => "revoked by you".to_owned(),
        GrantStatus::Expired => "expired here".to_owned(),
    };
    parts::badge(grant_tone(grant), word)
}

fn peer(label: &Label, id: &EnvironmentId, directions: &Directions<'_>) -> Markup {
    html! {
        li id={ "peer-" (id) } {
            div.arrows {
                @if let Some(link) = directions.link {
                    (arrow("out", link_tone(link.status), link.access, &format!("Access on {label}:")))
                }
                @if let Some(grant) = directions.grant {
                    (arrow("in", grant_tone(grant), grant.grant.access, &format!("Access of {label} here:")))
                }
            }
            a.node href={ "#/machines/" (id) } {
                b { (label) }
                @if let Some(link) = directions.link { (summary(link)) }
                span.health {
                    @if let Some(link) = directions.link { (health(link)) }
                    @if let Some(grant) = directions.grant { (grant_state(grant)) }
                    (parts::sandbox(directions.grant.is_some_and(|own| own.grant.sandbox.is_some())))
                }
            }
        }
    }
}

/// What a person chooses a machine by.
fn summary(Link { machine, load, .. }: &Link) -> Markup {
    html! {
        @if let Some(machine) = machine {
            small { (Vec::from_iter(machine.all_tags().map(|tag| tag.as_str())).join(", ")) }
        }
        @if let Some(load) = load { small { (load) } }
    }
}

/// A reachable link shows its kind of route, unless that is direct.
pub(super) fn health(link: &Link) -> Markup {
    let word = match link.route.as_ref().map(|route| route.kind) {
        Some(RouteKind::Punched) => "reachable through NAT",
        Some(RouteKind::Relayed) => "reachable by relay",
        None if link.status == LinkStatus::Revoked => "revoked by its owner",
        Some(RouteKind::Direct) | None => link.status.as_str(),
    };
    parts::badge(link_tone(link.status), word)
}

fn arrow(direction: &str, tone: Tone, access: Access, spoken: &str) -> Markup {
    html! { div.arrow.(direction).(tone) { span.spoken { (spoken) " " } (parts::mode(access)) } }
}

fn link_tone(status: LinkStatus) -> Tone {
    match status {
        LinkStatus::Reachable => Tone::Good,
        LinkStatus::Unreachable => Tone::Attention,
        LinkStatus::Revoked | LinkStatus::Expired => Tone::Bad,
    }
}

fn grant_tone(grant: &PeerGrant) -> Tone {
    match grant.status {
        GrantStatus::Active if grant.connected => Tone::Good,
        GrantStatus::Active => Tone::Attention,
        GrantStatus::Revoked | GrantStatus::Expired => Tone::Bad,
    }
}
