//! The part of a transcript that a page holds: its end, or a page on either side of a position.
//!
//! A reader moves through a long one by turning to the edge of the window, which then is its middle. An
//! agent's window begins and ends between whole replies and tool calls, where it can.

use envlink_api::{ReadThread, ReadThreadEnd, Thread};
use envlink_lifecycle::{Item, ItemKind, Position};
use envlink_policy::{Result, ThreadRef};

use super::PageContext;

/// How many more pages are read to find where a long reply begins.
const MORE_PAGES: usize = 3;

pub(super) struct Window {
    /// With the pieces of each reply joined, except across `around`.
    pub(super) items: Vec<Item>,
    /// The position of the first piece of the first item.
    pub(super) first: Position,
    pub(super) around: Option<Position>,
    pub(super) has_later: bool,
}

pub(super) async fn read(
    cx: &PageContext<'_>,
    of: &ThreadRef,
    around: Option<Position>,
) -> Result<(Thread, Window)> {
    let (environment, thread) = (Some(of.environment_id.to_string()), of.thread_id.to_string());
    let through = |through_position| {
        cx.call(ReadThreadEnd {
            environment: environment.clone(),
            thread: thread.clone(),
            through_position,
        })
    };
    let end = through(around).await?;
    let (is_agent, mut items) = (!end.thread.provider_instance_id.is_shell(), end.items);

    for _ in (0..MORE_PAGES).filter(|_| is_agent) {
        let first = first_of(&items);
        match items.iter().position(begins_entry) {
            _ if first <= 1 => break,
            Some(cut) if size(&items[..cut]) <= size(&items[cut..]) => {
                items.drain(..cut);
                break;
            }
            _ => drop(items.splice(..0, through(Some(first - 1)).await?.items)),
        }
    }
    let mut window = Window {
        first: first_of(&items),
        items: Item::join_replies(items),
        around,
        has_later: false,
    };

    if let Some(after_position) = around {
        let mut later = cx
            .call(ReadThread { environment, thread, after_position, limit: Some(u32::MAX) })
            .await?;
        if let Some(cut) = later
            .items
            .iter()
            .rposition(begins_entry)
            .filter(|cut| *cut > 0 && is_agent && later.has_more)
        {
            later.items.truncate(cut);
        }
        window.has_later = later.has_more;
        window.items.extend(later.items);
    }
    Ok((end.thread, window))
}

impl Window {
    pub(super) fn last(&self) -> Position {
        self.items.last().map_or(0, |item| item.position)
    }

    /// Each item, with the position of its first piece.
    pub(super) fn entries(&self) -> impl Iterator<Item = (Position, &Item)> {
        let later = self.items.iter().map(|item| item.position.saturating_add(1));
        std::iter::once(self.first).chain(later).zip(&self.items)
    }
}

fn first_of(items: &[Item]) -> Position {
    items.first().map_or(1, |item| item.position)
}

/// Any other item may be the rest of one before it.
fn begins_entry(item: &Item) -> bool {
    !matches!(
        item.kind,
        ItemKind::Reply | ItemKind::Thought | ItemKind::ToolResult | ItemKind::Diff
    )
}

fn size(items: &[Item]) -> usize {
    items.iter().map(|item| item.content.len()).sum()
}
