//! A transcript's items as lines of text.

use envlink_lifecycle::{Item, ItemKind};
use envlink_policy::text::one_line;
use envlink_policy::{Code, Error};

const LONGEST_TITLE: usize = 200;
/// How much is shown of what a failed tool call printed.
const FAILURE_LINES: usize = 8;

/// The line to print for an item other than a reply, while a task is followed.
pub(super) fn progress_line(item: &Item) -> Option<String> {
    match item.kind {
        ItemKind::Tool => Some(format!("[tool] {}", one_line(&item.text(), LONGEST_TITLE))),
        ItemKind::ToolResult if item.failed => Some(labelled(item, FAILURE_LINES)),
        ItemKind::Plan => Some(labelled(item, usize::MAX)),
        ItemKind::Report | ItemKind::RefusedSend | ItemKind::Note | ItemKind::Unknown => {
            Some(format!("[{}] {}", item.kind, item.text()))
        }
        ItemKind::Reply | ItemKind::Thought | ItemKind::ToolResult | ItemKind::Diff => None,
        ItemKind::Message | ItemKind::Approval | ItemKind::Question | ItemKind::Notification => {
            None
        }
    }
}

/// An item under its kind, with its first line and at most `last` of the others.
pub(super) fn labelled(item: &Item, last: usize) -> String {
    let text = item.text();
    let mut lines = Vec::from_iter(text.trim_end().split('\n'));
    lines.drain(1..lines.len().saturating_sub(last).max(1));
    format!("[{}{}] {}", item.kind, if item.queued { ", queued" } else { "" }, lines.join("\n    "))
}

/// The error for a transcript with a gap.
pub(super) fn missing_output() -> Error {
    Error::new(Code::OrchestrationError, "the output is incomplete: a part is no longer stored")
        .help("have the command write it to a file, or raise `max_output_mib` where it runs")
}
