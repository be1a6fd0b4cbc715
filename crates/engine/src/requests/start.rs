//! Delegating and launching.

use std::path::PathBuf;

use envlink_api as api;
use envlink_lifecycle::{CodeOrigin, Isolation, Task, TaskSpec};
use envlink_policy::{
    Action, Actor, Code, Error, ProjectName, ProviderId, Relation, Tag, TaskId, ThreadId,
};

use super::keys::Key;
use super::payload::{Audience, CodePlan, Payload, PayloadPlan, RecordedTree};
use crate::audit::{self, About};
use crate::auth::Authenticated;
use crate::failure::{Result, refuse};
use crate::links::{self, Forward};
use crate::lookup::{self, Route};
use crate::tasks::{outbox, results, view};
use crate::txn::Txn;
use crate::{log, threads};

#[derive(Clone)]
pub struct Start {
    /// The id that the task will have.
    pub task_id: TaskId,
    pub relation: Relation,
    pub environment: Option<String>,
    /// In place of that: the tags among whose machines the node chooses.
    pub any: Option<Vec<Tag>>,
    pub spec: TaskSpec,
    pub files: Vec<PathBuf>,
    pub may_queue: bool,
}

impl Start {
    pub(super) fn plan(
        &self,
        txn: &Txn<'_>,
        caller: &Authenticated,
        route: &Route,
    ) -> Result<PayloadPlan> {
        let (plan, asked) =
            (self.plan_here(txn, caller, Audience::of(route))?, Some(self.spec.asked));
        let Some(link) = route.as_ref().filter(|_| plan.code.is_some()) else { return Ok(plan) };
        // What is refused here needs no look at the caller's tree.
        let forward = Forward::to_write(txn, &caller.actor, link.clone(), asked)?;
        match links::outage(link, txn.now) {
            None => Ok(PayloadPlan { forward: Some(forward), ..plan }),
            Some(_) if self.may_queue => Ok(plan),
            Some(error) => refuse(error),
        }
    }

    /// Checks the spec, and fills in what this node knows about a local caller.
    pub(super) fn plan_here(
        &self,
        txn: &Txn<'_>,
        caller: &Authenticated,
        audience: Audience,
    ) -> Result<PayloadPlan> {
        let (mut spec, mut code, is_local) = (self.spec.clone(), None, audience.is_local);
        spec.check()?;
        if !matches!(caller.actor, Actor::Link { .. }) {
            let parent = match &caller.actor {
                Actor::Thread { thread, .. } => txn.settings.provider(&thread.provider),
                _ => None,
            };
            spec.sandbox |= caller.is_sandboxed();
            spec.parent_provider = parent.map(|provider| provider.id.clone());
            spec.parent_driver = parent.map(|provider| provider.driver.to_owned());
            code = CodePlan::new(txn, caller, audience, self.relation, &mut spec)?;
            let has_no_folder =
                spec.isolation != Some(Isolation::Worktree) && spec.project.is_none();
            if spec.sandbox
                && is_local
                && !caller.is_sandboxed()
                && has_no_folder
                && self.spec.isolation.is_none()
            {
                spec.project = Some(ProjectName::scratch().to_string());
            }
        }
        Ok(PayloadPlan {
            spec: Some(spec),
            code,
            ..PayloadPlan::of_files(caller, &self.files, is_local)?
        })
    }

    /// Writes the caller's record of the work. `planned` is the spec as its plan or its payload has it.
    pub(super) fn prepare(
        &self,
        txn: &mut Txn<'_>,
        actor: &Actor,
        route: &Route,
        planned: Option<TaskSpec>,
        payload: &Payload,
    ) -> Result<(Task, TaskSpec)> {
        let (task_id, relation) = (self.task_id.clone(), self.relation);
        let attachments = payload.attachments(txn, actor)?;
        let mut spec = TaskSpec { attachments, ..planned.unwrap_or_else(|| self.spec.clone()) };
        // The plan has checked everything but what the node has copied since.
        if payload.spec.is_some() {
            spec.check()?;
        }
        let mut task = Task::new(task_id.clone(), actor.caller(), relation, spec.title(), txn.now);
        task.is_title_chosen = spec.title.as_ref().is_some_and(|title| !title.trim().is_empty());
        if let Some(RecordedTree { checkout, base, sent }) = payload.code.tree.clone() {
            let subject = CodeOrigin::subject(
                &task.title,
                spec.provider.as_deref() == Some(ProviderId::shell().as_str()),
            );
            let branch =
                spec.branch.take().unwrap_or_else(|| CodeOrigin::branch_for(&subject, &task_id));
            task.code_origin = Some(CodeOrigin { checkout, base, branch, synced: Vec::new() });
            task.sent = Some(sent);
        }
        task.remark.clone_from(&payload.code.remark);
        task.folder = txn.folder.get().cloned();
        task.root = actor.root().filter(|_| route.is_some() || self.any.is_some());
        check_children(txn, actor)?;
        if let Some(link) = route {
            let what =
                format!("{relation} task {task_id} to \"{}\": {}", link.peer.label, task.title);
            audit::record(txn, actor, Action::Delegated, About::peer(&link.peer), what)?;
            task.link = Some(link.peer.clone());
        }
        results::save(txn, &task)?;
        log::task(txn, &task, relation.as_str());
        Ok((task, spec))
    }
}

/// The checks of a real start that are made on the caller's machine. Nothing is written.
pub fn plan_preview(
    txn: &Txn<'_>,
    caller: &Authenticated,
    key: &Key,
    start: &Start,
) -> Result<PayloadPlan> {
    key.recall(txn, &caller.actor)?;
    let route = lookup::route(txn, &caller.actor, start.environment.as_deref())?;
    let plan = start.plan_here(txn, caller, Audience::of(&route))?;
    check_children(txn, &caller.actor).map(|()| plan)
}

/// Refuses one more child of a thread that has as many as it may.
fn check_children(txn: &Txn<'_>, actor: &Actor) -> Result<()> {
    let Some((root, parent)) = actor.root().zip(actor.caller().thread_id().cloned()) else {
        return Ok(());
    };
    threads::start::check_tree(txn, &root, txn.db.tasks.count_open_of(&parent)?)
}

/// The task that a request has made.
pub fn created_task(txn: &Txn<'_>, id: Option<&TaskId>) -> Result<api::Task> {
    view::view(txn, &load(txn, id)?)
}

/// The thread that a launch has made.
pub fn launched_thread(txn: &Txn<'_>, id: Option<&TaskId>) -> Result<ThreadId> {
    let task = load(txn, id)?;
    match (task.child_id(), &task.state().error, &task.link) {
        (Some(thread), ..) => Ok(thread.clone()),
        (None, None, Some(peer)) => refuse(outbox::no_answer(&lookup::link_of(txn, peer)?).help(
            "the thread may still start there; to find out, repeat the call with the same clientRequestId",
        )),
        (None, error, _) => refuse(error.clone().unwrap_or_else(gone)),
    }
}

fn load(txn: &Txn<'_>, id: Option<&TaskId>) -> Result<Task> {
    Ok(id.map_or(Ok(None), |id| txn.db.tasks.get(id))?.ok_or_else(gone)?)
}

fn gone() -> Error {
    Error::new(Code::TaskNotFound, "the task that this request made is no longer stored")
}
