//! Writing a thread's transcript, and the digests that are made of it.

use envlink_lifecycle::{Attachment, Item, ItemKind, Position, TaskState, Thread};
use envlink_policy::text::{abridged, ends};
use envlink_policy::{EnvironmentId, Result, ThreadId, limits};
use envlink_store::{NewItem, Window};

use crate::attachments;
use crate::signals::Topic;
use crate::step::Step;

/// Enough bytes for a whole summary in any script.
const SUMMARY_BYTES: usize = limits::SUMMARY * 8;
/// How much of a conversation a new provider is handed, in characters.
const HANDOVER: usize = 100_000;

pub(crate) fn add_from(
    step: &mut Step<'_>,
    thread: &Thread,
    kind: ItemKind,
    text: &str,
    sender: Option<&ThreadId>,
) -> Result<Position> {
    let item =
        NewItem { run: thread.run().number, kind, content: text.as_bytes(), stderr: false, sender };
    step.publish(Topic::Thread(thread.id().clone()));
    Ok(step.tx.items.append(thread.id(), item)?)
}

/// Adds a message, and gives the thread the files that came with it from the machine `from`.
pub(super) fn message(
    step: &mut Step<'_>,
    thread: &Thread,
    text: &str,
    sender: Option<&ThreadId>,
    from: &EnvironmentId,
    files: &[Attachment],
) -> Result<Position> {
    let position = step.tx.items.last_position(thread.id())? + 1;
    let paths = attachments::hand_to(step, from, files, thread.id(), position)?;
    // A shell's message is its command. It finds the files through its environment.
    let listed = if thread.facts().provider.is_shell() { &[] } else { paths.as_slice() };
    add_from(step, thread, ItemKind::Message, &Attachment::announce(text, listed), sender)
}

pub(super) fn note(step: &mut Step<'_>, thread: &Thread, text: &str) -> Result<()> {
    add_from(step, thread, ItemKind::Note, text, None).map(drop)
}

/// The final reply of the thread's latest run, or its command's output.
pub(super) fn summary(step: &Step<'_>, thread: &Thread, after: Position) -> Result<Option<String>> {
    let Some((after, through)) =
        step.tx.items.final_reply(thread.id(), thread.run().number, after)?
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
    excerpt(step, thread, window, limits::SUMMARY, TaskState::MORE, text).map(Some)
}

/// What was said before the run under way, for a provider that begins a new conversation.
pub(super) fn handover(step: &mut Step<'_>, thread: &Thread) -> Result<String> {
    let run = thread.run();
    let Some(through) = step.tx.items.last_before_run(thread.id(), run.number)? else {
        return Ok(String::new());
    };
    let window = Window { after: 0, through: Some(through), bytes: HANDOVER * 2 };
    let text = |items: &[Item]| {
        let current =
            |item: &Item| Some(item.position) == run.message || thread.is_queued(item.position);
        let earlier = items.iter().filter(|item| !current(item)).cloned().collect();
        envlink_lifecycle::handover::entries(&Item::join_replies(earlier))
    };
    let earlier =
        excerpt(step, thread, window, HANDOVER, "\n[... the middle is left out ...]\n> ", text)?;
    note(
        step,
        thread,
        "the provider began a new conversation, and was handed a transcript of the earlier one",
    )?;
    Ok(envlink_lifecycle::handover::framed(&earlier))
}

/// A stretch of the transcript as at most `max` characters: all of it, or its two ends.
fn excerpt(
    step: &Step<'_>,
    thread: &Thread,
    window: Window,
    max: usize,
    mark: &str,
    text: impl Fn(&[Item]) -> String,
) -> Result<String> {
    let head = step.tx.items.read(thread.id(), window)?;
    let read = head.last().map(|item| item.position);
    if read >= window.through {
        return Ok(abridged(&text(&head), max, mark));
    }
    let tail = step
        .tx
        .items
        .read_end(thread.id(), Window { after: read.unwrap_or(window.after), ..window })?;
    let is_whole = tail.first().is_some_and(|first| Some(first.position - 1) == read);
    Ok(match is_whole {
        true => abridged(&text(&[head, tail].concat()), max, mark),
        false => ends(&text(&head), &text(&tail), max, mark),
    })
}
