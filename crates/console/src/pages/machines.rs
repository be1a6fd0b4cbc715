//! This machine and its peers, as a picture.

use std::collections::BTreeMap;

use envlink_api::{GrantStatus, Link, LinkStatus, Overview, PeerGrant, RouteKind};
use envlink_policy::{Access, EnvironmentId, Label};
use maud::{Markup, html};

use super::Page;
use crate::icons::Icon;
use crate::parts::{self, Tone};

/// The two directions between this machine and another.
#[derive(Default)]
struct Directions<'a> {
    link: Option<&'a Link>,
    grant: Option<&'a PeerGrant>,
}

pub(super) fn page(overview: &Overview) -> Page {
    let body = html! {
        header.page {
            div.line {
                h1 { "Machines" }
                div.buttons {
                    a.button href="#/machines/link" { "Redeem an invite" }
                    a.button.primary href="#/machines/invite" { "Create an invite" }
                }
            }
            p { "An arrow points the way that tasks can go, and names the most that they may do there." }
        }
        (map(overview))
        @for error in overview.links.iter().filter_map(|link| link.last_error.as_ref()) { (parts::error(error)) }
    };
    Page { title: "Machines".into(), body }
}

pub(super) fn map(overview: &Overview) -> Markup {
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
            (parts::empty(Icon::Machine, &format!("{} is on its own", here.label), html! {
                p {
                    "Create an invite on the machine that is to do the work, "
                    "and redeem it on the one that hands the work out."
                }
                div.buttons {
                    a.button href="#/machines/invite" { "Let a machine in here" }
                    a.button href="#/machines/link" { "Link to another machine" }
                }
            }))
        } @else {
            div.card.map {
                div.node.here { (Icon::Machine) b { (here.label) } small { "this machine" } }
                ul {
                    @for ((label, id), directions) in peers { (peer(label, id, &directions)) }
                }
            }
        }
    }
}

fn peer(label: &Label, id: &EnvironmentId, directions: &Directions<'_>) -> Markup {
    html! {
        li id={ "peer-" (id) } {
            div.arrows {
                @if let Some(link) = directions.link {
                    (arrow("out", link_tone(link.status), link.access, &format!("Access on {label}:")))
                }
                @if let Some(grant) = directions.grant {
                    (arrow("in", grant_tone(grant.status), grant.grant.access, &format!("Access of {label} here:")))
                }
            }
            a.node href={ "#/machines/" (id) } {
                b { (label) }
                span.health {
                    @if let Some(link) = directions.link { (health(link)) }
                    @match directions.grant.map(|grant| grant.status) {
                        Some(GrantStatus::Active) => (parts::badge(Tone::Plain, "may call here")),
                        Some(ended) => (parts::badge(grant_tone(ended), format!("{ended} here"))),
                        None => {}
                    }
                    (parts::sandbox(directions.grant.is_some_and(|own| own.grant.sandbox.is_some())))
                }
            }
        }
    }
}

/// A reachable link shows its kind of route, unless that is direct.
fn health(link: &Link) -> Markup {
    let word = match link.route.as_ref().map(|route| route.kind) {
        Some(RouteKind::Punched) => "reachable through NAT",
        Some(RouteKind::Relayed) => "reachable by relay",
        Some(RouteKind::Direct) | None => link.status.as_str(),
    };
    parts::badge(link_tone(link.status), word)
}

fn arrow(direction: &str, tone: Tone, access: Access, spoken: &str) -> Markup {
    html! { div.arrow.(direction).(tone) { span.spoken { (spoken) " " } (parts::mode(access)) } }
}

pub(super) fn link_tone(status: LinkStatus) -> Tone {
    match status {
        LinkStatus::Reachable => Tone::Good,
        LinkStatus::Unreachable => Tone::Attention,
        LinkStatus::Revoked | LinkStatus::Expired => Tone::Bad,
    }
}

pub(super) fn grant_tone(status: GrantStatus) -> Tone {
    if status == GrantStatus::Active { Tone::Good } else { Tone::Bad }
}
