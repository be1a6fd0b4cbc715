//! One peer: what this machine may do there, and what it may do here.

use std::fmt::Display;

use envlink_api::{GrantStatus, Link, LinkStatus, PeerGrant, brief_address};
use envlink_policy::text::printable;
use envlink_policy::{Answerer, Code, EnvironmentId, Error, Result, Sight, Tag, words};
use maud::{Markup, html};

use super::{Page, PageContext, grant, machines};
use crate::fields::address;
use crate::parts::{self, Tone, property};

pub(super) async fn page(cx: &PageContext<'_>, id: &EnvironmentId) -> Result<Page> {
    let (link, name) = (cx.link(id), cx.name(id));
    let granted = cx.overview.grants.iter().find(|grant| grant.environment_id == *id);
    if link.is_none() && granted.is_none() {
        return Err(Error::new(Code::LinkNotFound, "there is no link to or from that machine"));
    }
    let body = html! {
        header.page { (parts::back("#/machines", "Machines")) h1 { (name) } p { code.id { (id) } } }
        @if let Some(link) = link { (outward(cx, link)) }
        @if let Some(granted) = granted { (inward(cx, granted).await?) }
    };
    Ok(Page { title: name, body })
}

fn outward(cx: &PageContext<'_>, link: &Link) -> Markup {
    let (label, machine) = (&link.label, [("machine", Some(link.environment_id.as_str()))]);
    let consequence = format!(
        "This machine could no longer send tasks to {label} or read its threads, and its work \
         there would be stopped. Linking again takes a new invite."
    );
    html! {
        section id="link" {
            header.section {
                h2 { "What you may do on " (label) }
                a href=(address("/threads", machine)) { "Its threads" }
            }
            @if let Some(error) = &link.last_error { (parts::error(error)) }
            div.card.padded { (properties(link)) }
            @if cx.is_owner() {
                (ignored_files(link))
                (confirmed_action("unlink", &link.environment_id, "Unlink", &consequence))
            }
        }
    }
}

fn ignored_files(Link { environment_id, label, send_ignored, .. }: &Link) -> Markup {
    html! {
        form.card.ending id="ignored" data-action="send-ignored" {
            (parts::hidden("machine", environment_id))
            p {
                b { "Ignored files " @if *send_ignored { "go" } @else { "do not go" } " to " (label) }
                "These are the ones that " code { ".worktreeinclude" } " lists, such as " code { ".env" } "."
            }
            @if *send_ignored { button.button { "Keep them here" } } @else { button.button name="on" value="yes" { "Send them along" } }
            (parts::outcome())
        }
    }
}

fn properties(link: &Link) -> Markup {
    let terms = &link.terms;
    let approvals = match link.approvals {
        Answerer::Caller => "answered here or there".to_owned(),
        Answerer::Here => format!("answered on {}", link.label),
    };
    html! {
        dl.properties {
            (property("Status", machines::health(link)))
            (property("Access", html! { (parts::mode(link.access)) (parts::sandbox(link.sandbox.is_some())) }))
            @if let Some(ceiling) = link.max_runtime_mode {
                (property("Its own ceiling", parts::mode(ceiling)))
            }
            @if let Some(machine) = &link.machine {
                (property("Hardware", printable(&machine.to_string())))
                (property("Tags", Vec::from_iter(machine.all_tags().map(Tag::as_str)).join(", ")))
            }
            @if let Some(load) = link.load { (property("Load", load.to_string())) }
            (property("Approvals", approvals))
            (property("Projects", listed(terms.projects.as_deref())))
            (property("Providers", listed(terms.providers.as_deref())))
            (property("Threads in view", if terms.see == Sight::All { "all" } else { "your own" }))
            @if let Some(most) = terms.max_running { (property("Runs at once", most.get())) }
            @if terms.worktree_only { (property("Its checkouts", "closed: worktrees only")) }
            (property("New repositories", yes_or_no(terms.new_repos)))
            (property("Onward links", yes_or_no(terms.onward)))
            @if !terms.allow_ports.is_empty() { (property("Ports", listed(Some(&terms.allow_ports)))) }
            @if !terms.allow_commands.is_empty() { (property("Commands that run without approval", listed(Some(&terms.allow_commands)))) }
            @if link.status != LinkStatus::Reachable {
                (property("Last reached", parts::time_or_never(link.last_reached_at)))
            }
            @if let Some(expiry) = link.expires_at { (property("Ends", parts::time(expiry))) }
            @if let Some(route) = &link.route {
                (property("Route", html! { (route.kind) " " small { "via " (printable(&route.via)) } }))
            }
            @if link.worker { (property("Addresses", "none: it is a worker, and calls this machine")) } @else {
                (property("Addresses", html! {
                @for address in &link.addresses { code.id { (printable(brief_address(address))) } " " }
            }))
            }
        }
    }
}

fn listed(names: Option<&[impl Display]>) -> String {
    match names {
        None => "all".to_owned(),
        Some([]) => "none".to_owned(),
        Some(names) => printable(&words::list(names, "and")),
    }
}

fn yes_or_no(is_on: bool) -> &'static str {
    if is_on { "yes" } else { "no" }
}

async fn inward(cx: &PageContext<'_>, granted: &PeerGrant) -> Result<Markup> {
    let PeerGrant { environment_id: id, label, status, grant: before, paired_at, .. } = granted;
    let consequence = format!(
        "All the work of {label} here would be stopped at once, and it could no longer call \
         this machine. Its threads and the audit log stay. Letting it in again takes a new invite."
    );
    let editor = grant::Editor::new(cx, before.clone()).await?;
    Ok(html! {
        section id="grant" {
            header.section {
                h2 { "What " (label) " may do here " (machines::grant_state(granted)) }
                small { "paired " (parts::time(*paired_at)) }
            }
            @if *status != GrantStatus::Active {
                div.card.form {
                    h3 { "Nothing. It had " (parts::mode(before.access)) }
                    p { "A new invite lets it in again." }
                }
                @if cx.is_owner() { (confirmed_action("forget", id, "Remove from the list", "Its threads and the audit log stay.")) }
            } @else {
                div.card.form id="saved" {
                    h3 { "Saved access " (parts::mode(before.access)) (parts::sandbox(before.sandbox.is_some())) }
                    (grant::terms(before, None))
                }
                @if cx.is_owner() {
                    (access_form(cx, granted, &editor))
                    (confirmed_action("revoke", id, "Revoke access", &consequence))
                }
            }
        }
    })
}

/// A draft is kept in the address, with the revision of the grant that it was begun from.
fn access_form(cx: &PageContext<'_>, saved: &PeerGrant, editor: &grant::Editor<'_>) -> Markup {
    let (id, before, after) = (&saved.environment_id, saved.grant.access, editor.grant.access);
    let is_draft = editor.grant != saved.grant;
    let revision =
        if is_draft { cx.query.get("revision").unwrap_or_default() } else { &saved.revision };
    let is_stale = revision != saved.revision;
    html! {
        form.split id="access" data-action="access" data-preview={ "revision " (grant::FIELDS) } {
            (parts::hidden("machine", id))
            (parts::hidden("revision", revision))
            div.card.form { (editor.fields()) }
            aside.card.form {
                h3 {
                    "What they may do once you save"
                    @if is_draft { " " (parts::badge(Tone::Attention, "draft, not saved")) }
                }
                (editor.consequences())
                @if is_stale {
                    (parts::callout(Tone::Bad, html! { p {
                        "The saved access has changed since this draft was begun, so the draft cannot be saved."
                    } }))
                } @else if after < before {
                    (parts::callout(Tone::Attention, html! { p {
                        "This is less than the " (before) " access that it has now. Its work above "
                        (after) " is interrupted as soon as you save."
                    } }))
                } @else {
                    p.hint { "A change takes effect at once. Work that it no longer covers is interrupted." }
                }
                button.button.primary id="submit" disabled[is_stale] { "Save access" }
                @if is_draft { a.button id="discard" href={ "#/machines/" (id) } { "Discard the draft" } }
                (parts::outcome())
            }
        }
    }
}

/// An action that cannot be undone, and so asks for confirmation.
fn confirmed_action(
    action: &str,
    machine: &EnvironmentId,
    name: &str,
    consequence: &str,
) -> Markup {
    html! {
        div.card.ending id=(action) {
            p { b { (name) } (consequence) }
            details.confirm {
                summary.button { (name) "…" }
                form.card data-action=(action) {
                    (parts::hidden("machine", machine))
                    p { "This cannot be undone." }
                    button.button.danger { "Yes, " (action) }
                    (parts::outcome())
                }
            }
        }
    }
}
