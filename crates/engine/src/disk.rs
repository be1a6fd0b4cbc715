//! Facts from the disk, which a transaction is given and never looks up.
//!
//! Which facts a request needs depends on what is in the store, such as its project's folder. So a
//! transaction that lacks one records a [`Query`] and is undone. The node answers the query, and runs
//! the transaction again.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use envlink_lifecycle::Attachment;
use envlink_policy::{EnvironmentId, Error, Modes, ProviderId, Sandbox, TaskId, ThreadId};

use crate::failure::{Failure, Result};

/// What is known for one request. An error in place of a fact refuses whatever needs it.
#[derive(Default)]
pub struct DiskFacts {
    /// The subfolder if it is a real folder, else the folder. `None` if that is gone too.
    pub folders: Facts<FolderQuery, Option<PathBuf>>,
    pub repositories: Facts<PathBuf, RepositoryStatus>,
    pub providers: Facts<(), HashMap<ProviderId, ProviderStatus>>,
    pub launches: Facts<LaunchQuery, ()>,
    pub sandboxes: Facts<SandboxQuery, ()>,
    /// The paths that the files now have.
    pub attachments: Facts<AttachmentsQuery, Vec<PathBuf>>,
    missing: RefCell<Vec<Query>>,
    /// A new thread's folder is named after it, so it keeps its id from one try to the next.
    thread_ids: RefCell<Vec<(Option<TaskId>, ThreadId)>>,
}

pub struct Facts<Q, A>(Vec<(Q, Result<A, Error>)>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Query {
    Folder(FolderQuery),
    /// Is this folder in a repository?
    Repository(PathBuf),
    /// Which providers are installed?
    Providers,
    Launch(LaunchQuery),
    Sandbox(SandboxQuery),
    Attachments(AttachmentsQuery),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FolderQuery {
    pub folder: PathBuf,
    pub subfolder: Vec<String>,
}

/// Can the provider start in this folder, and keep to these modes?
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LaunchQuery {
    pub provider: ProviderId,
    pub folder: PathBuf,
    pub modes: Modes,
    pub sandboxed: bool,
    pub trusted: BTreeSet<String>,
}

/// Can there be such a sandbox on this machine?
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SandboxQuery {
    pub options: Sandbox,
    /// Test it again, even if it has worked before.
    pub skips_cache: bool,
}

/// Asks for staged files to be put in a thread's folder. They have to be there before their message
/// is stored, so this is asked last, once nothing else refuses the message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AttachmentsQuery {
    pub from: EnvironmentId,
    pub thread: ThreadId,
    pub attachments: Vec<Attachment>,
}

#[derive(Debug, Clone)]
pub enum RepositoryStatus {
    Found {
        includes_home: bool,
    },
    /// With the error for a request that needs one.
    Missing(Error),
}

#[derive(Debug, Clone)]
pub struct ProviderStatus {
    pub installed: Result<(), Error>,
    pub models: Vec<String>,
    pub efforts: Vec<String>,
    pub caveats: Vec<String>,
    pub caveats_in_sandbox: Vec<String>,
}

impl DiskFacts {
    /// What the last try asked for and did not get.
    pub fn take_missing(&mut self) -> Vec<Query> {
        self.missing.take()
    }

    pub(crate) fn folder(&self, query: FolderQuery) -> Result<&Option<PathBuf>> {
        self.get(&self.folders, query, Query::Folder)
    }

    pub(crate) fn repository(&self, folder: PathBuf) -> Result<&RepositoryStatus> {
        self.get(&self.repositories, folder, Query::Repository)
    }

    pub(crate) fn provider(&self, id: &ProviderId) -> Result<&ProviderStatus> {
        self.get(&self.providers, (), |()| Query::Providers)?.get(id).ok_or(Failure::NeedsFacts)
    }

    pub(crate) fn check_launch(&self, query: LaunchQuery) -> Result<()> {
        self.get(&self.launches, query, Query::Launch).copied()
    }

    pub(crate) fn check_sandbox(&self, options: Sandbox, skips_cache: bool) -> Result<()> {
        self.get(&self.sandboxes, SandboxQuery { options, skips_cache }, Query::Sandbox).copied()
    }

    pub(crate) fn attachment_paths(&self, query: AttachmentsQuery) -> Result<&Vec<PathBuf>> {
        self.get(&self.attachments, query, Query::Attachments)
    }

    /// Where earlier tries have put the files of each message.
    pub(crate) fn attached(&self) -> impl Iterator<Item = (&[Attachment], &Vec<PathBuf>)> {
        let facts = self.attachments.0.iter();
        facts.filter_map(|(query, paths)| Some((&*query.attachments, paths.as_ref().ok()?)))
    }

    /// The id for the thread of a new task. A dry run has no task.
    pub(crate) fn thread_id(&self, task: Option<&TaskId>) -> Result<ThreadId> {
        let mut ids = self.thread_ids.borrow_mut();
        if let Some((_, id)) = ids.iter().find(|(known, _)| known.as_ref() == task) {
            return Ok(id.clone());
        }
        let id = ThreadId::from(envlink_crypto::random()?);
        ids.push((task.cloned(), id.clone()));
        Ok(id)
    }

    fn get<'a, Q: PartialEq, A>(
        &self,
        facts: &'a Facts<Q, A>,
        query: Q,
        kind: fn(Q) -> Query,
    ) -> Result<&'a A> {
        if let Some((_, fact)) = facts.0.iter().find(|(known, _)| *known == query) {
            return Ok(fact.as_ref().map_err(Error::clone)?);
        }
        let (query, mut missing) = (kind(query), self.missing.borrow_mut());
        if !missing.contains(&query) {
            missing.push(query);
        }
        Err(Failure::NeedsFacts)
    }
}

impl<Q, A> Facts<Q, A> {
    pub fn insert(&mut self, query: Q, fact: Result<A, Error>) {
        self.0.push((query, fact));
    }
}

impl<Q, A> Default for Facts<Q, A> {
    fn default() -> Self {
        Self(Vec::new())
    }
}
