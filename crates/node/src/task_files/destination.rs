//! Putting fetched files in their caller's folder. Everything here blocks.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use envlink_api::TaskFile;
use envlink_crypto::{fingerprint, measure};
use envlink_platform::files::make_executable;
use envlink_platform::{Home, private, real_path};
use envlink_policy::text::quoted;
use envlink_policy::{Actor, Code, Error, Listing, Result};

use envlink_worktree::SandboxFolder;

use super::download::Staged;
use crate::files::{disk_failure, open_folder};

#[derive(Clone)]
pub(super) struct Destination {
    pub(super) home: Home,
    pub(super) actor: Actor,
    pub(super) folder: PathBuf,
    pub(super) overwrite: bool,
}

impl Destination {
    pub(super) fn check_allowed(&self, files: &[TaskFile]) -> Result<()> {
        if !self.folder.is_absolute() {
            return Err(Error::invalid("the caller has no folder to put files in"));
        }
        let top = resolve(&self.folder);
        // Through a link of its own, a sandbox could change where that leads after this check.
        let sandbox_top =
            self.actor.is_sandboxed().then(|| SandboxFolder::containing(&self.folder));
        if sandbox_top.is_some_and(|own| own.is_none_or(|own| !top.starts_with(own.top()))) {
            return Err(Error::denied("in a sandbox, a caller fetches only into its own folder"));
        }
        for TaskFile { path, .. } in files {
            // A link in the file's own place is replaced, and not followed.
            let place = top.join(path);
            let place =
                resolve(place.parent().unwrap_or(&top)).join(place.file_name().unwrap_or_default());
            let is_the_nodes = place.starts_with(self.home.path())
                && ![self.home.worktrees(), self.home.scratch()]
                    .iter()
                    .any(|all| place.starts_with(all));
            if !place.starts_with(&top)
                || is_the_nodes
                || place.iter().any(|name| name.eq_ignore_ascii_case(".git"))
            {
                return Err(Error::denied(format!(
                    "{} would be written outside the folder, in .git or in the node's home",
                    quoted(path)
                )));
            }
            self.actor.may_fetch_to(&place, self.home.path())?;
        }
        Ok(())
    }

    /// Returns the folder's real path.
    pub(super) fn place(&self, staged: &[Staged]) -> Result<PathBuf> {
        self.check_allowed(&Vec::from_iter(staged.iter().map(|own| own.file.clone())))?;
        let opened =
            open_folder(&self.folder, true).and_then(|dir| Ok((dir, real_path(&self.folder)?)));
        let (dir, top) =
            opened.map_err(|cause| not_written(&self.folder.to_string_lossy(), &cause))?;

        let is_replaceable = |own: &Staged| match dir.symlink_metadata(&own.file.path) {
            Err(cause) => cause.kind() == io::ErrorKind::NotFound,
            Ok(found) if found.is_dir() => false,
            Ok(_) if self.overwrite => true,
            Ok(found) => {
                let hash = found
                    .is_file()
                    .then(|| dir.open(&own.file.path).and_then(measure).ok())
                    .flatten();
                let earlier = fs::read_to_string(self.record_of(&top, own)).unwrap_or_default();
                hash.is_some_and(|(_, hash)| hash == own.sha256 || hash == earlier)
            }
        };
        let in_the_way = Listing::from_iter(
            staged.iter().filter(|own| !is_replaceable(own)).map(|own| own.file.path.clone()),
        );
        if let Some(names) = in_the_way.summary() {
            let message =
                format!("existing files are in the way of {names}, so nothing was written");
            return Err(Error::new(Code::RequestConflict, message)
                .help("move them away, name another folder, or fetch with overwrite"));
        }
        private::folder(&self.home.fetched()).map_err(disk_failure)?;
        for own in staged {
            move_into(&dir, own).map_err(|cause| not_written(&own.file.path, &cause))?;
            fs::write(self.record_of(&top, own), &own.sha256).map_err(disk_failure)?;
        }
        Ok(top)
    }

    /// Has the hash of what the latest fetch wrote in that place.
    fn record_of(&self, top: &Path, staged: &Staged) -> PathBuf {
        self.home
            .fetched()
            .join(fingerprint(top.join(&staged.file.path).as_os_str().as_encoded_bytes()))
    }
}

/// The file gets its name only once it is whole.
fn move_into(dir: &Dir, Staged { file, path: staged, .. }: &Staged) -> io::Result<()> {
    let path = Path::new(&file.path);
    dir.create_dir_all(path.parent().unwrap_or(Path::new("")))?;
    let mut source = File::open(staged)?;
    if file.executable {
        make_executable(&source)?;
    }
    let staging = Dir::open_ambient_dir(staged.parent().unwrap_or(staged), ambient_authority())?;
    match staging.rename(staged.file_name().unwrap_or_default(), dir, path) {
        Err(cause) if cause.kind() == io::ErrorKind::CrossesDevices => {
            let draft = path.with_file_name(format!(".envlink-{}", fingerprint(&file.path)));
            let copied = dir.create(&draft).and_then(|copy| {
                let mut copy = copy.into_std();
                io::copy(&mut source, &mut copy)?;
                copy.set_permissions(source.metadata()?.permissions())
            });
            copied
                .and_then(|()| dir.rename(&draft, dir, path))
                .inspect_err(|_| drop(dir.remove_file(&draft)))
        }
        renamed => renamed,
    }
}

/// `path` with the links resolved in as much of it as exists.
fn resolve(path: &Path) -> PathBuf {
    let real = path
        .ancestors()
        .find_map(|known| Some(real_path(known).ok()?.join(path.strip_prefix(known).ok()?)));
    real.unwrap_or_else(|| path.to_owned()).components().collect()
}

fn not_written(path: &str, cause: &io::Error) -> Error {
    Error::new(
        Code::OrchestrationError,
        format!("{} could not be written: {}", quoted(path), cause.kind()),
    )
}
