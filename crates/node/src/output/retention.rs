//! How much of a run's output is kept, and for how long.
//!
//! A run spools up to `max_output_mib`, for readers that are behind. Some time after its end it is cut
//! down to [`limits::RUN_OUTPUT_BYTES`]. Either way the head and the tail stay, and a gap marks the rest.

use std::time::Duration;

use envlink_lifecycle::Position;
use envlink_platform::files::free_space;
use envlink_policy::{Result, ThreadId, limits};
use envlink_store::{OUTPUT_FILE_BYTES, OutputFile, RunOutput};

use crate::disk::{blocking, disk_failure};
use crate::node::Node;
use crate::signals::Topic;
use crate::step::Step;

const KEPT: u64 = limits::RUN_OUTPUT_BYTES;
const HEAD_FILES: u64 = KEPT / 2 / OUTPUT_FILE_BYTES;
/// How long a finished run's spool waits for a reader: enough for an outage overnight.
const SPOOL_LIFE: Duration = Duration::from_hours(24);
/// When all spools together are larger than this many full ones, those of finished runs go.
const SPOOLS: u64 = 4;
/// With less room than this on the disk, nothing is spooled.
const LOW_DISK: u64 = 512 << 20;
/// So that no one transaction has many rows to delete.
const FILES_PER_STEP: usize = 8;

/// The most that a run under way may keep now. Short of room, finished runs give theirs up first.
pub(super) async fn spool_limit(node: &Node) -> Result<u64> {
    if is_disk_low(node).await? {
        trim_finished(node).await?;
        if is_disk_low(node).await? {
            return Ok(KEPT);
        }
    }
    Ok(node.config.max_output_bytes())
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
    let files = node.step(move |step| Ok(step.tx.output_files.of_run(&id, run)?)).await?;
    let dropped = surplus(&files, limit, through);
    for some in dropped.chunks(FILES_PER_STEP) {
        let numbers = Vec::from_iter(some.iter().map(|file| file.number));
        let (folder, thread) = (node.store.output.clone(), thread.clone());
        // The files go first, which also makes room for the transaction.
        let (thread, numbers) = blocking(move || {
            let mut removed =
                numbers.iter().map(|number| folder.remove_file(&thread, run, *number));
            removed.try_for_each(|removed| removed.map_err(disk_failure))?;
            Ok((thread, numbers))
        })
        .await?;
        let forget = move |step: &mut Step<'_>| {
            for number in numbers {
                step.tx.output_files.remove(&thread, run, number)?;
            }
            step.publish(Topic::Thread(thread));
            Ok(())
        };
        node.step(forget).await?;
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

/// The finished runs of a thread whose spools have served their purpose, now that the reader that
/// started them has been sent everything through `sent`. What is still in flight is in the tail.
pub(crate) fn delivered(
    step: &Step<'_>,
    thread: &ThreadId,
    sent: Position,
) -> Result<Vec<RunOutput>> {
    let mut spools = Vec::new();
    for spool in step.tx.output_files.runs_over(KEPT, Some(thread))? {
        if spool.last_position <= sent && is_finished(step, &spool)? {
            spools.push(spool);
        }
    }
    Ok(spools)
}

/// Cuts these spools down in the background. What a failure leaves goes with the next pruning.
pub(crate) fn release(node: &Node, spools: Vec<RunOutput>) {
    for spool in spools {
        let node = node.clone();
        node.runtime
            .clone()
            .spawn(async move { trim(&node, &spool.thread, spool.run, KEPT, Position::MAX).await });
    }
}

/// Cuts down the spools of finished runs that are old, or for which there is no room.
pub(super) async fn trim_finished(node: &Node) -> Result<()> {
    let found = node.step(|step| {
        let (mut total, mut finished) = (0, Vec::new());
        let cutoff = step.node.clock.cutoff(step.now, SPOOL_LIFE);
        for spool in step.tx.output_files.runs_over(KEPT, None)? {
            total += spool.bytes;
            if is_finished(step, &spool)? {
                finished.push((spool.written_at <= cutoff, spool));
            }
        }
        Ok((total, finished))
    });
    let (mut total, finished) = found.await?;
    let budget = node.config.max_output_bytes() * SPOOLS;
    for (is_old, spool) in finished {
        if !node.workers.pacers.is_reading(&spool.thread)
            && (is_old || total > budget || is_disk_low(node).await?)
        {
            trim(node, &spool.thread, spool.run, KEPT, Position::MAX).await?;
            total -= spool.bytes;
        }
    }
    Ok(())
}

/// Removes the files of threads that are gone, and cuts down old spools.
pub(crate) async fn prune(node: &Node) -> Result<()> {
    let folder = node.store.output.clone();
    for thread in blocking(move || Ok(folder.threads())).await? {
        let folder = node.store.output.of_thread(&thread);
        if node.step(move |step| Ok(step.tx.threads.get(&thread)?.is_none())).await? {
            blocking(move || std::fs::remove_dir_all(folder).map_err(disk_failure))
                .await
                .unwrap_or_else(|cause| tracing::warn!(%cause, "old output could not be removed"));
        }
    }
    trim_finished(node).await
}

fn is_finished(step: &Step<'_>, spool: &RunOutput) -> Result<bool> {
    let thread = step.tx.threads.get(&spool.thread)?;
    Ok(thread.is_none_or(|thread| thread.run().number != spool.run || !thread.run().is_under_way()))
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
