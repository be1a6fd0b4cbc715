//! The audit log.

use envlink_api::{AuditEntry, SearchAudit};
use envlink_policy::text::printable;
use envlink_policy::{Action, Result};
use maud::{Markup, html};

use super::{Page, PageContext};
use crate::fields::address;
use crate::icons::Icon;
use crate::parts::{self, Tone};
use crate::prose;

const PAGE: u32 = 100;

/// A choice of the filter: its word in an address, and its name on the page.
type Kind = (&'static str, &'static str);

const ACCESS: Kind = ("access", "Pairing and access");
const WORK: Kind = ("work", "Work");
const APPROVALS: Kind = ("approvals", "Approvals");
const REFUSALS: Kind = ("refusals", "Refusals");
const KINDS: [Kind; 4] = [ACCESS, WORK, APPROVALS, REFUSALS];

pub(super) async fn page(cx: &PageContext<'_>) -> Result<Page> {
    let (kind, text, cursor) = (cx.query.get("kind"), cx.query.get("text"), cx.query.text("after"));
    let actions = Action::ALL.iter().filter(|action| {
        let ((word, _), _) = classify(**action);
        Some(word) == kind
    });
    let filter = [("kind", kind), ("text", text)];
    let newest = cursor.is_some().then(|| address("/audit", filter));
    let request = SearchAudit {
        actions: actions.map(ToString::to_string).collect(),
        text: text.unwrap_or_default().to_owned(),
        page: envlink_api::Page { cursor, limit: Some(PAGE) },
    };
    let log = cx.call(request).await?;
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
                @for (word, name) in KINDS { option value=(word) selected[Some(word) == kind] { (name) } }
            }
        }
        @if !log.entries.is_empty() {
            ol.card.audit { @for entry in &log.entries { (row(entry)) } }
        } @else if kind.or(text).is_some() {
            (parts::empty(Icon::List, "Nothing matches", html! { p { "Try fewer words, or another kind of entry." } }))
        } @else {
            (parts::empty(Icon::List, "Nothing has happened yet", html! {
                p { "Pairings, changes of access, starts, approvals and refusals are recorded here." }
            }))
        }
        (parts::pager(newest, older))
    };
    Ok(Page { title: "Audit".into(), body })
}

fn classify(action: Action) -> (Kind, Tone) {
    match action {
        Action::Invited | Action::ProjectChanged | Action::Reloaded => (ACCESS, Tone::Plain),
        Action::Paired | Action::Linked => (ACCESS, Tone::Good),
        Action::Unlinked
        | Action::AccessChanged
        | Action::Revoked
        | Action::Expired
        | Action::Restored => (ACCESS, Tone::Attention),
        Action::Started
        | Action::Delegated
        | Action::Sent
        | Action::Fetched
        | Action::Applied
        | Action::Forwarded
        | Action::Configured
        | Action::Removed
        | Action::Stopped => (WORK, Tone::Plain),
        Action::ModeChanged => (WORK, Tone::Attention),
        Action::Approved => (APPROVALS, Tone::Good),
        Action::Denied => (APPROVALS, Tone::Bad),
        Action::Refused => (REFUSALS, Tone::Bad),
    }
}

fn row(entry: &AuditEntry) -> Markup {
    // A node of a later version may have more actions.
    let tone = entry.action.parse::<Action>().map_or(Tone::Plain, |action| classify(action).1);
    html! {
        li {
            span { (parts::badge(tone, &entry.action)) }
            div {
                p { @if entry.code.is_some() { (prose::text(&entry.message)) } @else { (prose::with_local_times(&entry.message)) } }
                p.facts {
                    span { (printable(&entry.actor)) }
                    @if let Some(code) = entry.code { span { (code) } }
                    @if let Some(thread) = &entry.thread_id {
                        a href=(address("/audit", [("text", Some(thread.as_str()))]))
                            title="Only this thread's entries" { "thread " (thread) }
                    }
                }
            }
            small { (prose::local_time(entry.at)) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_action_is_found_under_a_choice_of_the_filter() {
        for &action in Action::ALL {
            assert!(KINDS.contains(&classify(action).0), "{action}");
        }
    }
}
