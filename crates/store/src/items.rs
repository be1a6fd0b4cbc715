//! Transcripts. An item's content is in its row, or in an output file that the row points to.

use envlink_lifecycle::{Item, ItemDraft, Position};
use envlink_policy::ThreadId;
use jiff::Timestamp;
use rusqlite::Row;

use crate::Result;
use crate::output_folder::{Extent, OutputReader};
use crate::sql::{Sql, optional, parsed, signed, unsigned};
use crate::threads::Threads;

pub struct Items<'a>(pub(crate) &'a Sql);

#[derive(Debug, Clone, Copy)]
pub struct NewItem<'a> {
    pub run: u32,
    pub at: Timestamp,
    pub draft: &'a ItemDraft,
    pub sender: Option<&'a ThreadId>,
    /// Where its content is, if not in the draft.
    pub extent: Option<Extent>,
}

/// A stretch of a transcript. It ends early at the item that fills `bytes`.
#[derive(Debug, Clone, Copy)]
pub struct Window {
    pub after: Position,
    pub through: Option<Position>,
    pub bytes: usize,
}

/// What an item costs a window besides its content, so that many empty ones fill it too.
const OVERHEAD: usize = 32;

impl Items<'_> {
    pub fn append(&self, thread: &ThreadId, item: NewItem<'_>) -> Result<Position> {
        let NewItem { run, at, draft, sender, extent } = item;
        let position = self.last_position(thread)? + 1;
        self.0.write(
            "INSERT INTO items (thread, position, run, at, kind, stderr, call, failed, sender, content, file, start, length)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                self.seq(thread)?, signed(position), run, at.as_millisecond(), draft.kind.as_str(), draft.stderr,
                draft.call_id.map(signed), draft.failed, sender.map(ThreadId::as_str), &draft.content,
                extent.map(|own| own.file), extent.map(|own| signed(own.start)), extent.map(|own| signed(own.length)),
            ),
        )?;
        Ok(position)
    }

    pub fn last_position(&self, thread: &ThreadId) -> Result<Position> {
        let last =
            self.0.value("SELECT max(position) FROM items WHERE thread = ?", [self.seq(thread)?]);
        Ok(last?.map_or(0, i64::unsigned_abs))
    }

    pub fn get(&self, thread: &ThreadId, position: Position) -> Result<Option<Item>> {
        let window =
            Window { after: position.saturating_sub(1), through: Some(position), bytes: 1 };
        Ok(self.read(thread, window)?.pop())
    }

    /// The beginning of the window, in order.
    pub fn read(&self, thread: &ThreadId, window: Window) -> Result<Vec<Item>> {
        let mut items = self.select(
            "SELECT position, kind, content, stderr, sender, missing, run, file, start, length, at, call, failed
             FROM items WHERE thread = ? AND position > ? AND position <= ? ORDER BY position",
            thread,
            window,
        )?;
        // Every piece of a file that is gone reads as a gap.
        items.dedup_by(|next, last| {
            let are_gaps = last.is_gap() && next.is_gap();
            if are_gaps {
                *last = Item::gap(next.position, next.run, last.missing_bytes + next.missing_bytes);
            }
            are_gaps
        });
        Ok(items)
    }

    /// The end of the window, in order.
    pub fn read_end(&self, thread: &ThreadId, window: Window) -> Result<Vec<Item>> {
        let mut items = self.select(
            "SELECT position, kind, content, stderr, sender, missing, run, file, start, length, at, call, failed
             FROM items WHERE thread = ? AND position > ? AND position <= ? ORDER BY position DESC",
            thread,
            window,
        )?;
        items.reverse();
        Ok(items)
    }

    /// The last position that belongs to a run before `run`, if there was one.
    pub fn last_before_run(&self, thread: &ThreadId, run: u32) -> Result<Option<Position>> {
        let sql = "SELECT position FROM items WHERE thread = ? AND run < ? ORDER BY position DESC LIMIT 1";
        Ok(self.0.value(sql, (self.seq(thread)?, run))?.map(i64::unsigned_abs))
    }

    /// Where the final reply of `run` lies: what it wrote after its last tool call that it wrote
    /// anything after. `None` if it wrote nothing.
    pub fn final_reply(
        &self,
        thread: &ThreadId,
        run: u32,
        after: Position,
    ) -> Result<Option<(Position, Position)>> {
        let (thread, floor) = (self.seq(thread)?, signed(after));
        let end: Option<i64> = self.0.value(
            "SELECT position FROM items WHERE thread = ? AND position > ? AND run = ? AND kind = 'reply'
             ORDER BY position DESC LIMIT 1",
            (thread, floor, run),
        )?;
        let Some(end) = end else { return Ok(None) };
        let start: Option<i64> = self.0.value(
            "SELECT position FROM items WHERE thread = ? AND position > ? AND position < ?
             AND (run != ? AND kind = 'reply' OR kind = 'tool') ORDER BY position DESC LIMIT 1",
            (thread, floor, end, run),
        )?;
        Ok(Some((start.map_or(after, i64::unsigned_abs), end.unsigned_abs())))
    }

    fn seq(&self, thread: &ThreadId) -> Result<Option<i64>> {
        Threads(self.0).seq(thread)
    }

    fn select(&self, sql: &str, thread: &ThreadId, window: Window) -> Result<Vec<Item>> {
        let params =
            (self.seq(thread)?, signed(window.after), window.through.map_or(i64::MAX, signed));
        let mut files = self.0.output.reader(thread);
        self.0.rows_within(sql, params, window.bytes, |row| {
            let item = item(row, &mut files)?;
            let size = item.content.len() + OVERHEAD;
            Ok((item, size))
        })
    }
}

fn item(row: &Row<'_>, files: &mut OutputReader<'_>) -> Result<Item> {
    let (position, run) = (unsigned(row, 0)?, row.get(6)?);
    let content = match row.get(7)? {
        None => row.get(2)?,
        Some(file) => {
            let extent = Extent { file, start: unsigned(row, 8)?, length: unsigned(row, 9)? };
            let Some(content) = files.read(run, extent)? else {
                return Ok(Item::gap(position, run, extent.length));
            };
            content
        }
    };
    Ok(Item {
        position,
        kind: parsed(row, 1)?,
        content,
        stderr: row.get(3)?,
        sender_thread_id: optional(row, 4)?,
        missing_bytes: unsigned(row, 5)?,
        run,
        at: row.get::<_, Option<i64>>(10)?.and_then(|at| Timestamp::from_millisecond(at).ok()),
        call_id: row.get::<_, Option<i64>>(11)?.map(i64::unsigned_abs),
        failed: unsigned(row, 12)? != 0,
        queued: false,
    })
}
