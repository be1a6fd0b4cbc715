//! The facts about a thread that decisions rest on.

use serde::Serialize;

use crate::{EnvironmentId, Modes, PeerRef, Place, ProviderId, ThreadId};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ThreadFacts {
    pub id: ThreadId,
    pub place: Place,
    pub provider: ProviderId,
    pub modes: Modes,
    pub lineage: Lineage,
    /// It never changes.
    pub sandboxed: bool,
}

/// Who started a thread, and through which machines. Only nodes set it; no caller supplies it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lineage {
    /// The parent, which this thread's result wakes and whose stop reaches it.
    pub delegated_from: Option<ThreadRef>,
    pub launched_by: Option<ThreadRef>,
    /// The link whose grant limits this thread, through delegations and launches alike.
    pub link_origin: Option<EnvironmentId>,
    /// The machines that the work came through before that link, nearest first, as that peer claims.
    pub path: Vec<PeerRef>,
    /// The parent, its parent and so on, on whichever machines.
    pub ancestors: Vec<ThreadRef>,
    /// The first thread of the chain that led here. One on another machine is filed under the peer that
    /// named it.
    pub root: ThreadRef,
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
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ThreadRef {
    pub environment_id: EnvironmentId,
    pub thread_id: ThreadId,
}
