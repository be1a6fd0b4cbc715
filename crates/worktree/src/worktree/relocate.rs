//! Making sure that a shared path does not lead a child back to the owner's checkout.
//!
//! Otherwise its tests would run the owner's source instead of its own, and its installs would change
//! the owner's packages.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use bstr::{ByteSlice, ByteVec};
use envlink_platform::files::symlink;
use envlink_platform::real_path;
use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, Result};
use walkdir::{DirEntry, WalkDir};

/// Package managers write scripts to these folders that name their environment by its whole path.
const SCRIPT_FOLDERS: &[&str] = &["bin", ".bin", "Scripts"];
/// No such script or pointer is longer.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

pub(super) struct Relocation<'a> {
    pub(super) project: &'a Path,
    /// What is shared, from the top of the project, and where that really is.
    pub(super) path: &'a Path,
    pub(super) source: &'a Path,
    /// The top of the worktree.
    pub(super) top: &'a Path,
}

impl Relocation<'_> {
    /// Copies the source, by reflink where the disk has them, so that it works in the worktree once
    /// `draft` is renamed into place.
    pub(super) fn copy_to(&self, draft: &Path) -> Result<()> {
        if self.top.starts_with(self.source) {
            return Err(self.refusal("it includes the node's home".into()));
        }
        for entry in WalkDir::new(self.source) {
            let entry = entry.map_err(|cause| self.failure(&cause.into()))?;
            self.check_pointer(&entry)?;
            let within = entry.path().strip_prefix(self.source).into_iter().flatten();
            let copy = within.fold(draft.to_owned(), |folder, name| folder.join(name));
            self.copy(&entry, &copy).map_err(|cause| self.failure(&cause))?;
        }
        Ok(())
    }

    /// Nothing in a linked path can be rewritten, so its links must not lead to the source either.
    pub(super) fn check_link(&self) -> Result<()> {
        WalkDir::new(self.source).into_iter().flatten().try_for_each(|entry| {
            match entry.path_is_symlink() && self.is_owners_source(entry.path()) {
                true => Err(self.leads_back(&entry)),
                false => self.check_pointer(&entry),
            }
        })
    }

    fn copy(&self, entry: &DirEntry, copy: &Path) -> io::Result<()> {
        let kind = entry.file_type();
        let original = entry.metadata()?;
        if kind.is_dir() {
            return fs::create_dir(copy);
        } else if kind.is_symlink() {
            return symlink(&self.target_of(entry.path())?, copy);
        } else if !kind.is_file() {
            return Ok(());
        }
        match self.relocated_script(entry)? {
            Some(script) => fs::write(copy, script)
                .and_then(|()| fs::set_permissions(copy, original.permissions()))?,
            None => drop(fs::copy(entry.path(), copy)?),
        }
        // Build tools compare these times. A copy with a new time would look as if built from the
        // child's tree.
        File::options()
            .write(cfg!(windows))
            .read(true)
            .open(copy)?
            .set_modified(original.modified()?)
    }

    /// Where the copy of `link` leads: to the worktree's counterpart of whatever is in the project.
    fn target_of(&self, link: &Path) -> io::Result<PathBuf> {
        let written = link.read_link()?;
        let meant = normalized(&link.with_file_name(&written));
        if let Ok(within) = meant.strip_prefix(self.source) {
            return Ok(if written.is_relative() { written } else { self.place().join(within) });
        }
        let real = real_path(link).unwrap_or_else(|_| meant.clone());
        let within =
            [&meant, &real].into_iter().find_map(|own| own.strip_prefix(self.project).ok());
        Ok(within.map_or_else(|| meant.clone(), |within| self.top.join(within)))
    }

    /// A script's text with the worktree's paths, if it names any in the project.
    fn relocated_script(&self, entry: &DirEntry) -> io::Result<Option<Vec<u8>>> {
        let folder = entry.path().parent().and_then(Path::file_name).unwrap_or_default();
        if !SCRIPT_FOLDERS.iter().any(|name| folder == *name)
            || entry.metadata()?.len() > MAX_SCRIPT_BYTES
        {
            return Ok(None);
        }
        let original = fs::read(entry.path())?;
        let place = self.place();
        let bytes = |path: &Path| Vec::from_path_lossy(path).into_owned();
        let new = Vec::from_path_lossy(&place);
        let mut text = original.replace(bytes(&self.project.join("")), bytes(&self.top.join("")));
        if !self.source.starts_with(self.project) {
            text = text.replace(bytes(self.source), &new);
        }
        if text == original || original.contains(&0) {
            return Ok(None);
        }
        // A shebang line cannot name a path that is long or has a space. This is pip's workaround.
        let (first, rest) = text.split_once_str("\n").unwrap_or((&text, b""));
        let python = first.strip_prefix(b"#!").filter(|program| program.starts_with(&new));
        Ok(Some(match python.filter(|program| program[new.len()..].starts_with(b"/bin/python")) {
            Some(program) if first.len() > 127 || new.contains(&b' ') => {
                let (name, options) = program[new.len()..]
                    .split_once_str(" ")
                    .unwrap_or((&program[new.len()..], b""));
                [
                    b"#!/bin/sh\n'''exec' \"",
                    &*new,
                    name,
                    b"\" ",
                    options,
                    b" \"$0\" \"$@\"\n' '''\n",
                    rest,
                ]
                .concat()
            }
            _ => text.clone(),
        }))
    }

    /// Refuses a file that points a tool at the owner's source, such as an editable install's.
    fn check_pointer(&self, entry: &DirEntry) -> Result<()> {
        let name = entry.file_name().to_string_lossy();
        let is_pointer =
            [".pth", ".egg-link", "CMakeCache.txt"].iter().any(|end| name.ends_with(end))
                || (name.starts_with('_') && name.contains("editable") && name.ends_with(".py"));
        // A `.pth` file can also be a model's weights.
        if !is_pointer
            || entry.metadata().is_ok_and(|file| !file.is_file() || file.len() > MAX_SCRIPT_BYTES)
        {
            return Ok(());
        }
        let text = fs::read(entry.path()).map_err(|cause| self.failure(&cause))?;
        let words = text.split(|byte| b"\r\n'\"=".contains(byte)).map(ByteSlice::to_path_lossy);
        match words.filter(|word| word.is_absolute()).any(|path| self.is_owners_source(&path)) {
            true => Err(self.leads_back(entry)),
            false => Ok(()),
        }
    }

    fn is_owners_source(&self, path: &Path) -> bool {
        let real = real_path(path).unwrap_or_else(|_| path.to_owned());
        real.starts_with(self.project) && !real.starts_with(self.source)
    }

    fn place(&self) -> PathBuf {
        self.top.join(self.path)
    }

    fn leads_back(&self, entry: &DirEntry) -> Error {
        let name = quoted(&entry.file_name().to_string_lossy());
        self.refusal(format!(
            "{name} in it points to the owner's checkout, whose code would run instead of yours"
        ))
    }

    fn refusal(&self, why: String) -> Error {
        Error::invalid(format!("the project's {} cannot be shared: {why}", self.name())).help(
            "that machine's owner can have each worktree install its own, as in \
             `envlink project add DIR --share '' --link '' --setup 'uv sync'`",
        )
    }

    fn failure(&self, cause: &io::Error) -> Error {
        let message =
            format!("the project's {} could not be copied: {}", self.name(), cause.kind());
        Error::new(Code::OrchestrationError, message)
    }

    fn name(&self) -> String {
        quoted(&self.path.to_string_lossy())
    }
}

/// `path` without `..`, by its names alone.
fn normalized(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
        plain
    })
}
