//! A conversation as text, for a provider that cannot load it.

use crate::inbox::quote;
use crate::{Item, ItemKind};

/// Each item under its kind, and quoted, so that a reply cannot pass for the user's message.
pub fn entries(items: &[Item]) -> String {
    let entry = |item: &Item| {
        let who = match item.kind {
            ItemKind::Message => "You were asked",
            ItemKind::Reply => "You replied",
            ItemKind::Tool => "You used a tool",
            ItemKind::Question => "About a question of yours",
            ItemKind::Notification => "You were notified",
            ItemKind::ToolResult if item.failed => "It failed",
            ItemKind::ToolResult
            | ItemKind::Diff
            | ItemKind::Thought
            | ItemKind::Plan
            | ItemKind::Approval
            | ItemKind::Report
            | ItemKind::RefusedSend
            | ItemKind::Note
            | ItemKind::Unknown => {
                return None;
            }
        };
        Some(format!("{who}:\n{}", quote(&item.text())))
    };
    items.iter().filter_map(entry).collect()
}

/// What goes before the prompt.
pub fn framed(entries: &str) -> String {
    format!(
        "[envlink] This thread began in a conversation that you cannot load. Here is its transcript. \
         Carry on from it, and do not repeat work that is done.\n\n{entries}\n[envlink] The transcript ends here."
    )
}
