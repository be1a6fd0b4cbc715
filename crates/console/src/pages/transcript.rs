//! A page of a transcript.

use anstream::adapter::strip_str;
use envlink_lifecycle::{Item, ItemKind};
use envlink_policy::ProviderId;
use envlink_policy::text::printable;
use maud::{Markup, html};

use super::thread_view::ThreadView;
use crate::icons::Icon;

pub(super) fn page(work: &ThreadView, items: Vec<Item>, has_later: bool) -> Markup {
    let first = items.first().map_or(1, |item| item.position);
    let is_shell = work.provider.as_ref().is_some_and(ProviderId::is_shell);
    html! {
        // The page does not update this while its reader has scrolled up and `data-first` would change.
        ol.card.transcript.shell[is_shell] id="transcript" data-first=(first) tabindex="0" aria-label="Transcript" {
            @if first > 1 {
                li.more id="earlier" {
                    a.button rel="prev" href={ (work.address()) "?through=" (first - 1) } { "Earlier" }
                }
            }
            @for item in Item::join_replies(items) { (entry(work, &item, is_shell)) }
            @if has_later {
                li.more id="later" { a.button href=(work.address()) { "Jump to the latest" } }
            }
        }
    }
}

fn entry(work: &ThreadView, item: &Item, is_shell: bool) -> Markup {
    let sender = item.sender_thread_id.as_ref().filter(|id| id.as_str() != work.target());
    let heading = match item.kind {
        ItemKind::Message if is_shell => Some("Command"),
        ItemKind::Message if item.queued => Some("Queued message"),
        ItemKind::Message => Some("Message"),
        ItemKind::Question => Some("Question"),
        ItemKind::Plan => Some("Plan"),
        ItemKind::ToolResult | ItemKind::Diff | ItemKind::Thought => return folded(item),
        ItemKind::Notification => Some("Notification"),
        ItemKind::Report => Some("Report"),
        ItemKind::RefusedSend => Some("Refused send"),
        ItemKind::Unknown => Some("Unknown"),
        ItemKind::Reply | ItemKind::Tool | ItemKind::Approval | ItemKind::Note => None,
    };
    let icon = match item.kind {
        ItemKind::Tool => Some(Icon::Tool),
        ItemKind::Approval => Some(Icon::Shield),
        ItemKind::Note => Some(Icon::Alert),
        _ => None,
    };
    let text = match item.kind {
        ItemKind::Reply => output(&item.text()),
        _ => printable(&item.text()),
    };
    html! {
        li.{ "is-" (item.kind) }.stderr[item.stderr] {
            @if let Some(heading) = heading {
                b { (heading) @if let Some(sender) = sender { " " small { "from thread " (sender) } } }
            }
            @if let Some(icon) = icon { (icon) }
            pre { (text.trim_end_matches('\n')) }
        }
    }
}

/// Open at first only for a call that failed.
fn folded(item: &Item) -> Markup {
    let text = output(&item.text());
    let (summary, rest) = match item.kind {
        ItemKind::Diff => ("Diff", text.as_str()),
        ItemKind::Thought => ("Thought", text.as_str()),
        _ => text.split_once('\n').unwrap_or((&text, "")),
    };
    html! {
        @if item.failed || !rest.is_empty() {
            li.is-folded.stderr[item.failed] {
                details open[item.failed] { summary { (summary) } pre { (rest.trim_end_matches('\n')) } }
            }
        }
    }
}

/// Without its colours, and with each state of a progress bar on a line of its own.
fn output(text: &str) -> String {
    printable(&strip_str(text).to_string().replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn output_loses_its_colours_and_none_of_its_words() {
        assert_eq!(super::output("\u{1b}[32mok\u{1b}[0m\r\n1%\r2%\u{202e}"), "ok\n1%\n2%\\u{202e}");
    }
}
