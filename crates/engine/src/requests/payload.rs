//! What a request takes from its caller's disk. The node copies it before the command is stored, so
//! that the task never depends on the caller's tree or files again.

use std::path::PathBuf;

use envlink_lifecycle::{Attachment, CodeOrigin, Isolation, SentFiles, TaskSpec};
use envlink_policy::{
    Actor, EnvironmentId, Error, Label, ObjectId, ProjectName, Relation, TaskId, limits,
};
use envlink_store::LinkRecord;

use crate::auth::Authenticated;
use crate::disk::RepositoryStatus;
use crate::failure::{Result, refuse};
use crate::links::Forward;
use crate::lookup::Route;
use crate::txn::Txn;

/// What the node has to copy.
pub struct PayloadPlan {
    pub actor: Actor,
    /// Where the caller works.
    pub folder: Option<PathBuf>,
    /// As they were typed.
    pub files: Vec<PathBuf>,
    /// A new task's spec, with what this node knows about its caller.
    pub spec: Option<TaskSpec>,
    pub code: Option<CodePlan>,
    pub sync: Option<SyncPlan>,
    pub is_local: bool,
    /// The link that the code is for, if it is up.
    pub forward: Option<Forward>,
}

/// What git has to do in the caller's repository.
#[derive(Clone)]
pub struct CodePlan {
    pub actor: Actor,
    pub folder: PathBuf,
    /// The folder of the caller's project.
    pub project: Option<PathBuf>,
    pub usage: CodeUse,
    /// The link that the code is for, unless this machine's owner lets ignored files go there.
    pub withholds_ignored_from: Option<Label>,
}

/// A newer snapshot for the child of a task.
pub struct SyncPlan {
    pub task: TaskId,
    pub origin: CodeOrigin,
    pub code: CodePlan,
}

/// Where a request's payload may go.
#[derive(Clone)]
pub(super) struct Audience {
    pub(super) is_local: bool,
    /// A machine among them that may not be sent ignored files.
    pub(super) withholds_ignored_from: Option<Label>,
}

impl Audience {
    pub(super) fn of(route: &Route) -> Self {
        Self { is_local: route.is_none(), ..Self::among(route) }
    }

    pub(super) fn among<'a>(links: impl IntoIterator<Item = &'a LinkRecord>) -> Self {
        let stranger = links.into_iter().find(|link| !link.send_ignored);
        Self {
            is_local: false,
            withholds_ignored_from: stranger.map(|link| link.peer.label.clone()),
        }
    }
}

/// What the repository is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CodeUse {
    /// To make a worktree from, or to find the project by.
    Needed,
    /// To make a worktree from, if the named project is the same repository.
    Possible,
    /// To compare with the named project's folder.
    Compared,
    /// It would be needed, but includes the caller's home folder.
    Withheld,
}

/// What the node has copied.
#[derive(Clone, Default)]
pub struct Payload {
    /// Staged files, each with the real path that it came from.
    pub files: Vec<(Attachment, PathBuf)>,
    /// The plan's spec, with the caller's repository in it.
    pub spec: Option<TaskSpec>,
    pub code: RecordedCode,
    /// The code may include ignored files, because every machine that it could go to takes them.
    pub may_have_ignored: bool,
    /// The machines that were last sent this repository.
    pub warm: Vec<EnvironmentId>,
    /// The commit that stands for the snapshot of a sync.
    pub sync: Option<ObjectId>,
}

#[derive(Clone, Default)]
pub struct RecordedCode {
    pub tree: Option<RecordedTree>,
    /// What the caller should know about the folder that its task will get.
    pub remark: Option<String>,
}

#[derive(Clone)]
pub struct RecordedTree {
    pub checkout: PathBuf,
    pub base: ObjectId,
    pub sent: SentFiles,
}

impl PayloadPlan {
    pub(super) fn of_files(
        caller: &Authenticated,
        files: &[PathBuf],
        is_local: bool,
    ) -> Result<Self> {
        limits::ATTACHMENTS.check(files.len())?;
        if !files.is_empty() {
            caller.actor.may_write()?;
        }
        let (actor, folder, files) = (caller.actor.clone(), caller.folder.clone(), files.to_vec());
        Ok(Self {
            actor,
            folder,
            files,
            spec: None,
            code: None,
            sync: None,
            is_local,
            forward: None,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty() && self.code.is_none() && self.sync.is_none()
    }
}

impl Payload {
    /// The attachments, if `actor` may still read them all: its mode may have been lowered while they
    /// were being copied.
    pub(super) fn attachments(&self, txn: &Txn<'_>, actor: &Actor) -> Result<Vec<Attachment>> {
        let check = |(attachment, source): &(Attachment, PathBuf)| {
            txn.settings.folders.check_attachable(actor, source)?;
            Ok(attachment.clone())
        };
        self.files.iter().map(check).collect()
    }
}

impl RecordedCode {
    pub fn add_remark(&mut self, more: Option<String>) {
        self.remark = self
            .remark
            .take()
            .into_iter()
            .chain(more)
            .reduce(|first, second| format!("{first} {second}"));
    }
}

impl CodePlan {
    /// Sets the isolation of a local caller's spec, unless that depends on what a named project
    /// contains. `None` if the caller's repository plays no part.
    pub(super) fn new(
        txn: &Txn<'_>,
        caller: &Authenticated,
        audience: Audience,
        relation: Relation,
        spec: &mut TaskSpec,
    ) -> Result<Option<Self>> {
        use Isolation::{Shared, Worktree};

        spec.source = None;
        if spec.branch.is_some() && *spec.isolation.get_or_insert(Worktree) == Shared {
            return refuse(Error::invalid("only a task with a worktree has a branch"));
        }
        if spec.fresh && *spec.isolation.get_or_insert(Worktree) == Shared {
            return refuse(Error::invalid("only a task with a worktree can start fresh"));
        }
        // A caller that may not write is refused later, with the rest of its request.
        let Some(folder) = caller.folder.clone().filter(|_| caller.actor.may_write().is_ok())
        else {
            return Ok(None);
        };
        let is_home = match txn.disk.repository(folder.clone())? {
            RepositoryStatus::Found { includes_home } => Some(*includes_home),
            RepositoryStatus::Missing(error) if spec.isolation == Some(Worktree) => {
                return refuse(error.clone());
            }
            RepositoryStatus::Missing(_) => None,
        };
        let is_local = audience.is_local;
        // A launch has no result for changes to come back with.
        let needs_copy = !is_local || (spec.sandbox && !caller.is_sandboxed());
        let travels = needs_copy && relation == Relation::Delegated && is_home == Some(false);
        let (isolation, usage) = match (spec.isolation, spec.project.as_deref()) {
            (Some(Worktree), _) => (Some(Worktree), Some(CodeUse::Needed)),
            (_, name) if is_home.is_none() || name == Some(ProjectName::scratch().as_str()) => {
                (Some(Shared), None)
            }
            (None, Some(_)) if travels => (None, Some(CodeUse::Possible)),
            (_, Some(_)) => (Some(Shared), Some(CodeUse::Compared)),
            (None, None) if travels => (Some(Worktree), Some(CodeUse::Needed)),
            (_, None) if is_local => (Some(Shared), None),
            (None, None) if is_home == Some(true) => (Some(Shared), Some(CodeUse::Withheld)),
            (_, None) => (Some(Shared), Some(CodeUse::Needed)),
        };
        spec.isolation = isolation;
        usage.map(|usage| Self::in_folder(txn, caller, audience, folder, usage)).transpose()
    }

    pub(super) fn in_folder(
        txn: &Txn<'_>,
        caller: &Authenticated,
        Audience { withholds_ignored_from, .. }: Audience,
        folder: PathBuf,
        usage: CodeUse,
    ) -> Result<Self> {
        let project = caller.project(txn)?.map(|project| project.folder);

        Ok(Self { actor: caller.actor.clone(), folder, project, usage, withholds_ignored_from })
    }
}
