//! The bare repository that receives one machine's code for one project.
//!
//! It is the node's own, so that nothing a guest sends is ever written to the owner's repository.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use envlink_policy::{Error, ObjectId, Result};

use crate::git::{Git, disk, input};
use crate::{Checkout, pack};

/// How many commits of a partial clone are searched for missing files, for one task.
const MAX_SEARCHED: usize = 16;

pub struct Mirror {
    pub(crate) git: Git,
}

impl Mirror {
    pub fn at(folder: &Path) -> Self {
        Self { git: Git::private(folder) }
    }

    /// Makes it if it is missing, and gives it the commits of `seed`, so that they need not be sent.
    /// `like` is any id of the repository, which tells how its objects are hashed.
    pub fn prepare(&self, seed: Option<&Checkout>, like: &ObjectId) -> Result<()> {
        let (folder, seed) = (&self.git.folder, seed.map(|seed| seed.top().to_string_lossy()));
        // With the owner's settings, since they say which repositories are safe to read.
        let owners = |folder: &Path| Git::at(folder).local();
        if !folder.exists() {
            let parent = folder.parent().unwrap_or(folder);
            envlink_platform::private::folder(parent).map_err(disk)?;
            let draft = tempfile::tempdir_in(parent).map_err(disk)?;
            if let Some(seed) = &seed {
                // A clone on one disk shares its objects by hard links, and loses none if the seed is pruned.
                let clone = ["clone", "--quiet", "--bare", "--template=", "--", seed, "."];
                owners(draft.path()).bytes(&clone)?;
            } else {
                Git::init(draft.path(), like, "")?;
            }
            std::fs::rename(draft.path(), folder).map_err(disk)?;
        }
        let Some(seed) = seed else { return Ok(()) };
        let fetch = ["fetch", "--quiet", "--no-tags", "--prune", "--update-shallow", "--", &seed];
        let refs = [
            "+HEAD:refs/seed/HEAD",
            "+refs/heads/*:refs/seed/heads/*",
            "+refs/remotes/*:refs/seed/remotes/*",
        ];
        // It fails if the seed is a partial clone. What the seed cannot give, the caller sends.
        owners(folder).with("GIT_DIR", folder).attempt(&[&fetch[..], &refs].concat()).map(drop)
    }

    /// Those of `commits` that it has, with all their files.
    pub fn known(&self, commits: &[ObjectId]) -> Result<Vec<ObjectId>> {
        let args = ["cat-file", "--batch-check=%(objectname) %(objecttype)"];
        let found = self
            .git
            .bytes_with_input(&args, input(commits.iter().map(ObjectId::as_str), b'\n')?)?;
        let found = String::from_utf8_lossy(&found);
        let found = found.lines().filter_map(|line| line.strip_suffix(" commit")).map(str::parse);
        let found: Vec<ObjectId> = found.collect::<Result<_>>()?;
        if !self.git.is_partial_clone()? {
            return Ok(found);
        }
        // A partial clone has the files of the commits that were checked out, and those have refs.
        let tips: HashSet<_> =
            self.git.refs("refs", "refname")?.into_iter().map(|(_, id)| id).collect();
        let mut known = Vec::new();
        for commit in found.into_iter().filter(|commit| tips.contains(commit)).take(MAX_SEARCHED) {
            known.extend(self.has_files_of(&commit)?.then_some(commit));
        }
        Ok(known)
    }

    pub fn import(&self, pack: Option<File>, commit: &ObjectId) -> Result<()> {
        pack::unpack(&self.git, pack, commit)?;
        if !self.has_files_of(commit)? {
            return Err(Error::invalid("the code that arrived lacks some of its files"));
        }
        self.git.set_ref(&format!("refs/received/{commit}"), commit)
    }

    fn has_files_of(&self, commit: &ObjectId) -> Result<bool> {
        self.git.succeeds(&["rev-list", "--quiet", "--objects", &format!("{commit}^{{tree}}")])
    }
}
