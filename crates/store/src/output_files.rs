//! The index of the output files: which items each holds, and how large it is.

use envlink_lifecycle::{Item, Position};
use envlink_policy::ThreadId;
use jiff::Timestamp;
use rusqlite::Row;

use crate::sql::{Sql, parsed, signed, unsigned};
use crate::threads::Threads;
use crate::{Extent, Result};

pub struct OutputFiles<'a>(pub(crate) &'a Sql);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OutputFile {
    pub number: u32,
    pub bytes: u64,
    pub last_position: Position,
}

/// The files of one run, taken together.
#[derive(Debug, Clone)]
pub struct RunOutput {
    pub thread: ThreadId,
    pub run: u32,
    pub bytes: u64,
    pub last_position: Position,
    pub written_at: Timestamp,
}

impl OutputFiles<'_> {
    /// Counts the extent of the item at `position` towards its file.
    pub fn add(
        &self,
        thread: &ThreadId,
        run: u32,
        position: Position,
        extent: Extent,
        now: Timestamp,
    ) -> Result<()> {
        let seq = self.seq(thread)?;
        self.0.write(
            "INSERT INTO output_files
                 (thread, run, number, bytes, first_position, last_position, written_at)
             VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6)
             ON CONFLICT DO UPDATE SET bytes = bytes + ?4, last_position = ?5, written_at = ?6",
            (seq, run, extent.file, signed(extent.cost()), signed(position), now.as_second()),
        )
    }

    /// In order.
    pub fn of_run(&self, thread: &ThreadId, run: u32) -> Result<Vec<OutputFile>> {
        self.0.rows(
            "SELECT number, bytes, last_position FROM output_files
             WHERE thread = ? AND run = ? ORDER BY number",
            (self.seq(thread)?, run),
            |row| {
                let (bytes, last_position) = (unsigned(row, 1)?, unsigned(row, 2)?);
                Ok(OutputFile { number: row.get(0)?, bytes, last_position })
            },
        )
    }

    /// The runs that have more than `bytes`, oldest first: of one thread, or of all.
    pub fn runs_over(&self, bytes: u64, thread: Option<&ThreadId>) -> Result<Vec<RunOutput>> {
        let (first, last) = match thread {
            Some(thread) => self.seq(thread).map(|seq| (seq, seq))?,
            None => (Some(0), Some(i64::MAX)),
        };
        self.0.rows(
            "SELECT (SELECT id FROM threads WHERE seq = thread), run, sum(bytes), max(last_position),
                    max(written_at) AS latest
             FROM output_files WHERE thread BETWEEN ? AND ?
             GROUP BY thread, run HAVING sum(bytes) > ? ORDER BY latest, thread, run",
            (first, last, signed(bytes)),
            run_output,
        )
    }

    /// Replaces the items of a file by a gap, which takes in the run's earlier gap.
    ///
    /// The gap takes the position of the last of them. So a reader that has missed anything has the gap
    /// still ahead of it, however far it had come.
    pub fn remove(&self, thread: &ThreadId, run: u32, number: u32) -> Result<()> {
        let seq = self.seq(thread)?;
        let span = self.0.row(
            "SELECT first_position, last_position FROM output_files
             WHERE thread = ? AND run = ? AND number = ?",
            (seq, run, number),
            |row| Ok((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?)),
        );
        let Some((first, last)) = span? else { return Ok(()) };
        let bytes = self.0.value(
            "SELECT sum(length) FROM items WHERE thread = ? AND position BETWEEN ? AND ?",
            (seq, first, last),
        );
        let bytes = bytes?.map_or(0, i64::unsigned_abs);
        let earlier = self.0.row(
            "SELECT position, missing FROM items
             WHERE thread = ? AND position < ? AND run = ? AND missing NOT NULL
             ORDER BY position DESC LIMIT 1",
            (seq, first, run),
            |row| Ok((row.get::<_, i64>(0)?, unsigned(row, 1)?)),
        );
        let (from, missing) = earlier?.unwrap_or((first, 0));

        self.0.write(
            "DELETE FROM items WHERE thread = ? AND position BETWEEN ? AND ?
             AND (file = ? OR missing NOT NULL)",
            (seq, from, last, number),
        )?;
        let gap = Item::gap(last.unsigned_abs(), run, missing + bytes);
        self.0.write(
            "INSERT INTO items (thread, position, run, kind, stderr, content, missing)
             VALUES (?, ?, ?, ?, 0, ?, ?)",
            (seq, last, run, gap.kind.as_str(), gap.content, signed(gap.missing_bytes)),
        )?;
        self.0.write(
            "DELETE FROM output_files WHERE thread = ? AND run = ? AND number = ?",
            (seq, run, number),
        )
    }

    fn seq(&self, thread: &ThreadId) -> Result<Option<i64>> {
        Threads(self.0).seq(thread)
    }
}

fn run_output(row: &Row<'_>) -> Result<RunOutput> {
    Ok(RunOutput {
        thread: parsed(row, 0)?,
        run: row.get(1)?,
        bytes: unsigned(row, 2)?,
        last_position: unsigned(row, 3)?,
        written_at: Timestamp::from_second(row.get(4)?).unwrap_or_default(),
    })
}
