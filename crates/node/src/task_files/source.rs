//! Listing and reading the files of a task's folder. No path or link leads out of it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use async_stream::try_stream;
use cap_std::fs::Dir;
use envlink_api::{FilePiece, FilePosition, ListFiles, ReadFiles, TaskFile, TaskFiles};
use envlink_crypto::Hasher;
use envlink_engine::Topic;
use envlink_engine::auth::Credentials;
use envlink_engine::task_files::{self, TaskFolder};
use envlink_platform::files::{changed_at, is_executable};
use envlink_platform::{Home, real_path};
use envlink_policy::text::{one_line, quoted};
use envlink_policy::{Code, Error, Result, is_plain_name, limits};
use envlink_worktree::Worktree;
use futures::Stream;
use jiff::Timestamp;
use tokio::sync::mpsc;

use super::pattern::{Part, Pattern, is_plain_path};
use crate::attachments::collect::check_not_secret;
use crate::files::open_folder;
use crate::node::Node;

/// How long a search of a large folder may take.
pub(super) const PATIENCE: Duration = Duration::from_mins(2);
const PIECE: u64 = 256 << 10;
/// A file's time comes from a clock that can be this far behind the node's.
const CLOCK_TICK: Duration = Duration::from_millis(10);

const FETCH_LATEST: &str =
    "fetch it from the latest task in that folder; a worktree's changes are still on their branch";

struct Source {
    home: Home,
    dir: Dir,
    path: PathBuf,
    began_at: Timestamp,
    ended_at: Option<Timestamp>,
    only_written: bool,
    is_worktree: bool,
}

pub(crate) async fn list(
    node: &Node,
    who: &Credentials,
    ListFiles { task_id, patterns }: ListFiles,
) -> Result<TaskFiles> {
    let parsed = Pattern::parse_all(&patterns)?;
    let named = one_line(&patterns.join(" "), 200);
    let home = node.home.clone();
    let folder = node
        .write_as(who, move |txn, caller| task_files::begin_fetch(txn, caller, &task_id, &named))
        .await?;
    // No other task gets the workspace between this and the reading.
    let site = folder.worktree.clone().filter(|_| folder.ended_at.is_some());
    site.iter().for_each(|site| node.reservations.reserve(site));
    let search = move || {
        let source = Source::open(home, folder)?;
        let mut found = BTreeMap::new();
        for Pattern { typed, parts } in parsed {
            let mut matched = BTreeMap::new();
            source.search("", &parts, &mut matched)?;
            if matched.is_empty() {
                return Err(Error::invalid(format!(
                    "{} matches no file in the task's folder",
                    quoted(&typed)
                )));
            }
            found.extend(matched);
        }
        limits::FETCHED_FILES
            .check(found.len())
            .map(|()| TaskFiles { files: found.into_values().collect() })
    };
    let found = node.git.of(Some(who), None).await.run(search).await;
    found.inspect_err(|_| site.iter().for_each(|site| node.reservations.release(site)))
}

pub(crate) fn read(
    node: Node,
    who: Credentials,
    ReadFiles { task_id, files }: ReadFiles,
) -> impl Stream<Item = Result<FilePiece>> {
    try_stream! {
        limits::FETCHED_FILES.check(files.len())?;
        let grants = node.signals.subscribe([Topic::Grants]);
        let permit = || {
            let task = task_id.clone();
            node.read_as(&who, move |txn, caller| task_files::folder(txn, caller, &task))
        };
        let folder = permit().await?;
        let (home, site) = (node.home.clone(), folder.worktree.clone());
        // A peer's readers share a few turns, since each keeps a thread for as long as its peer stalls.
        let turn = node.readers.wait(who.key().cloned(), 4).await;
        let (sender, mut pieces) = mpsc::channel(4);
        let reader = tokio::task::spawn_blocking(move || {
            let source = Source::open(home, folder)?;
            let _turn = turn;
            files.iter().try_for_each(|file| source.send(file, &sender))
        });
        while let Some(piece) = pieces.recv().await {
            if grants.has_changed() {
                permit().await?;
            }
            yield piece;
        }
        site.iter().for_each(|site| node.reservations.release(site));
        reader.await.map_err(|cause| unreadable("", &cause.into()))??;
    }
}

impl Source {
    fn open(
        home: Home,
        TaskFolder { path, worktree, began_at, ended_at, only_written }: TaskFolder,
    ) -> Result<Self> {
        let gone = || Error::new(Code::ProjectNotFound, "the task's folder no longer exists");
        // A child can put a link in the place of its own folder.
        let path = real_path(&path).ok().filter(|real| *real == path).ok_or_else(gone)?;
        let dir = open_folder(&path, false).map_err(|_| gone())?;
        // What was checked out or copied for a task is not of its making.
        let ready_at = worktree.as_ref().and_then(|site| Worktree::at(site).ready_at());
        if ended_at.zip(ready_at).is_some_and(|(ended, ready)| ended < timestamp(ready)) {
            let message = "a later task of its thread has recreated its folder, so the files are no longer that task's";
            return Err(Error::new(Code::RequestConflict, message).help(FETCH_LATEST));
        }
        let began_at = began_at
            .checked_sub(CLOCK_TICK)
            .unwrap_or(began_at)
            .max(ready_at.map_or(Timestamp::MIN, timestamp));
        Ok(Self {
            home,
            dir,
            path,
            began_at,
            ended_at,
            only_written,
            is_worktree: worktree.is_some(),
        })
    }

    /// Adds the files that `parts` name, from `path` on. A wildcard follows no link to a folder.
    fn search(
        &self,
        path: &str,
        parts: &[Part],
        found: &mut BTreeMap<String, TaskFile>,
    ) -> Result<()> {
        let join =
            |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}/{name}") };
        let place = if path.is_empty() { "." } else { path };
        let is_folder = match self.dir.metadata(place) {
            Ok(facts) => facts.is_dir(),
            Err(cause)
                if matches!(
                    cause.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                return self
                    .check_listing(path.rsplit_once('/').map_or("", |(parent, _)| parent), path);
            }
            Err(cause) => return Err(unreadable(path, &cause)),
        };
        let later = parts.get(1..).unwrap_or_default();
        match parts.first() {
            None | Some(Part::Folders) if !is_folder && later.is_empty() => {
                found.insert(path.to_owned(), self.file(path)?.1);
                return limits::FETCHED_FILES.check(found.len());
            }
            _ if !is_folder => return Ok(()),
            Some(Part::Name(name)) => return self.search(&join(name), later, found),
            Some(Part::Folders) => self.search(path, later, found)?,
            _ => {}
        }
        self.check_listing(path, place)?;
        for entry in self.dir.read_dir(place).map_err(|cause| unreadable(path, &cause))? {
            let entry = entry.map_err(|cause| unreadable(path, &cause))?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name == ".git" || parts.first().is_some_and(|part| !part.matches(&name)) {
                continue;
            }
            let inner = join(&name);
            let kind = entry.file_type().map_err(|cause| unreadable(path, &cause))?;
            match parts.first() {
                Some(Part::Folders) if kind.is_dir() => self.search(&inner, parts, found)?,
                Some(Part::Folders) => {}
                _ if kind.is_dir() => self.search(&inner, later, found)?,
                _ if later.is_empty() => {
                    found.insert(inner.clone(), self.file(&inner)?.1);
                    limits::FETCHED_FILES.check(found.len())?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A later task in the same workspace may have removed files, and the rest must not pass for all.
    fn check_listing(&self, folder: &str, wanted: &str) -> Result<()> {
        let facts = self.path.join(folder).metadata().ok().filter(|_| self.is_worktree);
        match facts.and_then(|facts| changed_at(&facts).ok()) {
            Some(changed) => self.check_unchanged(wanted, timestamp(changed)),
            None => Ok(()),
        }
    }

    fn check_unchanged(&self, path: &str, changed: Timestamp) -> Result<()> {
        if self.ended_at.is_none_or(|ended| changed <= ended) {
            return Ok(());
        }
        let message = format!(
            "{} has changed since the task ended, so it is no longer that task's",
            quoted(path)
        );
        Err(Error::new(Code::RequestConflict, message).help(FETCH_LATEST))
    }

    /// Opens a file that the caller may have.
    fn file(&self, path: &str) -> Result<(File, TaskFile)> {
        let refused = |why: &str| Error::invalid(format!("{} {why}", quoted(path)));
        let real = self.dir.canonicalize(path).map_err(|cause| unreadable(path, &cause))?;
        if !is_plain_path(path) || !real.iter().all(|name| is_plain_name(&name.to_string_lossy())) {
            return Err(refused("is in .git, or has a name that another machine cannot use"));
        }
        let whole = self.path.join(&real);
        if whole.starts_with(self.home.path()) && !is_thread_folder(&self.home, &self.path) {
            return Err(refused("is in the node's home"));
        }
        check_not_secret(&self.home, &whole).map_err(|_| refused("is in the node's home"))?;
        // Opening a pipe would wait for a writer.
        if !self.dir.metadata(&real).is_ok_and(|facts| facts.is_file()) {
            return Err(refused("is not a regular file").help("name the files that you need"));
        }
        let file = self.dir.open(&real).map_err(|cause| unreadable(path, &cause))?.into_std();
        let facts = file.metadata().map_err(|cause| unreadable(path, &cause))?;
        let changed =
            changed_at(&facts).map(timestamp).map_err(|cause| unreadable(path, &cause))?;
        let written = changed >= self.began_at;
        self.check_unchanged(path, changed)?;
        if self.only_written && !written {
            return Err(Error::denied(format!(
                "the command did not write {}, and below full-access only such files can be fetched",
                quoted(path)
            )));
        }
        Ok((
            file,
            TaskFile {
                path: path.to_owned(),
                size: facts.len(),
                executable: is_executable(&facts),
                written,
            },
        ))
    }

    /// Stops early, with an error, if nobody receives.
    fn send(
        &self,
        FilePosition { path, offset }: &FilePosition,
        to: &mpsc::Sender<FilePiece>,
    ) -> Result<()> {
        let (file, TaskFile { size, .. }) = self.file(path)?;
        let mut hash = Hasher::default();
        let failed = |cause| unreadable(path, &cause);
        let version = || {
            file.metadata().and_then(|facts| Ok((facts.len(), changed_at(&facts)?))).map_err(failed)
        };
        let before = version()?;
        let mut rest = (&file).take(size);
        io::copy(&mut (&mut rest).take(*offset), &mut hash).map_err(failed)?;
        loop {
            let mut bytes = Vec::with_capacity(PIECE.min(rest.limit()) as usize);
            (&mut rest).take(PIECE).read_to_end(&mut bytes).map_err(failed)?;
            hash.update(&bytes);
            let is_last = bytes.is_empty() || rest.limit() == 0;
            if is_last && version()? != before {
                return Err(Error::new(
                    Code::RequestConflict,
                    format!("{} changed while it was being read", quoted(path)),
                ));
            }
            let sha256 = is_last.then(|| std::mem::take(&mut hash).finish());
            to.blocking_send(FilePiece { bytes, sha256 })
                .map_err(|_| failed(io::ErrorKind::BrokenPipe.into()))?;
            if is_last {
                return Ok(());
            }
        }
    }
}

fn timestamp(time: SystemTime) -> Timestamp {
    time.try_into().unwrap_or(Timestamp::MAX)
}

fn is_thread_folder(home: &Home, folder: &Path) -> bool {
    [home.worktrees(), home.scratch()].iter().any(|all| folder.starts_with(all) && folder != all)
}

fn unreadable(path: &str, cause: &io::Error) -> Error {
    match cause.kind() {
        // This is how cap-std refuses a link that leads out.
        io::ErrorKind::PermissionDenied if cause.raw_os_error().is_none() => {
            Error::invalid(format!("{} leaves the task's folder", quoted(path)))
        }
        kind => Error::invalid(format!("{} cannot be read: {kind}", quoted(path))),
    }
}
