//! Giving a mirror what this machine has already, so that it need not be sent.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use envlink_policy::{ObjectId, Result};

use super::Mirror;
use crate::Checkout;
use crate::git::{Git, disk, fields};
use crate::index::Index;
use crate::lfs::Store;
use crate::paths::{below, key_of};

/// A file that lists the LFS stores of the seed and of its submodules.
const LFS_STORES: &str = "seed-lfs";

impl Mirror {
    /// Makes it if it is missing, and gives it the commits of `seed` and of those of its `submodules` that
    /// are checked out. `like` is any id of the repository, which tells how its objects are hashed.
    pub fn prepare(
        &self,
        seed: Option<&Checkout>,
        submodules: &[String],
        like: &ObjectId,
    ) -> Result<()> {
        if !self.git.folder.exists() {
            self.create(seed, like)?;
        }
        let Some(seed) = seed else { return Ok(()) };
        let mut stores = Vec::new();
        self.fetch_from(seed, "", submodules, &mut stores)?;
        let stores = stores.iter().flat_map(|store| [store.as_os_str().as_encoded_bytes(), b"\0"]);
        fs::write(self.path(LFS_STORES), bstr::concat(stores)).map_err(disk)?;
        self.update_shallow([])
    }

    pub(super) fn lfs_store_of_seed(&self) -> Store {
        let listed = fields(&fs::read(self.path(LFS_STORES)).unwrap_or_default());
        Store(listed.iter().map(|folder| folder.to_path_lossy().into_owned()).collect())
    }

    fn create(&self, seed: Option<&Checkout>, like: &ObjectId) -> Result<()> {
        let parent = self.git.folder.parent().unwrap_or(&self.git.folder);
        envlink_platform::private::folder(parent).map_err(disk)?;
        let draft = tempfile::tempdir_in(parent).map_err(disk)?;
        if let Some(seed) = seed {
            // A clone on one disk shares its objects by hard links, and loses none if the seed is pruned.
            let seed = seed.top().to_string_lossy();
            as_owner(draft.path()).bytes(&[
                "clone",
                "--quiet",
                "--bare",
                "--template=",
                "--",
                &seed,
                ".",
            ])?;
            // Repacked, they would take room of their own.
            for pack in Self::at(draft.path()).pack_files("pack") {
                fs::write(pack.with_extension("keep"), "").map_err(disk)?;
            }
        } else {
            Git::init(draft.path(), like, "")?;
        }
        fs::rename(draft.path(), &self.git.folder).map_err(disk)
    }

    /// A peer names the `submodules`, so only what the seed's index has as one is read.
    fn fetch_from(
        &self,
        seed: &Checkout,
        folder: &str,
        submodules: &[String],
        stores: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let (top, refs) = (seed.top().to_string_lossy(), format!("refs/seeds/{}", key_of(folder)));
        let refs = [
            format!("+HEAD:{refs}/HEAD"),
            format!("+refs/heads/*:{refs}/heads/*"),
            format!("+refs/remotes/*:{refs}/remotes/*"),
        ];
        let fetch = ["fetch", "--quiet", "--no-tags", "--prune", "--update-shallow", "--", &top];
        let args = Vec::from_iter(fetch.into_iter().chain(refs.iter().map(String::as_str)));
        // It fails if the seed is a partial clone. What the seed cannot give, the caller sends.
        let git = as_owner(&self.git.folder).with("GIT_DIR", &self.git.folder);
        git.setting("fetch.fsckObjects=false").setting("gc.auto=0").attempt(&args)?;
        stores.extend(seed.lfs_store()?.0);

        if !submodules.iter().any(|wanted| wanted.starts_with(&below(folder, "").to_string())) {
            return Ok(());
        }
        let is_wanted =
            |path: &BString| submodules.iter().any(|wanted| below(folder, path) == *wanted);
        let index = Index::copy_of(seed.git.clone(), &seed.git.git_dir()?.join("index"))?;
        for file in index.files(|file| file.entry.is_submodule() && is_wanted(&file.path))? {
            if let Some(inner) = seed.submodule(&file.path)? {
                self.fetch_from(
                    &inner,
                    &below(folder, &file.path).to_string(),
                    submodules,
                    stores,
                )?;
            }
        }
        Ok(())
    }
}

/// With the owner's settings, since they say which repositories are safe to read.
fn as_owner(folder: &Path) -> Git {
    Git::at(folder).local()
}
