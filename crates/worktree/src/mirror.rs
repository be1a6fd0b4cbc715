//! The bare repository that takes in one machine's code for one project.
//!
//! It is the node's own, so that nothing a guest sends is ever written to the owner's repository.

use std::fs::File;
use std::path::Path;

use envlink_policy::{ObjectId, Result};

use crate::git::{Git, disk, input};
use crate::{Checkout, pack};

pub struct Mirror {
    pub(crate) git: Git,
}

impl Mirror {
    pub fn at(folder: &Path) -> Self {
        Self { git: Git::at(folder).with("GIT_DIR", folder) }
    }

    /// Makes it if it is missing, and gives it the commits of `seed`, so that they need not be sent.
    /// `like` is any id of the repository, which tells how its objects are hashed.
    pub fn prepare(&self, seed: Option<&Checkout>, like: &ObjectId) -> Result<()> {
        let (folder, seed) = (&self.git.folder, seed.map(|seed| seed.top().to_string_lossy()));
        if !folder.exists() {
            let parent = folder.parent().unwrap_or(folder);
            envlink_platform::private::folder(parent).map_err(disk)?;
            let draft = tempfile::tempdir_in(parent).map_err(disk)?;
            // A clone on one disk shares its objects by hard links, and loses none if the seed is pruned.
            match &seed {
                Some(seed) => Git::at(draft.path()).bytes(&[
                    "clone",
                    "--quiet",
                    "--bare",
                    "--template=",
                    "--",
                    seed,
                    ".",
                ])?,
                None => Git::at(draft.path()).bytes(&[
                    "init",
                    "--quiet",
                    "--bare",
                    "--template=",
                    object_format(like),
                ])?,
            };
            std::fs::rename(draft.path(), folder).map_err(disk)?;
        }
        let Some(seed) = seed else { return Ok(()) };
        let refs = [
            "+HEAD:refs/seed/HEAD",
            "+refs/heads/*:refs/seed/heads/*",
            "+refs/remotes/*:refs/seed/remotes/*",
        ];
        self.git
            .bytes(
                &[
                    &["fetch", "--quiet", "--no-tags", "--prune", "--update-shallow", "--", &seed],
                    &refs[..],
                ]
                .concat(),
            )
            .map(drop)
    }

    /// Those of `commits` that it has.
    pub fn known(&self, commits: &[ObjectId]) -> Result<Vec<ObjectId>> {
        let found = self.git.fed(
            &["cat-file", "--batch-check=%(objectname) %(objecttype)"],
            input(commits.iter().map(ToString::to_string))?,
        )?;
        found.lines().filter_map(|line| line.strip_suffix(" commit")).map(str::parse).collect()
    }

    pub fn import(&self, pack: Option<File>, commit: &ObjectId) -> Result<()> {
        pack::unpack(&self.git, pack, commit)?;
        self.git.set_ref(&format!("refs/received/{commit}"), commit)
    }
}

pub(crate) fn object_format(like: &ObjectId) -> &'static str {
    if like.as_str().len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" }
}
