//! Git LFS, without its program or its server. The objects travel with the code.

mod filter;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Seek;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use envlink_crypto::measure;
use envlink_platform::files::open_regular_file;
use envlink_platform::{program, real_path};
use envlink_policy::{Error, ObjectId, Result};

pub use self::filter::run_if_asked;
use crate::confinement;
use crate::git::{Git, disk};

const VERSION: &str = "version https://git-lfs.github.com/spec/v1\n";
/// The sizes that a pointer can have.
pub(crate) const POINTER_BYTES: RangeInclusive<u64> = 126..=145;

/// What git stores in place of a large file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Pointer {
    /// The SHA-256 of the content.
    pub(crate) oid: ObjectId,
    pub(crate) size: u64,
}

/// Folders that are laid out as `.git/lfs`. New objects go to the first.
#[derive(Debug, Clone)]
pub(crate) struct Store(pub(crate) Vec<PathBuf>);

impl Pointer {
    fn parse(text: &[u8]) -> Option<Self> {
        let rest = text.to_str().ok()?.strip_prefix(VERSION)?.strip_prefix("oid sha256:")?;
        let (oid, size) = rest.strip_suffix('\n')?.split_once("\nsize ")?;
        Some(Self { oid: oid.parse().ok().filter(|_| oid.len() == 64)?, size: size.parse().ok()? })
    }

    fn text(&self) -> String {
        format!("{VERSION}oid sha256:{}\nsize {}\n", self.oid, self.size)
    }
}

impl Git {
    /// Those of `blobs` that are pointers. They have a pointer's size.
    pub(crate) fn pointers<'a>(
        &self,
        blobs: impl IntoIterator<Item = &'a ObjectId>,
    ) -> Result<HashMap<ObjectId, Pointer>> {
        let (blobs, mut pointers) = (HashSet::<_>::from_iter(blobs), HashMap::new());
        if !blobs.is_empty() {
            self.read_objects(blobs, |id, text| {
                pointers.extend(Pointer::parse(&text).map(|own| (id, own)))
            })?;
        }
        Ok(pointers)
    }

    /// The objects that the pointers in a listing of `git rev-list --objects` stand for.
    pub(crate) fn lfs_objects_in(&self, listing: File) -> Result<Vec<ObjectId>> {
        let mut blobs = Vec::new();
        let args = [
            "cat-file",
            "--buffer",
            "--batch-check=%(objecttype) %(objectsize) %(objectname) %(rest)",
        ];
        self.lines(&args, listing, |line| {
            if let ["blob", size, id, ..] = Vec::from_iter(line.splitn(4, ' '))[..]
                && size.parse().is_ok_and(|size| POINTER_BYTES.contains(&size))
            {
                blobs.push(id.parse()?);
            }
            Ok(())
        })?;
        let mut objects = Vec::from_iter(self.pointers(&blobs)?.into_values().map(|own| own.oid));
        objects.sort();
        objects.dedup();
        Ok(objects)
    }
}

impl Store {
    /// The command by which git stores and restores large files here.
    pub(crate) fn filter(&self) -> Result<String> {
        let program = match confinement::current() {
            Some(_) => confinement::outside(program::as_file),
            None => program::for_others(),
        };
        let program = program.map_err(disk)?;
        let words = [program.as_path(), Path::new(filter::ARGUMENT)].into_iter();
        let words = Vec::from_iter(
            words.chain(self.0.iter().map(PathBuf::as_path)).map(Path::to_string_lossy),
        );
        shlex::try_join(words.iter().map(AsRef::as_ref))
            .map_err(|_| Error::invalid("the path of the Git LFS folder cannot be passed to git"))
    }

    pub(crate) fn has(&self, oid: &ObjectId) -> bool {
        self.places(oid).any(|place| place.is_file())
    }

    /// The object and its path, from the first folder in which it is undamaged.
    pub(crate) fn open(&self, oid: &ObjectId) -> Option<(File, PathBuf)> {
        self.places(oid).find_map(|place| {
            let place = real_path(&place).ok()?;
            let mut file = open_regular_file(&place).ok()?;
            let is_whole = measure(&file).ok()?.1 == oid.as_str() && file.rewind().is_ok();
            is_whole.then_some((file, place))
        })
    }

    /// Takes in a file that a peer says is the object `oid`.
    pub(crate) fn receive(&self, oid: &ObjectId, file: &Path) -> Result<()> {
        match File::open(file).and_then(measure).map_err(disk)?.1 == oid.as_str() {
            true => self.put(oid, file).map_err(disk),
            false => Err(Error::invalid("an LFS object that arrived does not match its hash")),
        }
    }

    /// Stores a file whose hash is `oid`. It gets its name only once it is whole.
    pub(crate) fn put(&self, oid: &ObjectId, file: &Path) -> std::io::Result<()> {
        let Some(place) = self.places(oid).next() else { return Ok(()) };
        let folder = place.parent().unwrap_or(&place);
        fs::create_dir_all(folder)?;
        let draft = tempfile::tempdir_in(folder)?;
        envlink_platform::private::link(file, &draft.path().join("object"))?;
        fs::rename(draft.path().join("object"), &place)
    }

    fn places(&self, oid: &ObjectId) -> impl Iterator<Item = PathBuf> {
        let name = oid.as_str();
        self.0
            .iter()
            .map(move |own| own.join("objects").join(&name[..2]).join(&name[2..4]).join(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_names_a_hash_and_never_a_path() {
        for size in [0, u64::MAX] {
            let pointer = Pointer { oid: "ab".repeat(32).parse().unwrap(), size };
            assert!(POINTER_BYTES.contains(&(pointer.text().len() as u64)));
            assert_eq!(Pointer::parse(pointer.text().as_bytes()), Some(pointer));
        }
        for oid in [format!("../../{}", "a".repeat(58)), "a".repeat(40)] {
            assert_eq!(
                Pointer::parse(format!("{VERSION}oid sha256:{oid}\nsize 1\n").as_bytes()),
                None
            );
        }
    }

    #[test]
    fn a_pointer_names_a_whole_hash_and_reads_back_the_same() {
        let rest = r"oid sha256:([0-9a-f]{64}|[0-9a-f]{40}|[a./]{64})\nsize [0-9]{0,21}\n?";
        envlink_fuzz::holds(rest, |rest| {
            let Some(pointer) = Pointer::parse(format!("{VERSION}{rest}").as_bytes()) else {
                return false;
            };
            let oid = pointer.oid.as_str();
            assert!(oid.len() == 64 && oid.bytes().all(|c| c.is_ascii_hexdigit()));
            assert_eq!(Pointer::parse(pointer.text().as_bytes()), Some(pointer));
            true
        });
    }
}
