//! The one file in which code crosses a link: a tar archive with a git pack for each repository, LFS
//! objects, and the ignored files that go along.
//!
//! The same code always gives the same bytes, so that a transfer can resume after an outage.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use envlink_policy::limits::CODE_BYTES;
use envlink_policy::{Error, ObjectId, Result};
use tar::{Archive, Builder, EntryType, Header, HeaderMode};
use tempfile::TempDir;

use crate::git::disk;
use crate::paths::key_of;

/// More than the repositories, the included files and one round of LFS objects come to.
const MAX_ENTRIES: usize = 100_000;
/// An entry's header and padding, and the end of the archive.
const OVERHEAD: u64 = 2_048;

#[derive(Clone, Copy)]
pub(crate) enum Entry<'a> {
    /// Of the repository in this folder.
    Pack(&'a str),
    Lfs(&'a str, &'a ObjectId),
    /// By its position in the context.
    Included(usize),
}

pub(crate) struct Writer<'a> {
    archive: Builder<&'a mut File>,
    bytes: u64,
    max_bytes: u64,
}

/// One that has arrived, unpacked into a temporary folder.
pub struct Bundle(TempDir);

impl Entry<'_> {
    fn name(self) -> String {
        match self {
            Self::Pack(folder) => format!("pack-{}", key_of(folder)),
            Self::Lfs(folder, oid) => format!("lfs-{}-{oid}", key_of(folder)),
            Self::Included(position) => format!("included-{position}"),
        }
    }
}

impl<'a> Writer<'a> {
    pub(crate) fn new(to: &'a mut File) -> Self {
        Self::with_limit(to, CODE_BYTES.max as u64)
    }

    pub(crate) fn with_limit(to: &'a mut File, max_bytes: u64) -> Self {
        Self { archive: Builder::new(to), bytes: 0, max_bytes }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// How large the next entry may be.
    pub(crate) fn room(&self) -> u64 {
        self.max_bytes.saturating_sub(self.bytes + OVERHEAD)
    }

    pub(crate) fn add(&mut self, entry: Entry<'_>, content: impl Read) -> Result<()> {
        let mut header = Header::new_gnu();
        header.set_mode(0o600);
        self.append(header, entry, content)
    }

    /// It stays executable if it is.
    pub(crate) fn add_file(&mut self, entry: Entry<'_>, file: File) -> Result<()> {
        let mut header = Header::new_gnu();
        header.set_metadata_in_mode(&file.metadata().map_err(disk)?, HeaderMode::Deterministic);
        self.append(header, entry, file)
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        self.archive.finish().map_err(disk)
    }

    fn append(&mut self, mut header: Header, entry: Entry<'_>, content: impl Read) -> Result<()> {
        let room = self.room();
        header.set_entry_type(EntryType::Regular);
        let mut writer = self.archive.append_writer(&mut header, entry.name()).map_err(disk)?;
        let size = io::copy(&mut content.take(room + 1), &mut writer).map_err(disk)?;
        writer.finish().map_err(disk)?;
        self.bytes += size + OVERHEAD;
        // The entry was cut off at the limit, so its real size is not known.
        let message = "the code to send is over the limit of 1 GiB".to_owned();
        let counted = if size > room { usize::MAX } else { self.bytes as usize };
        CODE_BYTES.check(counted).map_err(|error| Error { message, ..error })
    }
}

impl Bundle {
    /// Unpacks into a folder in `scratch`. Nothing but plain files with plain names is written.
    pub fn open(archive: impl Read, scratch: &Path) -> Result<Self> {
        envlink_platform::private::folder(scratch).map_err(disk)?;
        let folder = tempfile::tempdir_in(scratch).map_err(disk)?;
        let mut archive = Archive::new(archive);
        archive.set_preserve_mtime(false);
        let malformed = || Error::invalid("the code that arrived cannot be read");
        for (count, entry) in archive.entries().map_err(disk)?.raw(true).enumerate() {
            let mut entry = entry.map_err(|_| malformed())?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let is_plain =
                name.contains('-') && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-');
            if !is_plain
                || entry.header().entry_type() != EntryType::Regular
                || count >= MAX_ENTRIES
            {
                return Err(malformed());
            }
            entry.unpack(folder.path().join(name)).map_err(disk)?;
        }
        Ok(Self(folder))
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn get(&self, entry: Entry<'_>) -> Option<PathBuf> {
        Some(self.0.path().join(entry.name())).filter(|path| path.exists())
    }

    pub(crate) fn packs(&self) -> Result<Vec<PathBuf>> {
        Ok(self.named("pack-")?.into_iter().map(|(_, path)| path).collect())
    }

    /// The LFS objects for the repository in `folder`, or else all.
    pub(crate) fn lfs_objects(&self, folder: Option<&str>) -> Result<Vec<(ObjectId, PathBuf)>> {
        let named = self.named(&format!("lfs-{}", folder.map(key_of).unwrap_or_default()))?;
        let object = |(name, path): (String, _)| {
            Ok((name.rsplit('-').next().unwrap_or_default().parse()?, path))
        };
        named.into_iter().map(object).collect()
    }

    fn named(&self, prefix: &str) -> Result<Vec<(String, PathBuf)>> {
        let entries = fs::read_dir(self.0.path()).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let named =
            |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into_owned(), entry.path());
        Ok(entries
            .map_err(disk)?
            .into_iter()
            .map(named)
            .filter(|(name, _)| name.starts_with(prefix))
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_writes_only_plain_files_and_only_in_its_own_folder() {
        let top = TempDir::new().unwrap();
        let (name, kind) = (r"(\.\./|a/)?[a-z]{1,3}-[a-z0-9]{0,3}[./\\\x1b]?", "00|[0-7LKx]");
        envlink_fuzz::holds((name, kind), |(name, kind)| {
            let mut header = Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(EntryType::new(kind.as_bytes()[0]));
            header.set_link_name("..").unwrap();
            header.set_mode(0o600);
            header.set_size(0);
            header.set_cksum();
            let archive = header.as_bytes().as_slice().chain(&[0_u8; 1_024][..]);
            let scratch = top.path().join("scratch");
            let bundle = envlink_fuzz::accepted(Bundle::open(archive, &scratch));
            for entry in walkdir::WalkDir::new(&scratch).min_depth(1) {
                let (entry, folder) = (entry.unwrap(), bundle.as_ref().unwrap().folder());
                let is_own_file =
                    entry.file_type().is_file() && entry.path().parent() == Some(folder);
                assert!(is_own_file || entry.path() == folder, "{entry:?}");
            }
            bundle.is_some()
        });
    }
}
