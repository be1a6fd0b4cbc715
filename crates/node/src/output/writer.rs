//! Storing one run's output and tool calls.

use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use envlink_engine::threads::recording::Stored;
use envlink_lifecycle::{ItemDraft, ItemKind, Position};
use envlink_platform::files::free_space;
use envlink_policy::{Code, Error, Result, TaskId, ThreadId, limits};
use envlink_store::{Extent, OutputWriter};

use super::retention;
use super::window::Window;
use crate::files::blocking;
use crate::node::Node;

/// A run's first bytes are stored in their rows. Most runs print no more, and so need no file or sync.
const INLINE_BYTES: u64 = 16 << 10;
/// Output leaves this much of the disk to the store, so that the run's end can still be recorded.
const RESERVE: u64 = 2 << 20;
/// How far a run may get ahead of its pacing reader: enough for both to work at the same time.
const LEAD: u64 = 4 << 20;
/// The part of a run's limit that its first bytes take up, also once they have been read.
const HEAD: u64 = limits::RUN_OUTPUT_BYTES / 2;

/// A run whose output is being dropped unread pauses for this many times as long as it has used the
/// disk. Its pipe fills meanwhile, so a command that prints without end slows only itself.
const FLOOD_PAUSE: u32 = 4;
/// A stop is not heard during that pause.
const LONGEST_FLOOD_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Writer {
    node: Node,
    thread: ThreadId,
    run: u32,
    /// Away while it writes, and after that has failed.
    files: Option<OutputWriter>,
    written: u64,
    /// The latest file, and the one at whose start the limit was last applied.
    file: u32,
    checked_file: u32,
    /// The open tasks that the run works for. Only their readers set its pace.
    tasks: Vec<TaskId>,
    /// How far the run may be ahead of its pacing reader, and how far while other runs are queued.
    lead: Window,
    spool: Window,
    /// The furthest that a pacing reader is known to have come.
    delivered: Position,
    has_dropped_unread: bool,
}

impl Writer {
    pub(crate) fn new(node: Node, thread: ThreadId, run: u32) -> Self {
        Self {
            files: Some(node.output.writer(thread.clone(), run)),
            spool: Window::new(node.config().max_output_bytes().saturating_sub(HEAD)),
            node,
            thread,
            run,
            written: 0,
            file: 0,
            checked_file: 0,
            tasks: Vec::new(),
            lead: Window::new(LEAD),
            delivered: 0,
            has_dropped_unread: false,
        }
    }

    /// Moves the content of items to the run's files, and notes where it is.
    pub(crate) async fn write(&mut self, items: &mut [(ItemDraft, Option<Extent>)]) -> Result<()> {
        let (mut filed, mut contents) = (Vec::new(), Vec::new());
        // Notes stay in their rows, where no limit on output drops them.
        for (item, extent) in items.iter_mut().filter(|(item, _)| item.kind != ItemKind::Note) {
            self.written += item.content.len() as u64;
            if self.written > INLINE_BYTES && !item.content.is_empty() {
                contents.push(std::mem::take(&mut item.content));
                filed.push(extent);
            }
        }
        if filed.is_empty() {
            return Ok(());
        }
        let mut files = self.files.take().ok_or_else(|| failure(ErrorKind::Other.into()))?;
        let state = self.node.home.state();
        let (files, extents) = blocking(move || {
            let needed = RESERVE + contents.iter().map(|bytes| bytes.len() as u64).sum::<u64>();
            if free_space(&state).is_some_and(|free| free < needed) {
                return Err(failure(ErrorKind::StorageFull.into()));
            }
            let extents = contents.iter().map(|bytes| files.append(bytes));
            let extents = extents.collect::<io::Result<Vec<_>>>().map_err(failure)?;
            Ok((files, extents))
        })
        .await?;
        self.files = Some(files);
        for (place, extent) in filed.into_iter().zip(extents) {
            (*place, self.file) = (Some(extent), extent.file);
        }
        Ok(())
    }

    /// After the commit of items whose writing `began` then: keeps the run within its limit.
    pub(crate) async fn committed(&mut self, stored: Stored, began: Instant) -> Result<()> {
        if stored.bytes == 0 {
            return Ok(());
        }
        self.tasks = stored.tasks;
        self.lead.extend(stored.last_position, stored.bytes);
        self.spool.extend(stored.last_position, stored.bytes);
        let reader = self.reader();
        if std::mem::replace(&mut self.checked_file, self.file) != self.file && self.is_large() {
            let limit = retention::spool_limit(&self.node).await?;
            self.spool.limit = limit.saturating_sub(HEAD);
            let through = reader.unwrap_or(Position::MAX);
            let dropped =
                retention::trim(&self.node, &self.thread, self.run, limit, through).await?;
            self.has_dropped_unread |=
                dropped.iter().any(|file| file.last_position > self.delivered);
        }
        if self.has_dropped_unread && reader.is_none() {
            tokio::time::sleep((began.elapsed() * FLOOD_PAUSE).min(LONGEST_FLOOD_PAUSE)).await;
        }
        Ok(())
    }

    /// Whether the run has to wait for its pacing reader.
    pub(crate) fn is_ahead(&mut self) -> bool {
        let due =
            if self.node.has_queue.load(Ordering::SeqCst) { self.spool.due } else { self.lead.due };
        due > 0 && self.reader().is_some_and(|sent| sent < due)
    }

    /// Makes the output durable. Returns a note for the run's outcome if some was dropped unread.
    pub(crate) async fn finish(mut self) -> Result<Option<String>> {
        if let Some(files) = self.files.take().filter(|_| self.written > INLINE_BYTES) {
            blocking(move || files.finish().map_err(failure)).await?;
        }
        if self.is_large() {
            // The run's own output is stored, whatever becomes of the others'.
            let _ = retention::trim_finished(&self.node).await;
        }
        let note = "the middle of its output is left out: it printed more than the node could keep";
        Ok(self.has_dropped_unread.then(|| note.to_owned()))
    }

    fn is_large(&self) -> bool {
        (u64::from(self.file) + 1) * envlink_store::OUTPUT_FILE_BYTES > limits::RUN_OUTPUT_BYTES
    }

    fn reader(&mut self) -> Option<Position> {
        let sent = self.node.pacers.position(&self.thread, &self.tasks)?;
        self.delivered = self.delivered.max(sent);
        Some(sent)
    }
}

fn failure(cause: io::Error) -> Error {
    tracing::error!(%cause, "output could not be written");
    let what = match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "is on a full disk",
        _ => "cannot be written",
    };
    Error::new(Code::OrchestrationError, format!("the node's store {what}"))
}
