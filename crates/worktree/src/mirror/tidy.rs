//! Keeping a mirror small.

use std::collections::HashSet;
use std::path::Path;

use envlink_platform::files::remove_all;
use envlink_policy::{ObjectId, Result, ThreadId};
use walkdir::WalkDir;

use super::{Mirror, RECEIVED, REMOVED, SYNCED, TAGS, WHOLE};
use crate::context::Context;
use crate::git::disk;
use crate::paths::entries;

/// Each import adds a pack, and each pack slows git down.
const MAX_PACKS: usize = 16;
/// Nothing updates these any more.
const FORMAT_1_SEED: &str = "refs/seed";
/// A file that exists while objects may be left that no ref needs.
const HAS_GARBAGE: &str = "has-garbage";

impl Mirror {
    /// Joins the small packs, and the refs. It drops no object, so worktrees can be in use.
    pub fn repack(&self) {
        if self.pack_files("pack").filter(|pack| !pack.with_extension("keep").exists()).count()
            > MAX_PACKS
        {
            // A git that is too old for this leaves the packs as they are.
            let _ = self.git.bytes(&[
                "repack",
                "--geometric=2",
                "-d",
                "-q",
                "-n",
                "--no-write-bitmap-index",
            ]);
            let _ = self.git.bytes(&["pack-refs", "--all"]);
        }
    }

    /// Drops what none of `threads` needs, each with the context that it began with. What has only just
    /// arrived stays, until `is_old` says so of its folder.
    pub fn tidy(
        &self,
        threads: &[(ThreadId, ObjectId)],
        is_old: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        let mut in_use = HashSet::<_>::from_iter(
            threads.iter().flat_map(|(id, base)| [id.to_string(), base.to_string()]),
        );
        let owner = |name: &str| {
            name.split('/')
                .nth(2)
                .and_then(|own| own.split('-').next())
                .unwrap_or_default()
                .to_owned()
        };
        let refs = self.git.refs_where(&[SYNCED, REMOVED, RECEIVED, WHOLE, FORMAT_1_SEED])?;
        let synced = refs
            .iter()
            .filter(|(name, _)| name.starts_with(SYNCED) && in_use.contains(&owner(name)));
        in_use.extend(Vec::from_iter(synced.map(|(_, context)| context.to_string())));
        for folder in entries(&self.path("received")) {
            let context = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if !is_old(&folder) {
                in_use.insert(context);
            } else if !in_use.contains(&context) {
                remove_all(&folder).map_err(disk)?;
            }
        }
        for file in entries(&self.ready_times()) {
            if !in_use.contains(&*file.file_name().unwrap_or_default().to_string_lossy()) {
                remove_all(&file).map_err(disk)?;
            }
        }
        let unused = Vec::from_iter(
            refs.into_iter().map(|(name, _)| name).filter(|name| !in_use.contains(&owner(name))),
        );
        if !unused.is_empty() {
            std::fs::write(self.path(HAS_GARBAGE), "").map_err(disk)?;
            self.git.delete_refs(unused)?;
            let contexts =
                Vec::from_iter(self.git.refs(RECEIVED, "refname")?.into_iter().map(|(_, id)| id));
            let needed = Context::tags_of_all(&self.git, &contexts)?;
            let tags = self.git.refs(TAGS, "refname")?.into_iter();
            self.git
                .delete_refs(tags.filter(|(_, id)| !needed.contains(id)).map(|(name, _)| name))?;
        }

        // What a git left that was killed during an import.
        let is_debris = |path: &Path| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"tmp_"))
        };
        entries(&self.path("objects/pack"))
            .filter(|path| is_debris(path))
            .try_for_each(|path| remove_all(&path))
            .map_err(disk)?;
        // A worktree borrows any object that it finds here, whether or not a ref leads to it.
        let has_worktrees = entries(&self.worktree_markers()).any(|own| {
            own.file_name().is_some_and(|name| in_use.contains(&*name.to_string_lossy()))
        });
        if self.path(HAS_GARBAGE).exists() && !has_worktrees {
            self.prune()?;
        }
        Ok(())
    }

    fn prune(&self) -> Result<()> {
        let trees =
            self.git.list_objects(&["--no-walk", "--all", "--missing=allow-any"], [""; 0])?;
        let needed = HashSet::<_>::from_iter(
            self.git.lfs_objects_in(trees)?.into_iter().map(|oid| oid.to_string()),
        );
        for file in WalkDir::new(self.path("lfs")).into_iter().flatten() {
            if file.file_type().is_file() && !needed.contains(&*file.file_name().to_string_lossy())
            {
                remove_all(file.path()).map_err(disk)?;
            }
        }
        // Git cannot tell what is reachable where objects are missing.
        if !self.is_partial() {
            self.git.bytes(&["gc", "--quiet", "--prune=now"])?;
        }
        remove_all(&self.path(HAS_GARBAGE)).map_err(disk)
    }
}
