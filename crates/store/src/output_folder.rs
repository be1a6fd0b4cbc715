//! The append-only files that hold runs' output: `output/THREAD/RUN.NUMBER`, beside the database.
//!
//! Bytes are written before the rows that point to them, and removed before those rows are. So a crash
//! leaves at worst a row whose bytes are gone, and that reads as a gap.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use envlink_policy::ThreadId;

/// A file is closed at the piece that takes it to this size. Output is dropped a file at a time.
pub const OUTPUT_FILE_BYTES: u64 = 4 << 20;
/// Each piece has a row, so against the limits it counts as at least this much.
const SMALLEST_PIECE: u64 = 64;

#[derive(Debug, Clone)]
pub struct OutputFolder(PathBuf);

/// Where a piece of a run's output is.
#[derive(Debug, Clone, Copy)]
pub struct Extent {
    pub file: u32,
    pub start: u64,
    pub length: u64,
}

/// Appends to one run's files. It blocks.
#[derive(Debug)]
pub struct OutputWriter {
    folder: OutputFolder,
    thread: ThreadId,
    run: u32,
    number: u32,
    open: Option<OpenFile>,
}

#[derive(Debug)]
struct OpenFile {
    file: File,
    length: u64,
    cost: u64,
}

/// Reads pieces of one thread's output, and keeps the last file open for the next piece.
pub(crate) struct OutputReader<'a> {
    folder: &'a OutputFolder,
    thread: &'a ThreadId,
    open: Option<((u32, u32), File)>,
}

impl OutputFolder {
    pub fn beside(database: &Path) -> Self {
        Self(database.with_file_name("output"))
    }

    /// Nothing is created before the first piece.
    pub fn writer(&self, thread: ThreadId, run: u32) -> OutputWriter {
        OutputWriter { folder: self.clone(), thread, run, number: 0, open: None }
    }

    pub(crate) fn reader<'a>(&'a self, thread: &'a ThreadId) -> OutputReader<'a> {
        OutputReader { folder: self, thread, open: None }
    }

    /// The threads that have files.
    pub fn threads(&self) -> Vec<ThreadId> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn remove_file(&self, thread: &ThreadId, run: u32, number: u32) -> io::Result<()> {
        match fs::remove_file(self.file(thread, run, number)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    pub fn of_thread(&self, thread: &ThreadId) -> PathBuf {
        self.0.join(thread.as_str())
    }

    fn file(&self, thread: &ThreadId, run: u32, number: u32) -> PathBuf {
        self.of_thread(thread).join(format!("{run}.{number}"))
    }
}

impl Extent {
    /// What it counts as against the limits.
    pub(crate) fn cost(self) -> u64 {
        self.length.max(SMALLEST_PIECE)
    }
}

impl OutputWriter {
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<Extent> {
        let open = match self.open.take() {
            Some(open) => open,
            None => OpenFile { file: self.create()?, length: 0, cost: 0 },
        };
        let open = self.open.insert(open);
        open.file.write_all(bytes)?;
        let extent = Extent { file: self.number, start: open.length, length: bytes.len() as u64 };
        open.length += extent.length;
        open.cost += extent.cost();
        if open.cost >= OUTPUT_FILE_BYTES {
            self.close_file()?;
        }
        Ok(extent)
    }

    /// Makes everything durable. A run may not be called completed before that.
    pub fn finish(mut self) -> io::Result<()> {
        self.close_file()?;
        // Windows cannot open a folder, and needs no sync of one.
        if cfg!(unix) && self.number > 0 {
            for folder in self.folder.of_thread(&self.thread).ancestors().take(3) {
                File::open(folder)?.sync_all()?;
            }
        }
        Ok(())
    }

    fn close_file(&mut self) -> io::Result<()> {
        let Some(open) = self.open.take() else { return Ok(()) };
        self.number += 1;
        open.file.sync_data()
    }

    /// A file of this name can be left only from before a restore, and no row points to it.
    fn create(&self) -> io::Result<File> {
        let (mut folder, mut file) = (fs::DirBuilder::new(), File::options());
        #[cfg(unix)]
        {
            std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
            std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
        }
        folder.recursive(true).create(self.folder.of_thread(&self.thread))?;
        let path = self.folder.file(&self.thread, self.run, self.number);
        file.write(true).create(true).truncate(true).open(path)
    }
}

impl OutputReader<'_> {
    /// `None` if the bytes are gone or damaged. That is no error, or a task whose summary needs them
    /// could never end.
    pub(crate) fn read(&mut self, run: u32, extent: Extent) -> io::Result<Option<Vec<u8>>> {
        match self.try_read(run, extent) {
            Ok(bytes) => Ok(Some(bytes).filter(|bytes| bytes.len() as u64 == extent.length)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) if is_out_of_descriptors(&error) => Err(error),
            Err(cause) => {
                tracing::error!(%cause, thread = %self.thread, "stored output cannot be read");
                Ok(None)
            }
        }
    }

    fn try_read(&mut self, run: u32, extent: Extent) -> io::Result<Vec<u8>> {
        let name = (run, extent.file);
        let file = match self.open.take().filter(|(open, _)| *open == name) {
            Some((_, file)) => file,
            None => File::open(self.folder.file(self.thread, run, extent.file))?,
        };
        let (_, file) = self.open.insert((name, file));
        file.seek(SeekFrom::Start(extent.start))?;
        let mut bytes = Vec::with_capacity(extent.length.min(OUTPUT_FILE_BYTES) as usize);
        file.take(extent.length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// ENFILE and EMFILE have these numbers on every Unix, and no `ErrorKind`.
fn is_out_of_descriptors(error: &io::Error) -> bool {
    cfg!(unix) && matches!(error.raw_os_error(), Some(23 | 24))
}
