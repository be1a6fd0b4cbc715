//! Clearing what an earlier child left among the caller's files, including what git does not see.

use std::collections::HashSet;
use std::fs;

use bstr::ByteSlice;
use envlink_platform::files::remove_all;
use envlink_policy::Result;

use super::repository::Repository;
use crate::git::disk;
use crate::index::Index;
use crate::paths::{Files, FolderSet, below, create_subfolder, in_git, on_disk};
use crate::tree::PathChange;

/// A child's own would decide how the next one's files are written, and hide its work.
const RULES: [&str; 2] = [".gitattributes", ".gitignore"];

impl Repository<'_> {
    /// Gives the tracked folders their usual permissions, and takes untracked rules, pipes and sockets out of
    /// them. Call it before the `changes` to `index` are written.
    pub(super) fn restore_folders(&self, index: &Index, changes: &[PathChange]) -> Result<()> {
        let mut folders = FolderSet::default();
        let tracked_rules = index.files(|file| {
            folders.add_those_of(&file.path);
            RULES.iter().any(|name| file.path.ends_with_str(name))
        })?;
        let tracked_rules =
            HashSet::<_>::from_iter(tracked_rules.into_iter().map(|file| file.path));
        changes.iter().for_each(|change| folders.add_those_of(&change.path));
        let usual = self.own.join("refs").metadata().map_err(disk)?.permissions();

        let files = Files::new(&self.top, []);
        let folders = folders.into_iter().filter(|folder| files.has_folder(folder));
        for folder in
            [self.top.clone()].into_iter().chain(folders.map(|own| on_disk(&self.top, &own)))
        {
            if folder.metadata().map_err(disk)?.permissions() != usual {
                fs::set_permissions(&folder, usual.clone()).map_err(disk)?;
            }
            for entry in folder.read_dir().map_err(disk)?.flatten() {
                let is_plain =
                    |kind: fs::FileType| kind.is_file() || kind.is_dir() || kind.is_symlink();
                let is_tracked = || {
                    let path = entry.path();
                    tracked_rules.contains(&in_git(path.strip_prefix(&self.top).unwrap_or(&path)))
                };
                let is_stray = RULES.iter().any(|name| entry.file_name() == *name) && !is_tracked();
                if is_stray || !entry.file_type().is_ok_and(is_plain) {
                    remove_all(&entry.path()).map_err(disk)?;
                }
            }
        }
        Ok(())
    }

    /// Removes what is neither tracked nor ignored. The only empty folders that are left are those of
    /// submodules that are not checked out.
    pub(super) fn remove_untracked(&self) -> Result<()> {
        self.git.bytes(&["clean", "-ffd", "--quiet"])?;
        let index = Index::copy_of(self.git.clone(), &self.own.join("index"))?;
        let files = Files::new(&self.top, []);
        for submodule in
            index.files(|file| file.entry.is_submodule() && !files.has_folder(&file.path))?
        {
            self.worktree.remove_path(&below(&self.folder, &submodule.path))?;
            create_subfolder(&self.top, &submodule.path.to_path_lossy())?;
        }
        Ok(())
    }
}
