//! Working on a folder that a sandbox can write, without letting the sandbox escape through the node.
//!
//! Such a folder can have links to anywhere, and git settings that name programs. So the work runs on a thread
//! that can open only that folder and the node's records of it. Git that reads the folder's own settings runs
//! in a sandbox. Anywhere else, git refuses the folder.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, mpsc};

use bstr::ByteSlice;
use envlink_platform::sandbox::{self, Mounts, Sandbox};
use envlink_platform::{private, program};
use envlink_policy::{Code, Error, Result};
use tempfile::TempDir;

/// A folder in the node's git directory. It exists from before a sandbox first starts until the folder is gone.
pub(crate) const MARKER: &str = "envlink-sandbox";

/// A file in that, with the path of the mirror.
const MIRROR: &str = "mirror";

/// A file in the node's git directory, which the child's settings include.
pub(crate) const SETTINGS_FOR_CHILD: &str = "settings-for-child";

/// A workspace or a scratch folder that a sandbox can write.
pub struct SandboxFolder {
    top: PathBuf,
}

pub(crate) struct Scope {
    pub(crate) top: PathBuf,
    temporary: PathBuf,
    for_git: Mounts,
    /// To the thread that waits for the work, which is not restricted.
    outside: mpsc::Sender<Box<dyn FnOnce() + Send>>,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Scope>>> = const { RefCell::new(None) };
}

impl SandboxFolder {
    /// Call before a sandbox starts in `top`.
    pub fn mark(top: &Path, mirror: Option<&Path>) -> Result<Self> {
        let folder = Self { top: top.to_owned() };
        let (file, path) = (folder.marker().join(MIRROR), mirror.unwrap_or(Path::new("")));
        if !file.exists() {
            let written = private::folder(&folder.marker())
                .and_then(|()| fs::write(file, path.as_os_str().as_encoded_bytes()));
            written.map_err(failed)?;
        }
        Ok(folder)
    }

    /// The outermost, since a sandbox can make what looks like another in its own.
    pub fn containing(path: &Path) -> Option<Self> {
        let all = path.ancestors().map(|top| Self { top: top.to_owned() });
        all.filter(|folder| folder.top.file_name().is_some() && folder.marker().is_dir()).last()
    }

    pub fn top(&self) -> &Path {
        &self.top
    }

    /// What a sandbox has to read of the node's, so that git works in the folder.
    pub fn repository_files(&self) -> Vec<PathBuf> {
        let own = ["objects", "modules", SETTINGS_FOR_CHILD].map(|name| self.records().join(name));
        let mirror = self
            .mirror()
            .into_iter()
            .flat_map(|mirror| ["objects", "lfs"].map(|name| mirror.join(name)));
        own.into_iter().chain(mirror).collect()
    }

    /// Also stores the sandbox's other files that are kept with the folder.
    pub fn marker(&self) -> PathBuf {
        self.records().join(MARKER)
    }

    /// Does `work` on a checkout in it, with a scratch folder. It can also change what is in `others`.
    pub fn confine<T: Send>(
        &self,
        others: &[&Path],
        work: impl FnOnce(&Path) -> Result<T> + Send,
    ) -> Result<T> {
        let mut mounts = Mounts::default();
        others.iter().for_each(|other| mounts.write(other));
        self.run(mounts.clone(), mounts, work)
    }

    /// The same for the node's work on the worktree, which also changes its records and the mirror.
    pub(crate) fn confine_worktree<T: Send>(
        &self,
        mirror: &Path,
        readable: &[PathBuf],
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let mut mounts = Mounts::default();
        readable.iter().for_each(|path| mounts.read(path));
        [mirror, &self.records()].into_iter().for_each(|folder| mounts.write(folder));
        self.run(mounts, Mounts::default(), |_| work())
    }

    fn run<T: Send>(
        &self,
        mut for_thread: Mounts,
        mut for_git: Mounts,
        work: impl FnOnce(&Path) -> Result<T> + Send,
    ) -> Result<T> {
        let temporary = tempfile::tempdir_in(self.marker()).map_err(failed)?;
        let path =
            Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
        let envlink = program::as_file().map_err(failed)?;
        for mounts in [&mut for_thread, &mut for_git] {
            mounts.add_programs(&path, ["git"]);
            self.repository_files()
                .into_iter()
                .chain([envlink.clone()])
                .for_each(|path| mounts.read(path));
            [&self.top, temporary.path()].into_iter().for_each(|folder| mounts.write(folder));
        }
        let (outside, jobs) = mpsc::channel();
        let scope = Scope {
            top: self.top.clone(),
            temporary: temporary.path().to_owned(),
            for_git,
            outside,
        };
        let work = || within(Some(Arc::new(scope)), || work(temporary.path()));
        sandbox::restricted(&for_thread, work, || jobs.iter().for_each(|job| job()))
            .map_err(failed)?
    }

    fn records(&self) -> PathBuf {
        self.top.with_added_extension("git")
    }

    fn mirror(&self) -> Option<PathBuf> {
        let path = fs::read(self.marker().join(MIRROR)).ok().filter(|path| !path.is_empty())?;
        Some(path.to_path_lossy().into_owned())
    }
}

impl Scope {
    /// Git in `folder`, with an empty environment. [`spawn_outside`] starts one that `is_sandboxed`.
    pub(crate) fn git(&self, folder: &Path, is_sandboxed: bool) -> io::Result<Command> {
        let mut command = Command::new("git");
        command.env_clear().current_dir(folder);
        if is_sandboxed {
            let sandbox = Sandbox {
                mounts: self.for_git.clone(),
                folder: folder.to_owned(),
                ..Sandbox::default()
            };
            command = outside(move || sandbox.command("git"))?;
        }
        command
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("TMPDIR", &self.temporary);
        command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_ATTR_NOSYSTEM", "1");
        Ok(command)
    }
}

pub(crate) fn current() -> Option<Arc<Scope>> {
    CURRENT.with_borrow(Clone::clone)
}

/// For a thread that confined work starts.
pub(crate) fn within<T>(scope: Option<Arc<Scope>>, work: impl FnOnce() -> T) -> T {
    CURRENT.set(scope);
    let done = work();
    CURRENT.set(None);
    done
}

/// For the little that confined work has to do beyond its folders.
pub(crate) fn outside<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let Some(scope) = current() else { return work() };
    let (answer, answered) = mpsc::channel();
    // If nobody takes the work, no answer comes either.
    let _ = scope.outside.send(Box::new(move || drop(answer.send(work()))));
    answered.recv().map_err(io::Error::other)?
}

/// A restricted thread cannot make a sandbox.
pub(crate) fn spawn_outside(mut command: Command) -> io::Result<Child> {
    outside(move || command.spawn())
}

pub(crate) fn temporary_file() -> io::Result<File> {
    tempfile::tempfile_in(temporary_place())
}

pub(crate) fn temporary_folder() -> io::Result<TempDir> {
    tempfile::tempdir_in(temporary_place())
}

pub(crate) fn temporary_place() -> PathBuf {
    current().map_or_else(std::env::temp_dir, |scope| scope.temporary.clone())
}

fn failed(cause: io::Error) -> Error {
    Error::new(
        Code::OrchestrationError,
        format!("envlink could not restrict its own file access to the sandbox's folder: {cause}"),
    )
}
