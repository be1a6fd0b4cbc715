//! A window of a transcript, as it is read.

use std::collections::HashMap;

use anstream::adapter::strip_str;
use envlink_lifecycle::{Item, ItemKind, Position, Status};
use envlink_policy::text::printable;
use maud::{Markup, html};

use super::thread_view::ThreadView;
use super::window::Window;
use crate::icons::Icon;
use crate::parts::{self, Tone};
use crate::{highlight, markdown};

/// For each tool call in the window, by its run and id: its result and its diff, as far as they are there.
type Calls<'a> = HashMap<(u32, u64), Vec<&'a Item>>;

struct Transcript<'a> {
    work: &'a ThreadView,
    calls: Calls<'a>,
    /// The run whose calls may still be at work.
    live_run: Option<u32>,
    latest_plan: Option<Position>,
}

/// `latest` is the thread's last position, which may be beyond the window.
pub(super) fn render(work: &ThreadView, window: &Window, latest: Position) -> Markup {
    let Window { items, first, around, has_later } = window;
    let transcript = Transcript {
        work,
        calls: calls(items),
        live_run: items
            .last()
            .map(|item| item.run)
            .filter(|_| !has_later && work.status == Status::Running),
        latest_plan: items
            .iter()
            .rfind(|item| item.kind == ItemKind::Plan)
            .map(|item| item.position),
    };
    let entries = Vec::from_iter(
        window.entries().filter_map(|(start, item)| Some((start, item, transcript.entry(item)?))),
    );
    let anchor = around
        .and_then(|around| entries.iter().map(|(start, ..)| *start).find(|start| *start > around));
    let turn = |id: &str, relation: &str, to: Position, name: &str| {
        html! { li.more id=(id) { a.button rel=(relation) href={ (work.address()) "?around=" (to) } data-around=(to) { (name) } } }
    };
    html! {
        div.reader id="reader" data-latest=(latest.max(window.last())) {
            ol.card.transcript id="transcript" data-first=(first) data-last=(window.last()) tabindex="0" aria-label="Transcript" {
                @if *first > 1 { (turn("earlier", "prev", first - 1, "Earlier")) }
                @for (start, item, content) in entries {
                    li.{ "is-" (item.kind) }.stderr[item.stderr] id={ "item-" (start) } data-anchor[Some(start) == anchor] { (content) }
                }
                @if *has_later { (turn("later", "next", window.last(), "Later")) }
            }
            button.button.primary type="button" id="newest" data-keep hidden { "Newer output" }
        }
    }
}

fn calls(items: &[Item]) -> Calls<'_> {
    let mut calls = Calls::new();
    for (key, item) in items.iter().filter_map(|item| Some(((item.run, item.call_id?), item))) {
        match item.kind {
            ItemKind::Tool => drop(calls.insert(key, Vec::new())),
            _ => calls.get_mut(&key).into_iter().for_each(|parts| parts.push(item)),
        }
    }
    calls
}

impl Transcript<'_> {
    /// `None` for an item that is shown with its tool call.
    fn entry(&self, item: &Item) -> Option<Markup> {
        let (text, is_shell) = (item.text(), self.work.is_shell());
        let call = item.call_id.and_then(|id| self.calls.get(&(item.run, id)));
        let titled = |heading: &str, content: Markup| {
            let sender =
                item.sender_thread_id.as_ref().filter(|id| id.as_str() != self.work.target());
            html! { b { (heading) @if let Some(sender) = sender { " " small { "from thread " (sender) } } } (content) }
        };
        Some(match item.kind {
            ItemKind::Message if is_shell => titled("Command", command(&text)),
            ItemKind::Message => {
                titled(if item.queued { "Queued message" } else { "Message" }, plain(&text))
            }
            ItemKind::Reply => reply(&text, is_shell),
            ItemKind::Tool => self.call(item, &text, call.map_or(&[], Vec::as_slice)),
            ItemKind::ToolResult | ItemKind::Diff if call.is_some() => return None,
            ItemKind::ToolResult | ItemKind::Diff => {
                self.call(item, "An earlier tool call", &[item])
            }
            ItemKind::Thought => {
                html! { details { summary { "Thought" } (markdown::render(&text)) } }
            }
            ItemKind::Plan if Some(item.position) == self.latest_plan => {
                titled("Plan", plan(&text))
            }
            ItemKind::Plan => html! { details { summary { "An earlier plan" } (plan(&text)) } },
            ItemKind::Approval => html! { (Icon::Shield) div { (approval(&text)) } },
            ItemKind::Note => html! { (Icon::Alert) (plain(&text)) },
            ItemKind::Report => titled("Report", reply(&text, is_shell)),
            ItemKind::Question => titled("Question", plain(&text)),
            ItemKind::Notification => titled("Notification", plain(&text)),
            ItemKind::RefusedSend => titled("Refused send", plain(&text)),
            ItemKind::Unknown => titled("Unknown", plain(&text)),
        })
    }

    /// A result's first line is its status. The call is open at first only if it failed.
    fn call(&self, item: &Item, title: &str, parts: &[&Item]) -> Markup {
        let of_kind = |kind| parts.iter().find(|part| part.kind == kind);
        let (result, diff) =
            (of_kind(ItemKind::ToolResult), of_kind(ItemKind::Diff).map(|diff| diff.text()));
        let text = result.map(|result| output(&result.text())).unwrap_or_default();
        let (status, printed) = text.split_once('\n').unwrap_or((&text, ""));
        let has_failed = result.is_some_and(|result| result.failed);
        let line = html! {
            (Icon::Tool) span.title { (printable(title)) }
            @match status {
                "" if self.live_run == Some(item.run) && item.call_id.is_some() => (parts::badge(Tone::Busy, "running")),
                "" => {}
                "completed" => (parts::badge(Tone::Good, status)),
                _ if has_failed => (parts::badge(Tone::Bad, status)),
                _ => (parts::badge(Tone::Plain, "ended")),
            }
        };
        html! {
            @if printed.is_empty() && diff.is_none() {
                div.call { (line) }
            } @else {
                details open[has_failed] {
                    summary.call { (line) }
                    @if !printed.is_empty() { pre.code { (printed) } }
                    @if let Some(diff) = diff { (parts::diff(diff.split('\n'))) }
                }
            }
        }
    }
}

/// A command's output, or an agent's Markdown.
pub(super) fn reply(text: &str, is_shell: bool) -> Markup {
    match is_shell {
        true => html! { pre { span { (output(text).trim_end_matches('\n')) } } },
        false => markdown::render(text),
    }
}

fn plain(text: &str) -> Markup {
    html! { p.text { (printable(text).trim_end_matches('\n')) } }
}

fn command(text: &str) -> Markup {
    html! { pre { (highlight::render(printable(text).trim_end_matches('\n'), "sh")) } }
}

fn approval(text: &str) -> Markup {
    let request = text.strip_prefix("needs approval (").and_then(|rest| rest.split_once("): "));
    match request {
        Some(("edit", detail)) => {
            html! { details { summary { "Asked to make an edit" } (parts::folded_diff(detail)) } }
        }
        Some((kind, detail)) => {
            html! { p { "Asked for approval (" (printable(kind)) ")" } pre.code { (printable(detail)) } }
        }
        None => plain(text),
    }
}

/// Each line is a step, after its mark.
fn plan(text: &str) -> Markup {
    html! {
        ul.plan {
            @for line in text.lines() {
                @let (class, state, step) = match line.split_at_checked("[ ] ".len()) {
                    Some(("[x] ", step)) => ("done", "Done: ", step),
                    Some(("[>] ", step)) => ("current", "Under way: ", step),
                    Some(("[ ] ", step)) => ("pending", "To do: ", step),
                    _ => ("pending", "", line),
                };
                li.(class) { span.spoken { (state) } (printable(step)) }
            }
        }
    }
}

/// Without its colours, and with each state of a progress bar on a line of its own.
fn output(text: &str) -> String {
    printable(&strip_str(text).to_string().replace("\r\n", "\n").replace('\r', "\n"))
}
