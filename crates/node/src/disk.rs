//! Answering the engine's questions about the disk.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use envlink_engine::disk::{
    AttachmentsQuery, DiskFacts, FolderQuery, LaunchQuery, ProviderStatus, Query, RepositoryStatus,
    SandboxQuery,
};
use envlink_platform::files::{is_repository, is_same_file};
use envlink_platform::{Home, private, real_path};
use envlink_policy::{Code, Error, ProviderId, Result, Sandbox};
use envlink_providers::{Catalog, Choices, Processes};
use envlink_worktree::Checkout;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::files::{blocking, disk_failure};
use crate::queues::Queues;
use crate::staging;

/// How long work waits for a folder, which may be on a mount that has hung.
pub(crate) const FOLDER_PATIENCE: Duration = Duration::from_secs(5);
/// A folder that was seen this recently is taken to be there. Each run looks again before it begins.
const FRESH: Duration = Duration::from_secs(1);
/// How many of one request's questions are answered at once, each on a thread.
const AT_ONCE: usize = 8;

const MAX_TRIED: usize = 32;

pub(crate) struct Disk {
    home: Home,
    catalog: Mutex<Arc<Catalog>>,
    /// One look at a time in each folder, so that one that hangs takes one thread.
    looks: Queues<PathBuf>,
    looking_since: Mutex<HashMap<PathBuf, Instant>>,
    last_seen: Mutex<Option<(PathBuf, Instant)>>,
    numbering: Mutex<()>,
    processes: Processes,
    /// The latest sandboxes that have started in a trial.
    tried: Mutex<Vec<Sandbox>>,
}

impl Disk {
    pub(crate) fn new(home: Home, catalog: Arc<Catalog>, processes: Processes) -> Arc<Self> {
        let (looks, looking_since, last_seen, numbering, tried) = Default::default();
        Arc::new(Self {
            home,
            catalog: catalog.into(),
            looks,
            looking_since,
            last_seen,
            numbering,
            processes,
            tried,
        })
    }

    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.catalog.lock())
    }

    pub(crate) fn set_catalog(&self, catalog: Catalog) {
        *self.catalog.lock() = catalog.into();
    }

    /// What is known without looking. It spares a busy project's tasks a second try each.
    pub(crate) fn known(&self) -> DiskFacts {
        let mut facts = DiskFacts::default();
        let seen = self.last_seen.lock().clone();
        if let Some((folder, _)) = seen.filter(|(_, at)| at.elapsed() < FRESH) {
            let query = FolderQuery { folder: folder.clone(), subfolder: Vec::new() };
            facts.folders.insert(query, Ok(Some(folder)));
        }
        facts
    }

    /// Answers what the last try asked for.
    pub(crate) async fn answer_all(self: &Arc<Self>, facts: &Mutex<DiskFacts>) -> Result<()> {
        let missing = futures::stream::iter(facts.lock().take_missing()).map(Ok);
        missing.try_for_each_concurrent(AT_ONCE, |query| self.answer(query, facts)).await
    }

    async fn answer(self: &Arc<Self>, query: Query, facts: &Mutex<DiskFacts>) -> Result<()> {
        let disk = Arc::clone(self);
        match query {
            Query::Folder(query) => {
                let found = self.find(query.clone(), FOLDER_PATIENCE).await;
                facts.lock().folders.insert(query, found);
            }
            Query::Repository(folder) => {
                let within = folder.clone();
                let found = self.look(&folder, FOLDER_PATIENCE, move || disk.repository(&within));
                let found = found.await;
                facts.lock().repositories.insert(folder, found);
            }
            Query::Providers => {
                let found = blocking(move || Ok(disk.providers())).await?;
                facts.lock().providers.insert((), Ok(found));
            }
            Query::Launch(query) => {
                let asked = query.clone();
                let check = move || disk.check_launch(&asked);
                let verdict = self.look(&query.folder, FOLDER_PATIENCE, check).await;
                facts.lock().launches.insert(query, verdict.flatten());
            }
            Query::Sandbox(query) => {
                let verdict = self.try_sandbox(&query).await;
                facts.lock().sandboxes.insert(query, verdict);
            }
            Query::Attachments(query) => {
                let (paths, query) = blocking(move || Ok((disk.attach(&query), query))).await?;
                facts.lock().attachments.insert(query, paths);
            }
        }
        Ok(())
    }

    async fn try_sandbox(
        &self,
        SandboxQuery { options, skips_cache }: &SandboxQuery,
    ) -> Result<()> {
        if *skips_cache || !self.tried.lock().contains(options) {
            self.processes.try_sandbox(options, &self.home).await?;
            let mut tried = self.tried.lock();
            tried.insert(0, options.clone());
            tried.truncate(MAX_TRIED);
        }
        Ok(())
    }

    /// An error if the folder's disk does not answer in time.
    pub(crate) async fn is_folder(
        self: &Arc<Self>,
        folder: &Path,
        patience: Duration,
    ) -> Result<bool> {
        let query = FolderQuery { folder: folder.to_owned(), subfolder: Vec::new() };
        Ok(self.find(query, patience).await?.is_some())
    }

    async fn find(
        self: &Arc<Self>,
        FolderQuery { folder, subfolder }: FolderQuery,
        patience: Duration,
    ) -> Result<Option<PathBuf>> {
        let within = folder.clone();
        let found = self.look(&folder, patience, move || find_subfolder(&within, &subfolder)).await;
        *self.last_seen.lock() = matches!(found, Ok(Some(_))).then(|| (folder, Instant::now()));
        found
    }

    /// Does `work`, which may block, in a folder.
    async fn look<T: Send + 'static>(
        self: &Arc<Self>,
        folder: &Path,
        patience: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let (disk, folder) = (Arc::clone(self), folder.to_owned());
        // Counted from the look that is under way, so that only the first request waits for a hung mount.
        let since = self.looking_since.lock().get(&folder).copied().unwrap_or_else(Instant::now);
        let look = async move {
            let turn = disk.looks.wait(folder.clone(), 1).await;
            disk.looking_since.lock().insert(folder.clone(), Instant::now());
            blocking(move || {
                let (_turn, found) = (turn, work());
                disk.looking_since.lock().remove(&folder);
                Ok(found)
            })
            .await
        };
        timeout_at(since + patience, look).await.unwrap_or_else(|_| {
            let error = Error::new(Code::ProjectNotFound, "the project's folder does not answer");
            Err(error.help("check the disk or the mount that it is on"))
        })
    }

    fn repository(&self, folder: &Path) -> RepositoryStatus {
        // A thread's scratch folder is in no repository, even if the node's home is.
        let scratch = self.home.scratch();
        match folder.ancestors().take_while(|up| *up != scratch).find(|up| is_repository(up)) {
            Some(top) => {
                RepositoryStatus::Found { includes_home: Checkout::at(top).includes_home() }
            }
            None => RepositoryStatus::Missing(Checkout::not_a_repository(folder)),
        }
    }

    fn providers(&self) -> HashMap<ProviderId, ProviderStatus> {
        let catalog = self.catalog();
        let statuses = catalog.iter().map(|provider| {
            let (Choices { models, efforts }, caveats) = (provider.choices(), provider.caveats());
            (
                provider.id().clone(),
                ProviderStatus {
                    installed: provider.check_available(),
                    models,
                    efforts,
                    caveats,
                    caveats_in_sandbox: provider.caveats_in_sandbox(),
                },
            )
        });
        statuses.collect()
    }

    fn check_launch(
        &self,
        LaunchQuery { provider, folder, modes, sandboxed, trusted }: &LaunchQuery,
    ) -> Result<()> {
        let provider = self.catalog().get(provider).cloned();
        provider.map_or(Ok(()), |own| match sandboxed {
            // Its run checks its folder, where that can be done safely.
            true => own.model_services().map(drop),
            false => own.check_start(folder, *modes, trusted),
        })
    }

    /// Links staged files into their thread's folder, under the next free number.
    fn attach(
        &self,
        AttachmentsQuery { from, thread, attachments }: &AttachmentsQuery,
    ) -> Result<Vec<PathBuf>> {
        let (_numbering, folder) = (self.numbering.lock(), self.home.attachments(thread.as_str()));
        let mut paths = Vec::new();
        for attachment in attachments {
            let source = &staging::path(&self.home, from, &attachment.id);
            if !source.metadata().is_ok_and(|file| file.len() == attachment.size) {
                return Err(Error::invalid("the upload of an attachment is incomplete")
                    .help("send it again"));
            }
            // A command that comes again after a crash finds its files there already.
            let is_taken =
                |path: &Path| path.symlink_metadata().is_ok() && !is_same_file(source, path);
            let (mut copy, mut path) = (1, folder.join(attachment.file_name(1)));
            while is_taken(&path) {
                copy += 1;
                path = folder.join(attachment.file_name(copy));
            }
            private::folder(&folder).and_then(|()| private::link(source, &path)).map_err(
                |cause| Error {
                    code: Code::ThreadNotSendable,
                    retryable: false,
                    ..disk_failure(cause)
                },
            )?;
            paths.push(path);
        }
        Ok(paths)
    }
}

/// The subfolder if it is there and no link leads to it, else the folder if that is there.
fn find_subfolder(folder: &Path, names: &[String]) -> Option<PathBuf> {
    let within = names.iter().fold(folder.to_owned(), |path, name| path.join(name));
    let is_plain =
        !names.is_empty() && real_path(&within).is_ok_and(|real| real == within && real.is_dir());
    if is_plain { Some(within) } else { folder.is_dir().then(|| folder.to_owned()) }
}
