//! What became of the approvals that left a page while it was open.

use std::time::Duration;

use envlink_api::{AuditEntry, ListAudit, Page};
use envlink_lifecycle::Approval;
use envlink_policy::Action;
use envlink_policy::text::{one_line, printable};
use jiff::Timestamp;
use maud::{Markup, html};
use parking_lot::Mutex;

use super::PageContext;
use crate::parts::{self, Tone};

const SHOWN: usize = 3;
const SHOWN_FOR: Duration = Duration::from_mins(1);

/// The approvals that one stream of a view has shown.
#[derive(Default)]
pub(crate) struct ClosedApprovals(Mutex<Vec<Seen>>);

#[derive(Clone)]
struct Seen {
    approval: Approval,
    /// By this machine's clock, as the audit log is.
    shown_at: Timestamp,
    closed_at: Option<Timestamp>,
}

impl ClosedApprovals {
    /// Takes in those that the page shows now, and returns the latest that it no longer does.
    fn update(&self, open: &[Approval], now: Timestamp) -> Vec<Seen> {
        let mut all = self.0.lock();
        for approval in open {
            if !all.iter().any(|seen| seen.approval.approval_id == approval.approval_id) {
                all.push(Seen { approval: approval.clone(), shown_at: now, closed_at: None });
            }
        }
        for seen in all.iter_mut() {
            let is_open = open.iter().any(|own| own.approval_id == seen.approval.approval_id);
            seen.closed_at = (!is_open).then(|| seen.closed_at.unwrap_or(now));
        }
        all.retain(|seen| seen.closed_at.is_none_or(|at| now < at + SHOWN_FOR));
        let mut closed = Vec::from_iter(all.iter().filter(|seen| seen.closed_at.is_some()));
        closed.sort_by_key(|seen| std::cmp::Reverse(seen.closed_at));
        closed.into_iter().take(SHOWN).cloned().collect()
    }
}

/// `open` is the approvals that the page shows.
pub(super) async fn notes(cx: &PageContext<'_>, open: &[Approval]) -> Markup {
    let mut closed = cx.closed.update(open, Timestamp::now());
    closed.retain(|seen| {
        cx.overview.approvals.iter().all(|own| own.approval_id != seen.approval.approval_id)
    });
    if closed.is_empty() {
        return html! {};
    }
    cx.rerender_on(tokio::time::sleep(SHOWN_FOR));
    let log = cx.call(ListAudit { page: Page { cursor: None, limit: Some(200) } }).await;
    let entries = log.map(|log| log.entries).unwrap_or_default();
    html! { @for seen in &closed { (note(seen, &entries)) } }
}

fn note(Seen { approval, shown_at, .. }: &Seen, newest_first: &[AuditEntry]) -> Markup {
    let is_answer = |entry: &&AuditEntry| {
        [Action::Approved, Action::Denied].iter().any(|action| action.as_str() == entry.action)
            && entry.thread_id.as_ref() == Some(&approval.thread_id)
            && entry.message.ends_with(&one_line(&approval.detail, 500))
            && entry.at >= *shown_at
    };
    html! {
        div.closed id={ "closed-" (approval.approval_id) } role="status" {
            (parts::callout(Tone::Plain, html! {
                p {
                    code { (one_line(&approval.detail, 80)) } " on " (approval.label)
                    @match newest_first.iter().rfind(is_answer) {
                        Some(answer) => { " was " (answer.action) " by " (printable(&answer.actor)) "." }
                        None => " is no longer pending. It was answered on another machine, or its run has ended.",
                    }
                }
            }))
        }
    }
}
