//! Everything at a glance, with what waits for a person first.

use envlink_api::ThreadFilter;
use envlink_policy::Result;
use maud::html;

use super::{Page, PageContext, approvals, machines, threads, tree};
use crate::icons::Icon;

/// How many of each machine's threads it shows.
const LATEST: u32 = 8;

pub(super) async fn page(cx: &PageContext<'_>) -> Result<Page> {
    let waiting = cx.waiting();
    let (sources, all) = (tree::ListCursor::all(cx), ThreadFilter::default());
    let (cards, listing) =
        tokio::join!(approvals::cards(cx), tree::gather_open_first(cx, sources, &all, LATEST));
    let listing = listing?;
    let body = html! {
        section id="approvals" aria-labelledby="approvals-heading" {
            header.section {
                h1 id="approvals-heading" {
                    "Approvals" @if waiting > 0 { " " span.count { (waiting) } }
                }
                @if cx.is_owner() {
                    button.button.quiet type="button" id="notify" data-keep hidden aria-pressed="false" {
                        (Icon::Bell) span { "Notify me" }
                    }
                }
            }
            @if waiting == 0 {
                div.card.calm {
                    (Icon::Check)
                    p {
                        b { "Nothing waits for you." }
                        " Requests for approval from this machine and linked machines appear here."
                    }
                }
            }
            (cards)
        }
        section id="threads" {
            header.section { h2 { "Threads" } a href="#/threads" { "All threads" } }
            (threads::list(cx, &listing, false))
        }
        section id="machines" {
            header.section { h2 { "Machines" } a href="#/machines" { @if cx.is_owner() { "Manage" } @else { "All machines" } } }
            (machines::map(cx))
        }
    };
    Ok(Page { title: "Overview".into(), body })
}
