//! Telling that files have not been touched, in less time than git takes to find what has changed.

use std::collections::HashSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bstr::io::BufReadExt;
use bstr::{BStr, BString, ByteSlice};
use envlink_platform::files::changed_at;
use envlink_policy::Result;

use crate::git::disk;
use crate::parallel::both;

/// Differs whenever a file's content, name or permissions have changed, or the names in a folder.
pub(crate) type Version = u64;

/// No file has it.
const UNKNOWN: Version = 1;
/// How many paths are looked at together, by two threads.
const BATCH: usize = 4_096;
const BUFFER_BYTES: usize = 1 << 16;

/// A file that lists some paths below a folder with their versions, as `VERSION PATH`, each ended by NUL. It is
/// never in memory whole.
pub(crate) struct Stamp {
    file: PathBuf,
    top: PathBuf,
}

/// A stamp that is being written. It gets its name last, since a truncated one would look complete.
pub(crate) struct Draft<'a> {
    stamp: &'a Stamp,
    to: BufWriter<File>,
    batch: Vec<BString>,
}

/// Some of a stamp's paths, as hashes under a random key, which take a fraction of the memory.
#[derive(Default)]
pub(crate) struct Paths {
    key: RandomState,
    hashes: HashSet<u64>,
}

impl Stamp {
    pub(crate) fn new(file: PathBuf, top: &Path) -> Self {
        Self { file, top: top.to_owned() }
    }

    /// A power cut can leave it empty, which must not read as nothing being touched.
    pub(crate) fn exists(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.len() > 0)
    }

    pub(crate) fn draft(&self) -> Result<Draft<'_>> {
        let to = File::create(self.draft_file()).map_err(disk)?;
        Ok(Draft { stamp: self, to: BufWriter::with_capacity(BUFFER_BYTES, to), batch: Vec::new() })
    }

    /// Writes it again, with the present versions of `paths`.
    pub(crate) fn renew(&self, paths: &HashSet<BString>) -> Result<()> {
        let mut draft = self.draft()?;
        self.for_each(|was, path| {
            draft.write(if paths.contains(path) { version(&self.top, path) } else { was }, path)
        })?;
        draft.save()
    }

    pub(crate) fn touched(&self) -> Result<HashSet<BString>> {
        let every_other = |mut is_own: bool| {
            let mut touched = HashSet::new();
            self.for_each(|was, path| {
                if is_own && version(&self.top, path) != was {
                    touched.insert(path.to_owned());
                }
                is_own = !is_own;
                Ok(())
            })
            .map(|()| touched)
        };
        let (mut touched, more) = both(|| every_other(true), || every_other(false))?;
        touched.extend(more);
        Ok(touched)
    }

    pub(crate) fn paths_except(&self, others: &HashSet<BString>) -> Result<Paths> {
        let mut paths = Paths::default();
        self.for_each(|_, path| {
            paths.hashes.extend((!others.contains(path)).then(|| paths.key.hash_one(path)));
            Ok(())
        })?;
        Ok(paths)
    }

    fn for_each(&self, mut each: impl FnMut(Version, &BStr) -> io::Result<()>) -> Result<()> {
        let file = File::open(&self.file).map_err(disk)?;
        let mut entries = BufReader::with_capacity(BUFFER_BYTES, file);
        let read = entries.for_byte_record(0, |entry| {
            let (version, path) = entry.split_once_str(" ").unwrap_or_default();
            let version = str::from_utf8(version).ok().and_then(|text| text.parse().ok());
            each(version.unwrap_or(UNKNOWN), path.as_bstr()).map(|()| true)
        });
        read.map_err(disk)
    }

    fn draft_file(&self) -> PathBuf {
        self.file.with_added_extension("new")
    }
}

impl Draft<'_> {
    pub(crate) fn add(&mut self, path: BString) -> Result<()> {
        self.batch.push(path);
        if self.batch.len() < BATCH { Ok(()) } else { self.write_batch() }
    }

    /// The stamp will never say that nothing was touched.
    pub(crate) fn make_inexact(&mut self) -> Result<()> {
        self.write(UNKNOWN, b"").map_err(disk)
    }

    pub(crate) fn save(mut self) -> Result<()> {
        self.write_batch()?;
        self.to.flush().map_err(disk)?;
        fs::rename(self.stamp.draft_file(), &self.stamp.file).map_err(disk)
    }

    fn write_batch(&mut self) -> Result<()> {
        let paths = std::mem::take(&mut self.batch);
        let (first, second) = paths.split_at(paths.len() / 2);
        let top = &self.stamp.top;
        let look =
            |half: &[BString]| Ok(Vec::from_iter(half.iter().map(|path| version(top, path))));
        let (first, second) = both(|| look(first), || look(second))?;
        let mut entries = first.into_iter().chain(second).zip(&paths);
        entries.try_for_each(|(now, path)| self.write(now, path)).map_err(disk)
    }

    fn write(&mut self, version: Version, path: &[u8]) -> io::Result<()> {
        write!(self.to, "{version} ")?;
        self.to.write_all(path)?;
        self.to.write_all(&[0])
    }
}

impl Paths {
    pub(crate) fn contains(&self, path: &BStr) -> bool {
        self.hashes.contains(&self.key.hash_one(path))
    }
}

/// 0 for a path that is not there.
pub(crate) fn version(top: &Path, path: &[u8]) -> Version {
    let Ok(file) = top.join(path.to_path_lossy()).symlink_metadata() else { return 0 };
    let since =
        changed_at(&file).ok().and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
    (since.unwrap_or_default().as_nanos() as u64) ^ file.len().rotate_left(40)
}

/// Writes `file` until the clock of its disk has moved on, which takes up to two seconds. Returns a time
/// that is after every earlier change on that disk, and not after any later one.
pub(crate) fn next_tick(file: &Path) -> Result<SystemTime> {
    let write = || fs::write(file, "\n").and_then(|()| changed_at(&file.metadata()?)).map_err(disk);
    let (first, mut now) = (write()?, write()?);
    for _ in 0..2_000 {
        if now != first {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
        now = write()?;
    }
    Ok(now)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(paths: &[&str]) -> HashSet<BString> {
        paths.iter().map(|path| BString::from(*path)).collect()
    }

    #[test]
    fn every_touched_path_is_found_on_both_sides_of_a_batch() {
        let folder = tempfile::tempdir().unwrap();
        let stamp = Stamp::new(folder.path().join("stamp"), folder.path());
        let mut draft = stamp.draft().unwrap();
        (0..BATCH + 2).for_each(|number| draft.add(format!("a {number}").into()).unwrap());
        assert!(!stamp.exists());
        draft.save().unwrap();
        assert_eq!(stamp.touched().unwrap(), set(&[]));

        let made = ["a 0", "a 4095", "a 4096", "a 4097"];
        made.iter().for_each(|name| fs::write(folder.path().join(name), "").unwrap());
        assert_eq!(stamp.touched().unwrap(), set(&made));
        let untouched = stamp.paths_except(&set(&made)).unwrap();
        assert_eq!(
            ["a 0", "a 1", "b"].map(|path| untouched.contains(path.into())),
            [false, true, false]
        );

        stamp.renew(&set(&made[1..])).unwrap();
        assert_eq!(stamp.touched().unwrap(), set(&made[..1]));
    }

    #[test]
    fn an_empty_stamp_counts_as_none() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(!Stamp::new(file.path().to_owned(), Path::new(".")).exists());
    }
}
