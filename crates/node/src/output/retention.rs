//! How much of a run's output is kept, and for how long.
//!
//! A run spools up to `max_output_mib`, for readers that are behind. Some time after its end it is cut
//! down to [`limits::RUN_OUTPUT_BYTES`]. Either way the head and the tail stay, and a gap marks the rest.

use std::time::Duration;

use envlink_engine::{output, pruning};
use envlink_lifecycle::Position;
use envlink_platform::files::free_space;
use envlink_policy::{Result, ThreadId, limits};
use envlink_store::{OUTPUT_FILE_BYTES, OutputFile, RunOutput};

use crate::files::{blocking, disk_failure, remove_folder};
use crate::node::Node;

const KEPT: u64 = limits::RUN_OUTPUT_BYTES;
const HEAD_FILES: u64 = KEPT / 2 / OUTPUT_FILE_BYTES;
/// How long a finished run's spool waits for a reader: enough for an outage overnight.
const SPOOL_LIFE: Duration = Duration::from_hours(24);
/// When all spools together are larger than this many full ones, those of finished runs go.
const SPOOLS: u64 = 4;
/// With less room than this on the disk, nothing is spooled.
const LOW_DISK: u64 = 512 << 20;
/// So that no one transaction has many rows to delete.
const FILES_PER_WRITE: usize = 8;

/// The most that a run under way may keep now. Short of room, finished runs give theirs up first.
pub(super) async fn spool_limit(node: &Node) -> Result<u64> {
    if is_disk_low(node).await? {
        trim_finished(node).await?;
        if is_disk_low(node).await? {
            return Ok(KEPT);
        }
    }
    Ok(node.config().max_output_bytes())
}

/// Drops a run's output down to `limit`, but nothing after `through`. Returns the files that went.
pub(super) async fn trim(
    node: &Node,
    thread: &ThreadId,
    run: u32,
    limit: u64,
    through: Position,
) -> Result<Vec<OutputFile>> {
    let id = thread.clone();
    let files = node.read(move |txn| output::files(txn, &id, run)).await?;
    let dropped = surplus(&files, limit, through);
    for some in dropped.chunks(FILES_PER_WRITE) {
        let numbers = Vec::from_iter(some.iter().map(|file| file.number));
        let (folder, thread) = (node.output.clone(), thread.clone());
        // The files go first, which also makes room for the transaction.
        let (thread, numbers) = blocking(move || {
            let mut removed =
                numbers.iter().map(|number| folder.remove_file(&thread, run, *number));
            removed.try_for_each(|removed| removed.map_err(disk_failure))?;
            Ok((thread, numbers))
        })
        .await?;
        node.write(move |txn| output::forget_files(txn, thread, run, &numbers)).await?;
    }
    Ok(dropped)
}

/// The oldest files after the head that have to go for the rest to fit. The last one always stays.
fn surplus(files: &[OutputFile], limit: u64, through: Position) -> Vec<OutputFile> {
    let mut total: u64 = files.iter().map(|file| file.bytes).sum();
    let closed = files.split_last().map_or(files, |(_, closed)| closed);
    let middle = closed.iter().filter(|file| u64::from(file.number) >= HEAD_FILES);
    let goes = |file: &&OutputFile| {
        let goes = total > limit && file.last_position <= through;
        total -= file.bytes;
        goes
    };
    middle.take_while(goes).copied().collect()
}

/// Cuts down spools that their reader has been sent. What is still in flight is in the tail, and what a
/// failure leaves goes with the next pruning.
pub(crate) fn release(node: &Node, spools: Vec<RunOutput>) {
    for RunOutput { thread, run, .. } in spools {
        node.spawn(|node| async move { trim(&node, &thread, run, KEPT, Position::MAX).await });
    }
}

/// Cuts down the spools of finished runs that are old, or for which there is no room.
pub(super) async fn trim_finished(node: &Node) -> Result<()> {
    let spools = node.read(|txn| output::spools(txn, None)).await?;
    let mut total: u64 = spools.iter().map(|(spool, _)| spool.bytes).sum();
    let (budget, cutoff) = (node.config().max_output_bytes() * SPOOLS, node.cutoff(SPOOL_LIFE));
    for (spool, has_ended) in spools {
        if has_ended
            && !node.pacers.is_reading(&spool.thread)
            && (spool.written_at <= cutoff || total > budget || is_disk_low(node).await?)
        {
            trim(node, &spool.thread, spool.run, KEPT, Position::MAX).await?;
            total -= spool.bytes;
        }
    }
    Ok(())
}

/// Removes the files of threads that are gone, and cuts down old spools.
pub(crate) async fn prune(node: &Node) -> Result<()> {
    let folder = node.output.clone();
    for thread in blocking(move || Ok(folder.threads())).await? {
        let folder = node.output.of_thread(&thread);
        if node.read(move |txn| pruning::is_pruned(txn, &thread)).await? {
            remove_folder(folder).await?;
        }
    }
    trim_finished(node).await
}

async fn is_disk_low(node: &Node) -> Result<bool> {
    let state = node.home.state();
    blocking(move || Ok(free_space(&state).is_some_and(|free| free < LOW_DISK))).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dropped(count: u32, limit: u64, through: Position) -> Vec<u32> {
        let file = |number| OutputFile {
            number,
            bytes: OUTPUT_FILE_BYTES,
            last_position: 10 * u64::from(number + 1),
        };
        let files = Vec::from_iter((0..count).map(file));
        surplus(&files, limit, through).iter().map(|file| file.number).collect()
    }

    #[test]
    fn only_the_middle_goes_and_nothing_that_the_pacing_reader_still_needs() {
        assert_eq!(dropped(16, KEPT, Position::MAX), [0; 0]);
        assert_eq!(dropped(19, KEPT, Position::MAX), [8, 9, 10]);
        assert_eq!(dropped(19, KEPT, 109), [8, 9]);
        assert_eq!(dropped(11, 0, Position::MAX), [8, 9]);
    }
}
