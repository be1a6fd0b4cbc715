//! The audit log.

use envlink_api::{AuditEntry, SearchAudit};
use envlink_policy::Result;
use envlink_policy::text::printable;
use maud::{Markup, html};

use super::{Page, Visit};
use crate::fields::address;
use crate::icons::Icon;
use crate::parts::{self, Tone};

const PAGE: u32 = 100;

/// The word in an address, the name on the page, and the actions.
const KINDS: &[(&str, &str, &[&str])] = &[
    (
        "access",
        "Pairing and access",
        &[
            "invited",
            "paired",
            "linked",
            "unlinked",
            "access_changed",
            "revoked",
            "project_changed",
        ],
    ),
    ("work", "Work", &["started", "delegated", "sent", "configured", "mode_changed", "stopped"]),
    ("approvals", "Approvals", &["approved", "denied"]),
    ("refusals", "Refusals", &["refused"]),
];

pub(super) async fn page(visit: &Visit<'_>) -> Result<Page> {
    let (kind, text, cursor) =
        (visit.query.get("kind"), visit.query.get("text"), visit.query.text("after"));
    let actions =
        KINDS.iter().filter(|(word, ..)| Some(*word) == kind).flat_map(|(.., actions)| *actions);
    let filter = [("kind", kind), ("text", text)];
    let newest = cursor.is_some().then(|| address("/audit", filter));
    let request = SearchAudit {
        actions: actions.map(ToString::to_string).collect(),
        text: text.unwrap_or_default().to_owned(),
        page: envlink_api::Page { cursor, limit: Some(PAGE) },
    };
    let log = visit.call(request).await?;
    let older = log
        .next_cursor
        .map(|cursor| address("/audit", [filter[0], filter[1], ("after", Some(&cursor))]));

    let body = html! {
        header.page {
            h1 { "Audit" }
            p { "Who did what on this machine, and what was refused. The newest is first." }
        }
        form.filter id="filter" role="search" data-preview="kind text" {
            input type="search" name="text" value=[text] autocomplete="off" aria-label="Words to look for"
                placeholder="Filter by machine, thread or any word";
            select name="kind" aria-label="Kind of entry" {
                option value="" { "Everything" }
                @for (word, name, _) in KINDS { option value=(word) selected[Some(*word) == kind] { (name) } }
            }
        }
        @if !log.entries.is_empty() {
            ol.card.audit { @for entry in &log.entries { (row(entry)) } }
        } @else if kind.or(text).is_some() {
            (parts::empty(Icon::List, "Nothing matches", html! { p { "Try fewer words, or another kind of entry." } }))
        } @else {
            (parts::empty(Icon::List, "Nothing has happened yet", html! {
                p { "Pairings, changes of access, starts, approvals and refusals are written down here." }
            }))
        }
        (parts::pager(newest, older))
    };
    Ok(Page { title: "Audit".into(), body })
}

fn row(entry: &AuditEntry) -> Markup {
    let tone = match entry.action.as_str() {
        "refused" | "denied" => Tone::Bad,
        "approved" | "paired" | "linked" => Tone::Good,
        "access_changed" | "mode_changed" | "revoked" | "unlinked" => Tone::Attention,
        _ => Tone::Plain,
    };
    html! {
        li {
            span { (parts::badge(tone, &entry.action)) }
            div {
                p { (printable(&entry.message)) }
                p.facts {
                    span { (printable(&entry.actor)) }
                    @if let Some(code) = entry.code { span { (code) } }
                    @if let Some(thread) = &entry.thread_id {
                        a href=(address("/audit", [("text", Some(thread.as_str()))]))
                            title="Only this thread's entries" { "thread " (thread) }
                    }
                }
            }
            small { (parts::time(entry.at)) }
        }
    }
}
