//! Giving a worktree paths of the owner's project that git does not carry, such as installed packages.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::BString;
use envlink_platform::files::{remove_all, symlink};
use envlink_platform::{Home, real_path};
use envlink_policy::Result;

use super::relocate::Relocation;
use super::{Worktree, append};
use crate::git::{disk, fields};
use crate::paths::{create_subfolder, in_git};

/// A file in the node's git directory: the NUL-terminated list of shared paths.
const SHARED: &str = "shared";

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
            if !self.share(project, &path, how)? && !earlier.contains(&in_git(&path)) {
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
                relocation.copy_to(&draft).inspect_err(|_| drop(remove_all(&draft)))?
            }
            Sharing::Link => {
                relocation.check_link()?;
                symlink(&project.join(path), &draft).map_err(disk)?;
                append(
                    &self.top.join(Home::SHARED_LIST),
                    format!("{}\0", path.display()).as_bytes(),
                )?;
            }
        }
        let listed = in_git(path);
        let escaped = listed.to_string().chars().flat_map(|c| ['\\', c]).collect::<String>();
        let pattern = format!("/{}\n", escaped.replace("\\/", "/"));
        append(&self.top.join(".git/info/exclude"), pattern.as_bytes())?;
        append(&self.own.join(SHARED), &[listed.as_slice(), &[0]].concat())?;
        fs::rename(draft, place).map(|()| true).map_err(disk)
    }

    pub(super) fn shared_paths(&self) -> Vec<BString> {
        fields(&fs::read(self.own.join(SHARED)).unwrap_or_default())
    }
}
