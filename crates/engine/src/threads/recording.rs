//! Storing what a run does.

use std::time::Duration;

use envlink_lifecycle::{ItemDraft, Outcome, Phase, Position, Usage};
use envlink_policy::{TaskId, ThreadId};
use envlink_store::{Extent, NewItem};

pub use super::approvals::{open as open_approval, withdraw};
pub use super::questions::open as open_question;
use super::runs;
use crate::effect::Topic;
use crate::failure::Result;
use crate::txn::Txn;
use crate::{lookup, transcript};

/// How often work alone moves `lastActivityAt`, each time at the cost of an event on the link.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// The events of a run that one transaction stores.
#[derive(Default)]
pub struct Batch {
    /// An item with an extent has had its content moved there.
    pub items: Vec<(ItemDraft, Option<Extent>)>,
    pub conversation: Option<String>,
    pub wants_history: bool,
    pub usage: Option<Usage>,
    /// The messages that the run has taken.
    pub steered: Vec<Position>,
}

#[derive(Default)]
pub struct Stored {
    /// Of the items in files: their size, and the position of the last.
    pub bytes: u64,
    pub last_position: Position,
    /// If there were any: the open tasks that the run works for.
    pub tasks: Vec<TaskId>,
    pub history: Option<String>,
}

pub fn store(txn: &mut Txn<'_>, id: &ThreadId, run: u32, batch: Batch) -> Result<Stored> {
    let (mut thread, mut stored) = (lookup::load_thread(txn, id)?, Stored::default());
    for (draft, extent) in &batch.items {
        let position = txn
            .db
            .items
            .append(id, NewItem { run, at: txn.now, draft, sender: None, extent: *extent })?;
        if let Some(extent) = extent {
            txn.db.output_files.add(id, run, position, *extent, txn.now)?;
            (stored.last_position, stored.bytes) = (position, stored.bytes + extent.length);
        }
    }
    if let Some(usage) = batch.usage {
        for mut task in
            txn.db.assignments.open_of(id)?.into_iter().filter(|task| !task.is_behind(&thread))
        {
            task.state.usage.get_or_insert_default().add(usage);
            txn.db.assignments.put(&task)?;
        }
    }
    if stored.bytes > 0 {
        let open = txn.db.assignments.open_of(id)?.into_iter();
        stored.tasks =
            open.filter(|own| own.state.first_position > 0).map(|own| own.task_id).collect();
    }
    stored.history = batch.wants_history.then(|| transcript::history(txn, &thread)).transpose()?;
    txn.publish(Topic::Thread(id.clone()));
    let conversation = batch.conversation.filter(|new| thread.conversation.as_ref() != Some(new));
    batch.steered.iter().for_each(|message| thread.mark_steered(*message));
    if conversation.is_some()
        || !batch.steered.is_empty()
        || txn.now >= thread.last_activity_at + HEARTBEAT
    {
        thread.conversation = conversation.or(thread.conversation);
        runs::save(txn, &mut thread, None)?;
    }
    Ok(stored)
}

/// Adds a note of the node's to a thread's transcript.
pub fn note(txn: &mut Txn<'_>, id: &ThreadId, text: &str) -> Result<()> {
    let thread = lookup::load_thread(txn, id)?;
    transcript::note(txn, &thread, text)
}

/// Stores how run `number` ended, or, without an outcome, that a stop has taken effect.
pub fn end(
    txn: &mut Txn<'_>,
    id: &ThreadId,
    number: u32,
    outcome: Option<Outcome>,
    has_process: bool,
) -> Result<()> {
    let thread = lookup::load_thread(txn, id)?;
    let outcome = match &thread.run().phase {
        _ if thread.run().number != number => None,
        // The stop is still in the worker's queue, and ends the run once the process is gone.
        Phase::Stopping(_) if has_process => None,
        Phase::Stopping(why) => Some(why.clone().into()),
        _ => outcome,
    };
    outcome.map_or(Ok(()), |outcome| runs::end(txn, thread, outcome))
}
