//! Resuming an agent's task after its node went down.

use envlink_lifecycle::{ItemKind, Thread};

use crate::failure::Result;
use crate::transcript;
use crate::txn::Txn;

const RESUMED: &str = "[envlink] Your last turn was interrupted, because this machine's node went down. Some of your \
                       work may already be done. Check how far you got, and then continue.";

/// Queues a message that is part of the run's tasks, so that those outlast its end. Call before that end.
pub(super) fn queue(txn: &mut Txn<'_>, thread: &mut Thread) -> Result<()> {
    if !thread.can_resume() {
        return Ok(());
    }
    // The agent may not have saved its last message before it ended.
    let interrupted = thread
        .run()
        .message
        .map_or(Ok(None), |position| txn.db.items.get(thread.id(), position))?;
    let text = match interrupted.map(|item| item.text().into_owned()) {
        Some(again) if again.starts_with(RESUMED) => again,
        Some(message) => format!("{RESUMED} You were working on this:\n\n{message}"),
        None => RESUMED.to_owned(),
    };
    let position = txn.db.items.last_position(thread.id())? + 1;
    for mut task in txn.db.assignments.open_of(thread.id())? {
        if task.takes_messages() && !task.is_behind(thread) {
            task.join(position);
            txn.db.assignments.put(&task)?;
        }
    }
    thread.resume_with(position);
    transcript::add(txn, thread, ItemKind::Message, &text, None)
}
