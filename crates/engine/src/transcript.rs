//! Writing a thread's transcript, and the excerpts that are made of it.

use envlink_lifecycle::{
    Attachment, Item, ItemDraft, ItemKind, Position, TaskState, Thread, history,
};
use envlink_policy::text::{abridged, ends};
use envlink_policy::{EnvironmentId, ThreadId, limits};
use envlink_store::{NewItem, Window};

use crate::disk::AttachmentsQuery;
use crate::effect::Topic;
use crate::failure::Result;
use crate::txn::Txn;

/// Enough bytes for a whole summary in any script.
const SUMMARY_BYTES: usize = limits::SUMMARY * 8;
/// How much of a conversation a new provider is given, in characters.
const HISTORY: usize = 100_000;

pub(crate) fn add(
    txn: &mut Txn<'_>,
    thread: &Thread,
    kind: ItemKind,
    text: &str,
    sender: Option<&ThreadId>,
) -> Result<()> {
    let (run, draft) = (thread.run().number, &ItemDraft::new(kind, text));
    txn.db.items.append(thread.id(), NewItem { run, at: txn.now, draft, sender, extent: None })?;
    txn.publish(Topic::Thread(thread.id().clone()));
    Ok(())
}

pub(crate) fn note(txn: &mut Txn<'_>, thread: &Thread, text: &str) -> Result<()> {
    add(txn, thread, ItemKind::Note, text, None)
}

/// Adds a message, and gives the thread the files that came with it from the machine `from`.
pub(crate) fn message(
    txn: &mut Txn<'_>,
    thread: &Thread,
    text: &str,
    sender: Option<&ThreadId>,
    from: &EnvironmentId,
    files: &[Attachment],
) -> Result<()> {
    if files.is_empty() {
        return add(txn, thread, ItemKind::Message, text, sender);
    }
    let (from, attachments) = (from.clone(), files.to_vec());
    let query = AttachmentsQuery { from, thread: thread.id().clone(), attachments };
    let paths = txn.disk.attachment_paths(query)?;
    // A shell's message is its command. It finds the files through its environment.
    let listed = if thread.facts().provider.is_shell() { &[] } else { paths.as_slice() };
    add(txn, thread, ItemKind::Message, &Attachment::announce(text, listed), sender)
}

pub(crate) fn last_item(txn: &Txn<'_>, thread: &ThreadId) -> Result<Option<Item>> {
    Ok(txn.db.items.get(thread, txn.db.items.last_position(thread)?)?)
}

/// The final reply of the thread's latest run, or its command's output.
pub(crate) fn summary(txn: &Txn<'_>, thread: &Thread, after: Position) -> Result<Option<String>> {
    let Some((after, through)) =
        txn.db.items.final_reply(thread.id(), thread.run().number, after)?
    else {
        return Ok(thread.facts().provider.is_shell().then(String::new));
    };
    let window = Window { after, through: Some(through), bytes: SUMMARY_BYTES };
    let text = |items: &[Item]| -> String {
        let text = |item: &Item| match item.kind {
            ItemKind::Reply => item.text().into_owned(),
            _ if item.is_gap() => format!("\n[... {} ...]\n", item.text()),
            _ => String::new(),
        };
        items.iter().map(text).collect()
    };
    excerpt(txn, thread, window, limits::SUMMARY, TaskState::MORE, text).map(Some)
}

/// What was said before the current run, for a provider that begins a new conversation.
pub(crate) fn history(txn: &mut Txn<'_>, thread: &Thread) -> Result<String> {
    let run = thread.run();
    let Some(through) = txn.db.items.last_before_run(thread.id(), run.number)? else {
        return Ok(String::new());
    };
    let window = Window { after: 0, through: Some(through), bytes: HISTORY * 2 };
    let text = |items: &[Item]| {
        let is_current =
            |item: &Item| Some(item.position) == run.message || thread.is_queued(item.position);
        let earlier = items.iter().filter(|item| !is_current(item)).cloned().collect();
        history::entries(&Item::join_replies(earlier))
    };
    let earlier =
        excerpt(txn, thread, window, HISTORY, "\n[... the middle is left out ...]\n> ", text)?;
    let what =
        "the provider began a new conversation, and was handed a transcript of the earlier one";
    note(txn, thread, what)?;
    Ok(history::framed(&earlier))
}

/// A part of the transcript as at most `max` characters: all of it, or its two ends.
fn excerpt(
    txn: &Txn<'_>,
    thread: &Thread,
    window: Window,
    max: usize,
    mark: &str,
    text: impl Fn(&[Item]) -> String,
) -> Result<String> {
    let head = txn.db.items.read(thread.id(), window)?;
    let read = head.last().map(|item| item.position);
    if read >= window.through {
        return Ok(abridged(&text(&head), max, mark));
    }
    let rest = Window { after: read.unwrap_or(window.after), ..window };
    let tail = txn.db.items.read_end(thread.id(), rest)?;
    let is_whole = tail.first().is_some_and(|first| Some(first.position - 1) == read);
    Ok(match is_whole {
        true => abridged(&text(&[head, tail].concat()), max, mark),
        false => ends(&text(&head), &text(&tail), max, mark),
    })
}
