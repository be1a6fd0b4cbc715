//! Telling that files have not been touched, in less time than git takes to find what has changed.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use bstr::{BStr, BString, ByteSlice};
use envlink_platform::files::changed_at;
use envlink_policy::Result;

use crate::git::disk;
use crate::parallel::both;

/// Differs whenever a file's content, name or permissions have changed, or the names in a folder.
pub(crate) type Version = u64;

/// No file has it.
const UNKNOWN: Version = 1;

/// Some paths below a folder with their versions, as `VERSION PATH`, each ended by NUL.
pub(crate) struct Stamp(Vec<u8>);

impl Stamp {
    /// With `is_exact` off, it never says that nothing was touched.
    pub(crate) fn write(file: &Path, top: &Path, paths: &[BString], is_exact: bool) -> Result<()> {
        let versions = in_halves(paths, |path| Some(version(top, path)))?;
        let top_again = (!is_exact).then_some((UNKNOWN, "".into()));
        save(file, versions.into_iter().zip(paths.iter().map(AsRef::as_ref)).chain(top_again))
    }

    pub(crate) fn read(file: &Path) -> Option<Self> {
        fs::read(file).ok().map(Self)
    }

    /// Writes it again, with the present versions of `paths`.
    pub(crate) fn renew(&self, file: &Path, top: &Path, paths: &HashSet<BString>) -> Result<()> {
        let renewed = self.entries().map(|(was, path)| match paths.contains(path) {
            true => (version(top, path), path),
            false => (was, path),
        });
        save(file, renewed)
    }

    pub(crate) fn touched(&self, top: &Path) -> Result<HashSet<&BStr>> {
        let entries = Vec::from_iter(self.entries());
        let touched =
            in_halves(&entries, |(was, path)| (version(top, path) != *was).then_some(*path));
        touched.map(HashSet::from_iter)
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &BStr> {
        self.entries().map(|(_, path)| path)
    }

    fn entries(&self) -> impl Iterator<Item = (Version, &BStr)> {
        self.0.strip_suffix(&[0]).unwrap_or(&self.0).split_str(&[0]).map(|entry| {
            let (version, path) = entry.split_once_str(" ").unwrap_or_default();
            let version = str::from_utf8(version).ok().and_then(|text| text.parse().ok());
            (version.unwrap_or(UNKNOWN), path.as_bstr())
        })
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

fn in_halves<T: Sync, U: Send>(all: &[T], each: impl Fn(&T) -> Option<U> + Sync) -> Result<Vec<U>> {
    let (first, second) = all.split_at(all.len() / 2);
    let map = |half: &[T]| Ok(Vec::from_iter(half.iter().filter_map(&each)));
    let (mut first, second) = both(|| map(first), || map(second))?;
    first.extend(second);
    Ok(first)
}

/// Writes and then renames, since a truncated stamp would look complete.
fn save<'a>(file: &Path, mut entries: impl Iterator<Item = (Version, &'a BStr)>) -> Result<()> {
    let draft = file.with_added_extension("new");
    let mut to = BufWriter::with_capacity(1 << 16, File::create(&draft).map_err(disk)?);
    entries
        .try_for_each(|(version, path)| {
            write!(to, "{version} ")?;
            to.write_all(path).and_then(|()| to.write_all(&[0]))
        })
        .and_then(|()| to.flush())
        .and_then(|()| fs::rename(draft, file))
        .map_err(disk)
}
