//! The folder in which a child works on code that was sent.
//!
//! It is a repository of its own that borrows its objects from a mirror, so what a child does to its
//! branches, stash or settings reaches nobody else.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use envlink_platform::Home;
use envlink_policy::text::quoted;
use envlink_policy::{Error, ObjectId, Result, Worksite};

use crate::git::{Git, disk};
use crate::mirror::object_format;
use crate::snapshot::Staged;
use crate::{Checkout, Mirror};

/// The latest record of the child's work, and the latest that its caller has confirmed.
const HARVESTED: &str = "refs/envlink/harvested";
const STORED: &str = "refs/envlink/stored";
const SET_UP: &str = ".git/envlink-set-up";

pub struct Worktree {
    checkout: Checkout,
    mirror: Mirror,
    base: ObjectId,
}

/// The child's work so far, as a commit that descends from the base and from every earlier harvest.
pub struct Harvest {
    pub commit: ObjectId,
    /// A repository that the child made inside, whose files are not recorded.
    pub nested: Option<String>,
}

impl Worktree {
    pub fn at(site: &Worksite) -> Self {
        Self {
            checkout: Checkout::at(&site.top),
            mirror: Mirror::at(&site.mirror),
            base: site.base.clone(),
        }
    }

    /// Makes it if it is missing: from the base, or from where it was when it was removed.
    pub fn open(&self) -> Result<()> {
        let top = self.checkout.top();
        if top.exists() {
            return Ok(());
        }
        let start = self.mirror.git.find(&self.keepsake())?.unwrap_or_else(|| self.base.clone());
        let parent = top.parent().unwrap_or(top);
        envlink_platform::private::folder(parent).map_err(disk)?;
        let draft = tempfile::tempdir_in(parent).map_err(disk)?;
        let (git, own) = (Git::at(draft.path()), draft.path().join(".git"));
        git.bytes(&["init", "--quiet", "--template=", object_format(&start)])?;

        let write = |name: &str, text: &[u8]| {
            fs::create_dir_all(own.join("info"))
                .and_then(|()| fs::write(own.join(name), text))
                .map_err(disk)
        };
        write(
            "objects/info/alternates",
            self.mirror.git.folder.join("objects").as_os_str().as_encoded_bytes(),
        )?;
        // This outranks the tree's own attributes, which could otherwise pick a filter to run.
        write("info/attributes", b"* -filter !diff !merge\n")?;
        if let Ok(cut_off) = fs::read(self.mirror.git.folder.join("shallow")) {
            write("shallow", &cut_off)?;
        }
        // The owner's own settings may name a hooks folder inside the tree, or convert line ends.
        git.bytes(&["config", "core.hooksPath", ".git/hooks"])?;
        git.bytes(&["config", "core.autocrlf", "false"])?;
        git.bytes(&["checkout", "--quiet", "-b", "delegated", start.as_str()])?;
        [HARVESTED, STORED].iter().try_for_each(|name| git.set_ref(name, &start))?;
        fs::rename(draft.path(), top).map_err(disk)
    }

    /// Makes `folder`, which lies in it, fit to work in.
    pub fn enter(&self, folder: &Path) -> Result<()> {
        let within = folder.strip_prefix(self.checkout.top()).unwrap_or(folder);
        let folder = self.plain_folder(within)?;
        // Git, run there by an agent, would take it for a bare repository and obey its settings.
        let mut below_top = folder.ancestors().take(within.components().count());
        match below_top.find(|folder| folder.join("HEAD").symlink_metadata().is_ok()) {
            Some(_) => Err(Error::invalid("the caller's subfolder looks like a git directory")),
            None => Ok(()),
        }
    }

    /// Has `path` of the owner's `project` appear in it, unless the tree has its own. Returns whether it does.
    pub fn share(&self, project: &Path, path: &Path) -> Result<bool> {
        let (source, Some(name)) = (project.join(path), path.file_name()) else { return Ok(false) };
        let Ok(link) = self
            .plain_folder(path.parent().unwrap_or(Path::new("")))
            .map(|folder| folder.join(name))
        else {
            return Ok(false);
        };
        if link.symlink_metadata().is_ok() || !source.exists() {
            return Ok(link.read_link().is_ok_and(|target| target == source));
        }
        let parts = path
            .iter()
            .map(|part| part.to_string_lossy().chars().flat_map(|c| ['\\', c]).collect::<String>());
        let pattern: String = parts.map(|part| format!("/{part}")).collect();
        self.append(".git/info/exclude", &format!("{pattern}\n"))?;
        self.append(Home::SHARED_LIST, &format!("{}\0", path.display()))?;
        envlink_platform::files::symlink(&source, &link).map_err(disk).map(|()| true)
    }

    pub fn is_set_up(&self) -> bool {
        self.checkout.top().join(SET_UP).exists()
    }

    pub fn mark_set_up(&self) -> Result<()> {
        fs::write(self.checkout.top().join(SET_UP), "").map_err(disk)
    }

    /// Records the child's work, committed or not, and leaves its files, index and branch as they are.
    pub fn harvest(&self) -> Result<Harvest> {
        self.open()?;
        let git = &self.checkout.git;
        let staged = Staged::new(git.clone(), None, None)?;
        let last = git.find(HARVESTED)?.unwrap_or_else(|| self.base.clone());
        let head = git.find("HEAD^{commit}")?.unwrap_or_else(|| last.clone());
        let parents = match (git.is_ancestor(&last, &head)?, git.is_ancestor(&head, &last)?) {
            (true, _) => vec![&head],
            (false, true) => vec![&last],
            (false, false) => vec![&last, &head],
        };
        let commit = match parents[..] {
            [only] if git.tree_of(only)? == staged.tree => only.clone(),
            _ => git.commit(&staged.tree, &parents, "Changes from a delegated task")?,
        };
        git.set_ref(HARVESTED, &commit)?;
        Ok(Harvest { commit, nested: staged.nested_repository()? })
    }

    /// Packs a harvest for a caller that has the base. It may have deleted any earlier harvest.
    pub fn pack(&self, commit: &ObjectId, to: &mut File) -> Result<()> {
        self.checkout.pack(commit, std::slice::from_ref(&self.base), to)
    }

    pub fn mark_stored(&self, commit: &ObjectId) -> Result<()> {
        self.checkout.git.set_ref(STORED, commit)
    }

    /// Removes it, unless it holds anything but ignored files that its caller has not stored.
    pub fn remove_if_stored(&self) -> Result<()> {
        let (top, git) = (self.checkout.top(), &self.checkout.git);
        if !top.exists() {
            return Ok(());
        }
        let Harvest { commit, nested } = self.harvest()?;
        // Work on another branch, or in the stash, is no part of a harvest.
        let strays = git.text(&[
            "rev-list",
            "--max-count=1",
            "--branches",
            "--glob=refs/stas[h]",
            "--not",
            commit.as_str(),
        ])?;
        if nested.is_some() || !strays.is_empty() || git.find(STORED)? != Some(commit) {
            return Ok(());
        }
        let keepsake = format!("+{STORED}:{}", self.keepsake());
        self.mirror.git.bytes(&[
            "fetch",
            "--quiet",
            "--no-tags",
            "--",
            &top.to_string_lossy(),
            &keepsake,
        ])?;
        // Moved first, so that a crash cannot leave a half that passes for the child's deletions.
        let doomed = tempfile::tempdir_in(top.parent().unwrap_or(top)).map_err(disk)?;
        fs::rename(top, doomed.path().join("old")).and_then(|()| doomed.close()).map_err(disk)
    }

    fn append(&self, name: &str, text: &str) -> Result<()> {
        let file = File::options().create(true).append(true).open(self.checkout.top().join(name));
        file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(disk)
    }

    /// The mirror's ref for where it was when it was removed.
    fn keepsake(&self) -> String {
        format!("refs/worktrees/{}", self.checkout.top().file_name().unwrap_or_default().display())
    }

    /// The folder at `within`, made if need be, provided that no link in the tree leads it elsewhere.
    fn plain_folder(&self, within: &Path) -> Result<PathBuf> {
        within.iter().try_fold(self.checkout.top().to_owned(), |parent, name| {
            let folder = parent.join(name);
            match folder.symlink_metadata() {
                Ok(found) if found.is_dir() => Ok(folder),
                Ok(_) => Err(Error::invalid(format!(
                    "{} is not a plain folder in the tree",
                    quoted(&within.to_string_lossy())
                ))),
                Err(_) => fs::create_dir(&folder).map(|()| folder).map_err(disk),
            }
        })
    }
}
