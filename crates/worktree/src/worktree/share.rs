//! Giving a worktree paths of the owner's project that git does not carry, such as installed packages.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::BString;
use envlink_platform::files::{changed_at, remove_all, symlink};
use envlink_platform::{Home, real_path};
use envlink_policy::Result;
use walkdir::WalkDir;

use super::relocate::Relocation;
use super::{Worktree, append};
use crate::git::{disk, fields};
use crate::paths::{Files, create_subfolder, in_git, key_of, make_way, on_disk};
use crate::stamp::next_tick;

/// A file in the node's git directory: the NUL-terminated list of shared paths.
pub(super) const SHARED: &str = "shared";
/// A folder there, with a file for each copy that was written when the copy began.
pub(super) const COPY_TIMES: &str = "copied";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// The worktree's own, so that nothing which the child does reaches the original.
    Copy,
    /// The original itself.
    Link,
}

impl Worktree {
    /// Copies or links `paths` of the owner's `project` into the worktree. Returns those that the
    /// project lacks, or that the tree already has.
    pub fn share_all(
        &self,
        project: &Path,
        paths: impl Iterator<Item = (PathBuf, Sharing)>,
    ) -> Result<Vec<PathBuf>> {
        let (earlier, mut missing) = (self.shared_paths(), Vec::new());
        for (path, how) in paths {
            let was_shared = earlier.contains(&in_git(&path));
            if was_shared && !self.is_ready() && !self.is_current(project, &path, how)? {
                self.unshare(|shared| *shared == in_git(&path))?;
                self.invalidate_setup()?;
            }
            if !self.share(project, &path, how)? && !self.shared_paths().contains(&in_git(&path)) {
                missing.push(path);
            }
        }
        Ok(missing)
    }

    fn share(&self, project: &Path, path: &Path, how: Sharing) -> Result<bool> {
        let (Ok(source), Some(name)) = (real_path(&project.join(path)), path.file_name()) else {
            return Ok(false);
        };
        let Ok(folder) = create_subfolder(&self.top, path.parent().unwrap_or(Path::new(""))) else {
            return Ok(false);
        };
        let place = folder.join(name);
        // Its owner may have shared it as a link before.
        if how == Sharing::Copy
            && place.read_link().is_ok_and(|target| target == project.join(path))
        {
            remove_all(&place).map_err(disk)?;
        }
        if place.symlink_metadata().is_ok() {
            return Ok(false);
        }

        let relocation = Relocation { project, path, source: &source, top: &self.top };
        let draft = self.own.join("draft");
        remove_all(&draft).map_err(disk)?;
        match how {
            Sharing::Copy => {
                fs::create_dir_all(self.own.join(COPY_TIMES)).map_err(disk)?;
                next_tick(&self.copy_time_file(path))?;
                relocation.copy_to(&draft).inspect_err(|_| drop(remove_all(&draft)))?
            }
            Sharing::Link => {
                relocation.check_link()?;
                symlink(&project.join(path), &draft).map_err(disk)?;
            }
        }
        self.forget_stamp()?;
        self.announce(&in_git(path), how)?;
        append(&self.own.join(SHARED), &[in_git(path).as_slice(), &[0]].concat())?;
        fs::rename(draft, place).map(|()| true).map_err(disk)
    }

    /// Whether what an earlier holder of the workspace got is what would be shared now.
    fn is_current(&self, project: &Path, path: &Path, how: Sharing) -> Result<bool> {
        let (Ok(source), Some(_)) =
            (real_path(&project.join(path)), Files::new(&self.top, []).at(&in_git(path)))
        else {
            return Ok(false);
        };
        if how == Sharing::Link {
            Relocation { project, path, source: &source, top: &self.top }.check_link()?;
            return Ok(self
                .top
                .join(path)
                .read_link()
                .is_ok_and(|target| target == project.join(path)));
        }
        let changed = |file: std::io::Result<fs::Metadata>| changed_at(&file.ok()?).ok();
        let copied = changed(self.copy_time_file(path).metadata());
        let originals = WalkDir::new(source).into_iter().map(|entry| entry?.metadata());
        let mut originals = originals
            .map(|file| file.map_err(Into::into))
            .chain([project.join(path).symlink_metadata()]);
        Ok(originals.all(|file| changed(file).is_some_and(|at| Some(at) < copied)))
    }

    /// Removes the shared paths that `is_unwanted` picks.
    pub(super) fn unshare(&self, is_unwanted: impl Fn(&BString) -> bool) -> Result<()> {
        let (unwanted, kept): (Vec<_>, Vec<_>) =
            self.shared_paths().into_iter().partition(is_unwanted);
        if unwanted.is_empty() {
            return Ok(());
        }
        unwanted.iter().try_for_each(|path| self.remove_path(path))?;
        let listed = kept.iter().flat_map(|path| [path.as_slice(), &[0]]);
        fs::write(self.own.join(SHARED), bstr::concat(listed)).map_err(disk)?;
        self.forget_stamp()
    }

    /// Tells a new git directory of the child's what is shared.
    pub(super) fn announce_shared(&self) -> Result<()> {
        self.shared_paths().iter().try_for_each(|path| {
            let is_link = on_disk(&self.top, path).is_symlink();
            self.announce(path, if is_link { Sharing::Link } else { Sharing::Copy })
        })
    }

    fn announce(&self, path: &BString, how: Sharing) -> Result<()> {
        if how == Sharing::Link {
            self.add_to(Home::SHARED_LIST, format!("{path}\0").as_bytes())?;
        }
        let escaped = path.to_string().chars().flat_map(|c| ['\\', c]).collect::<String>();
        let pattern = format!("/{}\n", escaped.replace("\\/", "/"));
        self.add_to(".git/info/exclude", pattern.as_bytes())
    }

    /// The child may have left a link in the file's place.
    fn add_to(&self, file: &str, bytes: &[u8]) -> Result<()> {
        let is_plain = Files::new(&self.top, []).at(&file.into()).is_some_and(|own| own.is_file());
        append(
            &if is_plain { self.top.join(file) } else { make_way(&self.top, file.as_ref())? },
            bytes,
        )
    }

    pub(super) fn shared_paths(&self) -> Vec<BString> {
        fields(&fs::read(self.own.join(SHARED)).unwrap_or_default())
    }

    fn copy_time_file(&self, path: &Path) -> PathBuf {
        self.own.join(COPY_TIMES).join(key_of(&path.to_string_lossy()))
    }
}
