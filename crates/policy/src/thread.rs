//! The facts about a thread that decisions rest on.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{EnvironmentId, Modes, ProjectName, ProviderId, ThreadId};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ThreadFacts {
    pub id: ThreadId,
    pub place: Place,
    pub provider: ProviderId,
    pub modes: Modes,
    pub lineage: Lineage,
}

/// Where work happens.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// `None` for a folder that the owner has not registered.
    pub project: Option<ProjectName>,
    pub folder: PathBuf,
}

impl Place {
    /// Whether `other` is in this place's project, or, without one, in its folder.
    pub(crate) fn holds(&self, other: &Self) -> bool {
        match &self.project {
            Some(_) => self.project == other.project,
            None => other.project.is_none() && other.folder.starts_with(&self.folder),
        }
    }
}

/// How a thread came to be. Nodes stamp it; no caller supplies it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lineage {
    /// The parent, which this thread's result wakes and whose stop reaches it.
    pub delegated_from: Option<ThreadRef>,
    pub launched_by: Option<ThreadRef>,
    /// The link whose fence and ceiling bind this thread, through delegations and launches alike.
    pub link_origin: Option<EnvironmentId>,
    /// The first thread on this machine of the chain that led here.
    pub root: ThreadId,
    /// The length of that chain, counted across links. A thread that a person started has 1.
    pub depth: u32,
}

impl Lineage {
    /// The thread that delegated or launched this one.
    pub fn starter(&self) -> Option<&ThreadRef> {
        self.delegated_from.as_ref().or(self.launched_by.as_ref())
    }
}

/// A thread on some machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ThreadRef {
    pub environment_id: EnvironmentId,
    pub thread_id: ThreadId,
}
