//! The folder in which a child works on code that was sent.
//!
//! It has two git directories, which both borrow their objects from a mirror. The child's is in the
//! folder, so what it does to its branches, stash or settings reaches nobody else. The node's is beside
//! the folder, and is the only one whose settings the node's git obeys.

mod collect;
mod leftovers;
mod relocate;
mod share;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use envlink_platform::files::remove_all;
use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, ObjectId, Result, WorktreeInfo};
use walkdir::WalkDir;

pub use self::collect::CollectedChanges;
pub use self::share::Sharing;
use crate::git::{Git, disk, object_format};
use crate::index::Index;
use crate::{Checkout, Mirror};

/// The latest collected commit of the child's work, and the latest that its caller has confirmed
/// storing.
const COLLECTED: &str = "refs/envlink/harvested";
const STORED: &str = "refs/envlink/stored";
/// On top of the commit that was checked out: the same files as git reads them back, if that differs.
const AS_READ: &str = "refs/envlink/as-read";
/// A file in the node's git directory, from when a deleted worktree is made again until every task that
/// lost work by it has ended and another run begins. Then it is renamed to `STARTED_OVER`.
const RECREATED: &str = "recreated";
const STARTED_OVER: &str = "started-over";
const SET_UP: &str = ".git/envlink-set-up";

/// This outranks the tree's own attributes, which could otherwise pick a program to run.
const NO_PROGRAMS: &str = "* -filter !diff !merge\n";

/// In the child's repository, these outrank the settings of this machine's user.
const CHILD_SETTINGS: &str = "\
[core]
logAllRefUpdates = true
hooksPath = .git/hooks
excludesFile = \"\"
attributesFile = \"\"
autocrlf = false
eol = native
safecrlf = false
fsmonitor = false
ignoreStat = false
sparseCheckout = false
splitIndex = false
[status]
showUntrackedFiles = normal
[commit]
gpgSign = false
[tag]
gpgSign = false
";

pub struct Worktree {
    top: PathBuf,
    /// The node's git directory, which also has its other records of the worktree.
    own: PathBuf,
    git: Git,
    mirror: Mirror,
    base: ObjectId,
    ignore_rules: String,
}

impl Worktree {
    pub fn at(site: &WorktreeInfo) -> Self {
        let own = site.top.with_added_extension("git");
        let mut child_rules = std::ffi::OsString::from("core.excludesFile=");
        child_rules.push(site.top.join(".git/info/exclude"));
        Self {
            git: Git::private(&own).working_in(&site.top).setting(child_rules),
            top: site.top.clone(),
            own,
            mirror: Mirror::at(&site.mirror),
            base: site.base.clone(),
            ignore_rules: site.ignore_rules.clone(),
        }
    }

    /// Whether `folder` was left by an interrupted creation or removal of a worktree or mirror.
    pub fn is_incomplete(folder: &Path) -> bool {
        match folder.extension() {
            Some(extension) => {
                extension == "removed"
                    || (extension == "git" && !folder.with_extension("").exists())
            }
            None => {
                folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".tmp"))
            }
        }
    }

    pub fn exists(&self) -> bool {
        self.top.exists()
    }

    /// Creates the worktree if it is missing: from the base, or from its last stored commit if it was
    /// removed. It is renamed into place only after every file has been verified.
    pub fn open(&self) -> Result<()> {
        if self.exists() && self.own.join("index").exists() {
            return self.mark_created();
        }
        self.make().map_err(|error| {
            let _ = remove_all(&self.own);
            // The code was checked on arrival, so the fault is this machine's, whatever git says.
            let message =
                format!("the worktree could not be made, so nothing ran: {}", error.message);
            Error { help: error.help, ..Error::new(Code::OrchestrationError, message) }
        })
    }

    fn make(&self) -> Result<()> {
        let start = self.mirror.git.find(&self.removed_ref())?.unwrap_or_else(|| self.base.clone());
        envlink_platform::private::folder(self.top.parent().unwrap_or(&self.top)).map_err(disk)?;
        remove_all(&self.own).map_err(disk)?;
        let own = Git::init(&self.own, &start, NO_PROGRAMS)?;
        self.configure_git_dir(&self.own)?;
        [COLLECTED, STORED].iter().try_for_each(|name| own.set_ref(name, &start))?;
        if self.exists() {
            return self.adopt(&start).and_then(|()| self.mark_created());
        }
        if self.was_deleted() {
            fs::write(self.own.join(RECREATED), "").map_err(disk)?;
        }
        let draft = self.own.join("draft");
        self.check_out(own, &draft, &start)?;
        fs::rename(&draft, &self.top).map_err(disk)?;
        self.mark_created()
    }

    /// An empty folder that exists from the worktree's creation until the node removes it. It is in the mirror,
    /// so that it survives when someone deletes the worktree's folders.
    fn created_marker(&self) -> PathBuf {
        let name = self.top.file_name().unwrap_or_default();
        self.mirror.git.folder.join("envlink-worktrees").join(name)
    }

    fn mark_created(&self) -> Result<()> {
        // A deleted mirror must not come back as a folder that is no repository.
        if !self.mirror.git.folder.exists() {
            return Ok(());
        }
        fs::create_dir_all(self.created_marker()).map_err(disk)
    }

    /// Whether something other than the node deleted it, with any work that was not yet collected.
    fn was_deleted(&self) -> bool {
        !self.exists() && self.created_marker().exists()
    }

    /// Whether it was deleted and made again, so that it may lack the changes of earlier tasks.
    pub fn has_started_over(&self) -> bool {
        self.own.join(STARTED_OVER).exists()
    }

    fn check_out(&self, own: Git, draft: &Path, start: &ObjectId) -> Result<()> {
        let child_git = draft.join(".git");
        fs::create_dir_all(child_git.join("info")).map_err(disk)?;
        let git = Git::private(&child_git).working_in(draft);
        git.bytes(&[
            "init",
            "--quiet",
            "--template=",
            "--initial-branch=delegated",
            object_format(start),
        ])?;
        // `git init` recorded the temporary folder's path.
        git.attempt(&["config", "--unset", "core.worktree"])?;
        self.configure_git_dir(&child_git)?;
        fs::write(child_git.join("info/attributes"), NO_PROGRAMS).map_err(disk)?;
        append(&child_git.join("config"), CHILD_SETTINGS.as_bytes())?;
        git.set_ref("refs/heads/delegated", start)?;

        let index = Index::of_tree(own.working_in(draft), start)?;
        let paths = Vec::from_iter(index.files()?.into_iter().map(|file| file.path));
        let unstable = index.check_out(&paths)?;
        index.save_as(&child_git.join("index"))?;
        if !unstable.is_empty() {
            index.add(&unstable)?;
            index.git.set_ref(AS_READ, &index.git.commit(&index.tree()?, &[start], "As read")?)?;
        }
        index.save_as(&self.own.join("index"))
    }

    /// Takes over a folder whose records are in the child's git directory, as format 1 has them.
    fn adopt(&self, start: &ObjectId) -> Result<()> {
        fs::write(self.own.join(leftovers::PREPARED), "").map_err(disk)?;
        self.fetch_from_child(&["+refs/envlink/*:refs/envlink/*"])?;
        Index::of_tree(self.git.clone(), start)?.save_as(&self.own.join("index"))
    }

    /// Gives a git directory the mirror's objects and the caller's ignore rules.
    fn configure_git_dir(&self, git_dir: &Path) -> Result<()> {
        let mirror = &self.mirror.git.folder;
        let write = |name: &str, text: &[u8]| fs::write(git_dir.join(name), text).map_err(disk);
        write("objects/info/alternates", mirror.join("objects").as_os_str().as_encoded_bytes())?;
        write("info/exclude", self.ignore_rules.as_bytes())?;
        fs::read(mirror.join("shallow")).map_or(Ok(()), |cut_off| write("shallow", &cut_off))
    }

    /// Creates the subfolder `folder` if needed, and checks that it is safe to work in.
    pub fn enter(&self, folder: &Path) -> Result<()> {
        let within = folder.strip_prefix(&self.top).unwrap_or(folder);
        let folder = self.create_subfolder(within)?;
        // Git, run there by an agent, would take it for a bare repository and obey its settings.
        let mut below_top = folder.ancestors().take(within.components().count());
        match below_top.find(|folder| folder.join("HEAD").symlink_metadata().is_ok()) {
            Some(_) => Err(Error::invalid("the caller's subfolder looks like a git directory")),
            None => Ok(()),
        }
    }

    pub fn is_set_up(&self) -> bool {
        self.top.join(SET_UP).exists()
    }

    pub fn mark_set_up(&self) -> Result<()> {
        fs::write(self.top.join(SET_UP), "").map_err(disk)
    }

    /// Packs collected changes for a caller that has the base. The caller may have deleted earlier
    /// ones.
    pub fn pack(&self, commit: &ObjectId, to: &mut File) -> Result<()> {
        Checkout { git: self.git.clone() }.pack(commit, std::slice::from_ref(&self.base), to)
    }

    pub fn mark_stored(&self, commit: &ObjectId) -> Result<()> {
        if !self.exists() {
            return Ok(());
        }
        self.open()?;
        self.git.advance_ref(STORED, commit)?;
        fs::write(self.own.join(leftovers::REPORTED), "").map_err(disk)
    }

    pub fn is_stored(&self, changes: &CollectedChanges) -> Result<bool> {
        Ok(self.git.find(STORED)?.as_ref() == Some(&changes.commit))
    }

    /// The total size of its files, in bytes.
    pub fn size(&self) -> u64 {
        let entries = [&self.top, &self.own].into_iter().flat_map(WalkDir::new).flatten();
        entries.filter_map(|entry| Some(entry.metadata().ok()?.len())).sum()
    }

    /// Removes it with all that is in it. The mirror keeps the stored commit, for a follow-up.
    pub fn remove(&self) -> Result<()> {
        let (own, removed_ref) =
            (self.own.to_string_lossy(), format!("+{STORED}:{}", self.removed_ref()));
        self.mirror.git.clone().local().bytes(&[
            "fetch",
            "--quiet",
            "--no-tags",
            "--",
            &own,
            &removed_ref,
        ])?;
        // Renamed first, so that a crash cannot leave a partial tree that looks like the child's
        // deletions.
        let removed = self.top.with_added_extension("removed");
        remove_all(&removed)
            .and_then(|()| remove_all(&self.created_marker()))
            .and_then(|()| fs::rename(&self.top, &removed))
            .and_then(|()| remove_all(&self.own))
            .and_then(|()| remove_all(&removed))
            .map_err(disk)
    }

    /// The mirror's ref for the last stored commit of a removed worktree.
    fn removed_ref(&self) -> String {
        format!("refs/worktrees/{}", self.top.file_name().unwrap_or_default().display())
    }

    /// Creates the folder at `within` if needed. Refuses a path that goes through a symlink.
    fn create_subfolder(&self, within: &Path) -> Result<PathBuf> {
        within.iter().try_fold(self.top.clone(), |parent, name| {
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

fn append(file: &Path, bytes: &[u8]) -> Result<()> {
    let file = File::options().create(true).append(true).open(file);
    file.and_then(|mut file| std::io::Write::write_all(&mut file, bytes)).map_err(disk)
}
