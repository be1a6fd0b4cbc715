//! The index of the output files. The node writes and removes the files themselves.

use envlink_lifecycle::Position;
use envlink_policy::{ThreadId, limits};
use envlink_store::{OutputFile, RunOutput};

use crate::effect::Topic;
use crate::failure::Result;
use crate::txn::Txn;

pub fn files(txn: &Txn<'_>, thread: &ThreadId, run: u32) -> Result<Vec<OutputFile>> {
    Ok(txn.db.output_files.of_run(thread, run)?)
}

/// Replaces the items of files that have been removed by a gap.
pub fn forget_files(txn: &mut Txn<'_>, thread: ThreadId, run: u32, numbers: &[u32]) -> Result<()> {
    numbers.iter().try_for_each(|number| txn.db.output_files.remove(&thread, run, *number))?;
    txn.publish(Topic::Thread(thread));
    Ok(())
}

/// The runs, of one thread or of all, that have more output than is kept for good. Each comes with
/// whether it has ended.
pub fn spools(txn: &Txn<'_>, thread: Option<&ThreadId>) -> Result<Vec<(RunOutput, bool)>> {
    let with_state = |spool: RunOutput| {
        let run = txn.db.threads.get(&spool.thread)?.map(|thread| thread.run().clone());
        let has_ended = run.is_none_or(|run| run.number != spool.run || !run.is_under_way());
        Ok((spool, has_ended))
    };
    let spools = txn.db.output_files.runs_over(limits::RUN_OUTPUT_BYTES, thread)?;
    spools.into_iter().map(with_state).collect()
}

/// The spools of a thread's ended runs that its reader has been sent in full, having come to `sent`.
pub fn delivered(txn: &Txn<'_>, thread: &ThreadId, sent: Position) -> Result<Vec<RunOutput>> {
    let is_sent = |(spool, has_ended): (RunOutput, bool)| {
        (has_ended && spool.last_position <= sent).then_some(spool)
    };
    Ok(spools(txn, Some(thread))?.into_iter().filter_map(is_sent).collect())
}
