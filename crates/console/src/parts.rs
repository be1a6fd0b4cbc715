//! The components that pages are built from.
//!
//! The templates escape markup. Text from an agent or a peer also goes through [`printable`], so that
//! it cannot hide characters or reverse the text around it.

use std::fmt::Display;

use envlink_lifecycle::Status;
use envlink_policy::Error;
use envlink_policy::text::printable;
use jiff::Timestamp;
use maud::{Markup, html};

use crate::icons::Icon;
use crate::prose::sentence;

/// Of a text that is longer than this many lines, the rest is folded.
const UNFOLDED_LINES: usize = 60;

/// The meaning of a colour.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tone {
    Plain,
    Busy,
    Good,
    Attention,
    Bad,
}

impl maud::Render for Tone {
    fn render_to(&self, buffer: &mut String) {
        buffer.push_str(match self {
            Self::Plain => "plain",
            Self::Busy => "busy",
            Self::Good => "good",
            Self::Attention => "attention",
            Self::Bad => "bad",
        });
    }
}

pub(crate) fn badge(tone: Tone, text: impl Display) -> Markup {
    html! { span.badge.(tone) { (text.to_string().replace('_', " ")) } }
}

pub(crate) fn status(status: Status) -> Markup {
    match status {
        Status::Running => badge(Tone::Busy, status),
        Status::Waiting | Status::Interrupted => badge(Tone::Attention, status),
        Status::CancelRequested => badge(Tone::Attention, "stopping"),
        Status::Completed => badge(Tone::Good, status),
        Status::Failed => badge(Tone::Bad, status),
        Status::Idle => badge(Tone::Busy, "delegating"),
        Status::Queued | Status::Cancelled => badge(Tone::Plain, status),
    }
}

/// A mode or an access.
pub(crate) fn mode(mode: impl Display) -> Markup {
    html! { span.mode data-mode=(mode.to_string()) { (mode.to_string()) } }
}

/// What follows a mode or an access.
pub(crate) fn sandbox(sandboxed: bool) -> Markup {
    html! { @if sandboxed { " " (badge(Tone::Good, "sandbox")) } }
}

/// The page's script shows it relative to now, and keeps it up to date.
pub(crate) fn time(at: Timestamp) -> Markup {
    html! { time datetime=(format!("{at:.0}")) { (format!("{at:.0}")) } }
}

/// As [`time`], for something that may not have happened yet.
pub(crate) fn time_or_never(at: Option<Timestamp>) -> Markup {
    at.map_or_else(|| html! { "never" }, time)
}

pub(crate) fn callout(tone: Tone, content: Markup) -> Markup {
    let icon = if tone == Tone::Good { Icon::Check } else { Icon::Alert };
    html! { div.callout.(tone) { (icon) div { (content) } } }
}

pub(crate) fn error(error: &Error) -> Markup {
    let content = html! {
        p { strong { (sentence(&error.message)) } }
        @if let Some(help) = error.help_for_people() { p { (sentence(&help)) } }
        @if let Some(stderr) = &error.stderr { pre { (printable(stderr)) } }
    };
    callout(Tone::Bad, content)
}

/// The placeholder for an empty list, with advice.
pub(crate) fn empty(icon: Icon, heading: &str, advice: Markup) -> Markup {
    html! { div.card.empty { (icon) h2 { (heading) } (advice) } }
}

pub(crate) fn back(address: &str, name: &str) -> Markup {
    html! { a.back href=(address) { (Icon::Back) (name) } }
}

pub(crate) fn hidden(name: &str, value: impl Display) -> Markup {
    html! { input type="hidden" name=(name) value=(value.to_string()); }
}

/// Where the page puts the answer to the form that this stands in.
pub(crate) fn outcome() -> Markup {
    html! { div.outcome data-keep aria-live="polite" {} }
}

/// One of several values of a field, with a name and a line that explains it.
pub(crate) fn radio(field: &str, value: &str, chosen: bool, name: &str, meaning: &str) -> Markup {
    choice("radio", field, value, chosen, described(name, meaning))
}

/// A field that is sent, with this value, only if it is ticked.
pub(crate) fn checkbox(
    field: &str,
    value: &str,
    chosen: bool,
    name: &str,
    meaning: &str,
) -> Markup {
    choice("checkbox", field, value, chosen, described(name, meaning))
}

fn choice(kind: &str, field: &str, value: &str, chosen: bool, words: Markup) -> Markup {
    html! {
        label.choice id={ (field) ":" (value) } {
            input type=(kind) name=(field) value=(value) checked[chosen];
            (words)
        }
    }
}

fn described(name: &str, meaning: &str) -> Markup {
    html! { span { b { (name) } @if !meaning.is_empty() { " " small { (meaning) } } } }
}

/// A line of text that may be left empty, with what then applies.
pub(crate) fn optional(field: &str, name: &str, hint: &str, usual: &str) -> Markup {
    html! {
        label.field id={ "field-" (field) } {
            span { (name) " " small { (hint) } }
            input type="text" name=(field) autocomplete="off" spellcheck="false" placeholder=(usual);
        }
    }
}

/// One entry of a `dl.properties`.
pub(crate) fn property(name: &str, value: impl maud::Render) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}

/// Links to the neighbours of a page of a list.
pub(crate) fn pager(newest: Option<String>, older: Option<String>) -> Markup {
    html! {
        @if newest.is_some() || older.is_some() {
            nav.pager aria-label="Pages" {
                @if let Some(address) = newest { a.button href=(address) { "Newest" } }
                @if let Some(address) = older { a.button rel="next" href=(address) { "Older" } }
            }
        }
    }
}

/// A unified diff, with its lines coloured. Every character of it is shown.
pub(crate) fn diff<'a>(lines: impl IntoIterator<Item = &'a str>) -> Markup {
    html! { pre.diff { @for line in diff_lines(lines) { (line) } } }
}

/// As [`diff`], with the end of a long one behind a click.
pub(crate) fn folded_diff(text: &str) -> Markup {
    let lines = diff_lines(text.split('\n'));
    let (head, rest) =
        lines.split_at(if lines.len() > 2 * UNFOLDED_LINES { UNFOLDED_LINES } else { lines.len() });
    html! {
        pre.diff { @for line in head { (line) } }
        @if !rest.is_empty() {
            details.rest {
                summary { "Show the other " (rest.len()) " lines" }
                pre.diff { @for line in rest { (line) } }
            }
        }
    }
}

/// As [`diff`], for lines that may begin in the middle of a hunk.
pub(crate) fn hunks(lines: &[&str]) -> Markup {
    html! { pre.diff { @for line in coloured(lines, 0) { (line) } } }
}

fn diff_lines<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<Markup> {
    let lines = Vec::from_iter(lines);
    coloured(&lines, lines.iter().position(|line| line.starts_with("@@")).unwrap_or(0))
}

fn coloured(lines: &[&str], headings: usize) -> Vec<Markup> {
    let line = |(index, line): (usize, &&str)| {
        let kind = match line.bytes().next() {
            _ if index < headings => "heading",
            Some(b'+') => "added",
            Some(b'-') => "removed",
            Some(b'@') => "hunk",
            _ => "context",
        };
        html! { span.(kind) { (printable(line)) "\n" } }
    };
    lines.iter().enumerate().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_error_is_text_even_between_backticks() {
        let shown = sentence("run `<img src=x>` or <b>\u{202e}").into_string();
        assert_eq!(shown, r"Run <code>&lt;img src=x&gt;</code> or &lt;b&gt;\u{202e}.");
    }
}
